//! The socket between `bb-launch` and the program that it has measured. No one else can have a quote made.

use std::io;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;

use bb_files::frames;
use serde::de::DeserializeOwned;

use super::{Attester, Challenge, Identity, Quote};

const MAX_LEN: usize = 1 << 16;

/// A challenge and a binding to be quoted, or `None` to ask for the identity.
type Request = Option<(Challenge, Vec<u8>)>;

/// The measured program's end of the socket to `bb-launch`.
pub struct Launcher(pub UnixStream);

impl Launcher {
    /// Opens the socket that the launcher has passed as standard input.
    pub fn of_this_process() -> io::Result<Self> {
        let socket = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
        socket.peer_addr().map_err(|_| io::Error::other("it must be started by bb-launch"))?;
        Ok(Self(socket))
    }

    fn call<T: DeserializeOwned>(&self, request: &Request) -> io::Result<T> {
        frames::write(&self.0, request)?;
        frames::Reader::new(MAX_LEN).read::<Result<T, String>>(&self.0)?.map_err(io::Error::other)
    }
}

impl Attester for Launcher {
    fn identity(&mut self) -> io::Result<Identity> {
        self.call(&None)
    }

    fn quote(&mut self, challenge: &Challenge, binding: &[u8]) -> io::Result<Quote> {
        self.call(&Some((challenge.clone(), binding.into())))
    }
}

/// Answers the measured program's requests on `socket`, until the program exits.
pub fn serve_quotes(socket: &UnixStream, attester: &mut dyn Attester) -> io::Result<()> {
    let text = |cause: io::Error| cause.to_string();
    let mut requests = frames::Reader::new(MAX_LEN);
    loop {
        match requests.read::<Request>(socket)? {
            None => frames::write(socket, &attester.identity().map_err(text))?,
            Some((challenge, binding)) => {
                frames::write(socket, &attester.quote(&challenge, &binding).map_err(text))?
            }
        }
    }
}
