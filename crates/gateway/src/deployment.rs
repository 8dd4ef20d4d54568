use std::sync::Arc;

use bb_engine::IndexError;
use bb_https::{Generation, Middlebox};
use bb_key_sharing::Grantee;
use bb_manifest::Manifest;

use crate::{Inspector, Policy, Steering};

/// All that a reload replaces. A connection keeps the rules that it began with, until their time is over.
pub struct Deployment {
    pub(crate) middlebox: Middlebox,
    pub(crate) inspector: Inspector,
    pub(crate) policy: Policy,
    pub(crate) steering: Arc<Steering>,
    pub(crate) grantee: Option<Arc<Grantee>>,
    earlier: Option<(Manifest, Inspector)>,
}

impl Deployment {
    /// The two sides of one bundle, under the default policy.
    pub fn new(middlebox: Middlebox, inspector: Inspector) -> Self {
        Self {
            middlebox,
            inspector,
            policy: Policy::default(),
            steering: Arc::default(),
            grantee: None,
            earlier: None,
        }
    }

    /// Sets the policy.
    pub fn with_policy(self, policy: Policy) -> Self {
        Self { policy, ..self }
    }

    /// Sets the classifier.
    pub fn with_steering(self, steering: Steering) -> Self {
        Self { steering: steering.into(), ..self }
    }

    /// Sets what `shared-keys` asks for keys with.
    pub fn with_grantee(self, grantee: Option<Arc<Grantee>>) -> Self {
        Self { grantee, ..self }
    }

    /// That, if it has one.
    pub fn grantee(&self) -> Option<&Arc<Grantee>> {
        self.grantee.as_ref()
    }

    /// Its policy.
    pub fn policy(&self) -> &Policy {
        &self.policy
    }

    /// Indexes the rules for plaintext now, so that no packet waits for that.
    pub fn index_for_plaintext(&self) -> Result<(), IndexError> {
        self.inspector.rules.on_cleartext().map(drop)
    }

    /// Lets clients go on with an earlier bundle until this one's grace period ends. If the two block
    /// different things, clients change over within minutes.
    pub fn with_earlier(self, middlebox: Middlebox, inspector: Inspector) -> Self {
        let is_urgent =
            !self.inspector.rules.blocks_like(&inspector.rules, self.inspector.enforcement);
        let earlier = Some((middlebox.manifest().clone(), inspector));
        Self { middlebox: self.middlebox.with_earlier(middlebox, is_urgent), earlier, ..self }
    }

    /// The current bundle's protocol side.
    pub fn middlebox(&self) -> &Middlebox {
        &self.middlebox
    }

    pub(crate) fn rules(&self, generation: Generation) -> (&Manifest, &Inspector) {
        match (&self.earlier, generation) {
            (Some((manifest, inspector)), Generation::Earlier) => (manifest, inspector),
            _ => (self.middlebox.manifest(), &self.inspector),
        }
    }
}
