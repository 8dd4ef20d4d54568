//! How a program asks the proxy for a server: HTTP `CONNECT` or SOCKS5, on one port.

use std::io;
use std::net::IpAddr;

use bb_https::Target;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};

use crate::page::Page;
use crate::socket::LocalSocket;

const MAX_HEAD_LEN: u64 = 32 * 1024;
const SOCKS_VERSION: u8 = 5;
const TLS_HANDSHAKE_RECORD: u8 = 22;

pub type Program = BufReader<LocalSocket>;

/// Returns the server once the program has begun TLS. Otherwise it tells the program why not.
pub async fn negotiate(program: &mut Program) -> io::Result<Option<Target>> {
    let target = match program.fill_buf().await?.first() {
        Some(&SOCKS_VERSION) => socks(program).await?,
        Some(byte) if byte.is_ascii() && *byte > b' ' => connect(program).await?,
        _ => None,
    };
    if target.is_some() {
        match program.fill_buf().await?.first() {
            Some(&TLS_HANDSHAKE_RECORD) => return Ok(target),
            Some(_) => program.write_all(&Page::not_tls().to_http()).await?,
            None => {}
        }
    }
    program.shutdown().await.map(|()| None)
}

async fn connect(program: &mut Program) -> io::Result<Option<Target>> {
    let mut head = (&mut *program).take(MAX_HEAD_LEN);
    let (mut request, mut line) = (Vec::new(), Vec::new());
    head.read_until(b'\n', &mut request).await?;
    while line != b"\r\n" && line != b"\n" {
        line.clear();
        if head.read_until(b'\n', &mut line).await? == 0 {
            return Ok(None);
        }
    }
    let request = String::from_utf8_lossy(&request);
    let target = match request.split_whitespace().collect::<Vec<_>>()[..] {
        ["CONNECT", authority, _] => authority.parse().map_err(|_| Page::bad_target()),
        _ => Err(Page::not_tls()),
    };
    match &target {
        Ok(_) => program.write_all(b"HTTP/1.1 200 Connection established\r\n\r\n").await?,
        Err(page) => program.write_all(&page.to_http()).await?,
    }
    Ok(target.ok())
}

/// RFC 1928, with no authentication and the `CONNECT` command alone.
async fn socks(program: &mut Program) -> io::Result<Option<Target>> {
    const NO_AUTHENTICATION: u8 = 0;
    const NO_ACCEPTABLE_METHOD: u8 = 0xff;
    const CONNECT: u8 = 1;
    const SUCCEEDED: u8 = 0;
    const HOST_UNREACHABLE: u8 = 4;
    const COMMAND_NOT_SUPPORTED: u8 = 7;
    const ADDRESS_TYPE_NOT_SUPPORTED: u8 = 8;

    program.read_u8().await?;
    if !counted(program).await?.contains(&NO_AUTHENTICATION) {
        return program.write_all(&[SOCKS_VERSION, NO_ACCEPTABLE_METHOD]).await.map(|()| None);
    }
    program.write_all(&[SOCKS_VERSION, NO_AUTHENTICATION]).await?;

    let [_, command, _, address_type] = program.read_u32().await?.to_be_bytes();
    let host = match address_type {
        1 => Ok(IpAddr::from(program.read_u32().await?.to_be_bytes()).to_string()),
        3 => Ok(String::from_utf8_lossy(&counted(program).await?).into_owned()),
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

async fn counted(program: &mut Program) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; program.read_u8().await?.into()];
    program.read_exact(&mut bytes).await?;
    Ok(bytes)
}
