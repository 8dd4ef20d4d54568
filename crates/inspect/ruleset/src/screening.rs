//! How a middlebox gets from hits to a rule's verdict under the `screened` profile.
//!
//! A lock, and a keyword that a scan can find, each have three entries and are named by the first one's number.

use bb_asks::{AnchorKind, Location, Terms};
use bb_manifest::{Buffer, Direction};
use bb_rule::{Content, Header, Keyword, Place, Rule, Variant};
use serde::{Deserialize, Serialize};

/// How the variants of a `screened` bundle are found.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Screening {
    /// A plan for each variant that is decided by asks. [`Variant::lead`] indexes this list.
    pub plans: Vec<AskPlan>,
    /// The anchors and guards that the plans refer to.
    pub anchors: Vec<Anchor>,
    /// The scans that are signed under the anchors.
    pub scan_groups: Vec<ScanGroup>,
    /// For each lane of windows, the anchor that keeps it from having fewer tags.
    pub price_setters: Vec<Option<PriceSetter>>,
}

/// The anchor of a lane that allows it the least stride.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PriceSetter {
    /// Where the anchor's rule or keyword was written.
    pub place: Place,
    /// The anchor's length in bytes.
    pub len: usize,
    /// Why the stride is no wider.
    pub cause: PriceCause,
}

/// Why a lane's stride is no wider.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum PriceCause {
    /// The anchor is too short.
    Length,
    /// Some of the anchor's windows are common in harmless traffic.
    Common,
    /// Some of the anchor's windows already stand for too many places.
    Shared,
    /// Every anchor would allow more, and the chosen stride or the number of entries does not.
    Limit,
}

/// A content whose windows tags can show: a rule's rarest, or one of its guards.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Anchor {
    /// The direction that the anchor must be in.
    pub direction: Direction,
    /// Whether the anchor is a rule's content, or a list's keyword.
    pub kind: AnchorKind,
    /// The anchor's location in an ask, except for the offset. A keyword can be in other buffers too.
    pub location: Location,
    /// Alternative sets of windows, as end offset and entry. The anchor may be present if all of one set hit.
    pub covers: Vec<Vec<(u32, u32)>>,
    /// The anchor's lock. A guard has none, and is never asked about.
    pub lock: Option<u32>,
}

/// The keywords that one scan can find.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ScanGroup {
    /// The field's buffer.
    pub buffer: Buffer,
    /// The keywords' length in bytes.
    pub len: u32,
    /// Whether case is ignored.
    pub fold: bool,
    /// The keywords' entries.
    pub sought: Vec<u32>,
}

/// How one variant is decided once its anchor has been found.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct AskPlan {
    /// The anchor's number.
    pub anchor: usize,
    /// The buffer that the anchor must be in.
    pub buffer: Buffer,
    /// The numbers of other contents in the anchor's field, whose windows must hit before any scan.
    pub guards: Vec<usize>,
    /// Where each content's occurrences come from.
    pub contents: Vec<Source>,
    /// Where occurrences come from for the buffer tests that need only keywords and the field's length.
    pub sketched: Vec<(Buffer, Keyword, Source)>,
    /// For the other buffer tests: the terms of their opening, and its lock.
    pub opening: Option<(Terms, u32)>,
}

/// Where a keyword's occurrences are learnt from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Source {
    /// The keyword is the anchor itself.
    Anchor,
    /// A scan finds the keyword.
    Scan {
        /// The scan group's number.
        group: usize,
        /// The keyword's entries.
        sought: u32,
    },
}

/// The location of `content` in an ask, were it at `offset`.
pub fn location_of(content: &Content, offset: u64) -> Location {
    let Content { buffer, at_end, keyword: Keyword { ref text, fold }, .. } = *content;
    Location {
        buffer,
        offset,
        len: text.len() as u32,
        fold,
        at_start: content.is_at_start(),
        at_end,
    }
}

impl Screening {
    /// How `variant` is decided by asks, if it is.
    pub fn plan(&self, variant: &Variant) -> Option<&AskPlan> {
        self.plans.get(variant.lead?)
    }

    /// For each opening of `rule`, a rule that matches wherever an endpoint would give that opening.
    pub fn openings(&self, rule: &Rule) -> impl Iterator<Item = Rule> {
        rule.variants.iter().filter_map(|variant| {
            let (terms, _) = self.plan(variant)?.opening.as_ref()?;
            let contents =
                variant.contents.iter().filter(|content| !content.negated).cloned().collect();
            Some(Rule {
                sid: rule.sid,
                header: Header::on_server_ports(variant.direction, &terms.ports),
                variants: vec![Variant::of(variant.direction, contents)],
                ..Rule::new(rule.place.clone())
            })
        })
    }
}
