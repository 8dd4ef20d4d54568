//! The key agents of this machine's users.

use std::collections::VecDeque;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::{UnixListener, UnixStream};

use bb_decrypt::{Keys, Subject};
use bb_files::frames;
use bb_key_sharing::Message;
use rustix::net::sockopt::socket_peercred;
use rustix::net::{RecvFlags, SendFlags, recv, send};
use rustix::process::Uid;

const MAX_AGENTS: usize = 64;
const MAX_AGENTS_OF_ONE_USER: usize = 4;
const MAX_CLAIMS: usize = 1024;
const MAX_MESSAGE_LEN: usize = 1 << 16;

/// Bytes that are read from one agent in a turn, so that it cannot hold up the packets.
const READ_LEN: usize = 4096;

pub struct Agents {
    listener: UnixListener,
    all: Vec<Agent>,
}

struct Agent {
    socket: UnixStream,
    user: Uid,
    input: frames::Reader,
    /// The agent is asked only for these sessions, so that no user sees another's handshakes.
    claims: VecDeque<Subject>,
}

impl Agents {
    pub fn new(listener: UnixListener) -> io::Result<Self> {
        listener.set_nonblocking(true).map(|()| Self { listener, all: Vec::new() })
    }

    pub fn sockets(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.all.iter().map(|agent| agent.socket.as_fd()).chain([self.listener.as_fd()])
    }

    /// Accepts and reads agents. Calls `on_session` for each new claim, and for any keys.
    pub fn read(&mut self, mut on_session: impl FnMut(Subject, Option<&Keys>)) {
        if let Ok((socket, _)) = self.listener.accept()
            && let Ok(user) = socket_peercred(&socket).map(|peer| peer.uid)
            && self.all.iter().filter(|agent| agent.user == user).count() < MAX_AGENTS_OF_ONE_USER
            && self.all.len() < MAX_AGENTS
        {
            let input = frames::Reader::new(MAX_MESSAGE_LEN);
            self.all.push(Agent { socket, user, input, claims: VecDeque::new() });
        }
        self.all.retain_mut(|agent| agent.read(&mut on_session).is_ok());
    }

    /// Sends `message` to the agents that claim `subject`. An agent that is not reading is dropped.
    pub fn send(&mut self, subject: Subject, message: &[u8]) {
        let bytes = frames::encode(message);
        let flags = SendFlags::DONTWAIT | SendFlags::NOSIGNAL;
        let is_sent = |agent: &Agent| send(&agent.socket, &bytes, flags) == Ok(bytes.len());
        self.all.retain(|agent| !agent.claims.contains(&subject) || is_sent(agent));
    }
}

impl Agent {
    /// Handles the agent's messages. After an error, its connection must be dropped.
    fn read(&mut self, on_session: &mut impl FnMut(Subject, Option<&Keys>)) -> io::Result<()> {
        let read = |chunk: &mut [u8]| {
            Ok(recv(&self.socket, &mut chunk[..READ_LEN], RecvFlags::DONTWAIT)?.0)
        };
        match self.input.fill(read) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
            outcome => outcome?,
        }
        while let Some(message) = self.input.next_message()? {
            match Message::decode(&message) {
                Some(Message::Claim(subject)) if !self.claims.contains(&subject) => {
                    self.claims.truncate(MAX_CLAIMS - 1);
                    self.claims.push_front(subject);
                    on_session(subject, None);
                }
                Some(Message::LocalKeys(subject, keys)) if self.claims.contains(&subject) => {
                    on_session(subject, Some(&keys))
                }
                _ => {}
            }
        }
        Ok(())
    }
}
