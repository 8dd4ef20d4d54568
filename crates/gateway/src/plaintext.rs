//! A split connection's plaintext: under the rules, into the taps, and through the functions.

use std::sync::Arc;
use std::time::Duration;

use bb_chain::{Chain, Channel, Event, Session, Site};
use bb_classifier::Treatment;
use bb_https::{Error, Target, Transport};
use bb_web::{LocalSocket, Page};
use futures_util::future::BoxFuture;
use hyper::StatusCode;

use crate::analysis::Analysis;
use crate::connection::Connection;
use crate::decision::Decision;
use crate::relay;
use crate::split::SiteTls;
use crate::stages::{Reach, Stages};

/// Between the rules and a chain's first function.
const PIPE_LEN: usize = 128 << 10;

pub struct Opened<'a> {
    pub connection: &'a Arc<Connection>,
    pub decision: &'a Decision,
    pub analysis: Analysis,
    /// How more connections to the site are secured, and whether the first speaks HTTP/2.
    pub tls: Option<(SiteTls, bool)>,
}

/// What a chain knows the connection by.
struct Served {
    connection: Arc<Connection>,
    target: Target,
    tls: Option<SiteTls>,
    chain_name: Option<String>,
    /// It stays in use if a reload drops its name.
    first_chain: Arc<Chain>,
}

impl Decision {
    pub fn chain(&self) -> Arc<Chain> {
        self.line
            .chain
            .as_ref()
            .and_then(|name| self.steering.chains.chain(name))
            .unwrap_or_default()
    }
}

/// Has the rules indexed for plaintext, off the runtime. A failure shows at their use.
pub async fn index_rules(connection: &Arc<Connection>, decision: &Decision) {
    let rules = connection.inspector().rules;
    if !(decision.line.skips_rules
        || decision.line.treatment == Treatment::Pass
        || rules.has_cleartext_index())
    {
        _ = tokio::task::spawn_blocking(move || rules.on_cleartext().is_ok()).await;
    }
}

/// Serves a request that a program has sent to the gateway as its proxy, for an `http://` address.
pub async fn forward(
    connection: &Arc<Connection>,
    decision: &Decision,
    mut client: impl Transport,
    server: LocalSocket,
) -> Result<(), Error> {
    let (served, first) = (
        Served::new(connection, decision, None),
        Channel { io: Box::new(server), is_http2: false },
    );
    index_rules(connection, decision).await;
    let stages = match decision.line.treatment {
        Treatment::Split => Opened::in_the_clear(connection, decision).stages()?.0,
        _ => Stages::unopened(connection, decision, None)?,
    };
    served.answer(&mut client, first, stages).await
}

impl<'a> Opened<'a> {
    pub fn in_the_clear(connection: &'a Arc<Connection>, decision: &'a Decision) -> Self {
        Self { connection, decision, analysis: Analysis::new(connection, decision), tls: None }
    }

    pub async fn serve(
        self,
        client: &mut impl Transport,
        server: impl Transport,
        is_http: bool,
    ) -> Result<(), Error> {
        let (connection, decision, chain) = (self.connection, self.decision, self.decision.chain());
        index_rules(connection, decision).await;
        let (stages, tls) = self.stages()?;
        if is_http && !chain.functions.is_empty() {
            let first =
                Channel { io: Box::new(server), is_http2: tls.as_ref().is_some_and(|tls| tls.1) };
            return Served::new(connection, decision, tls.map(|tls| tls.0))
                .answer(client, first, stages)
                .await;
        }
        for function in &chain.functions {
            connection.go_without(
                &function.declared.name,
                function.may_be_skipped(),
                "it takes only HTTP",
            )?;
        }
        relay::run(connection, client, server, stages).await
    }

    fn stages(self) -> Result<(Stages, Option<(SiteTls, bool)>), Error> {
        let mut stages = Stages::default()
            .with_taps(self.connection, &self.decision.chain().taps)
            .with(self.analysis);
        if !self.decision.line.skips_rules {
            stages = stages.with_rules(self.connection, Reach::Anything)?;
        }
        Ok((stages, self.tls))
    }
}

impl Served {
    fn new(connection: &Arc<Connection>, decision: &Decision, tls: Option<SiteTls>) -> Self {
        Self {
            connection: connection.clone(),
            target: decision.facts.target.clone(),
            tls,
            chain_name: decision.line.chain.clone(),
            first_chain: decision.chain(),
        }
    }

    /// The stages see what the client sends and gets, so a cached response is judged too.
    async fn answer(
        self,
        client: &mut impl Transport,
        first: Channel,
        stages: Stages,
    ) -> Result<(), Error> {
        let (connection, (near, far)) = (self.connection.clone(), tokio::io::duplex(PIPE_LEN));
        let site = Site {
            target: self.target.clone(),
            is_tls: self.tls.is_some(),
            client: connection.client.ip(),
        };
        // A failing chain ends both in one poll, before the relay can take its end for a clean one.
        let both = tokio::try_join!(
            relay::run(&connection, client, near, stages),
            bb_chain::serve(far, site, first, Arc::new(self)),
        );
        both.map(drop)
    }
}

impl Session for Served {
    fn chain(&self) -> Arc<Chain> {
        let latest = self
            .chain_name
            .as_ref()
            .and_then(|name| self.connection.latest().steering.chains.chain(name));
        latest.unwrap_or_else(|| self.first_chain.clone())
    }

    fn connect(&self) -> BoxFuture<'_, Result<Channel, Page>> {
        Box::pin(async {
            let socket = self.connection.dial_again().await.map_err(|cause| {
                let cause = format!("The request to {} failed: {cause}.", self.target);
                Page::of_gateway(StatusCode::BAD_GATEWAY, "The site could not be loaded", cause)
            })?;
            let socket = LocalSocket::new(socket, Duration::ZERO);
            let Some(tls) = &self.tls else {
                return Ok(Channel { io: Box::new(socket), is_http2: false });
            };
            let stream =
                tls.connect(&self.connection, socket).await.map_err(|refusal| refusal.page)?;
            let is_http2 = stream.get_ref().1.alpn_protocol() == Some(bb_web::tls::HTTP2);
            Ok(Channel { io: Box::new(stream), is_http2 })
        })
    }

    fn report(&self, function: &str, event: Event<'_>) -> Result<(), Error> {
        self.connection.report(function, event)
    }

    fn report_bad_gateway(&self, cause: &str) {
        // The request has failed already, whether or not this can be logged.
        _ = self.connection.note("request_failed", Some(cause.into()), false);
    }
}
