//! Reads what an ICAP service sends.

use std::io;

use bytes::Bytes;
use hyper::HeaderMap;
use hyper::body::Frame;
use hyper::header::{HeaderName, HeaderValue};
use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt};

use crate::body::{self, Body, Request, Response};
use crate::limits::MAX_ICAP_HEAD;

const MAX_SIZE_LINE: usize = 4096;

/// The head of an ICAP reply.
pub struct Reply {
    /// The ICAP status code, as opposed to that of the HTTP message inside.
    pub status: u16,
    headers: HeaderMap,
}

/// The message that a service gives in place of the one that it was given.
pub enum Adapted {
    /// A request to send on to the site.
    Request(Request),
    /// A response to send to the client.
    Response(Response),
}

impl Reply {
    /// Reads a reply's status line and headers.
    pub async fn read(reader: &mut (impl AsyncBufRead + Unpin)) -> io::Result<Self> {
        let first = line(reader, MAX_SIZE_LINE).await?;
        let mut head = Vec::new();
        let status = first
            .strip_prefix(b"ICAP/1.0 ")
            .and_then(|rest| str::from_utf8(rest.get(..3)?).ok()?.parse().ok());
        let status = status.ok_or_else(|| io::Error::other("it does not speak ICAP"))?;
        loop {
            let line = line(reader, MAX_ICAP_HEAD - head.len()).await?;
            // Scanners fold their lists of findings over several lines.
            if matches!(line[..], [b' ' | b'\t', ..]) {
                head.truncate(head.trim_ascii_end().len());
            }
            head.extend(&line);
            if line == b"\r\n" || line == b"\n" {
                break;
            }
        }
        let mut slots = bb_fields::header_slots(&head);
        let parsed = httparse::parse_headers(&head, &mut slots);
        let Ok(httparse::Status::Complete((_, lines))) = parsed else { return Err(malformed()) };
        Ok(Self { status, headers: headers(lines)? })
    }

    /// The value that the service wants to be given again later in the exchange.
    pub(crate) fn shared_value(&self) -> Option<&HeaderValue> {
        self.headers.get(super::SHARED_HEADER)
    }

    pub(super) fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    /// Reads the HTTP message inside the reply. `keep` lives as long as that message's body.
    pub async fn into_adapted(
        self,
        mut reader: impl AsyncBufRead + Unpin + Send + 'static,
        keep: impl Send + 'static,
    ) -> io::Result<Adapted> {
        let sections = self.header("encapsulated").unwrap_or_default().split(',').map(|section| {
            let (name, at) = section.trim().split_once('=')?;
            Some((name, at.parse::<usize>().ok().filter(|&at| at <= 2 * MAX_ICAP_HEAD)?))
        });
        let sections = sections.collect::<Option<Vec<_>>>().ok_or_else(malformed)?;
        let [.., (kind, start), (last, end)] = sections[..] else { return Err(malformed()) };
        let mut heads = vec![0; end];
        reader.read_exact(&mut heads).await?;
        let head = heads.get(start..).ok_or_else(malformed)?;
        let body = match last {
            "null-body" => body::full(""),
            "req-body" | "res-body" => chunked(reader, keep),
            _ => return Err(malformed()),
        };
        let mut slots = bb_fields::header_slots(head);
        if kind == "req-hdr" {
            let mut parsed = httparse::Request::new(&mut slots);
            let mut request = Request::new(body);
            parsed.parse(head).ok().filter(httparse::Status::is_complete).ok_or_else(malformed)?;
            *request.method_mut() =
                parsed.method.and_then(|method| method.parse().ok()).ok_or_else(malformed)?;
            *request.uri_mut() =
                parsed.path.and_then(|path| path.parse().ok()).ok_or_else(malformed)?;
            *request.headers_mut() = headers(parsed.headers)?;
            return Ok(Adapted::Request(request));
        }
        let mut parsed = httparse::Response::new(&mut slots);
        let mut response = Response::new(body);
        parsed.parse(head).ok().filter(httparse::Status::is_complete).ok_or_else(malformed)?;
        let status = parsed.code.filter(|&code| code >= 200).and_then(|code| code.try_into().ok());
        *response.status_mut() = status.ok_or_else(malformed)?;
        *response.headers_mut() = headers(parsed.headers)?;
        Ok(Adapted::Response(response))
    }
}

fn chunked(reader: impl AsyncBufRead + Unpin + Send + 'static, keep: impl Send + 'static) -> Body {
    body::unfold((reader, 0, keep), |(mut reader, mut left, keep)| async move {
        if left == 0 {
            let mut size = line(&mut reader, MAX_SIZE_LINE).await?;
            if size == b"\r\n" {
                size = line(&mut reader, MAX_SIZE_LINE).await?;
            }
            let size =
                httparse::parse_chunk_size(&size).ok().filter(|_| size[0].is_ascii_hexdigit());
            left = match size {
                Some(httparse::Status::Complete((_, 0))) => return Ok(None),
                Some(httparse::Status::Complete((_, len))) => len,
                _ => return Err(malformed()),
            };
        }
        let ready = reader.fill_buf().await?;
        let data = Bytes::copy_from_slice(&ready[..left.min(ready.len() as u64) as usize]);
        if data.is_empty() {
            return Err(malformed());
        }
        reader.consume(data.len());
        left -= data.len() as u64;
        Ok(Some((Frame::data(data), (reader, left, keep))))
    })
}

async fn line(reader: &mut (impl AsyncBufRead + Unpin), max_len: usize) -> io::Result<Vec<u8>> {
    let mut line = Vec::new();
    reader.take(max_len as u64).read_until(b'\n', &mut line).await?;
    if line.ends_with(b"\n") { Ok(line) } else { Err(malformed()) }
}

fn headers(lines: &[httparse::Header<'_>]) -> io::Result<HeaderMap> {
    let header = |line: &httparse::Header<'_>| {
        Some((HeaderName::try_from(line.name).ok()?, HeaderValue::from_bytes(line.value).ok()?))
    };
    lines.iter().map(header).collect::<Option<_>>().ok_or_else(malformed)
}

fn malformed() -> io::Error {
    io::Error::other("its reply is cut short, too long or malformed")
}
