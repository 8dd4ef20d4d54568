//! A function's time limit. Its clock stops while the function waits for someone else.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use http_body_util::BodyExt;
use hyper::body::Body as _;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until};

use super::Exchange;
use crate::body::{self, Body};
use crate::limits::TOO_SLOW;
use crate::{Event, Function};

/// Times one message in one function. Clones share the clock.
#[derive(Clone)]
pub struct Timer(Arc<TimerState>);

struct TimerState {
    exchange: Arc<Exchange>,
    function: String,
    limit: Duration,
    /// The pauses in force, and when the last one ended.
    state: Mutex<(usize, Instant)>,
    has_reported_failure: AtomicBool,
}

pub struct Pause(Timer);

impl Timer {
    pub fn new(exchange: &Arc<Exchange>, function: &Function) -> Self {
        Self(Arc::new(TimerState {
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

    /// Awaits `work`, and fails if the function goes over its time limit.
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

    /// Wraps a body that goes to the function, so that the clock stops while its source is awaited.
    pub fn feed(&self, body: Body) -> Body {
        if body.is_end_stream() {
            return body;
        }
        body::unfold((body, self.clone()), |(mut body, timer)| async move {
            let _pause = timer.pause();
            let frame = body.frame().await.transpose();
            timer.exchange().is_cut.fetch_or(frame.is_err(), Ordering::Relaxed);
            Ok(frame?.map(|frame| (frame, (body, timer))))
        })
    }

    /// Times a body that comes from the function. It fails if the function's input was cut short,
    /// since the function may have ended that cleanly.
    pub fn collect(&self, body: Body) -> Body {
        if body.is_end_stream() {
            return body;
        }
        body::unfold((body, self.clone()), |(mut body, timer)| async move {
            let frame = timer.limit(body.frame()).await.and_then(Option::transpose);
            if timer.exchange().is_cut.load(Ordering::Relaxed) {
                return Err(io::ErrorKind::ConnectionReset.into());
            } else if let Err(cause) = &frame
                && !timer.0.has_reported_failure.swap(true, Ordering::Relaxed)
            {
                _ = timer.exchange().report(&timer.0.function, Event::Failed(&cause.to_string()));
            }
            Ok(frame?.map(|frame| (frame, (body, timer))))
        })
    }
}

impl Drop for Pause {
    fn drop(&mut self) {
        let mut state = self.0.0.state.lock();
        *state = (state.0 - 1, Instant::now());
    }
}
