//! A running function, and its health.

use std::io;
use std::sync::{Arc, Weak};

use bb_classifier::{Kind, OnFailure};
use hyper::header::HOST;
use hyper::http::request::Parts;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use crate::body::{self, Body, Held, Response};
use crate::limits::{PROBE_PERIOD, PROBE_TIMEOUT, TOO_SLOW};
use crate::returns::{OnReturn, Returns, TokenGuard};
use crate::upstream::{Failure, Upstream};
use crate::{Channel, icap};

const PROBED_HOST: &str = "blindbox-health-check.invalid";

/// A proxy or an ICAP service. It is checked for as long as it exists.
pub struct Function {
    /// The function's declaration in the policy.
    pub declared: bb_classifier::Function,
    pub(crate) upstream: Upstream,
    pub(crate) returns: Returns,
    /// The result of the latest health check, or `None` until the first has ended.
    health: watch::Sender<Option<Health>>,
}

/// What an ICAP service offers, or why a function gets no traffic.
type Health = Result<icap::Options, String>;

impl Function {
    pub(crate) fn start(declared: bb_classifier::Function, returns: Returns) -> Arc<Self> {
        let (upstream, health) = Default::default();
        let function = Arc::new(Self { declared, upstream, returns, health });
        tokio::spawn(keep_checking(Arc::downgrade(&function)));
        function
    }

    /// Whether the function passed its latest health check.
    pub fn is_up(&self) -> bool {
        matches!(*self.health.borrow(), Some(Ok(_)))
    }

    /// Whether traffic goes on without the function when it fails.
    pub fn may_be_skipped(&self) -> bool {
        self.declared.on_failure == OnFailure::Skip
    }

    pub(crate) async fn health(&self) -> Health {
        let mut health = self.health.subscribe();
        let known = health.wait_for(Option::is_some).await.ok().and_then(|known| known.clone());
        known.unwrap_or_else(|| Err("it has not been checked".into()))
    }

    async fn check(&self) -> Health {
        let checking = async {
            match &self.declared.kind {
                Kind::Icap(address, path) => icap::Service { address, path }.options().await,
                _ => probe(self).await.map(|()| icap::Options::default()),
            }
        };
        let checked = timeout(PROBE_TIMEOUT.min(self.declared.timeout), checking).await;
        checked.map_err(|_| TOO_SLOW.to_owned())?.map_err(|cause| cause.to_string())
    }
}

/// Runs the health checks. Only they mark a function as down: otherwise one client's failing
/// requests could have it skipped for everyone.
async fn keep_checking(function: Weak<Function>) {
    while let Some(function) = function.upgrade() {
        let mut health = function.check().await;
        if health.is_err() && function.is_up() {
            health = function.check().await;
        }
        let name = &function.declared.name;
        let before = function.health.send_replace(Some(health.clone()));
        match (before, health) {
            (None | Some(Ok(_)), Err(cause)) => {
                tracing::warn!("the function {name} is down: {cause}")
            }
            (Some(Err(_)), Ok(_)) => tracing::info!("the function {name} is up"),
            _ => {}
        }
        drop(function);
        sleep(PROBE_PERIOD).await;
    }
}

/// Checks that a proxy hands requests back, as one that went to sites by itself would send them the
/// plaintext. The probe is a `POST`, which caches are the most likely to send directly.
async fn probe(function: &Function) -> io::Result<()> {
    let request = hyper::Request::post(format!("http://{PROBED_HOST}:443/"));
    let request = request.header(HOST, format!("{PROBED_HOST}:443")).body(());
    let mut head = request.map_err(io::Error::other)?.into_parts().0;
    let empty = Held::gather(body::full("")).await?;
    let token = function.returns.issue(OnReturn::Probe, &mut head.headers);
    let status = send(function, (head, body::full("")), Some(empty), &token).await?.status();
    token.has_returned().then_some(()).ok_or_else(|| {
        io::Error::other(format!(
            "it answered {} without handing the request back; its parent proxy must be chain_return, for every request",
            status.as_u16()
        ))
    })
}

/// Sends a request to a proxy. It is not sent again once the proxy has handed it back.
pub async fn send(
    function: &Function,
    request: (Parts, Body),
    spare: Option<Held>,
    token: &TokenGuard,
) -> io::Result<Response> {
    let connect = |_| async {
        let address = function.declared.address().map(ToString::to_string).unwrap_or_default();
        Ok(Channel { io: Box::new(bb_net::dial(&address).await?), is_http2: false })
    };
    let spare = move || spare.as_ref()?.try_clone().map(Held::into_body);
    let sent = function.upstream.send(request, (spare, || !token.has_returned()), connect).await;
    sent.map_err(|failure| match failure {
        Failure::Unconnected(cause) => cause,
        Failure::Unanswered(cause) => io::Error::other(cause),
    })
}
