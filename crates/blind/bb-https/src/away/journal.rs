//! What a client stores for its absences, and about them.

use std::sync::Arc;

use bb_files::Format;
use bb_manifest::{Middlebox, PublicKey, SignedManifest, Timestamp, Trust};
use bb_public::{Absence, AwayMatch};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::wire::{AwayTerms, Welcome};
use crate::{Preparations, StoreKey};

const FORMAT: Format = Format { name: "absence", version: 1 };

/// What a middlebox has said at a check-in.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Instructions {
    pub manifest: SignedManifest,
    pub version: u64,
    pub expires: Timestamp,
    pub middlebox: PublicKey<Middlebox>,
    pub welcome: Option<Welcome>,
    /// `None` if no rule is to run.
    pub terms: Option<AwayTerms>,
}

#[derive(Default, Serialize, Deserialize)]
struct Contents {
    instructions: Option<Arc<Instructions>>,
    /// The absence that has ended, until a middlebox has logged it.
    ended: Option<Absence>,
    current: Option<Absence>,
}

/// A client's instructions and absences, which outlast its process.
pub struct Journal {
    contents: Mutex<Contents>,
    store: Preparations,
}

impl Journal {
    /// Opens the journal in `store`. One from a network that is no longer trusted is dropped, or its sites
    /// would be told to another.
    pub fn open(store: Preparations, trust: &Trust) -> Self {
        let stored = store.get::<Contents>(&key(), FORMAT).unwrap_or_else(|error| {
            tracing::warn!("{error}; any matches from the last absence are lost");
            None
        });
        let is_trusted =
            |own: &Instructions| trust.keys().iter().any(|key| own.manifest.open(key).is_ok());
        let stored = stored.filter(|stored| stored.instructions.as_deref().is_none_or(is_trusted));
        Self { contents: stored.unwrap_or_default().into(), store }
    }

    /// The instructions, if they have rules run at the time `now`.
    pub fn instructions(&self, now: Timestamp) -> Option<Arc<Instructions>> {
        self.contents
            .lock()
            .instructions
            .clone()
            .filter(|own| own.terms.is_some() && now < own.expires)
    }

    /// Whether there is an absence to report, or the instructions are older than the version `in_use`.
    pub fn is_due(&self, in_use: Option<u64>) -> bool {
        let contents = self.contents.lock();
        let stored = contents.instructions.as_ref().map(|own| own.version);
        contents.ended.is_some() || contents.current.is_some() || stored < in_use
    }

    pub fn add_connection(&self, is_inspected: bool, now: Timestamp) {
        self.add(now, |absence| {
            absence.uninspected += u64::from(!is_inspected);
            absence.connections += 1;
            absence.connections
        });
    }

    pub fn add_match(&self, found: AwayMatch) {
        self.add(found.time, |absence| absence.add(found));
    }

    /// The absence to report. It is the current one, which ends `now`, unless an earlier report has failed.
    pub fn end_absence(&self, now: Timestamp) -> Option<Absence> {
        let mut contents = self.contents.lock();
        if contents.ended.is_none() {
            contents.ended = contents.current.take().map(|own| Absence { until: now, ..own });
        }
        contents.ended.clone()
    }

    /// Notes that a middlebox has logged the `reported` absence, and given `instructions`.
    pub fn note_check_in(&self, reported: Option<&Absence>, instructions: Instructions) {
        let mut contents = self.contents.lock();
        let has_reported = contents.ended.take_if(|ended| Some(&*ended) == reported).is_some();
        if has_reported || contents.instructions.as_deref() != Some(&instructions) {
            contents.instructions = Some(instructions.into());
            self.save(&contents);
        }
    }

    /// Changes the current absence. The count that `change` returns is saved only as it doubles.
    fn add(&self, now: Timestamp, change: impl FnOnce(&mut Absence) -> u64) {
        let mut contents = self.contents.lock();
        if change(contents.current.get_or_insert_with(|| Absence::new(now))).is_power_of_two() {
            self.save(&contents);
        }
    }

    fn save(&self, contents: &Contents) {
        if let Err(error) = self.store.keep(&key(), FORMAT, contents) {
            tracing::warn!("{error}; a restart would lose the record of this absence");
        }
    }
}

fn key() -> StoreKey {
    StoreKey::new("absence", &())
}
