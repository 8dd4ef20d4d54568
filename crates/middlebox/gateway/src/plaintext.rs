//! A split connection's plaintext: under the rules, into the taps, and through the functions.

use std::sync::Arc;
use std::time::Duration;

use bb_address::Target;
use bb_chain::{Chain, Channel, ClientConnection, Event, Site};
use bb_classifier::{Treatment, Trigger};
use bb_inspector::{Error, Inspection, Tap};
use bb_manifest::Reading;
use bb_net::Transport;
use bb_page::Page;
use bb_web::tls::HTTP2;
use bb_web::{LocalSocket, holding_relay};
use futures_util::future::BoxFuture;
use hyper::StatusCode;

use crate::accepted::{Accepted, Decided};
use crate::relay;
use crate::site_tls::SiteTls;

/// The size of the buffer between the rules and a chain's first function.
const PIPE_LEN: usize = 128 << 10;

/// What is left of a split connection's two TLS handshakes.
pub struct Handshakes {
    pub inspection: Inspection,
    /// How more connections to the site are secured.
    pub site_tls: SiteTls,
    /// Whether the first connection to the site speaks HTTP/2.
    pub is_http2: bool,
}

/// A client's connection, as a chain of functions sees it.
struct ChainClient {
    accepted: Arc<Accepted>,
    target: Target,
    tls: Option<SiteTls>,
    chain_name: Option<String>,
    /// The chain at the connection's start, which stays in use if a reload drops its name.
    first_chain: Arc<Chain>,
}

/// Indexes the rules for plaintext on the blocking pool.
pub async fn index_rules(decided: &Decided<'_>) {
    let rules = decided.accepted.connection.inspector().rules.clone();
    if decided.decision.runs_rules() && !rules.has_cleartext_index() {
        _ = tokio::task::spawn_blocking(move || _ = rules.on_cleartext()).await;
    }
}

/// Serves a request that a program has sent to the gateway as its proxy, for an `http://` address.
pub async fn forward(
    decided: &Decided<'_>,
    mut client: impl Transport,
    server: LocalSocket,
) -> Result<(), Error> {
    index_rules(decided).await;
    let inspection = match decided.decision.line.treatment {
        Treatment::Split => inspect(decided, None),
        _ => Inspection::new(&decided.accepted.connection, decided.decision, None),
    };
    let first = Channel { io: Box::new(server), is_http2: false };
    ChainClient::new(decided, None).answer(&mut client, first, inspection).await
}

/// Serves a split connection, which has had TLS if it has `handshakes`.
pub async fn serve(
    decided: &Decided<'_>,
    handshakes: Option<Handshakes>,
    client: &mut impl Transport,
    server: impl Transport,
    is_http: bool,
) -> Result<(), Error> {
    index_rules(decided).await;
    let is_http2 = handshakes.as_ref().is_some_and(|handshakes| handshakes.is_http2);
    let (handshake, tls) = handshakes.map(|done| (done.inspection, done.site_tls)).unzip();
    let (mut inspection, chain) = (inspect(decided, handshake), decided.chain());
    if is_http && (!chain.functions.is_empty() || inspection.hold_uploads().is_some()) {
        let first = Channel { io: Box::new(server), is_http2 };
        return ChainClient::new(decided, tls).answer(client, first, inspection).await;
    }
    for function in &chain.functions {
        let (name, may_be_skipped) = (&function.declared.name, function.may_be_skipped());
        decided.accepted.connection.report_function_failure(
            name,
            may_be_skipped,
            "it takes only HTTP",
        )?;
    }
    let reading = if is_http { Reading::Lenient } else { Reading::Strict };
    relay::run(decided.accepted, client, server, inspection, reading, is_http).await
}

fn inspect(decided: &Decided<'_>, handshake: Option<Inspection>) -> Inspection {
    let taps = decided.chain().taps.clone().into_iter().map(|tap| Arc::new(tap) as Arc<dyn Tap>);
    Inspection::of_plaintext(&decided.accepted.connection, decided.decision, handshake, taps)
}

impl ChainClient {
    fn new(decided: &Decided<'_>, tls: Option<SiteTls>) -> Self {
        Self {
            accepted: decided.accepted.clone(),
            target: decided.decision.facts.target.clone(),
            tls,
            chain_name: decided.decision.line.chain.clone(),
            first_chain: decided.chain(),
        }
    }

    /// Serves the client through the chain, if it has one, and holds its uploads if they should be. The inspection is on the client's side, so it sees cached responses too.
    async fn answer(
        self,
        client: &mut impl Transport,
        first: Channel,
        mut inspection: Inspection,
    ) -> Result<(), Error> {
        let (accepted, (near, far)) = (self.accepted.clone(), tokio::io::duplex(PIPE_LEN));
        let site = Site {
            target: self.target.clone(),
            is_tls: self.tls.is_some(),
            client: accepted.connection.client.ip(),
        };
        let (is_held, own) = (inspection.hold_uploads(), Arc::new(self));
        let serving = async {
            let Some(is_held) = is_held.clone().filter(|_| own.first_chain.functions.is_empty())
            else {
                return bb_chain::serve(far, site, first, own, is_held).await;
            };
            let connect = move |is_http2| {
                let own = own.clone();
                async move { own.connect(is_http2).await }
            };
            holding_relay::run(far, first, connect, is_held).await.map_err(|_| Error::PeerLost)
        };
        // A failing chain ends both in one poll, before the relay can take its end for a clean one.
        let both = tokio::try_join!(
            relay::run(&accepted, client, near, inspection, Reading::Lenient, true),
            serving,
        );
        both.map(drop)
    }
}

impl ClientConnection for ChainClient {
    fn chain(&self) -> Arc<Chain> {
        let name = self.chain_name.as_ref();
        let latest = name.and_then(|name| self.accepted.gateway.deployment().chains.chain(name));
        latest.unwrap_or_else(|| self.first_chain.clone())
    }

    fn connect(&self, allows_http2: bool) -> BoxFuture<'_, Result<Channel, Page>> {
        Box::pin(async move {
            let socket = self.accepted.connect_again().await.map_err(|cause| {
                let cause = format!("The request to {} failed: {cause}.", self.target);
                Page::of_gateway(StatusCode::BAD_GATEWAY, "The site could not be loaded", cause)
            })?;
            let socket = LocalSocket::new(socket, Duration::ZERO);
            let Some(mut tls) = self.tls.clone() else {
                return Ok(Channel { io: Box::new(socket), is_http2: false });
            };
            tls.protocols.retain(|name| allows_http2 || name != HTTP2);
            let stream =
                tls.connect(&self.accepted, socket).await.map_err(|refusal| refusal.page)?;
            let is_http2 = stream.state().alpn_protocol() == Some(HTTP2);
            Ok(Channel { io: Box::new(stream), is_http2 })
        })
    }

    fn report(&self, function: &str, event: Event<'_>) -> Result<(), Error> {
        let Accepted { connection, reset, .. } = &*self.accepted;
        match event {
            Event::Blocked => {
                connection.note(&format!("function_blocked.{function}"), None, true)?;
                connection
                    .reclassify(Trigger::Function(function.into()))
                    .inspect_err(|_| reset.notify_one())
            }
            Event::Failed(cause) => connection.report_function_failure(function, false, cause),
            Event::Skipped(cause) => connection.report_function_failure(function, true, cause),
        }
    }

    fn report_bad_gateway(&self, cause: &str) {
        // The request has failed already, whether or not this can be logged.
        _ = self.accepted.connection.note("request_failed", Some(cause.into()), false);
    }
}
