use std::collections::HashMap;
use std::sync::Arc;

use bb_classifier::{Classifier, Marks};
use bb_https::Generation;
use bb_key_sharing::Grantee;
use bb_manifest::Manifest;

use crate::{Inspector, Policy, Tap};

/// All that decides how connections are judged. A reload replaces it whole.
#[derive(Clone)]
#[non_exhaustive]
pub struct Settings {
    /// The current bundle's manifest.
    pub manifest: Manifest,
    /// The current bundle's rules.
    pub inspector: Inspector,
    /// An earlier bundle, which clients may use until the current one's grace period ends.
    pub earlier: Option<(Manifest, Inspector)>,
    /// Who may connect, and to where.
    pub policy: Policy,
    /// How each connection is seen. By default every connection must be blind.
    pub classifier: Arc<Classifier>,
    /// What analysis has found out about destinations. It should outlast a reload.
    pub marks: Arc<Marks>,
    /// The taps that the classifier's lines name.
    pub taps: HashMap<String, Arc<dyn Tap>>,
    /// The key and the credential with which `shared-keys` asks for keys.
    pub grantee: Option<Arc<Grantee>>,
}

impl Settings {
    /// The default settings for one bundle.
    pub fn new(manifest: Manifest, inspector: Inspector) -> Self {
        let (policy, classifier, marks, taps) = Default::default();
        Self { manifest, inspector, earlier: None, policy, classifier, marks, taps, grantee: None }
    }

    /// Whether the classifier has anything to decide.
    pub fn has_lines(&self) -> bool {
        !self.classifier.lines().is_empty()
    }

    /// Indexes the rules for plaintext now, so that no packet waits for that.
    pub fn index_for_plaintext(&self) {
        self.inspector.rules.on_cleartext();
    }

    pub(crate) fn bundle(&self, generation: Generation) -> (&Manifest, &Inspector) {
        match (&self.earlier, generation) {
            (Some((manifest, inspector)), Generation::Earlier) => (manifest, inspector),
            _ => (&self.manifest, &self.inspector),
        }
    }
}
