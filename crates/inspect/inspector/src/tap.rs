//! Taps, which are shown a copy of a connection's bytes.

use bb_engine::Flow;
use bb_manifest::Direction;
use futures_util::future::BoxFuture;

/// A running tap.
pub trait Tap: Send + Sync {
    /// The tap's name in the classifier's file.
    fn name(&self) -> &str;

    /// Whether traffic that the tap cannot accept goes on without it.
    fn may_be_skipped(&self) -> bool;

    /// Starts to copy a connection. The copy ends when the mirror is dropped.
    fn mirror(&self, flow: Flow) -> Box<dyn Mirror>;

    /// Waits until the tap can accept more bytes, or has failed.
    fn room(&self) -> BoxFuture<'_, ()>;
}

/// One connection's copy in a [`Tap`].
pub trait Mirror: Send + Sync {
    /// Copies a direction's next bytes, and its end if it `ends`. An error is the cause of a failure.
    fn write(&mut self, direction: Direction, bytes: &[u8], ends: bool) -> Result<(), String>;
}
