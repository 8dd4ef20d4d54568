//! A running function, and its health.

use std::sync::{Arc, Weak};

use bb_classifier::{Kind, OnFailure};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use crate::limits::{PROBE_PERIOD, PROBE_TIMEOUT};
use crate::upstream::Upstream;
use crate::watch::TOO_SLOW;
use crate::{Returns, icap, proxy};

/// A proxy or an ICAP service. It is checked for as long as it exists.
pub struct Function {
    /// What the policy says of it.
    pub declared: bb_classifier::Function,
    pub(crate) upstream: Upstream,
    pub(crate) returns: Returns,
    /// `None` until its first check.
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

    /// Whether it passed its health check.
    pub fn is_up(&self) -> bool {
        matches!(*self.health.borrow(), Some(Ok(_)))
    }

    /// Whether traffic that it cannot take goes on without it.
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
                _ => proxy::probe(self).await.map(|()| icap::Options::default()),
            }
        };
        let checked = timeout(PROBE_TIMEOUT.min(self.declared.timeout), checking).await;
        checked.map_err(|_| TOO_SLOW.to_owned())?.map_err(|cause| cause.to_string())
    }
}

/// Only these checks take a function out. Otherwise one client's failing requests could have it
/// skipped for everyone.
async fn keep_checking(function: Weak<Function>) {
    while let Some(function) = function.upgrade() {
        let mut health = function.check().await;
        if health.is_err() && function.is_up() {
            health = function.check().await;
        }
        let (name, before) =
            (&function.declared.name, function.health.send_replace(Some(health.clone())));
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
