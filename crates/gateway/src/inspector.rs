use std::sync::Arc;

use bb_asks::Reply;
use bb_engine::{Deployed, Enforcement, Eve, IndexError};
use bb_https::{Judge, Middlebox, Reason, Ruling};
use bb_manifest::{Direction, Hit, ManifestError, SecretKey, Step, Timestamp};
use bb_ruleset::Bundle;

use crate::deadline::Deadline;
use crate::judge::BlindJudge;
use crate::{EventLog, Logs};

/// The protocol's side of a bundle, if it is in date and names `key`.
pub fn middlebox(
    bundle: &Bundle,
    key: &SecretKey<bb_manifest::Middlebox>,
    now: Timestamp,
) -> Result<Middlebox, ManifestError> {
    let (manifest, secret) = (bundle.manifest(), bundle.secret());
    manifest.check_use(&key.public(), now)?;
    Ok(Middlebox::new(
        bundle.signed_manifest().clone(),
        manifest.clone(),
        &secret.entries,
        bundle.input().ok_or(ManifestError::Invalid("its table is not that of its entries"))?,
        key,
    ))
}

/// The rules' side of a bundle: it makes each connection's judge.
#[derive(Clone)]
pub struct Inspector {
    pub(crate) rules: Arc<Deployed>,
    pub(crate) enforcement: Enforcement,
    /// Where its findings go.
    pub logs: Logs,
    pub(crate) watcher: Option<Arc<dyn Watcher>>,
    /// When the rules' time is over, for a gateway's connection.
    pub(crate) deadline: Option<Arc<Deadline>>,
}

/// Is shown all that a middlebox learns of blind connections.
#[allow(unused_variables, reason = "by default it looks away")]
pub trait Watcher: Send + Sync {
    /// A step, and its hits.
    fn observe(&self, direction: Direction, step: Step, hits: &[Hit]);

    /// The end of a batch's steps.
    fn end_batch(&self, direction: Direction) {}

    /// What the middlebox does next.
    fn rule(&self, direction: Direction, ruling: &Ruling) {}

    /// The reply to the oldest open question.
    fn hear(&self, direction: Direction, reply: &Reply) {}

    /// That it has the traffic keys, under Protocol III.
    fn unlock(&self) {}
}

impl Inspector {
    /// Indexes the rules of `bundle`.
    pub fn new(
        bundle: &Bundle,
        enforcement: Enforcement,
        log: EventLog,
    ) -> Result<Self, IndexError> {
        Ok(Self::of(Deployed::new(bundle)?, enforcement, Logs::new(log)))
    }

    /// An inspector for rules that are indexed already.
    pub fn of(rules: Deployed, enforcement: Enforcement, logs: Logs) -> Self {
        Self { rules: rules.into(), enforcement, logs, watcher: None, deadline: None }
    }

    /// Shows `watcher` the connections that it judges.
    pub fn watch(mut self, watcher: impl Watcher + 'static) -> Self {
        self.watcher = Some(Arc::new(watcher));
        self
    }

    /// The judge of the blind connection that `eve` describes.
    pub fn judge(&self, eve: Eve) -> Box<dyn Judge> {
        Box::new(BlindJudge::new(self.clone(), eve))
    }

    /// See [`Deadline::check`].
    pub(crate) fn check_deadline(&self, start_exchange: bool) -> Result<(), Reason> {
        self.deadline.as_ref().map_or(Ok(()), |deadline| deadline.check(start_exchange))
    }
}
