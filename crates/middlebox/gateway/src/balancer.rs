//! The PROXY protocol, by which a load balancer names the client.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use ppp::{HeaderResult, v1, v2};
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::time::timeout;

const TIMEOUT: Duration = Duration::from_secs(5);

/// The length of the shortest header: `PROXY UNKNOWN` and its line end.
const SHORTEST: usize = 15;
const LONGEST_LINE: usize = 107;
const MAX_BINARY_LEN: usize = 4096;

/// Reads a header of either version, and nothing after it. `None` is the balancer speaking for itself.
pub async fn read_client(socket: &mut (impl AsyncRead + Unpin)) -> io::Result<Option<SocketAddr>> {
    let header = timeout(TIMEOUT, read_header(socket)).await??;
    match HeaderResult::parse(&header) {
        HeaderResult::V1(Ok(header)) => Ok(match header.addresses {
            v1::Addresses::Tcp4(ends) => Some((ends.source_address, ends.source_port).into()),
            v1::Addresses::Tcp6(ends) => Some((ends.source_address, ends.source_port).into()),
            v1::Addresses::Unknown => None,
        }),
        HeaderResult::V2(Ok(header)) => Ok(match header.addresses {
            _ if header.command == v2::Command::Local => None,
            v2::Addresses::IPv4(ends) => Some((ends.source_address, ends.source_port).into()),
            v2::Addresses::IPv6(ends) => Some((ends.source_address, ends.source_port).into()),
            _ => None,
        }),
        _ => Err(no_header()),
    }
}

async fn read_header(socket: &mut (impl AsyncRead + Unpin)) -> io::Result<Vec<u8>> {
    let mut header = vec![0; SHORTEST];
    socket.read_exact(&mut header).await?;
    if header.starts_with(v2::PROTOCOL_PREFIX) {
        header.push(socket.read_u8().await?);
        let fixed = header.len();
        let len = usize::from(u16::from_be_bytes([header[14], header[15]]));
        if len > MAX_BINARY_LEN {
            return Err(no_header());
        }
        header.resize(fixed + len, 0);
        socket.read_exact(&mut header[fixed..]).await?;
    } else {
        while header.starts_with(b"PROXY ")
            && !header.ends_with(b"\n")
            && header.len() < LONGEST_LINE
        {
            header.push(socket.read_u8().await?);
        }
    }
    Ok(header)
}

fn no_header() -> io::Error {
    let cause = "it is listed as a balancer, and sent no valid PROXY protocol header";
    io::Error::new(io::ErrorKind::InvalidData, cause)
}

#[cfg(test)]
mod tests {
    use super::*;

    async fn read(header: &[u8]) -> Result<Option<String>, io::ErrorKind> {
        let stream = [header, b"rest"].concat();
        let mut rest = &stream[..];
        let client = read_client(&mut rest).await.map_err(|error| error.kind())?;
        assert_eq!(rest, b"rest");
        Ok(client.map(|client| client.to_string()))
    }

    #[tokio::test]
    async fn both_versions_name_the_client_and_leave_the_rest() {
        let named = |text: &str| Ok(Some(text.to_owned()));
        assert_eq!(read(b"PROXY TCP6 2001:db8::1 ::1 7 443\r\n").await, named("[2001:db8::1]:7"));
        assert_eq!(read(b"PROXY UNKNOWN\r\n").await, Ok(None));
        let binary = |command| {
            [v2::PROTOCOL_PREFIX, &[command, 0x11, 0, 12, 192, 0, 2, 1, 192, 0, 2, 2, 0, 7, 1, 187]]
                .concat()
        };
        assert_eq!(read(&binary(0x21)).await, named("192.0.2.1:7"));
        assert_eq!(read(&binary(0x20)).await, Ok(None));
    }

    #[tokio::test]
    async fn anything_else_is_refused_at_once() {
        let endless = [&b"PROXY TCP4 "[..], &[b'1'; 200]].concat();
        let huge = [v2::PROTOCOL_PREFIX, &[0x21, 0x11, 0xff, 0xff]].concat();
        for header in [&[0x16; 40][..], &endless, &huge, b"PROXY TCP4 1 2 3 4\r\n"] {
            assert_eq!(read(header).await, Err(io::ErrorKind::InvalidData));
        }
    }
}
