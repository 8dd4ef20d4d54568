//! The new middlebox's side of a hand-over.

use std::fs::File;
use std::io::{self, ErrorKind, IoSliceMut, Read, Write};
use std::mem::MaybeUninit;
use std::net::SocketAddr;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, recvmsg};
use socket2::Socket;

use super::{MAX_DESCRIPTORS, READY, SERVING, with_socket_path};

/// The time for each answer of the predecessor, which may be in the middle of a reload.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(30);

/// The middlebox that this one replaces, and what it has sent.
pub struct Predecessor {
    channel: UnixStream,
    lock: Option<File>,
    listeners: Vec<Socket>,
}

impl Predecessor {
    /// Asks the middlebox that has this state folder for its listeners. Returns `None` if none is running.
    pub fn find(folder: &Path) -> Result<Option<Self>> {
        let absent = [ErrorKind::NotFound, ErrorKind::ConnectionRefused];
        match with_socket_path(folder, |path| UnixStream::connect(path)) {
            Err(error) if absent.contains(&error.kind()) => Ok(None),
            channel => channel.and_then(Self::receive).map(Some).with_context(|| {
                format!(
                    "the middlebox with the state folder {} does not hand its listeners over; start as root or as its user, and only one successor at a time",
                    folder.display()
                )
            }),
        }
    }

    /// Removes the listener at `address`, if there is one. One for diverted connections `is_inline`.
    pub fn take_listener(&mut self, address: SocketAddr, is_inline: bool) -> Option<Socket> {
        let at = self.listeners.iter().position(|socket| {
            socket.local_addr().is_ok_and(|own| own.as_socket() == Some(address))
                && socket.ip_transparent_v4().is_ok_and(|own| own == is_inline)
        })?;
        Some(self.listeners.swap_remove(at))
    }

    /// Removes the state folder's lock file, unless the predecessor had given that up.
    pub fn take_lock(&mut self) -> Option<File> {
        self.lock.take()
    }

    /// Makes the predecessor drain, and blocks until it has left the firewall to this process.
    pub fn dismiss(mut self) {
        // If either fails, the predecessor has ended or is stuck, and this process must serve all the same.
        _ = self.channel.write_all(&[READY]).and_then(|()| self.channel.read(&mut [0]));
        tracing::info!("took over from the running middlebox");
    }

    fn receive(channel: UnixStream) -> io::Result<Self> {
        channel.set_read_timeout(Some(ANSWER_TIMEOUT))?;
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_DESCRIPTORS))];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let mut kind = [0];
        let flags = RecvFlags::CMSG_CLOEXEC;
        if recvmsg(&channel, &mut [IoSliceMut::new(&mut kind)], &mut control, flags)?.bytes == 0 {
            return Err(ErrorKind::UnexpectedEof.into());
        }
        let rights = control.drain().filter_map(|message| match message {
            RecvAncillaryMessage::ScmRights(descriptors) => Some(descriptors),
            _ => None,
        });
        let mut descriptors = rights.flatten();
        let lock = if kind == [SERVING] { descriptors.next().map(File::from) } else { None };
        Ok(Self { channel, lock, listeners: descriptors.map(Socket::from).collect() })
    }
}
