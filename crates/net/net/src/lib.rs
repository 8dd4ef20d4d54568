//! What every program that uses sockets needs: dialling, limits on connections, and TLS channels to a
//! middlebox's key.

pub mod channel;
pub mod edge_hyphens;
mod limiter;
pub mod raw_keys;
mod read_ahead;

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use bb_address::Target;
use socket2::{SockRef, TcpKeepalive};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;

pub use limiter::{ConnectionLimiter, Permit, accept};
pub use read_ahead::{ReadAhead, poll_read_chunk, shrink};

/// The time to resolve a name, and the time to connect: enough for four tries of a `SYN`.
pub const DIAL_TIMEOUT: Duration = Duration::from_secs(8);

/// The time for a TLS handshake with a middlebox.
pub const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(30);

/// Anything that a link can run over.
pub trait Transport: AsyncRead + AsyncWrite + Send + Unpin + 'static {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin + 'static> Transport for T {}

/// Connects to `HOST:PORT` within the time limit, and [`tune`]s the socket.
pub async fn dial(address: &str) -> io::Result<TcpStream> {
    let dialling = TcpStream::connect(address);
    let socket = tokio::time::timeout(DIAL_TIMEOUT, dialling).await??;
    tune(&socket);
    Ok(socket)
}

/// The addresses of `target`. `None` if its name is not found within the time limit.
pub async fn resolve(target: &Target) -> Option<impl Iterator<Item = SocketAddr>> {
    let resolving = tokio::net::lookup_host((target.host(), target.port()));
    tokio::time::timeout(DIAL_TIMEOUT, resolving).await.ok()?.ok()
}

/// Sets a socket up for a link: verdicts leave at once, and a vanished peer is noticed.
pub fn tune(socket: &TcpStream) {
    // These fail only on a socket that is already closed, which its next use reports.
    _ = socket.set_nodelay(true);
    _ = SockRef::from(socket)
        .set_tcp_keepalive(&TcpKeepalive::new().with_time(Duration::from_secs(60)));
}
