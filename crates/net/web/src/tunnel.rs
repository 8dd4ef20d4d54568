//! Answers HTTP's `CONNECT` requests.

use std::io;

use bb_address::Target;
use bb_page::Page;
use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use crate::MAX_HEAD_LEN;

/// Reads the headers of a `CONNECT`, and answers it. `request` is its first line after the method.
pub async fn accept(
    client: &mut (impl AsyncBufRead + AsyncWrite + Unpin),
    request: &[u8],
    bad_request: fn(&str) -> Page,
) -> io::Result<Option<Target>> {
    let mut head = (&mut *client).take(MAX_HEAD_LEN.into());
    let mut line = Vec::new();
    while line != b"\r\n" && line != b"\n" {
        line.clear();
        if head.read_until(b'\n', &mut line).await? == 0 {
            return Ok(None);
        }
    }
    let request = String::from_utf8_lossy(request);
    let target = request.split_whitespace().next().and_then(|authority| authority.parse().ok());
    client.write_all(&reply(target.as_ref(), bad_request)).await.map(|()| target)
}

/// The answer to a `CONNECT` that names `target`, or nothing valid.
pub fn reply(target: Option<&Target>, bad_request: fn(&str) -> Page) -> Vec<u8> {
    match target {
        Some(_) => b"HTTP/1.1 200 Connection established\r\n\r\n".to_vec(),
        None => {
            bad_request("CONNECT needs a host and a port, such as example.com:443 or [::1]:443.")
                .to_http()
        }
    }
}
