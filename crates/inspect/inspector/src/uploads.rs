//! What the log says of findings on uploads.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use bb_engine::{Finding, Gap};
use bb_https::wire::Waiting;
use bb_manifest::{Direction, Notice, Unopened};
use bb_rule::Rule;
use parking_lot::Mutex;

/// One source of findings on a connection's uploads: the stream, or one endpoint's preview.
#[derive(Clone, Default)]
pub struct UploadLog {
    /// The last time that each thing was logged. Most connections never need it.
    last: OnceLock<Arc<Mutex<HashMap<Found, Logged>>>>,
    /// For a preview, the direction that its endpoint sends in, and the upload's message if that is known.
    preview: Option<(Direction, Option<u64>)>,
    /// Whether uploads wait whole for their verdicts. It is shared with whatever holds them.
    pub is_held: Option<Arc<AtomicBool>>,
}

struct Logged {
    upload: Upload,
    /// The sources that have found it there: the stream as `None`, and endpoints by their directions.
    sources: Vec<Option<Direction>>,
}

/// What is known of the message that a finding is about.
#[derive(Clone, Copy, PartialEq)]
enum Upload {
    Message(u64),
    /// The stream has found it where it has no message's number, as in the raw bytes.
    InStream,
    /// An endpoint holds it, so it has no number yet.
    Unsent,
}

#[derive(PartialEq, Eq, Hash)]
enum Found {
    Match(usize),
    Unopened(Unopened),
}

impl Found {
    fn of(rules: &[Rule], finding: Finding) -> Option<Self> {
        match finding {
            Finding::Alert { rule, .. } if rules[rule].reads_previews() => Some(Self::Match(rule)),
            Finding::Gap { gap: Gap::Bypass(Notice::Unopened(cause)), .. } => {
                Some(Self::Unopened(cause))
            }
            _ => None,
        }
    }
}

impl UploadLog {
    /// The log for a preview by the endpoint that `sends` in that direction.
    pub fn for_preview(&self, sends: Direction, waiting: Waiting) -> Self {
        let message = if let Waiting::Batch(message) = waiting { Some(message) } else { None };
        let is_held = Some(Arc::new((waiting == Waiting::All).into()));
        Self {
            last: self.last.get_or_init(Arc::default).clone().into(),
            preview: Some((sends, message)),
            is_held,
        }
    }

    /// Whether a finding only repeats what another source has found in the same upload. In doubt it does not.
    pub fn is_repeat(&self, rules: &[Rule], finding: Finding) -> bool {
        let Some(found) = Found::of(rules, finding).filter(|_| !finding.blocks()) else {
            return false;
        };
        let upload = match (self.preview, finding) {
            (Some((_, Some(message))), _)
            | (None, Finding::Alert { message: Some(message), .. }) => Upload::Message(message),
            (Some(_), _) => Upload::Unsent,
            (None, _) => Upload::InStream,
        };
        let (source, mut last) =
            (self.preview.map(|(sends, _)| sends), self.last.get_or_init(Arc::default).lock());
        let is_same = |logged: &&mut Logged| match (logged.upload, upload) {
            _ if logged.sources.contains(&source) => false,
            (Upload::Message(earlier), Upload::Message(own)) => earlier == own,
            (Upload::Unsent, _) => source == Some(Direction::ToClient),
            (_, own) => own != Upload::Unsent,
        };
        if let Some(logged) = last.get_mut(&found).filter(is_same) {
            logged.sources.push(source);
            return true;
        }
        last.insert(found, Logged { upload, sources: vec![source] });
        false
    }

    /// The label that says whether any of a blocked upload may have reached its server.
    pub fn label(&self, rules: &[Rule], finding: Finding) -> Option<(&'static str, String)> {
        Found::of(rules, finding).filter(|_| finding.blocks())?;
        let is_held = self.is_held.as_ref().is_some_and(|own| own.load(Ordering::Relaxed));
        Some(("blindbox_upload", if is_held { "held" } else { "not_held" }.into()))
    }
}
