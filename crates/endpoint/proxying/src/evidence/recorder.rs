//! Makes the evidence for one program's connection to one site.

use std::sync::OnceLock;

use bb_https::{Block, BlockCause, Reported};
use hyper::{Method, Uri};

use super::{EvidenceRecord, EvidenceStore};
use crate::caller::{self, Ends};
use crate::routing::Site;
use crate::transparency::MAX_SIGNATURE_LEN;

/// The characters that a record has of a URL's path and query.
const MAX_TARGET_LEN: usize = 2048;

/// A request's method and target.
pub type RequestLine = (Method, Uri);

pub struct Recorder {
    store: EvidenceStore,
    /// The site's scheme and authority.
    origin: String,
    ends: Ends,
    /// Looked up at the first record, as that takes a pass over the system's processes.
    program: OnceLock<Option<String>>,
}

impl Recorder {
    pub fn new(store: EvidenceStore, site: &Site, ends: Ends) -> Self {
        let (scheme, usual_port) =
            if site.name.is_some() { ("https", ":443") } else { ("http", ":80") };
        let authority = site.target.to_string();
        let origin =
            format!("{scheme}://{}", authority.strip_suffix(usual_port).unwrap_or(&authority));
        Self { store, origin, ends, program: OnceLock::new() }
    }

    /// Records a block. The middlebox names no rule and no place, so neither does this.
    pub fn add_block(&self, block: Block, request: Option<&RequestLine>) {
        let cause = match block.cause {
            BlockCause::Undecided => "undecided",
            BlockCause::Policy => "policy",
            _ => "rule",
        };
        let request = request.map(|(method, uri)| {
            (method.as_str(), uri.path_and_query().map_or("", |own| own.as_str()))
        });
        self.store.add(EvidenceRecord {
            cause: Some(cause.into()),
            category: block.category.map(|category| category.to_string()),
            ..self.record("block", block.reference, request)
        });
    }

    /// Records a report, if it names a public rule.
    pub fn add_report(&self, reported: &Reported) {
        let (Some((gid, sid, message)), Some(reference)) = (&reported.rule, reported.reference)
        else {
            return;
        };
        let request =
            reported.evidence.request.as_ref().map(|(method, target)| (&method[..], &target[..]));
        self.store.add(EvidenceRecord {
            cause: reported.gap.clone(),
            rule: Some(format!("{gid}:{sid}")),
            signature: Some(message.chars().take(MAX_SIGNATURE_LEN).collect()),
            direction: Some(reported.direction.to_string()),
            excerpt: reported.evidence.excerpt.clone(),
            masked: reported.evidence.is_masked,
            ..self.record("report", reference, request)
        });
    }

    fn record(&self, kind: &str, reference: u64, request: Option<(&str, &str)>) -> EvidenceRecord {
        let (method, target) = request.unzip();
        let target = target.filter(|target| target.starts_with('/')).unwrap_or_default();
        EvidenceRecord {
            reference,
            kind: kind.into(),
            program: self.program.get_or_init(|| caller::program_of(self.ends)).clone(),
            method: method.map(|method| method.chars().take(MAX_SIGNATURE_LEN).collect()),
            url: self.origin.chars().chain(target.chars().take(MAX_TARGET_LEN)).collect(),
            ..EvidenceRecord::default()
        }
    }
}
