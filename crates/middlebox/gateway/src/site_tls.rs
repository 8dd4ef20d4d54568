//! The gateway's own TLS with the site of a split connection.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use bb_address::Target;
use bb_https::limits::SETUP_TIMEOUT;
use bb_net::ReadAhead;
use bb_net::edge_hyphens::Renaming;
use bb_page::Page;
use bb_web::{Flaw, LocalSocket, Sites};
use hyper::StatusCode;
use rustls::client::Resumption;
use rustls::{CertificateError, ClientConnection};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::time::timeout;
use tokio_rustls::{TlsConnector, client};

use crate::accepted::Accepted;

const NO_SECURE_CONNECTION: &str = "No secure connection to this site could be made";

/// Bytes that go out in one system call.
pub const WRITE_LEN: usize = 512 << 10;

/// A site's plaintext. TLS's own replies leave while it is read, or a site that asks to renegotiate would wait for ever.
pub struct SiteStream(client::TlsStream<Renaming<ReadAhead<LocalSocket>>>);

/// How one client's connections to its site are secured.
#[derive(Clone)]
pub struct SiteTls {
    pub sites: Arc<Sites>,
    pub target: Target,
    pub protocols: Vec<Vec<u8>>,
}

/// Why the handshake with a site failed: the flaw to copy into its certificate, and the page for the client.
pub struct Refusal {
    /// `None` if the site has failed for another cause than its certificate.
    pub flaw: Option<Flaw>,
    pub page: Page,
}

impl SiteTls {
    /// Makes the handshake, on further connections if an issuer must be fetched first. It logs a failure.
    pub async fn connect(
        &self,
        accepted: &Accepted,
        socket: LocalSocket,
    ) -> Result<SiteStream, Box<Refusal>> {
        let mut outcome = self.shake_hands(socket).await;
        for _ in 0..Sites::MAX_FETCHES {
            let Some(error) = outcome.as_ref().err().and_then(tls_error) else { break };
            if !self
                .sites
                .fetch_issuer(error, &self.target, |issuer| accepted.connect_for_itself(issuer))
                .await
            {
                break;
            }
            let Ok(socket) = accepted.connect_again().await else { break };
            outcome = self.shake_hands(LocalSocket::new(socket, Duration::ZERO)).await;
        }
        outcome.map_err(|cause| {
            accepted.connection.logs().metrics.count_end("server_refused");
            _ = accepted.connection.note("ended.server_refused", Some(cause.to_string()), true);
            let (flaw, title) = match tls_error(&cause) {
                Some(rustls::Error::InvalidCertificate(fault)) => (Some(flaw(fault)), "This site's certificate is not valid"),
                _ => (None, NO_SECURE_CONNECTION),
            };
            let text = format!("The gateway's TLS handshake with {} failed: {cause}. Nothing of this request was sent to it.", self.target);
            let mut page = Page::of_gateway(StatusCode::BAD_GATEWAY, title, text);
            page.paragraphs.extend(advice(&cause));
            Refusal { flaw, page }.into()
        })
    }

    async fn shake_hands(&self, socket: LocalSocket) -> io::Result<SiteStream> {
        let mut config =
            self.sites.special_config(&self.target).unwrap_or_else(|| self.sites.config().clone());
        // A resumed session shows no certificate, and its old one may since have expired.
        config.resumption = Resumption::disabled();
        config.alpn_protocols.clone_from(&self.protocols);
        let socket = Renaming::new(ReadAhead::buffering(socket), &self.target);
        let limit = |tls: &mut ClientConnection| tls.set_buffer_limit(Some(WRITE_LEN));
        let connecting = TlsConnector::from(Arc::new(config)).connect_with(
            self.target.tls_name(),
            socket,
            limit,
        );
        timeout(SETUP_TIMEOUT, connecting).await?.map(SiteStream)
    }
}

impl SiteStream {
    pub fn state(&self) -> &ClientConnection {
        self.0.get_ref().1
    }
}

impl AsyncRead for SiteStream {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let read = Pin::new(&mut self.0).poll_read(cx, buffer);
        if read.is_pending() && self.state().wants_write() {
            // A failure shows in the next read or write.
            _ = Pin::new(&mut self.0).poll_flush(cx);
        }
        read
    }
}

impl AsyncWrite for SiteStream {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.0).poll_write(cx, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_shutdown(cx)
    }
}

/// The page for a site whose TLS has failed after its handshake, if `error` is such a failure.
pub fn late_failure(error: &io::Error) -> Option<Page> {
    let text = format!("The site has ended its connection to the gateway: {}.", tls_error(error)?);
    let mut page = Page::of_gateway(StatusCode::BAD_GATEWAY, NO_SECURE_CONNECTION, text);
    page.paragraphs.extend(advice(error));
    Some(page)
}

fn tls_error(error: &io::Error) -> Option<&rustls::Error> {
    error.get_ref()?.downcast_ref()
}

fn advice(error: &io::Error) -> Option<String> {
    let need = bb_web::unsupported_tls(tls_error(error)?)?;
    Some(format!(
        "{need} The network's operator can let the program's own TLS through: with a `metadata` or `pass` line for the host, or with pass_through under `blind`."
    ))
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
