//! How a program asks the proxy for a server: HTTP `CONNECT`, SOCKS5 or a plain request, on one port.

use std::io;
use std::net::IpAddr;
use std::time::Duration;

use bb_address::Target;
use bb_web::{LocalSocket, MAX_HEAD_LEN};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::time::timeout;

use crate::error_pages;

const SOCKS_VERSION: u8 = 5;
const TLS_HANDSHAKE_RECORD: u8 = 22;

/// A program that says nothing in its tunnel for this long is waiting for the server to speak, so
/// its protocol is not HTTP.
const FIRST_BYTE_TIMEOUT: Duration = Duration::from_secs(10);

pub type Program = BufReader<LocalSocket>;

pub enum ProxyRequest {
    /// A tunnel, in which the program has begun TLS.
    Tls(Target),
    /// A tunnel, in which the program has begun something other than TLS.
    Cleartext(Target),
    /// Plain proxy requests, which each name their site. Holds the bytes that are already read.
    Requests(Vec<u8>),
    /// The request was refused. The program has been told why, if its protocol allows.
    Refused,
}

pub async fn negotiate(program: &mut Program) -> io::Result<ProxyRequest> {
    let target = match program.fill_buf().await?.first() {
        Some(&SOCKS_VERSION) => socks(program).await?,
        Some(byte) if byte.is_ascii_graphic() => {
            let mut line = Vec::new();
            (&mut *program).take(MAX_HEAD_LEN.into()).read_until(b'\n', &mut line).await?;
            let Some(rest) = line.strip_prefix(b"CONNECT ") else {
                return Ok(ProxyRequest::Requests(line));
            };
            bb_web::tunnel::accept(program, rest, error_pages::bad_request).await?
        }
        _ => None,
    };
    if let Some(target) = target {
        match timeout(FIRST_BYTE_TIMEOUT, program.fill_buf())
            .await
            .ok()
            .transpose()?
            .map(<[u8]>::first)
        {
            Some(Some(&TLS_HANDSHAKE_RECORD)) => return Ok(ProxyRequest::Tls(target)),
            Some(Some(_)) => return Ok(ProxyRequest::Cleartext(target)),
            Some(None) => {}
            None => tracing::warn!(
                "{target}: the program waits for the server to speak first, and this proxy carries only HTTP"
            ),
        }
    }
    program.shutdown().await.map(|()| ProxyRequest::Refused)
}

/// Negotiates SOCKS5 (RFC 1928), with no authentication and only the `CONNECT` command.
async fn socks(program: &mut Program) -> io::Result<Option<Target>> {
    const NO_AUTHENTICATION: u8 = 0;
    const NO_ACCEPTABLE_METHOD: u8 = 0xff;
    const CONNECT: u8 = 1;
    const SUCCEEDED: u8 = 0;
    const HOST_UNREACHABLE: u8 = 4;
    const COMMAND_NOT_SUPPORTED: u8 = 7;
    const ADDRESS_TYPE_NOT_SUPPORTED: u8 = 8;

    program.read_u8().await?;
    if !read_length_prefixed(program).await?.contains(&NO_AUTHENTICATION) {
        return program.write_all(&[SOCKS_VERSION, NO_ACCEPTABLE_METHOD]).await.map(|()| None);
    }
    program.write_all(&[SOCKS_VERSION, NO_AUTHENTICATION]).await?;

    let [_, command, _, address_type] = program.read_u32().await?.to_be_bytes();
    let host = match address_type {
        1 => Ok(IpAddr::from(program.read_u32().await?.to_be_bytes()).to_string()),
        3 => Ok(String::from_utf8_lossy(&read_length_prefixed(program).await?).into_owned()),
        4 => Ok(IpAddr::from(program.read_u128().await?.to_be_bytes()).to_string()),
        _ => Err(ADDRESS_TYPE_NOT_SUPPORTED),
    };
    let target = match host {
        Ok(_) if command != CONNECT => Err(COMMAND_NOT_SUPPORTED),
        Ok(host) => Target::new(&host, program.read_u16().await?).map_err(|_| HOST_UNREACHABLE),
        Err(code) => Err(code),
    };
    let code = *target.as_ref().err().unwrap_or(&SUCCEEDED);
    program.write_all(&[SOCKS_VERSION, code, 0, 1, 0, 0, 0, 0, 0, 0]).await?;
    Ok(target.ok())
}

async fn read_length_prefixed(program: &mut Program) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; program.read_u8().await?.into()];
    program.read_exact(&mut bytes).await?;
    Ok(bytes)
}
