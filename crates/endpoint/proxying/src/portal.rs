//! The short time in which a user may go round an unreachable middlebox, to sign in to a captive portal.

use std::time::{Duration, Instant};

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
    /// When the last window opened, and the token that ends it and its connections.
    window: Mutex<Option<(Instant, CancellationToken)>>,
}

impl Portal {
    /// The longest window.
    pub const MAX_LENGTH: Duration = Duration::from_secs(15 * 60);

    /// A portal whose windows last for `length`, and whose connections use `tls`.
    pub fn new(length: Duration, tls: ClientConfig) -> Self {
        Self { length: length.min(Self::MAX_LENGTH), tls, window: Mutex::default() }
    }

    /// How long a window lasts.
    pub fn length(&self) -> Duration {
        self.length
    }

    pub(crate) fn may_open(&self) -> bool {
        self.window.lock().as_ref().is_none_or(|(opened, _)| opened.elapsed() >= PERIOD)
    }

    pub(crate) fn open(&self) {
        let (mut window, length) = (self.window.lock(), self.length);
        if window.as_ref().is_none_or(|(opened, _)| opened.elapsed() >= PERIOD) {
            tracing::warn!(
                "connections go directly for a sign-in, for up to {} s",
                length.as_secs()
            );
            let end = window.insert((Instant::now(), CancellationToken::new())).1.clone();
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
        self.window.lock().as_ref().map(|(_, end)| end.clone()).filter(|end| !end.is_cancelled())
    }
}
