use std::sync::Arc;

use bb_asks::Reply;
use bb_blind_engine::RuleIndex;
use bb_engine::Enforcement;
use bb_files::EventLog;
use bb_https::{Middlebox, Verdicts};
use bb_manifest::{Direction, Hit, ManifestError, Previewing, SecretKey, Step, Timestamp};
use bb_public::Report;
use bb_rule::Action;
use bb_ruleset::Bundle;

use crate::Logs;

/// Builds the middlebox's protocol state from a bundle, if the bundle is in date and names `key`.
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
    )
    .with_public_part(bundle.public_part()))
}

/// A bundle's indexed rules, with how they are enforced and logged. It makes each connection's judge.
#[derive(Clone)]
pub struct Inspector {
    /// The bundle's indexed rules.
    pub rules: Arc<RuleIndex>,
    pub(crate) enforcement: Enforcement,
    /// The logs that findings go to.
    pub logs: Logs,
    pub(crate) watcher: Option<Arc<dyn Watcher>>,
    /// Whether an upload blocks if a part of it cannot be opened.
    pub(crate) blocks_unopened: bool,
    pub(crate) previewing: Previewing,
}

/// An observer of all that a middlebox learns of blind connections.
#[allow(unused_variables, reason = "by default it looks away")]
pub trait Watcher: Send + Sync {
    /// Called with each step and its hits.
    fn handle_step(&self, direction: Direction, step: Step, hits: &[Hit]);

    /// Called after a batch's last step.
    fn end_batch(&self, direction: Direction) {}

    /// Called with each of the judge's verdicts.
    fn handle_verdicts(&self, direction: Direction, verdicts: &Verdicts) {}

    /// Called with the reply to the oldest open question.
    fn handle_reply(&self, direction: Direction, reply: &Reply) {}

    /// Called with the reports on public rules, as they arrive.
    fn handle_reports(&self, reports: &[Report]) {}

    /// Called when the middlebox obtains the traffic keys, under Protocol III.
    fn handle_keys(&self) {}
}

impl Inspector {
    /// Indexes the rules of `bundle`.
    pub fn new(bundle: &Bundle, enforcement: Enforcement, log: EventLog) -> Self {
        Self::of(RuleIndex::new(bundle), enforcement, Logs::new(log))
    }

    /// An inspector for rules that are indexed already.
    pub fn of(rules: RuleIndex, enforcement: Enforcement, logs: Logs) -> Self {
        let reading = || rules.rules().iter().filter(|rule| rule.reads_previews());
        let previewing = match reading().next() {
            None => Previewing::Never,
            _ if enforcement != Enforcement::Alert
                && reading().any(|rule| rule.action == Action::Drop) =>
            {
                Previewing::Held
            }
            _ => Previewing::AtEnd,
        };
        Self {
            rules: rules.into(),
            enforcement,
            logs,
            watcher: None,
            blocks_unopened: false,
            previewing,
        }
    }

    /// Makes an upload block if a part of it cannot be opened, and a rule that blocks would have read that.
    pub fn blocking_unopened(self, blocks: bool) -> Self {
        Self { blocks_unopened: blocks && self.previewing == Previewing::Held, ..self }
    }

    /// How the text of uploads is judged.
    pub fn previewing(&self) -> Previewing {
        self.previewing
    }

    /// Shows `watcher` the blind connections that this inspector judges.
    pub fn watch(mut self, watcher: impl Watcher + 'static) -> Self {
        self.watcher = Some(Arc::new(watcher));
        self
    }

    /// Whether this inspector blocks exactly what `other` does.
    pub fn blocks_like(&self, other: &Self) -> bool {
        self.rules.blocks_like(&other.rules, self.enforcement)
    }
}
