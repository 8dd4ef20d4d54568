use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};

use tokio::sync::Notify;
use tokio::time::{Instant, timeout_at};

use crate::{Error, Reason, Wire, limits};

#[derive(Default)]
struct NotifyWaker(Notify);

impl Wake for NotifyWaker {
    fn wake(self: Arc<Self>) {
        self.0.notify_one();
    }
}

/// Runs a set-up, with each poll on the blocking pool: garbling and the store never stall the
/// runtime, and a set-up that waits for its peer holds no thread. The time limit is the one that
/// the set-up last gave `wire`.
pub async fn set_up<T: Send + 'static>(
    wire: Wire,
    setup: impl Future<Output = Result<T, Error>> + Send + 'static,
) -> Result<T, Error> {
    let woken = Arc::new(NotifyWaker::default());
    let mut setup = Box::pin(setup);
    let mut deadline = Instant::now() + limits::SETUP_TIMEOUT;
    loop {
        let waker = Waker::from(woken.clone());
        let polling = tokio::task::spawn_blocking(move || {
            let poll = setup.as_mut().poll(&mut Context::from_waker(&waker));
            (setup, poll)
        });
        match polling.await {
            Ok((_, Poll::Ready(outcome))) => return outcome,
            Ok((pending, Poll::Pending)) => setup = pending,
            Err(failure) => match failure.try_into_panic() {
                Ok(panic) => std::panic::resume_unwind(panic),
                Err(_runtime_is_stopping) => return Err(Error::Cut),
            },
        }
        if let Some(allowance) = wire.take_allowance() {
            deadline = Instant::now() + allowance;
        }
        if Instant::now() >= deadline || timeout_at(deadline, woken.0.notified()).await.is_err() {
            return Err(Reason::TimedOut.into());
        }
    }
}
