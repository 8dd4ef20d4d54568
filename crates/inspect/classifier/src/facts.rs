use std::net::IpAddr;
use std::str::FromStr;

use bb_address::Target;

/// What is known of a connection. A condition on something unknown is not met.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Facts {
    /// The destination: the name that the client gave, or else the address.
    pub target: Target,
    /// How the connection reached the gateway.
    pub via: Via,
    /// The protocol that the connection starts with.
    pub protocol: Protocol,
    /// The client's address.
    pub client: Option<IpAddr>,
    /// The person whose enrolled device the client is.
    pub user: Option<String>,
    /// That device's group.
    pub group: Option<String>,
    /// The server's address.
    pub server: Option<IpAddr>,
    /// Whether the client chose the server's address, and nothing has shown that the name resolves to it.
    pub is_name_unproven: bool,
    /// The network interface on which the connection was diverted.
    pub interface: Option<String>,
    /// The application protocols that the client offers.
    pub protocols: Vec<String>,
    /// Whether the ClientHello has the extension for ECH.
    pub has_ech: bool,
    /// The hash of the client's JA3 fingerprint.
    pub ja3: Option<String>,
    /// The client's JA4 fingerprint.
    pub ja4: Option<String>,
    /// The subject of the server's certificate.
    pub subject: Option<String>,
    /// The issuer of the server's certificate.
    pub issuer: Option<String>,
    /// The sizes of the first TLS records, or else of the first reads. The server's are negative.
    pub sizes: Vec<i32>,
}

/// How a connection reaches the gateway.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Via {
    /// From `bb-proxy` or the library.
    Link,
    /// From a program that has the gateway as its HTTP proxy.
    Proxy,
    /// Diverted by the router.
    Inline,
}

/// The protocol of a client's first bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    /// A ClientHello.
    Tls,
    /// A ClientHello in QUIC's Initial packets. It meets `protocol=tls` too.
    Quic,
    /// An HTTP/1 request.
    Http,
    /// SSH's version line.
    Ssh,
    /// An IPsec tunnel.
    Esp,
    /// Unknown, as the connection's start was missed.
    Running,
    /// Any other protocol.
    Other,
    /// No bytes, as the client waits for the server to speak.
    Silent,
}

impl Facts {
    /// The most sizes that are kept of a connection.
    pub const MAX_SIZES: usize = 32;

    /// Facts with only a destination, a way in and a protocol.
    pub fn new(target: Target, via: Via, protocol: Protocol) -> Self {
        Self {
            server: target.host().parse().ok(),
            target,
            via,
            protocol,
            client: None,
            user: None,
            group: None,
            is_name_unproven: false,
            interface: None,
            protocols: Vec::new(),
            has_ech: false,
            ja3: None,
            ja4: None,
            subject: None,
            issuer: None,
            sizes: Vec::new(),
        }
    }

    /// The server's name, if the client gave one.
    pub fn name(&self) -> Option<&str> {
        Some(self.target.host()).filter(|host| host.parse::<IpAddr>().is_err())
    }
}

impl Protocol {
    /// Whether keys are needed to read the protocol.
    pub fn is_encrypted(self) -> bool {
        !matches!(self, Self::Http | Self::Other | Self::Silent)
    }
}

impl FromStr for Via {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text {
            "link" => Ok(Self::Link),
            "proxy" => Ok(Self::Proxy),
            "inline" => Ok(Self::Inline),
            _ => Err("write link, proxy or inline"),
        }
    }
}

impl FromStr for Protocol {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text {
            "tls" => Ok(Self::Tls),
            "http" => Ok(Self::Http),
            "quic" => Ok(Self::Quic),
            "ssh" => Ok(Self::Ssh),
            "esp" => Ok(Self::Esp),
            "running" => Ok(Self::Running),
            "other" => Ok(Self::Other),
            "silent" => Ok(Self::Silent),
            _ => Err("write tls, quic, http, ssh, esp, running, other or silent"),
        }
    }
}
