//! The tokio adapters: links on sockets, and the machines on tasks.

mod ahead;
pub mod channel;
mod door;
mod endpoints;
pub(crate) mod link;
mod middlebox;
mod monitor;
mod offload;
mod pump;
mod read_ahead;
mod spare;
mod stream;

use std::io;
use std::time::Duration;

use socket2::{SockRef, TcpKeepalive};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;

pub use door::{Door, Visit, accept};
pub use monitor::Monitor;
pub use read_ahead::ReadAhead;
pub(crate) use spare::Spare;
pub use stream::Stream;

/// Anything that a link can run over.
pub trait Transport: AsyncRead + AsyncWrite + Send + Unpin + 'static {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin + 'static> Transport for T {}

/// Connects to `HOST:PORT` within the time limit, and [`tune`]s the socket.
pub async fn dial(address: &str) -> io::Result<TcpStream> {
    let dialling = TcpStream::connect(address);
    let socket = tokio::time::timeout(crate::limits::DIAL_TIMEOUT, dialling).await??;
    tune(&socket);
    Ok(socket)
}

/// Sets a socket up for a link: verdicts leave at once, and a vanished peer is noticed.
pub fn tune(socket: &TcpStream) {
    // These fail only on a socket that is already closed, which its next use reports.
    _ = socket.set_nodelay(true);
    _ = SockRef::from(socket)
        .set_tcp_keepalive(&TcpKeepalive::new().with_time(Duration::from_secs(60)));
}
