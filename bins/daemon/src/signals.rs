use std::io;

#[cfg(unix)]
use tokio::signal::unix::{Signal, SignalKind, signal};

/// What a signal asks for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Request {
    /// SIGHUP.
    Reload,
    /// SIGTERM or Ctrl-C.
    Stop,
}

/// Receives the process's signals. A signal that arrives between calls to `next` is kept.
pub struct Signals(#[cfg(unix)] [Signal; 3]);

#[cfg(unix)]
impl Signals {
    /// Starts listening for signals.
    pub fn new() -> io::Result<Self> {
        let kinds = [SignalKind::hangup(), SignalKind::terminate(), SignalKind::interrupt()];
        let [hangup, terminate, interrupt] = kinds.map(signal);
        Ok(Self([hangup?, terminate?, interrupt?]))
    }

    /// Waits for the next signal.
    pub async fn next(&mut self) -> Request {
        let [hangup, terminate, interrupt] = &mut self.0;
        tokio::select! {
            _ = hangup.recv() => Request::Reload,
            _ = terminate.recv() => Request::Stop,
            _ = interrupt.recv() => Request::Stop,
        }
    }
}

#[cfg(not(unix))]
impl Signals {
    /// Starts listening for signals.
    pub fn new() -> io::Result<Self> {
        Ok(Self())
    }

    /// Waits for the next signal.
    pub async fn next(&mut self) -> Request {
        _ = tokio::signal::ctrl_c().await;
        Request::Stop
    }
}
