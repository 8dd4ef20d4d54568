//! The running middlebox's side of a hand-over.

use std::io::{self, IoSlice};
use std::mem::MaybeUninit;
use std::os::fd::AsFd;
use std::path::Path;
use std::time::Duration;

use bb_daemon::StateLock;
use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags, sendmsg};
use socket2::Socket;
use tokio::io::AsyncReadExt;
use tokio::net::{UnixListener, UnixStream};
use tokio::time::sleep;

use super::{DRAINING, MAX_DESCRIPTORS, READY, SERVING, with_socket_path};

/// The pause after a failure, which may be a lack of descriptors.
const RETRY_PAUSE: Duration = Duration::from_millis(250);

/// Where successors connect.
pub struct Offer {
    listener: Option<UnixListener>,
    /// A successor that has the listeners, and is starting.
    starting: Option<UnixStream>,
}

/// A successor that accepts connections. It takes over the firewall once this is dropped.
pub struct Successor {
    _channel: UnixStream,
}

impl Offer {
    /// Listens in the state folder, whose lock the caller must have. A failure is only logged.
    pub fn open(folder: &Path) -> Self {
        let listener = with_socket_path(folder, |path| {
            _ = std::fs::remove_file(path);
            UnixListener::bind(path)
        });
        let listener = listener.inspect_err(|error| {
            tracing::warn!("--take-over cannot reach it in {}: {error}", folder.display());
        });
        Self { listener: listener.ok(), starting: None }
    }

    /// Gives `lock` and `sockets` to each process that asks, until one is ready. It is safe to cancel.
    pub async fn successor(&mut self, lock: Option<&StateLock>, sockets: &[Socket]) -> Successor {
        let Some(listener) = &self.listener else { return std::future::pending().await };
        loop {
            if let Some(channel) = &mut self.starting {
                let is_ready = matches!(channel.read_u8().await, Ok(READY));
                match self.starting.take().filter(|_| is_ready) {
                    Some(channel) => return Successor { _channel: channel },
                    None => tracing::warn!("a successor has failed to start, so this one goes on"),
                }
            }
            let accepted = listener.accept().await;
            match accepted.and_then(|(channel, _)| send(channel, lock, sockets)) {
                Ok(channel) => self.starting = Some(channel),
                Err(error) => {
                    tracing::warn!("cannot hand the listeners over: {error}");
                    sleep(RETRY_PAUSE).await;
                }
            }
        }
    }
}

fn send(
    channel: UnixStream,
    lock: Option<&StateLock>,
    sockets: &[Socket],
) -> io::Result<UnixStream> {
    if ![0, rustix::process::geteuid().as_raw()].contains(&channel.peer_cred()?.uid()) {
        return Err(io::Error::other("only root and the middlebox's own user may take them"));
    }
    let kind = [if lock.is_some() { SERVING } else { DRAINING }];
    let lock = lock.map(|lock| lock.file().as_fd());
    let descriptors = Vec::from_iter(lock.into_iter().chain(sockets.iter().map(AsFd::as_fd)));
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_DESCRIPTORS))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    if !control.push(SendAncillaryMessage::ScmRights(&descriptors)) {
        return Err(io::Error::other("there are too many"));
    }
    // The channel is new, so it has room.
    sendmsg(&channel, &[IoSlice::new(&kind)], &mut control, SendFlags::NOSIGNAL)?;
    Ok(channel)
}
