//! Resolves a server's name, filters its addresses by the policy, and connects.

use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::Arc;

use bb_address::Target;
use bb_inspector::{Allowed, Error};
use bb_net::DIAL_TIMEOUT;
use tokio::net::TcpStream;
use tokio::time::timeout;

use crate::interfaces::Interfaces;
use crate::{Policy, Resolver, UpstreamProxy, destination};

/// The most addresses of one name that are tried.
const MAX_ADDRESSES: usize = 8;

/// A server that has passed the checks on destinations.
#[derive(Clone)]
pub enum Server {
    /// An address that the client chose. Any name that came with it is only the client's claim.
    Chosen(SocketAddr),
    /// A name, at an address that the gateway has found for it.
    Resolved(Target, SocketAddr),
    /// A name that the upstream proxy resolves.
    Named(Target),
}

pub struct Route<'a> {
    pub policy: &'a Policy,
    pub upstream: Option<Arc<UpstreamProxy>>,
    /// Whether the classifier has a condition on servers' addresses.
    pub needs_address: bool,
    pub listening: Vec<SocketAddr>,
    pub client: SocketAddr,
    pub is_local: bool,
    pub is_diverted: bool,
    /// The address that the client chose, apart from any name.
    pub chosen: Option<IpAddr>,
    /// The name that is looked up in place of the client's.
    pub alias: Option<Target>,
}

impl Server {
    /// The server's address, if the gateway knows it.
    pub fn ip(&self) -> Option<IpAddr> {
        Some(self.address().ip()).filter(|_| !matches!(self, Self::Named(_)))
    }

    /// The address for the log and the rules, which is 0.0.0.0 if only the upstream proxy knows it.
    pub fn address(&self) -> SocketAddr {
        match self {
            Self::Chosen(address) | Self::Resolved(_, address) => *address,
            Self::Named(name) => (Ipv4Addr::UNSPECIFIED, name.port()).into(),
        }
    }
}

impl Route<'_> {
    /// The servers to try. What is granted to a name holds only where that name resolves to.
    pub async fn servers(&self, target: &Target, by_name: bool) -> Result<Vec<Server>, Error> {
        let is_named = self.policy.allows_name(target);
        let target = self.alias.as_ref().unwrap_or(target);
        let by_name = by_name
            || self.alias.is_some()
            || self.upstream.as_ref().is_some_and(|proxy| proxy.exempts_name(target));
        let delegate = self.upstream.as_deref().filter(|proxy| self.may_delegate(proxy, target));
        let preferred = delegate.filter(|proxy| proxy.resolver == Resolver::Proxy);
        let named = || Ok(vec![Server::Named(target.clone())]);
        let chosen = self.chosen.filter(|&address| !by_name && self.policy.allows_address(address));
        if let Some(address) = chosen {
            // The client may claim any name for the address that it chose, so the name counts for nothing.
            let address = SocketAddr::new(address, target.port());
            if !self.permitted(vec![address], false)?.is_empty() {
                return match preferred {
                    Some(proxy) if !proxy.exempts_address(address) => named(),
                    _ => Ok(vec![Server::Chosen(address)]),
                };
            } else if !is_named {
                return Ok(Vec::new());
            }
        } else if !is_named && !self.policy.allows_addresses() {
            return Err(Error::DestinationRefused);
        }
        if preferred.is_some() {
            return named();
        }
        let addresses = match self.resolve(target).await {
            Err(_) if delegate.is_some() => return named(),
            resolved => self.permitted(resolved?, is_named)?,
        };
        Ok(addresses.into_iter().map(|address| Server::Resolved(target.clone(), address)).collect())
    }

    /// Whether `proxy` may resolve `name`, as nothing that the operator has written depends on its address.
    fn may_delegate(&self, proxy: &UpstreamProxy, name: &Target) -> bool {
        let is_allowed =
            self.policy.allows_name(name) || self.policy.destinations.contains(&Allowed::Any);
        is_allowed && !self.needs_address && proxy.may_resolve(name)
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

    /// Connects to the first of `servers` that answers.
    pub async fn connect(&self, servers: &[Server]) -> Result<(TcpStream, Server), Error> {
        let mut failure = Error::DestinationRefused;
        for server in servers {
            match self.reach(server).await {
                Ok(socket) => return Ok((socket, server.clone())),
                // The proxy would say the same of the next address.
                Err(error @ Error::Upstream(_)) => return Err(error),
                Err(error) => failure = error,
            }
        }
        Err(failure)
    }

    /// Connects through the upstream proxy, unless there is none or `server` is an exception.
    async fn reach(&self, server: &Server) -> Result<TcpStream, Error> {
        let address = match (server, self.upstream.as_deref()) {
            (Server::Named(name), Some(proxy)) => return proxy.tunnel(name).await,
            // A reload has removed the proxy since this name was left to it.
            (Server::Named(_), None) => return Err(Error::NameNotFound),
            (Server::Resolved(name, address), Some(proxy)) if proxy.exempts_name(name) => *address,
            // The proxy is given the address that was checked, as it might resolve the name to another.
            (_, Some(proxy)) if !proxy.exempts_address(server.address()) => {
                return proxy.tunnel(&server.address().into()).await;
            }
            _ => server.address(),
        };
        let dialled = timeout(DIAL_TIMEOUT, self.dial(address)).await.ok().and_then(Result::ok);
        dialled.inspect(bb_net::tune).ok_or(Error::ServerUnreachable)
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
