//! The gateway's own TLS with the site of a split connection.

use std::sync::Arc;

use bb_address::Target;
use bb_https::limits::SETUP_TIMEOUT;
use bb_inspector::Connection;
use bb_net::ReadAhead;
use bb_page::Page;
use bb_web::{Authority, Flaw, LocalSocket};
use hyper::StatusCode;
use rustls::client::Resumption;
use rustls::pki_types::ServerName;
use rustls::{CertificateError, ClientConfig};
use tokio::time::timeout;
use tokio_rustls::{TlsConnector, client};

/// Bytes that go out in one system call.
pub const WRITE_LEN: usize = 512 << 10;

pub type SiteStream = client::TlsStream<ReadAhead<LocalSocket>>;

/// The certificate authority that split TLS shows to clients, and its TLS client for sites.
pub struct Splitter {
    pub(crate) authority: Authority,
    pub(crate) sites: TlsConnector,
}

/// How one client's connections to its site are secured.
pub struct SiteTls {
    pub connector: TlsConnector,
    pub target: Target,
    pub protocols: Vec<Vec<u8>>,
}

/// Why the handshake with a site failed: the flaw to copy into its certificate, and the page for the client.
pub struct Refusal {
    pub flaw: Flaw,
    pub page: Page,
}

impl Splitter {
    /// A splitter whose clients must trust `authority`, and whose sites must pass the checks of `sites`.
    pub fn new(authority: Authority, mut sites: ClientConfig) -> Self {
        // A resumed session shows no certificate, and its old one may since have expired.
        sites.resumption = Resumption::disabled();
        Self { authority, sites: Arc::new(sites).into() }
    }
}

impl SiteTls {
    /// Makes the handshake, and logs a failure.
    pub async fn connect(
        &self,
        connection: &Connection,
        socket: LocalSocket,
    ) -> Result<SiteStream, Box<Refusal>> {
        let handshake = async {
            let name = ServerName::try_from(self.target.host().to_owned())
                .map_err(std::io::Error::other)?;
            let connector = self.connector.with_alpn(self.protocols.clone());
            let socket = ReadAhead::buffering(socket);
            connector.connect_with(name, socket, |tls| tls.set_buffer_limit(Some(WRITE_LEN))).await
        };
        let cause = match timeout(SETUP_TIMEOUT, handshake).await.map_err(Into::into).flatten() {
            Ok(stream) => return Ok(stream),
            Err(cause) => cause,
        };
        let (flaw, title) = match cause.get_ref().and_then(|cause| cause.downcast_ref()) {
            Some(rustls::Error::InvalidCertificate(fault)) => {
                (flaw(fault), "This site's certificate is not valid")
            }
            _ => (Flaw::Untrusted, "No secure connection to this site could be made"),
        };
        connection.logs().metrics.count_end("server_refused");
        _ = connection.note("ended.server_refused", Some(cause.to_string()), true);
        let cause = format!(
            "The gateway's TLS handshake with {} failed: {cause}. Nothing of this request was sent to it.",
            self.target
        );
        Err(Refusal { flaw, page: Page::of_gateway(StatusCode::BAD_GATEWAY, title, cause) }.into())
    }
}

fn flaw(fault: &CertificateError) -> Flaw {
    use CertificateError::*;
    match fault {
        Expired | ExpiredContext { .. } | NotValidYet | NotValidYetContext { .. } => {
            Flaw::OutOfDate
        }
        NotValidForName | NotValidForNameContext { .. } => Flaw::WrongName,
        _ => Flaw::Untrusted,
    }
}
