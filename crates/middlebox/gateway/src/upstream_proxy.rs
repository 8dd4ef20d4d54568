//! An HTTP proxy through which the gateway reaches servers, by `CONNECT` (RFC 9110, section 9.3.6).

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use bb_address::Target;
use bb_inspector::{Allowed, Error, UpstreamFailure};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::timeout;

/// Bytes in the heads of a proxy's answer, together. Squid's refusals have less than 1 KiB.
const MAX_ANSWER_LEN: u64 = 16 << 10;

/// The time for a proxy's answer, in which it resolves a name and connects.
const ANSWER_TIMEOUT: Duration = bb_net::DIAL_TIMEOUT.saturating_mul(2);

/// A proxy that stands between the gateway and servers. It has no `Debug`, as it holds a password.
pub struct UpstreamProxy {
    address: Target,
    /// The `Proxy-Authorization` line, or nothing.
    authorization: String,
    exceptions: Vec<Allowed>,
    pub(crate) resolver: Resolver,
}

/// Who looks up servers' names. The gateway can check only an address that it has found itself.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Resolver {
    /// The gateway, and the proxy for a name that the gateway cannot find.
    #[default]
    Auto,
    /// Only the gateway.
    Gateway,
    /// The proxy, unless the policy needs the address.
    Proxy,
}

/// What matters in a proxy's answer. Its text is never shown, as it may quote the request.
struct Answer {
    status: u16,
    is_unknown_name: bool,
}

impl UpstreamProxy {
    /// A proxy at `address`, for all servers and with no credentials.
    pub fn new(address: Target, resolver: Resolver) -> Self {
        Self { address, authorization: String::new(), exceptions: Vec::new(), resolver }
    }

    /// Sets the credentials for Basic authentication (RFC 7617).
    pub fn with_credentials(self, user: &str, password: &str) -> Self {
        let encoded = BASE64_STANDARD.encode(format!("{user}:{password}"));
        Self { authorization: format!("Proxy-Authorization: Basic {encoded}\r\n"), ..self }
    }

    /// Sets the servers to which the gateway connects directly.
    pub fn with_exceptions(self, exceptions: Vec<Allowed>) -> Self {
        Self { exceptions, ..self }
    }

    /// The proxy's host and port.
    pub fn address(&self) -> &Target {
        &self.address
    }

    /// Whether an exception has this name.
    pub(crate) fn exempts_name(&self, name: &Target) -> bool {
        let has_name = |entry: &Allowed| matches!(entry, Allowed::Name(own) if own.matches(name));
        self.exceptions.iter().any(has_name)
    }

    /// Whether an exception has this address. To a proxy on another machine, loopback would mean its own.
    pub(crate) fn exempts_address(&self, address: SocketAddr) -> bool {
        let has_address =
            |entry: &Allowed| matches!(entry, Allowed::Network(own) if own.contains(address.ip()));
        (address.ip().to_canonical().is_loopback() && !self.address.is_loopback())
            || self.exceptions.iter().any(has_address)
            || self.exempts_name(&address.into())
    }

    /// Whether the proxy may be left to resolve `name`. What stands for an address must be checked as one.
    pub(crate) fn may_resolve(&self, name: &Target) -> bool {
        let is_address = name.is_loopback() || name.host().parse::<IpAddr>().is_ok();
        self.resolver != Resolver::Gateway
            && !is_address
            && *name != self.address
            && !self.exempts_name(name)
    }

    /// Opens a tunnel to `server`. It logs why that failed.
    pub(crate) async fn tunnel(&self, server: &Target) -> Result<TcpStream, Error> {
        let proxy = &self.address;
        let (socket, answer) = self.request(server).await.map_err(|cause| {
            tracing::warn!("the upstream proxy {proxy} gave no answer for {server}: {cause}");
            Error::Upstream(UpstreamFailure::Unreachable)
        })?;
        let Answer { status, is_unknown_name } = answer;
        let error = match (status, server.port()) {
            (200..300, _) => return Ok(socket),
            (401 | 407, _) => Error::Upstream(UpstreamFailure::Credentials),
            (403, 80) => Error::Upstream(UpstreamFailure::RefusedHttp),
            (500.., _) if is_unknown_name => Error::NameNotFound,
            (500.., _) => Error::ServerUnreachable,
            _ => Error::Upstream(UpstreamFailure::Refused),
        };
        let advice = self.advice(status, server);
        tracing::warn!("the upstream proxy {proxy} answered {status} to CONNECT {server}{advice}");
        Err(error)
    }

    async fn request(&self, server: &Target) -> io::Result<(TcpStream, Answer)> {
        let mut socket = bb_net::dial(&self.address.to_string()).await?;
        let authorization = &self.authorization;
        let request = format!("CONNECT {server} HTTP/1.1\r\nHost: {server}\r\n{authorization}\r\n");
        socket.write_all(request.as_bytes()).await?;
        let answer = timeout(ANSWER_TIMEOUT, Answer::read(&mut socket)).await??;
        Ok((socket, answer))
    }

    fn advice(&self, status: u16, server: &Target) -> String {
        let mut advice = String::new();
        if status == 407 && self.authorization.is_empty() {
            advice += "; name a file with USER:PASSWORD in upstream_credentials";
        } else if status == 407 {
            advice += "; check upstream_credentials, and that the proxy takes Basic authentication";
        }
        if status == 403 && server.port() != 443 {
            let port = server.port();
            advice += &format!("; for this port, Squid needs the line `acl SSL_ports port {port}`");
        }
        if status == 403 && self.resolver != Resolver::Proxy {
            advice += "; if the proxy allows sites by name, set upstream_resolver to \"proxy\"";
        }
        advice
    }
}

impl Answer {
    /// Reads a byte at a time, as what follows the head is the server's.
    async fn read(socket: &mut TcpStream) -> io::Result<Self> {
        let malformed = || io::Error::other("its reply is cut short, too long or not HTTP");
        let mut socket = socket.take(MAX_ANSWER_LEN);
        loop {
            let mut head = Vec::new();
            while !head.ends_with(b"\n\r\n") && !head.ends_with(b"\n\n") {
                head.push(socket.read_u8().await.map_err(|_| malformed())?);
            }
            let mut slots = bb_fields::header_slots(&head);
            let mut parsed = httparse::Response::new(&mut slots);
            parsed.parse(&head).map_err(|_| malformed())?;
            let status = parsed.code.ok_or_else(malformed)?;
            let is_unknown_name = parsed.headers.iter().any(|header| {
                header.name.eq_ignore_ascii_case("x-squid-error")
                    && header.value.starts_with(b"ERR_DNS_FAIL")
            });
            if status >= 200 {
                return Ok(Self { status, is_unknown_name });
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_spelling_of_an_address_is_left_to_the_proxy() {
        let proxy = UpstreamProxy::new("proxy.test:3128".parse().unwrap(), Resolver::Proxy);
        let may_resolve = |name: &str| name.parse().is_ok_and(|name| proxy.may_resolve(&name));
        for name in ["192.0.2.1:443", "[::1]:443", "0X7f000001:443", "a.localhost:443"] {
            assert!(!may_resolve(name), "{name}");
        }
        assert!(may_resolve("0x.example:443") && !may_resolve("proxy.test:3128"));
        assert!(proxy.exempts_address("127.0.0.1:443".parse().unwrap()));
    }
}
