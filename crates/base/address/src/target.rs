use std::fmt;
use std::net::{IpAddr, SocketAddr};
use std::str::FromStr;

use rustls::pki_types::ServerName;
use serde::{Deserialize, Serialize};

/// A host and port to connect to. The host has one spelling, and is safe to print.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(try_from = "(String, u16)")]
pub struct Target {
    host: String,
    port: u16,
}

/// Text that is neither a DNS name nor an IP address. It holds the first 255 characters.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0:?} is not a host name or an IP address")]
pub struct InvalidHost(pub String);

impl Target {
    /// Parses a DNS name or an IP address, with or without brackets.
    pub fn new(host: &str, port: u16) -> Result<Self, InvalidHost> {
        let bare = host.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')).unwrap_or(host);
        let host = match bare.strip_suffix('.').unwrap_or(bare).parse::<IpAddr>() {
            Ok(address) => address.to_canonical().to_string(),
            Err(_) => Some(host.strip_suffix('.').unwrap_or(host).to_ascii_lowercase())
                .filter(|name| !name.ends_with('.') && ServerName::try_from(stand_in(name)).is_ok())
                .ok_or_else(|| InvalidHost(host.chars().take(255).collect()))?,
        };
        Ok(Self { host, port })
    }

    /// The name in lower case, or the address without brackets.
    pub fn host(&self) -> &str {
        &self.host
    }

    /// Whether a label of the host starts or ends with a hyphen. Browsers allow that, and rustls does not.
    pub fn has_edge_hyphen(&self) -> bool {
        stand_in(&self.host) != self.host
    }

    /// The host as rustls accepts it, with an underscore for each hyphen at a label's edge.
    pub fn tls_name(&self) -> ServerName<'static> {
        stand_in(&self.host).try_into().expect("a target is made only of such a name")
    }

    /// The port.
    pub fn port(&self) -> u16 {
        self.port
    }

    /// Whether the host is a loopback address or a `localhost` name (RFC 6761, section 6.3).
    pub fn is_loopback(&self) -> bool {
        match self.host.parse::<IpAddr>() {
            Ok(address) => address.is_loopback(),
            Err(_) => self.host.rsplit('.').next() == Some("localhost"),
        }
    }
}

impl From<SocketAddr> for Target {
    fn from(address: SocketAddr) -> Self {
        Self { host: address.ip().to_canonical().to_string(), port: address.port() }
    }
}

impl TryFrom<(String, u16)> for Target {
    type Error = InvalidHost;

    fn try_from((host, port): (String, u16)) -> Result<Self, InvalidHost> {
        Self::new(&host, port)
    }
}

impl FromStr for Target {
    type Err = InvalidAddress;

    /// Reads `HOST:PORT`.
    fn from_str(text: &str) -> Result<Self, InvalidAddress> {
        match split_port(text) {
            Some((host, Some(port))) => Self::new(host, port).ok(),
            _ => None,
        }
        .ok_or(InvalidAddress("example.com:443, 192.0.2.1:443 or [::1]:443"))
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.host.contains(':') {
            true => write!(f, "[{}]:{}", self.host, self.port),
            false => write!(f, "{}:{}", self.host, self.port),
        }
    }
}

/// A pattern for targets: `example.com`, `*.example.com` or an IP address, and perhaps `:PORT`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Destination {
    host: String,
    subdomains: bool,
    port: Option<u16>,
}

/// Text that is not a [`Target`] or a [`Destination`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("write it like {0}")]
pub struct InvalidAddress(&'static str);

impl Destination {
    /// The pattern's port, if it names one.
    pub fn port(&self) -> Option<u16> {
        self.port
    }

    /// Whether the pattern matches `target`.
    pub fn matches(&self, target: &Target) -> bool {
        let host_matches = match target.host.strip_suffix(&self.host) {
            Some(labels) if self.subdomains => labels.ends_with('.'),
            Some(labels) => labels.is_empty(),
            None => false,
        };
        host_matches && self.port.is_none_or(|port| port == target.port)
    }
}

impl fmt::Display for Destination {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if self.subdomains { "*." } else { "" })?;
        match self.port {
            Some(port) => Target { host: self.host.clone(), port }.fmt(f),
            None => f.write_str(&self.host),
        }
    }
}

impl FromStr for Destination {
    type Err = InvalidAddress;

    fn from_str(text: &str) -> Result<Self, InvalidAddress> {
        let (subdomains, text) = text.strip_prefix("*.").map_or((false, text), |rest| (true, rest));
        let like = "example.com, *.example.com, 192.0.2.1 or [::1], with an optional :PORT";
        let (host, port) = split_port(text).ok_or(InvalidAddress(like))?;
        let host = Target::new(host, 0).map_err(|_| InvalidAddress(like))?.host;
        Ok(Self { host, subdomains, port })
    }
}

/// Replaces each `from` that starts or ends a label of `name`.
pub fn replace_at_label_edges(name: &mut [u8], from: u8, to: u8) {
    for label in name.split_mut(|&byte| byte == b'.') {
        for edge in [0, label.len().saturating_sub(1)] {
            if label.get(edge) == Some(&from) {
                label[edge] = to;
            }
        }
    }
}

fn stand_in(name: &str) -> String {
    let mut bytes = name.as_bytes().to_vec();
    replace_at_label_edges(&mut bytes, b'-', b'_');
    String::from_utf8_lossy(&bytes).into()
}

fn split_port(text: &str) -> Option<(&str, Option<u16>)> {
    match text.rsplit_once(':') {
        Some((host, port)) if !host.contains(':') || host.ends_with(']') => {
            Some((host, Some(port.parse().ok()?)))
        }
        _ => Some((text, None)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_spelling_of_a_host_escapes_its_pattern() {
        let matches = |pattern: &str, host, port| {
            pattern.parse::<Destination>().unwrap().matches(&Target::new(host, port).unwrap())
        };
        assert!(matches("Example.com", "EXAMPLE.COM.", 443));
        assert!(matches("*.example.com:443", "a.b.example.com", 443));
        assert!(matches("[::1]:443", "0:0::1", 443) && matches("::1", "[::1]", 1));
        assert!(matches("192.0.2.1", "[::ffff:192.0.2.1]", 443));
        assert!(matches("::1", "0::1.", 443));
        assert!(!matches("*.example.com", "badexample.com", 443));
        assert!(!matches("example.com", "a.example.com", 443));
        assert!(!matches("example.com:443", "example.com", 8443));
    }

    #[test]
    fn a_host_is_never_markup_or_a_disguised_address() {
        for host in ["", "a b", "<b>", "a\nb", "a..", "2130706433", "127.1"] {
            assert!(Target::new(host, 443).is_err(), "{host:?}");
        }
    }
}
