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

/// The process's signals. One that comes while none is awaited is kept.
pub struct Signals(#[cfg(unix)] [Signal; 3]);

#[cfg(unix)]
impl Signals {
    /// Takes them over.
    pub fn new() -> io::Result<Self> {
        let kinds = [SignalKind::hangup(), SignalKind::terminate(), SignalKind::interrupt()];
        let [hangup, terminate, interrupt] = kinds.map(signal);
        Ok(Self([hangup?, terminate?, interrupt?]))
    }

    /// The next one.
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
    /// Takes them over.
    pub fn new() -> io::Result<Self> {
        Ok(Self())
    }

    /// The next one.
    pub async fn next(&mut self) -> Request {
        _ = tokio::signal::ctrl_c().await;
        Request::Stop
    }
}
