//! What a client says first.

use std::time::Duration;

use bb_classifier::Protocol;
use bb_decrypt::tls::{Handshake, Hello, Message};
use bb_https::Reason;
use bb_manifest::Direction;
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::time::timeout;

/// A client that says nothing for this long, or stops in its first line, may be waiting for the server.
pub const SILENCE: Duration = Duration::from_millis(500);

pub enum Opening {
    Tls(Box<Hello>),
    Http(Head),
    Other,
}

/// That of an HTTP/1 request.
pub struct Head {
    pub method: String,
    pub target: String,
    pub host: Option<String>,
    pub len: usize,
}

impl Opening {
    /// Reads into `start`, after what that holds, until it is plain what this is. It can be cancelled.
    pub async fn read(
        client: &mut (impl AsyncRead + Unpin),
        start: &mut Vec<u8>,
    ) -> Result<Self, Reason> {
        if start.is_empty() {
            more(client, start).await?;
        }
        if Handshake::starts_with(start[0]) {
            hello(client, start).await
        } else {
            head(client, start).await
        }
    }

    pub fn protocol(&self) -> Protocol {
        match self {
            Self::Tls(_) => Protocol::Tls,
            Self::Http(_) => Protocol::Http,
            Self::Other => Protocol::Other,
        }
    }
}

async fn hello(
    client: &mut (impl AsyncRead + Unpin),
    start: &mut Vec<u8>,
) -> Result<Opening, Reason> {
    let (mut handshake, mut messages, mut seen) = (Handshake::default(), Vec::new(), 0);
    loop {
        handshake
            .read(Direction::ToServer, &start[seen..], &mut messages)
            .map_err(|_| Reason::Protocol)?;
        match messages.drain(..).next() {
            Some(Message::Hello(hello)) if !hello.is_servers => {
                return Ok(Opening::Tls(hello));
            }
            Some(_) => return Err(Reason::Protocol),
            None => seen = start.len(),
        }
        more(client, start).await?;
    }
}

async fn head(
    client: &mut (impl AsyncRead + Unpin),
    start: &mut Vec<u8>,
) -> Result<Opening, Reason> {
    while start.len() <= bb_web::MAX_HEAD_LEN as usize {
        let mut slots = vec![httparse::EMPTY_HEADER; bb_web::MAX_HEADERS];
        let mut request = httparse::Request::new(&mut slots);
        let parsed = request.parse(start);
        let has_line = request.version.is_some();
        match parsed {
            Ok(httparse::Status::Complete(len)) => {
                let host =
                    request.headers.iter().find(|header| header.name.eq_ignore_ascii_case("host"));
                return Ok(Opening::Http(Head {
                    method: request.method.unwrap_or_default().into(),
                    target: request.path.unwrap_or_default().into(),
                    host: host.map(|host| String::from_utf8_lossy(host.value).into()),
                    len,
                }));
            }
            Ok(_) if has_line || may_be_request(start) => more(client, start).await?,
            Ok(_) => match timeout(SILENCE, more(client, start)).await {
                Ok(Ok(())) => {}
                _ => return Ok(Opening::Other),
            },
            // Some servers would take this for HTTP, or for a hello in the form of SSL 2.
            Err(_) if has_line || matches!(start[..], [0x80..=0xff, _, 1, 3, ..]) => {
                break;
            }
            Err(_) => return Ok(Opening::Other),
        }
    }
    Err(Reason::Protocol)
}

/// Then a pause must not get it taken for another protocol.
fn may_be_request(start: &[u8]) -> bool {
    let start = start.trim_ascii_start();
    let methods = ["GET ", "HEAD ", "POST ", "PUT ", "DELETE ", "OPTIONS ", "PATCH ", "CONNECT "];
    methods.iter().any(|method| method.bytes().zip(start).all(|(own, &given)| own == given))
}

async fn more(client: &mut (impl AsyncRead + Unpin), start: &mut Vec<u8>) -> Result<(), Reason> {
    start.reserve(2048);
    client.read_buf(start).await.ok().filter(|&len| len > 0).map(drop).ok_or(Reason::PeerLost)
}
