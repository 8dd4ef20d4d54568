//! The short time in which a user may go round an unreachable middlebox, to sign in to a captive portal.

use std::time::{Duration, SystemTime};

use bb_manifest::limits::MAX_PORTAL_WINDOW;
use parking_lot::Mutex;
use rustls::ClientConfig;
use tokio_util::sync::CancellationToken;

/// The least time from one window's start to the next one's.
const PERIOD: Duration = Duration::from_secs(60 * 60);

/// Lets the user open a window of direct connections, once an hour.
pub struct Portal {
    length: Duration,
    /// The settings for direct connections.
    pub(crate) tls: ClientConfig,
    /// The last window.
    window: Mutex<Option<Window>>,
}

/// When a window opened, and the token that ends it and its connections.
type Window = (SystemTime, CancellationToken);

impl Portal {
    /// A portal whose windows last for `length`, and whose connections use `tls`.
    pub fn new(length: Duration, tls: ClientConfig) -> Self {
        Self { length: length.min(MAX_PORTAL_WINDOW), tls, window: Mutex::default() }
    }

    /// How long a window lasts.
    pub fn length(&self) -> Duration {
        self.length
    }

    pub(crate) fn may_open(&self) -> bool {
        allows_next(self.window.lock().as_ref())
    }

    pub(crate) fn open(&self) {
        let (mut window, length) = (self.window.lock(), self.length);
        if allows_next(window.as_ref()) {
            tracing::warn!(
                "connections go directly for a sign-in, for up to {} s",
                length.as_secs()
            );
            let end = window.insert((SystemTime::now(), CancellationToken::new())).1.clone();
            tokio::spawn(async move {
                tokio::time::sleep(length).await;
                end.cancel();
            });
        }
    }

    pub(crate) fn close(&self) {
        self.window.lock().iter().for_each(|(_, end)| end.cancel());
    }

    /// The token that ends the window, if one is open.
    pub(crate) fn end(&self) -> Option<CancellationToken> {
        let (opened, end) = self.window.lock().clone()?;
        if has_passed(opened, self.length) {
            end.cancel();
        }
        (!end.is_cancelled()).then_some(end)
    }
}

fn allows_next(last: Option<&Window>) -> bool {
    last.is_none_or(|(opened, _)| has_passed(*opened, PERIOD))
}

/// Goes by the time of day, as timers stand still while a laptop sleeps.
fn has_passed(start: SystemTime, length: Duration) -> bool {
    start.elapsed().is_ok_and(|elapsed| elapsed >= length)
}
