//! Resolves a server's name, filters its addresses by the policy, and connects.

use std::io;
use std::net::{IpAddr, SocketAddr};

use bb_address::Target;
use bb_inspector::Error;
use bb_net::DIAL_TIMEOUT;
use tokio::net::TcpStream;
use tokio::time::timeout;

use crate::interfaces::Interfaces;
use crate::{Policy, destination};

/// The most addresses of one name that are tried.
const MAX_ADDRESSES: usize = 8;

pub struct Route<'a> {
    pub policy: &'a Policy,
    pub listening: Vec<SocketAddr>,
    pub client: SocketAddr,
    pub is_local: bool,
    pub is_diverted: bool,
    /// The address that the client chose, apart from any name.
    pub chosen: Option<IpAddr>,
}

impl Route<'_> {
    /// The addresses to try. What is granted to a name holds only where the gateway resolves it to.
    pub async fn addresses(
        &self,
        target: &Target,
        by_name: bool,
    ) -> Result<Vec<SocketAddr>, Error> {
        let is_named = self.policy.allows_name(target);
        let chosen = self.chosen.filter(|&address| !by_name && self.policy.allows_address(address));
        if let Some(address) = chosen {
            // The client may claim any name for the address that it chose, so the name counts for nothing.
            let permitted = self.permitted(vec![SocketAddr::new(address, target.port())], false)?;
            if !permitted.is_empty() || !is_named {
                return Ok(permitted);
            }
        } else if !is_named && !self.policy.allows_addresses() {
            return Err(Error::DestinationRefused);
        }
        self.permitted(self.resolve(target).await?, is_named)
    }

    /// Keeps the `addresses` that the client may reach. `is_named` says that they belong to a name in the
    /// list of destinations.
    fn permitted(
        &self,
        mut addresses: Vec<SocketAddr>,
        is_named: bool,
    ) -> Result<Vec<SocketAddr>, Error> {
        let interfaces = Interfaces::read().map_err(|error| {
            tracing::warn!("cannot list this machine's addresses: {error}");
            Error::Limit
        })?;
        let own = [&self.listening[..], &self.policy.forbidden].concat();
        let is_router = self.is_diverted || self.policy.is_inline;
        let refusal = |address: SocketAddr| {
            let is_own = |address| interfaces.has_address(address);
            if let Some(why) = destination::refusal(self.is_local, address, &own, is_own) {
                Some(why)
            } else if is_named || self.policy.names_address(address) {
                None
            } else if !self.policy.allows_address(address.ip()) {
                Some("allow_destinations does not have it")
            } else if self.is_local {
                None
            } else {
                destination::restriction(self.client.ip(), address.ip(), is_router, &interfaces)
            }
        };
        addresses.retain(|&address| {
            refusal(address)
                .inspect(|why| tracing::warn!("{} may not reach {address}: {why}", self.client))
                .is_none()
        });
        Ok(addresses)
    }

    /// Connects to the first of `addresses` that answers.
    pub async fn connect(
        &self,
        addresses: &[SocketAddr],
    ) -> Result<(TcpStream, SocketAddr), Error> {
        for &address in addresses {
            if let Ok(Ok(socket)) = timeout(DIAL_TIMEOUT, self.dial(address)).await {
                bb_net::tune(&socket);
                return Ok((socket, address));
            }
        }
        Err(if addresses.is_empty() { Error::DestinationRefused } else { Error::ServerUnreachable })
    }

    async fn resolve(&self, target: &Target) -> Result<Vec<SocketAddr>, Error> {
        let mut addresses =
            Vec::from_iter(bb_net::resolve(target).await.ok_or(Error::NameNotFound)?);
        if self.is_diverted {
            // The client's address is used, so its family must be.
            addresses.retain(|address| address.is_ipv4() == self.client.is_ipv4());
        }
        addresses.sort_by_key(|address| Some(address.ip()) != self.chosen);
        addresses.truncate(MAX_ADDRESSES);
        Ok(addresses)
    }

    async fn dial(&self, address: SocketAddr) -> io::Result<TcpStream> {
        #[cfg(target_os = "linux")]
        if self.is_diverted {
            let socket = transparent_socket(SocketAddr::new(self.client.ip(), 0))?;
            socket.set_nonblocking(true)?;
            return tokio::net::TcpSocket::from_std_stream(socket.into()).connect(address).await;
        }
        TcpStream::connect(address).await
    }
}

/// A TCP socket at an address that need not be this machine's. It needs `CAP_NET_RAW`.
#[cfg(target_os = "linux")]
pub fn transparent_socket(address: SocketAddr) -> io::Result<socket2::Socket> {
    use socket2::{Domain, Socket, Type};
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    match address {
        SocketAddr::V4(_) => socket.set_ip_transparent_v4(true)?,
        SocketAddr::V6(_) => socket.set_ip_transparent_v6(true)?,
    }
    socket.set_reuse_address(address.port() != 0)?;
    socket.bind(&address.into())?;
    Ok(socket)
}
