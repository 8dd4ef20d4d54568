//! One REQMOD or RESPMOD transaction: the preview, the rest of the body, and the reply.

use std::io;

use bytes::Buf;
use http_body_util::BodyExt;
use tokio::io::AsyncWriteExt;
use tokio::net::tcp::OwnedWriteHalf;

use crate::body::{Body, Held};
use crate::exchange::{HopError, Timer};
use crate::icap::{Adapted, Options, Reply, Service};

/// A message for a service.
pub struct Message {
    pub client: std::net::IpAddr,
    pub request_head: Vec<u8>,
    pub response_head: Option<Vec<u8>>,
    pub body: Held,
}

pub enum Answer {
    Unchanged(Held),
    Changed(Box<Adapted>),
}

impl Service<'_> {
    pub(super) async fn ask(
        self,
        message: Message,
        options: Options,
        timer: &Timer,
    ) -> Result<Answer, HopError<Held>> {
        let (start, is_whole) = (message.body.start.clone(), message.body.is_whole());
        // A scanner that is shown less than it wants may let the rest through unseen.
        let preview = options
            .preview
            .filter(|&len| !message.body.is_empty() && (is_whole || start.len() >= len));
        let preview = preview.map(|len| len.min(start.len()));
        let mut opening = self.opening(&message, preview);
        let mut held = message.body;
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
        let (mut reader, writer, reply) = match timer.limit(begin).await.flatten() {
            Ok(begun) => begun,
            Err(cause) => return Err(HopError::new(cause, Some(held))),
        };

        let mut sending = SendTask(None);
        let (reply, kept) = match reply.filter(|reply| reply.status != 100) {
            Some(reply) => {
                writer.forget();
                (Ok(reply), Some(held))
            }
            None => {
                let kept = held.try_clone();
                held.start.advance(preview.unwrap_or(0));
                sending.0 = Some(tokio::spawn(send(writer, timer.feed(held.into_body()))));
                (timer.limit(Reply::read(&mut reader)).await.flatten(), kept)
            }
        };
        let adapted = match (reply, kept) {
            (Ok(reply), Some(held)) if reply.status == 204 => return Ok(Answer::Unchanged(held)),
            // The service has replaced the message, so the original must not go on.
            (Ok(reply), _) if reply.status == 200 => {
                let adapted = timer.limit(reply.into_adapted(reader, sending)).await.flatten();
                adapted.map_err(|cause| HopError::new(cause, None))
            }
            (Ok(reply), kept) => Err(HopError::new(format!("it answered {}", reply.status), kept)),
            (Err(cause), kept) => Err(HopError::new(cause, kept)),
        };
        adapted.map(|adapted| Answer::Changed(adapted.into()))
    }

    fn opening(self, message: &Message, preview: Option<usize>) -> Vec<u8> {
        let Message { client, request_head, response_head, body } = message;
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
}

/// The task that sends a body while the reply is read. Dropping this aborts it.
struct SendTask(Option<tokio::task::JoinHandle<io::Result<()>>>);

impl Drop for SendTask {
    fn drop(&mut self) {
        if let Some(task) = &self.0 {
            task.abort();
        }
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
