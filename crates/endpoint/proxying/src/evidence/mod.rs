//! The user's own record of each block, and of each report of a public rule. It stays on this machine:
//! nothing here sends it anywhere.

mod recorder;

use std::collections::HashMap;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use bb_files::{Access, FileError};
use bb_manifest::Timestamp;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

pub(crate) use recorder::{Recorder, RequestLine};

/// The size at which a file's older half is erased.
const MAX_LEN: u64 = 1 << 20;

/// How often expired records are erased.
const SWEEP_PERIOD: Duration = Duration::from_secs(10 * 60);

/// Each kind of record has a file of its own, so that a flood of blocked advertisements pushes out no other.
const FILES: [&str; 3] = ["sites.jsonl", "blocks.jsonl", "reports.jsonl"];

/// Private files of evidence, in a folder of their own. Clones share them.
#[derive(Clone)]
pub struct EvidenceStore(Arc<Store>);

struct Store {
    folder: PathBuf,
    lifetime: Duration,
    /// Locked for each change to the files.
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// The last reports of rules on leaks.
    masked: Vec<EvidenceRecord>,
    has_failed: bool,
}

/// One block or one report, as it is stored and exported. Times are RFC 3339.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct EvidenceRecord {
    /// The connection's `flow_id` in the operator's log.
    pub reference: u64,
    /// When it happened.
    pub time: String,
    /// When the record is erased.
    pub expires: String,
    /// `block` or `report`.
    pub kind: String,
    /// The program that made the request, if the system tells.
    pub program: Option<String>,
    /// The request's method, unless the match was in no one request.
    pub method: Option<String>,
    /// The request's URL, or else the site's.
    pub url: String,
    /// For a block, `rule`, `undecided` or `policy`. For a report that is no match, why the rule was not decided.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cause: Option<String>,
    /// The category of the list that caused a block.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub category: Option<String>,
    /// The public rule's `GID:SID`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rule: Option<String>,
    /// The public rule's message.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub signature: Option<String>,
    /// `to_server` or `to_client`, for a report.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub direction: Option<String>,
    /// The text that the public rule matched.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub excerpt: Option<String>,
    /// Whether a rule on leaks has matched, so that the excerpt is masked and the URL has no query.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub masked: bool,
}

impl EvidenceRecord {
    /// Whether the record is of a block, and not of a report.
    pub fn is_block(&self) -> bool {
        self.kind == "block"
    }

    /// What happened, in a few plain words.
    pub fn outcome(&self) -> String {
        match (&self.category, self.cause.as_deref(), &self.signature) {
            (Some(category), ..) => format!("Blocked: it is on the list \"{category}\""),
            (_, Some("policy"), _) => "Blocked: the network does not allow this site".into(),
            (_, Some("undecided"), _) => "Blocked: it could not be checked".into(),
            (_, None, Some(signature)) => format!("Matched a public rule: {signature}"),
            (_, Some(_), Some(signature)) => {
                format!("Could not be checked against a public rule: {signature}")
            }
            _ => "Blocked: it broke one of the network's rules".into(),
        }
    }

    /// `records` as the JSON that a user gives to an analyst.
    pub fn export(records: &[Self]) -> String {
        serde_json::to_string_pretty(records).expect("a record has only strings and numbers") + "\n"
    }

    /// Drops what may repeat the secret of a `leak` on the same connection.
    fn mask_beside(&mut self, leak: &Self) {
        if leak.reference == self.reference {
            // A leak's URL has no path if its rule reads that.
            if leak.url.matches('/').count() == 2 {
                self.url.clone_from(&leak.url);
            }
            self.url.truncate(self.url.find('?').unwrap_or(self.url.len()));
            self.excerpt.take_if(|_| !self.masked);
            self.masked = true;
        }
    }

    fn file(&self) -> &'static str {
        match (self.is_block(), self.category.is_some() || self.cause.as_deref() == Some("policy"))
        {
            (true, true) => FILES[0],
            (true, false) => FILES[1],
            (false, _) => FILES[2],
        }
    }

    fn line(&self) -> String {
        serde_json::to_string(self).expect("a record has only strings and numbers") + "\n"
    }
}

impl EvidenceStore {
    /// The name of the store's folder.
    pub const FOLDER: &str = "evidence";

    /// The store in the state folder `state`, whose records last for `lifetime`. With zero, none is kept.
    pub fn new(state: &Path, lifetime: Duration) -> Self {
        Self(Arc::new(Store {
            folder: state.join(Self::FOLDER),
            lifetime,
            state: Mutex::default(),
        }))
    }

    /// How long a record is kept.
    pub fn lifetime(&self) -> Duration {
        self.0.lifetime
    }

    /// The records that have not expired, the newest first. With a `reference`, only its own.
    pub fn records(&self, reference: Option<u64>) -> Vec<EvidenceRecord> {
        let mut records =
            Vec::from_iter(FILES.into_iter().flat_map(|name| self.read(name).0.into_iter().rev()));
        records.retain(|record| reference.is_none_or(|own| own == record.reference));
        let leaks = records.iter().filter(|record| record.masked);
        let leaks = HashMap::<_, _>::from_iter(leaks.map(|leak| (leak.reference, leak.clone())));
        for record in &mut records {
            leaks.get(&record.reference).into_iter().for_each(|leak| record.mask_beside(leak));
        }
        records.sort_by(|one, other| other.time.cmp(&one.time));
        records
    }

    /// Erases the expired records now, and again from time to time.
    pub(crate) async fn keep_sweeping(self) {
        loop {
            let store = self.clone();
            _ = tokio::task::spawn_blocking(move || {
                store
                    .change(|_| FILES.into_iter().try_for_each(|name| store.rewrite(name, MAX_LEN)))
            })
            .await;
            tokio::time::sleep(SWEEP_PERIOD.min(self.0.lifetime).max(Duration::from_secs(1))).await;
        }
    }

    fn add(&self, mut record: EvidenceRecord) {
        const MAX_MASKED: usize = 64;
        let now = Timestamp::now();
        (record.time, record.expires) = (now.to_string(), (now + self.0.lifetime).to_string());
        self.change(|State { masked, .. }| {
            if record.masked {
                masked.insert(0, record.clone());
                masked.truncate(MAX_MASKED);
            }
            masked.iter().for_each(|leak| record.mask_beside(leak));
            // The file is opened for each record, so that the user can delete it at any time.
            bb_files::create_private_dir(&self.0.folder)?;
            let path = self.0.folder.join(record.file());
            let mut file = bb_files::append(&path, Access::Private)?;
            // The line break first ends a line that a crash has cut short.
            let written = write!(file, "\n{}", record.line()).and_then(|()| file.metadata());
            match written.map_err(|cause| FileError::new("write", &path, cause))?.len() > MAX_LEN {
                true => self.rewrite(record.file(), MAX_LEN / 2),
                false => Ok(()),
            }
        });
    }

    /// Makes a change under the lock. Evidence that cannot be kept stops no traffic.
    fn change(&self, change: impl FnOnce(&mut State) -> Result<(), FileError>) {
        let state = &mut *self.0.state.lock();
        let outcome = change(state);
        if let (Err(error), false) = (&outcome, state.has_failed) {
            tracing::error!("evidence is not being kept: {error}");
        }
        state.has_failed = outcome.is_err();
    }

    /// Erases a file's expired records, and its oldest until it has at most `len` bytes.
    fn rewrite(&self, name: &str, len: u64) -> Result<(), FileError> {
        let (path, (records, stored)) = (self.0.folder.join(name), self.read(name));
        let mut room = len as usize;
        let fits = |line: &String| room.checked_sub(line.len()).map(|left| room = left).is_some();
        let mut lines =
            Vec::from_iter(records.iter().rev().map(EvidenceRecord::line).take_while(fits));
        lines.reverse();
        match lines.len() {
            0 => std::fs::remove_file(&path).or_else(|cause| match cause.kind() {
                io::ErrorKind::NotFound => Ok(()),
                _ => Err(FileError::new("erase", &path, cause)),
            }),
            kept if kept == stored && len == MAX_LEN => Ok(()),
            _ => bb_files::replace(&path, lines.concat().as_bytes(), Access::Private),
        }
    }

    /// A file's live records, the oldest first, and how many lines it has.
    fn read(&self, name: &str) -> (Vec<EvidenceRecord>, usize) {
        let bytes = bb_files::read(&self.0.folder.join(name), 2 * MAX_LEN).unwrap_or_default();
        let lines = bytes.split(|&byte| byte == b'\n').filter(|line| !line.is_empty());
        let now = Timestamp::now();
        let is_live = |record: &EvidenceRecord| {
            let [made, expires] =
                [&record.time, &record.expires].map(|time| Timestamp::parse(time));
            made.zip(expires)
                .is_some_and(|(made, expires)| now < expires.min(made + self.0.lifetime))
        };
        (
            lines
                .clone()
                .filter_map(|line| serde_json::from_slice(line).ok())
                .filter(is_live)
                .collect(),
            lines.count(),
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const DAY: Duration = Duration::from_secs(24 * 60 * 60);

    fn block(reference: u64, category: Option<&str>) -> EvidenceRecord {
        let (kind, url, category) = ("block".into(), "x".repeat(2000), category.map(Into::into));
        EvidenceRecord { reference, kind, url, category, ..EvidenceRecord::default() }
    }

    #[test]
    fn a_flood_of_listed_sites_is_bounded_and_pushes_out_no_other_block() {
        let folder = tempfile::tempdir().unwrap();
        let store = EvidenceStore::new(folder.path(), DAY);
        store.add(block(0, None));
        (1..=2000).for_each(|reference| store.add(block(reference, Some("ads"))));
        let kept = |reference| store.records(Some(reference)).len();
        assert_eq!([0, 1, 2000].map(kept), [1, 0, 1]);
        assert!(folder.path().join("evidence/sites.jsonl").metadata().unwrap().len() <= MAX_LEN);
    }

    #[test]
    fn no_record_beside_a_leak_repeats_its_secret() {
        let folder = tempfile::tempdir().unwrap();
        let store = EvidenceStore::new(folder.path(), DAY);
        let report = |reference, masked, url: &str, excerpt: &str| {
            let (kind, url, excerpt) = ("report".into(), url.into(), Some(excerpt.into()));
            store.add(EvidenceRecord {
                reference,
                kind,
                url,
                excerpt,
                masked,
                ..Default::default()
            });
        };
        report(1, false, "https://a/pay?card=4111", "card=4111");
        report(1, true, "https://a/pay", "****");
        report(1, false, "https://a/pay?card=4111", "card=4111");
        report(2, true, "https://a", "****");
        report(2, false, "https://a/4111", "4111");
        report(3, false, "https://a/?other", "kept");
        let text = EvidenceRecord::export(&store.records(None));
        assert_eq!(
            ["4111", "****", "kept", "?other"].map(|part| text.matches(part).count()),
            [0, 2, 1, 1]
        );
    }

    #[test]
    fn a_record_past_its_lifetime_is_hidden_and_then_erased() {
        let folder = tempfile::tempdir().unwrap();
        EvidenceStore::new(folder.path(), DAY).add(block(7, None));
        assert_eq!(EvidenceStore::new(folder.path(), DAY).records(None).len(), 1);
        let strict = EvidenceStore::new(folder.path(), Duration::ZERO);
        assert_eq!(strict.records(None), []);
        strict.rewrite(FILES[1], MAX_LEN).unwrap();
        assert_eq!(folder.path().join("evidence").read_dir().unwrap().count(), 0);
    }
}
