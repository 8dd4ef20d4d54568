use std::io::{ErrorKind, Read, Write};
use std::pin::Pin;
use std::task::{Context, Poll, Waker};

use bb_https::wire::Frame;
use bb_https::{Details, EndpointConnection, Error};
use bb_manifest::Direction;
use rustls::ServerConnection;

pub(crate) type Starting<T> = Pin<Box<dyn Future<Output = Result<T, Error>>>>;

/// An endpoint and its application.
pub struct Party {
    state: State,
    /// What the application is to write. `taken` counts the bytes that are written.
    outgoing: Vec<u8>,
    taken: usize,
    /// Whether the application shuts down once it has written everything.
    pub finishes: bool,
    /// Whether the application's shutdown has returned.
    pub has_finished: bool,
    /// What the application has read.
    pub received: Vec<u8>,
    /// How the application's reading ended, if it has.
    pub outcome: Option<Result<(), Error>>,
    /// The most that the application writes in one call.
    pub write_size: usize,
    /// The most that the application reads in one call. With 0 it doesn't read.
    pub read_size: usize,
    /// What the endpoint's set-up established.
    pub details: Option<Details>,
    written: usize,
}

enum State {
    Absent,
    Starting(Starting<EndpointConnection>),
    Running(Box<EndpointConnection>),
    /// A server that knows nothing of BlindBox.
    Plain(Box<ServerConnection>),
}

impl Default for Party {
    fn default() -> Self {
        Self {
            state: State::Absent,
            outgoing: Vec::new(),
            taken: 0,
            finishes: false,
            has_finished: false,
            received: Vec::new(),
            outcome: None,
            write_size: usize::MAX,
            read_size: 64 * 1024,
            details: None,
            written: 0,
        }
    }
}

impl Party {
    /// Queues `bytes` for the application to write.
    pub fn send(&mut self, bytes: impl AsRef<[u8]>) {
        self.outgoing.drain(..std::mem::take(&mut self.taken));
        self.outgoing.extend_from_slice(bytes.as_ref());
    }

    /// How many bytes the endpoint has accepted from the application.
    pub fn written(&self) -> usize {
        self.written
    }

    /// The error that ended the application's reading.
    pub fn error(&self) -> Option<&Error> {
        self.outcome.as_ref()?.as_ref().err()
    }

    /// Drops the endpoint without a shutdown.
    pub fn crash(&mut self) {
        self.state = State::Absent;
    }

    pub(crate) fn rest(&mut self) {
        self.send([]);
        self.outgoing.shrink_to_fit();
        self.received.shrink_to_fit();
        if let State::Running(connection) = &mut self.state {
            connection.rest();
        }
    }

    pub(crate) fn memory(&self) -> usize {
        if let State::Running(connection) = &self.state { connection.memory() } else { 0 }
    }

    pub(crate) fn start(&mut self, setup: Starting<EndpointConnection>) {
        self.state = State::Starting(setup);
    }

    pub(crate) fn start_plain(&mut self, tls: ServerConnection) {
        self.state = State::Plain(Box::new(tls));
    }

    /// Advances the endpoint, then makes one write and one read. Says whether anything happened.
    pub(crate) fn step(&mut self) -> bool {
        let text = &self.outgoing[self.taken..];
        let text = &text[..text.len().min(self.write_size)];
        let is_finishing = self.finishes && text.is_empty() && !self.has_finished;
        let mut buffer =
            vec![0; if self.outcome.is_none() { self.read_size.min(16 * 1024) } else { 0 }];
        let (advanced, written, read) = match &mut self.state {
            State::Absent => return false,
            State::Starting(setup) => {
                match setup.as_mut().poll(&mut Context::from_waker(Waker::noop())) {
                    Poll::Pending => return false,
                    Poll::Ready(Ok(connection)) => {
                        self.details = Some(connection.details());
                        self.state = State::Running(Box::new(connection));
                    }
                    Poll::Ready(Err(error)) => {
                        (self.state, self.outcome) = (State::Absent, Some(Err(error)))
                    }
                }
                return true;
            }
            State::Running(connection) => {
                let advanced = connection.advance(Waker::noop());
                self.has_finished |= is_finishing && connection.finish().unwrap_or(false);
                let read = if buffer.is_empty() { Ok(None) } else { connection.read(&mut buffer) };
                (advanced, connection.write(text).unwrap_or(0), read)
            }
            State::Plain(tls) if tls.is_handshaking() => return false,
            State::Plain(tls) => {
                if is_finishing {
                    tls.send_close_notify();
                    self.has_finished = true;
                }
                let read = match tls.reader().read(&mut buffer) {
                    _ if buffer.is_empty() => Ok(None),
                    Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(None),
                    other => other.map(Some).map_err(|_| Error::Cut),
                };
                (is_finishing, tls.writer().write(text).unwrap(), read)
            }
        };
        self.written += written;
        self.taken += written;
        match &read {
            Ok(None) => return advanced || written > 0,
            Ok(Some(len @ 1..)) => self.received.extend_from_slice(&buffer[..*len]),
            _ => self.outcome = Some(read.map(drop)),
        }
        true
    }

    /// The TLS connection of a plain server, if it can take more input.
    pub(crate) fn plain_with_room(&mut self) -> Option<&mut ServerConnection> {
        match &mut self.state {
            State::Plain(tls) if tls.wants_read() => Some(tls),
            _ => None,
        }
    }

    /// What a plain server sends next: some bytes, or the end of its TCP stream once it is gone.
    pub(crate) fn plain_output(&mut self) -> Option<Frame> {
        let State::Plain(tls) = &mut self.state else {
            return Some(Frame::Cut(Direction::ToClient));
        };
        let mut bytes = vec![0; self.write_size.clamp(64, 20_000)];
        let len = tls.write_tls(&mut &mut bytes[..]).unwrap();
        bytes.truncate(len);
        (len > 0).then_some(Frame::Tls(bytes))
    }
}
