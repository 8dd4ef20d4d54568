//! One REQMOD or RESPMOD transaction: the preview, the rest of the body, and the reply.

use std::io;

use bytes::Buf;
use http_body_util::BodyExt;
use tokio::io::AsyncWriteExt;
use tokio::net::tcp::OwnedWriteHalf;
use tokio::task::JoinSet;

use super::Hop;
use crate::body::{Body, Held};
use crate::exchange::{HopError, Timer};
use crate::icap::{Adapted, Reply, SHARED_HEADER};

/// e2guardian's status for a response that comes without [`SHARED_HEADER`].
const BAD_COMPOSITION: u16 = 418;

pub enum Answer {
    Unchanged(Held),
    Changed(Box<Adapted>),
}

impl Hop<'_> {
    /// Sends a message to the service. With a `response_head`, the body is the response's.
    pub(super) async fn transact(
        &self,
        request_head: &[u8],
        response_head: Option<&[u8]>,
        mut held: Held,
        timer: &Timer,
    ) -> Result<Answer, HopError<Held>> {
        let start = held.start.clone();
        let is_whole = held.is_whole();
        // A scanner that is shown less than it wants may let the rest through unseen.
        let can_fill = |&len: &usize| !held.is_empty() && (is_whole || start.len() >= len);
        let preview = self.options.preview.filter(can_fill);
        let preview = preview.map(|len| len.min(start.len()));
        let mut first_write = self.encapsulate(request_head, response_head, &held, preview);
        if let Some(len) = preview {
            first_write.extend(chunk(&start[..len]));
            let is_all = is_whole && len == start.len();
            first_write.extend(if is_all { &b"0; ieof\r\n\r\n"[..] } else { b"0\r\n\r\n" });
        }
        let is_answered_now = preview.is_some() || held.is_empty();
        let begin = async {
            let (mut reader, mut writer) = self.service.connect().await?;
            writer.write_all(&first_write).await?;
            let reply = if is_answered_now { Some(Reply::read(&mut reader).await?) } else { None };
            Ok((reader, writer, reply))
        };
        let (mut reader, writer, reply) = match timer.limit(begin).await.flatten() {
            Ok(begun) => begun,
            Err(cause) => return Err(HopError::new(cause, Some(held))),
        };

        // The body is sent while the reply is read. Dropping the set aborts that.
        let mut sending = JoinSet::new();
        let (reply, kept) = match reply.filter(|reply| reply.status != 100) {
            Some(reply) => {
                writer.forget();
                (Ok(reply), Some(held))
            }
            None => {
                let kept = held.try_clone();
                held.start.advance(preview.unwrap_or(0));
                sending.spawn(send(writer, timer.feed(held.into_body())));
                (timer.limit(Reply::read(&mut reader)).await.flatten(), kept)
            }
        };
        if let Some(value) = reply.as_ref().ok().and_then(Reply::shared_value) {
            self.exchange.icap_values.lock().record(self.service.address, value);
        }
        let adapted = match (reply, kept) {
            (Ok(reply), Some(held)) if reply.status == 204 => return Ok(Answer::Unchanged(held)),
            // The service has replaced the message, so the original must not go on.
            (Ok(reply), _) if reply.status == 200 => {
                let adapted = timer.limit(reply.into_adapted(reader, sending)).await.flatten();
                adapted.map_err(|cause| HopError::new(cause, None))
            }
            (Ok(reply), kept) if reply.status == BAD_COMPOSITION => {
                let cause = format!(
                    "it answered {BAD_COMPOSITION}; if it needs {SHARED_HEADER}, put its request service ahead of it in the chain"
                );
                Err(HopError::new(cause, kept))
            }
            (Ok(reply), kept) => Err(HopError::new(format!("it answered {}", reply.status), kept)),
            (Err(cause), kept) => Err(HopError::new(cause, kept)),
        };
        adapted.map(|adapted| Answer::Changed(adapted.into()))
    }

    /// The ICAP head, and the HTTP heads inside it.
    fn encapsulate(
        &self,
        request_head: &[u8],
        response_head: Option<&[u8]>,
        body: &Held,
        preview: Option<usize>,
    ) -> Vec<u8> {
        let mut head =
            self.service.head(if response_head.is_some() { "RESPMOD" } else { "REQMOD" });
        head += &format!("X-Client-IP: {}\r\n", self.exchange.origin.site.client);
        head += if body.is_whole() { "Allow: 204\r\n" } else { "" };
        head.extend(preview.map(|len| format!("Preview: {len}\r\n")));
        head += "Encapsulated: req-hdr=0, ";
        head.extend(response_head.map(|_| format!("res-hdr={}, ", request_head.len())));
        let kind = match (body.is_empty(), response_head) {
            (true, _) => "null",
            (_, Some(_)) => "res",
            (_, None) => "req",
        };
        let response_head = response_head.unwrap_or_default();
        head += &format!("{kind}-body={}\r\n", request_head.len() + response_head.len());
        let shared = self.exchange.icap_values.lock().line_for(self.service.address);
        [head.as_bytes(), &shared, b"\r\n", request_head, response_head].concat()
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
