//! Reads what an unlinked client says first, and keeps it for its server.

use std::time::Duration;

use bb_https::limits::SETUP_TIMEOUT;
use bb_inspector::{Error, FirstBytes, SILENCE, Sniffed, Sniffer};
use bb_net::ReadAhead;
use bb_web::LocalSocket;
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::net::TcpStream;
use tokio::time::timeout;

/// How long to drain a client's last bytes, so that closing does not reset away the end of its reply.
const DRAIN: Duration = Duration::from_secs(5);

/// A client, and what has been read of it.
pub struct Caller {
    pub socket: TcpStream,
    pub start: Vec<u8>,
}

impl Caller {
    pub fn into_stream(self) -> ReadAhead<LocalSocket> {
        ReadAhead::rewound(self.start, LocalSocket::new(self.socket, DRAIN))
    }

    pub async fn first_bytes(&mut self) -> Result<FirstBytes, Error> {
        let reading = read_first_bytes(&mut self.socket, &mut self.start);
        timeout(SETUP_TIMEOUT, reading).await.map_err(|_| Error::PeerLost)?
    }

    /// Completes once the client has sent something, or gone.
    pub async fn speaks(&self) {
        if self.start.is_empty() {
            _ = self.socket.peek(&mut [0]).await;
        }
    }
}

/// Appends the client's bytes to `start` until they show the protocol. It is safe to cancel.
pub async fn read_first_bytes(
    client: &mut (impl AsyncRead + Unpin),
    start: &mut Vec<u8>,
) -> Result<FirstBytes, Error> {
    let mut sniffer = Sniffer::default();
    loop {
        match sniffer.look(start)? {
            Sniffed::Known(first_bytes) => return Ok(first_bytes),
            Sniffed::Unfinished => more(client, start).await?,
            Sniffed::Doubtful => {
                if !matches!(timeout(SILENCE, more(client, start)).await, Ok(Ok(()))) {
                    return Ok(FirstBytes::Other);
                }
            }
        }
    }
}

async fn more(client: &mut (impl AsyncRead + Unpin), start: &mut Vec<u8>) -> Result<(), Error> {
    start.reserve(2048);
    client.read_buf(start).await.ok().filter(|&len| len > 0).map(drop).ok_or(Error::PeerLost)
}
