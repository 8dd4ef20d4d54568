//! A function's time limit. Its clock stops while the function waits for someone else.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use http_body_util::BodyExt;
use hyper::body::Body as _;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until};

use crate::body::{self, Body};
use crate::exchange::Exchange;
use crate::{Event, Function};

pub const TOO_SLOW: &str = "it went over its time limit";

/// For one message in one function. Clones share it.
#[derive(Clone)]
pub struct Watch(Arc<Clock>);

struct Clock {
    exchange: Arc<Exchange>,
    function: String,
    limit: Duration,
    /// The pauses in force, and when the last one ended.
    state: Mutex<(usize, Instant)>,
    has_reported_failure: AtomicBool,
}

pub struct Pause(Watch);

impl Watch {
    pub fn new(exchange: &Arc<Exchange>, function: &Function) -> Self {
        Self(Arc::new(Clock {
            exchange: exchange.clone(),
            function: function.declared.name.clone(),
            limit: function.declared.timeout,
            state: Mutex::new((0, Instant::now())),
            has_reported_failure: false.into(),
        }))
    }

    pub fn exchange(&self) -> &Arc<Exchange> {
        &self.0.exchange
    }

    pub fn pause(&self) -> Pause {
        self.0.state.lock().0 += 1;
        Pause(self.clone())
    }

    /// Waits for the function to do `work`.
    pub async fn limit<T>(&self, work: impl Future<Output = T>) -> io::Result<T> {
        let expiry = async {
            let mut deadline = Instant::now() + self.0.limit;
            while Instant::now() < deadline {
                sleep_until(deadline).await;
                let (pauses, resumed) = *self.0.state.lock();
                deadline = if pauses > 0 { Instant::now() } else { resumed } + self.0.limit;
            }
        };
        tokio::select! {
            biased;
            done = work => Ok(done),
            () = expiry => Err(io::Error::other(TOO_SLOW)),
        }
    }

    /// A body that goes to the function.
    pub fn feed(&self, body: Body) -> Body {
        if body.is_end_stream() {
            return body;
        }
        body::unfold((body, self.clone()), |(mut body, watch)| async move {
            let _pause = watch.pause();
            let frame = body.frame().await.transpose();
            watch.exchange().is_cut.fetch_or(frame.is_err(), Ordering::Relaxed);
            Ok(frame?.map(|frame| (frame, (body, watch))))
        })
    }

    /// A body that comes from it. A function that was given a cut body may end that cleanly.
    pub fn collect(&self, body: Body) -> Body {
        if body.is_end_stream() {
            return body;
        }
        body::unfold((body, self.clone()), |(mut body, watch)| async move {
            let frame = watch.limit(body.frame()).await.and_then(Option::transpose);
            if watch.exchange().is_cut.load(Ordering::Relaxed) {
                return Err(io::ErrorKind::ConnectionReset.into());
            } else if let Err(cause) = &frame
                && !watch.0.has_reported_failure.swap(true, Ordering::Relaxed)
            {
                _ = watch.exchange().report(&watch.0.function, Event::Failed(&cause.to_string()));
            }
            Ok(frame?.map(|frame| (frame, (body, watch))))
        })
    }
}

impl Drop for Pause {
    fn drop(&mut self) {
        let mut state = self.0.0.state.lock();
        *state = (state.0 - 1, Instant::now());
    }
}
