//! Hands a running middlebox's listeners to its successor, over a Unix socket in the state folder.
//!
//! 1. The successor connects, and is sent the listeners and the lock of the state folder.
//! 2. It loads its rules while the predecessor serves. If it fails, nothing has changed.
//! 3. It starts to accept, and sends [`READY`].
//! 4. The predecessor stops accepting, ends its firewall keeper, closes the channel, and drains.
//!
//! Both hold the same sockets, so no connection is left in a queue that closes, as under `SO_REUSEPORT`.

mod offer;
mod predecessor;

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};

pub use offer::Offer;
pub use predecessor::Predecessor;

/// From the predecessor, with its descriptors: the first is the lock, and the others are listeners.
const SERVING: u8 = b'S';
/// From a predecessor that drains already: all its descriptors are listeners.
const DRAINING: u8 = b'D';
/// From the successor: it accepts connections.
const READY: u8 = b'R';

/// The most descriptors that Linux passes in one message.
const MAX_DESCRIPTORS: usize = 253;

/// Tells systemd that the middlebox serves, if systemd has asked for that.
pub fn notify_ready() {
    if let Err(error) = sd_notify::notify(false, &[sd_notify::NotifyState::Ready]) {
        tracing::warn!("cannot tell systemd that it has started: {error}");
    }
}

/// Calls `act` with a short path to the socket in `folder`, as a socket's address has only 108 bytes.
fn with_socket_path<T>(folder: &Path, act: impl FnOnce(&Path) -> io::Result<T>) -> io::Result<T> {
    let folder = File::open(folder)?;
    act(&PathBuf::from(format!("/proc/self/fd/{}/mbox.socket", folder.as_raw_fd())))
}
