//! An ICAP client (RFC 3507), with preview and 204. Each message has a connection of its own.

mod hop;
mod reply;

use std::io;

use bb_address::Target;
use bytes::Buf;
use http_body_util::BodyExt;
use tokio::io::{AsyncWriteExt, BufReader};
use tokio::net::tcp::{OwnedReadHalf, OwnedWriteHalf};

pub(crate) use hop::Hop;
pub use reply::{Adapted, Reply};

use crate::body::{Body, Held};
use crate::exchange::Setback;
use crate::limits::MAX_HELD;
use crate::watch::Watch;

#[derive(Clone, Copy)]
pub(crate) struct Service<'a> {
    pub address: &'a Target,
    pub path: &'a str,
}

/// What a service says of itself.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Options {
    pub takes_requests: bool,
    pub takes_responses: bool,
    preview: Option<usize>,
}

/// A message for a service.
struct Question {
    client: std::net::IpAddr,
    request_head: Vec<u8>,
    response_head: Option<Vec<u8>>,
    body: Held,
}

enum Answer {
    Unchanged(Held),
    Changed(Box<Adapted>),
}

type Reader = BufReader<OwnedReadHalf>;

impl Service<'_> {
    pub async fn options(self) -> io::Result<Options> {
        let (mut reader, mut writer) = self.connect().await?;
        writer
            .write_all((self.head("OPTIONS") + "Encapsulated: null-body=0\r\n\r\n").as_bytes())
            .await?;
        let reply = Reply::read(&mut reader).await?;
        let methods = reply.header("methods").unwrap_or_default().to_ascii_uppercase();
        let options = Options {
            takes_requests: methods.contains("REQMOD"),
            takes_responses: methods.contains("RESPMOD"),
            preview: reply
                .header("preview")
                .and_then(|len| len.parse().ok())
                .filter(|&len| len <= MAX_HELD),
        };
        match reply.status {
            200 if options.takes_requests || options.takes_responses => Ok(options),
            200 => Err(io::Error::other("it offers neither REQMOD nor RESPMOD")),
            status => {
                Err(io::Error::other(format!("it answered OPTIONS with {status}; check its path")))
            }
        }
    }

    async fn ask(
        self,
        question: Question,
        options: Options,
        watch: &Watch,
    ) -> Result<Answer, Setback<Held>> {
        let (start, is_whole) = (question.body.start.clone(), question.body.is_whole());
        // A scanner that is shown less than it wants may let the rest through unseen.
        let preview = options
            .preview
            .filter(|&len| !question.body.is_empty() && (is_whole || start.len() >= len));
        let preview = preview.map(|len| len.min(start.len()));
        let mut opening = self.opening(&question, preview);
        let mut held = question.body;
        if let Some(len) = preview {
            opening.extend(chunk(&start[..len]));
            opening.extend(if is_whole && len == start.len() {
                &b"0; ieof\r\n\r\n"[..]
            } else {
                b"0\r\n\r\n"
            });
        }
        let is_answered_now = preview.is_some() || held.is_empty();
        let begin = async {
            let (mut reader, mut writer) = self.connect().await?;
            writer.write_all(&opening).await?;
            let reply = if is_answered_now { Some(Reply::read(&mut reader).await?) } else { None };
            Ok((reader, writer, reply))
        };
        let (mut reader, writer, reply) = match watch.limit(begin).await.flatten() {
            Ok(begun) => begun,
            Err(cause) => return Err(Setback::new(cause, Some(held))),
        };

        let mut sending = Sending(None);
        let (reply, kept) = match reply.filter(|reply| reply.status != 100) {
            Some(reply) => {
                writer.forget();
                (Ok(reply), Some(held))
            }
            None => {
                let kept = held.spare();
                held.start.advance(preview.unwrap_or(0));
                sending.0 = Some(tokio::spawn(send(writer, watch.feed(held.into_body()))));
                (watch.limit(Reply::read(&mut reader)).await.flatten(), kept)
            }
        };
        let adapted = match (reply, kept) {
            (Ok(reply), Some(held)) if reply.status == 204 => return Ok(Answer::Unchanged(held)),
            // It has replaced the message, so the original must not go on.
            (Ok(reply), _) if reply.status == 200 => {
                let adapted = watch.limit(reply.into_adapted(reader, sending)).await.flatten();
                adapted.map_err(|cause| Setback::new(cause, None))
            }
            (Ok(reply), kept) => Err(Setback::new(format!("it answered {}", reply.status), kept)),
            (Err(cause), kept) => Err(Setback::new(cause, kept)),
        };
        adapted.map(|adapted| Answer::Changed(adapted.into()))
    }

    fn opening(self, question: &Question, preview: Option<usize>) -> Vec<u8> {
        let Question { client, request_head, response_head, body } = question;
        let mut head = self.head(if response_head.is_some() { "RESPMOD" } else { "REQMOD" });
        head += &format!("X-Client-IP: {client}\r\n");
        head += if body.is_whole() { "Allow: 204\r\n" } else { "" };
        head.extend(preview.map(|len| format!("Preview: {len}\r\n")));
        head += "Encapsulated: req-hdr=0, ";
        head.extend(response_head.as_ref().map(|_| format!("res-hdr={}, ", request_head.len())));
        let kind = match (body.is_empty(), response_head) {
            (true, _) => "null",
            (_, Some(_)) => "res",
            (_, None) => "req",
        };
        let response_head = response_head.as_deref().unwrap_or_default();
        head += &format!("{kind}-body={}\r\n\r\n", request_head.len() + response_head.len());
        [head.as_bytes(), request_head, response_head].concat()
    }

    fn head(self, method: &str) -> String {
        let Self { address, path } = self;
        format!(
            "{method} icap://{address}{path} ICAP/1.0\r\nHost: {address}\r\nConnection: close\r\n"
        )
    }

    async fn connect(self) -> io::Result<(Reader, OwnedWriteHalf)> {
        let (reader, writer) = bb_net::dial(&self.address.to_string()).await?.into_split();
        Ok((BufReader::with_capacity(64 << 10, reader), writer))
    }
}

/// The task that sends a body while the reply is read. It ends with this.
struct Sending(Option<tokio::task::JoinHandle<io::Result<()>>>);

impl Drop for Sending {
    fn drop(&mut self) {
        self.0.iter().for_each(tokio::task::JoinHandle::abort);
    }
}

/// If the body fails, the service sees the connection end before the last chunk.
async fn send(mut writer: OwnedWriteHalf, mut body: Body) -> io::Result<()> {
    while let Some(frame) = body.frame().await {
        writer.write_all(&chunk(frame?.data_ref().map_or(&[], |data| data))).await?;
    }
    writer.write_all(b"0\r\n\r\n").await?;
    writer.forget();
    Ok(())
}

fn chunk(data: &[u8]) -> Vec<u8> {
    match data.len() {
        0 => Vec::new(),
        len => [format!("{len:x}\r\n").as_bytes(), data, b"\r\n"].concat(),
    }
}
