use std::sync::Arc;

use bb_chain::Chains;
use bb_classifier::{Classifier, Marks};
use bb_devices::{Presence, Registry};
use bb_https::Middlebox;
use bb_inspector::{Inspector, Policy, Settings};
use bb_key_sharing::Grantee;

use crate::{Splitter, UpstreamProxy};

/// All that a reload replaces. A connection keeps the rules that it began with, until their time is over.
pub struct Deployment {
    pub(crate) middlebox: Middlebox,
    pub(crate) settings: Arc<Settings>,
    pub(crate) chains: Chains,
    pub(crate) splitter: Option<Splitter>,
    pub(crate) upstream: Option<Arc<UpstreamProxy>>,
    pub(crate) registry: Option<Arc<Registry>>,
    pub(crate) presence: Arc<Presence>,
}

/// A classifier, with what its lines need. Under the default, every connection must be blind.
#[derive(Default)]
#[non_exhaustive]
pub struct Steering {
    /// How each connection is seen.
    pub classifier: Classifier,
    /// The functions that the classifier declares, running.
    pub chains: Chains,
    /// What analysis has found about destinations. Pass the same marks again at a reload.
    pub marks: Arc<Marks>,
    /// The TLS configuration for `split` lines. Without it, such a line refuses TLS.
    pub splitter: Option<Splitter>,
}

impl Deployment {
    /// A deployment of one bundle's protocol state and rules, under the default policy.
    pub fn new(middlebox: Middlebox, inspector: Inspector) -> Self {
        let settings = Settings::new(middlebox.manifest().clone(), inspector).into();
        let (chains, splitter, upstream, registry, presence) = Default::default();
        Self { middlebox, settings, chains, splitter, upstream, registry, presence }
    }

    /// Sets the policy.
    pub fn with_policy(mut self, policy: Policy) -> Self {
        Arc::make_mut(&mut self.settings).policy = policy;
        self
    }

    /// Sets the classifier.
    pub fn with_steering(mut self, steering: Steering) -> Self {
        let Steering { classifier, chains, marks, splitter } = steering;
        let settings = Arc::make_mut(&mut self.settings);
        (settings.classifier, settings.marks, settings.taps) =
            (classifier.into(), marks, chains.taps());
        Self { chains, splitter, ..self }
    }

    /// Serves the devices of `registry`, and notes all clients in `presence`. Pass the same again at a reload.
    pub fn with_devices(self, registry: Arc<Registry>, presence: Arc<Presence>) -> Self {
        Self { registry: Some(registry), presence, ..self }
    }

    /// Sets the proxy through which servers are reached.
    pub fn with_upstream_proxy(self, proxy: Option<UpstreamProxy>) -> Self {
        Self { upstream: proxy.map(Arc::new), ..self }
    }

    /// Sets the key and credential with which `shared-keys` asks for keys.
    pub fn with_grantee(mut self, grantee: Option<Arc<Grantee>>) -> Self {
        Arc::make_mut(&mut self.settings).grantee = grantee;
        self
    }

    /// Lets clients go on with an earlier bundle until this one's grace period ends. If the two block
    /// different things, clients change over within minutes.
    pub fn with_earlier(mut self, middlebox: Middlebox, inspector: Inspector) -> Self {
        let is_urgent = !self.settings.inspector.blocks_like(&inspector);
        Arc::make_mut(&mut self.settings).earlier = Some((middlebox.manifest().clone(), inspector));
        Self { middlebox: self.middlebox.with_earlier(middlebox, is_urgent), ..self }
    }

    /// The protocol state of the current bundle.
    pub fn middlebox(&self) -> &Middlebox {
        &self.middlebox
    }

    /// The settings that the deployment's connections are inspected under.
    pub fn settings(&self) -> &Settings {
        &self.settings
    }
}
