//! How a middlebox gets from hits to a rule's verdict under the `screened` profile.
//!
//! A lock, and text that a scan can find, each go by the first of their three entries.

use bb_asks::{Location, Terms};
use bb_manifest::{Buffer, Field};
use bb_rule::{Content, Header, Keyword, Rule, Variant};
use serde::{Deserialize, Serialize};

/// How the variants of a `screened` bundle are found.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Screening {
    /// One for each variant that is decided by asks. [`Variant::lead`] has its number.
    pub leads: Vec<Lead>,
    /// The anchors.
    pub anchors: Vec<Anchor>,
    /// The scans that are signed under them.
    pub sweeps: Vec<Sweep>,
}

/// A content whose windows tags can show: a rule's rarest, or one of its guards.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Anchor {
    /// Where it counts.
    pub field: Field,
    /// Its location, but for the offset.
    pub location: Location,
    /// It may be there if all the windows of one of these hit: each one's end, and its entry.
    pub covers: Vec<Vec<(u32, u32)>>,
    /// Its lock. A guard has none, and is never asked about.
    pub lock: Option<u32>,
}

/// The keywords that one scan can find.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Sweep {
    /// The field's buffer.
    pub buffer: Buffer,
    /// Their length.
    pub len: u32,
    /// Whether case is ignored.
    pub fold: bool,
    /// Their entries.
    pub sought: Vec<u32>,
}

/// How one variant is decided once its anchor is there.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Lead {
    /// The anchor's number.
    pub anchor: usize,
    /// The numbers of other contents in its field, whose windows must hit before any scan.
    pub guards: Vec<usize>,
    /// Where each content's occurrences come from.
    pub contents: Vec<Source>,
    /// The same for the keywords of passages that need only those and the field's length.
    pub sketched: Vec<(Buffer, Keyword, Source)>,
    /// For the other passages: the terms of their opening, and its lock.
    pub opening: Option<(Terms, u32)>,
}

/// What tells where a keyword is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Source {
    /// It is the anchor.
    Anchor,
    /// A scan.
    Scan {
        /// The sweep's number.
        sweep: usize,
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
    pub fn lead(&self, variant: &Variant) -> Option<&Lead> {
        self.leads.get(variant.lead?)
    }

    /// For each opening of `rule`, a rule that matches wherever an endpoint would give that opening.
    pub fn openings(&self, rule: &Rule) -> impl Iterator<Item = Rule> {
        rule.variants.iter().filter_map(|variant| {
            let (terms, _) = self.lead(variant)?.opening.as_ref()?;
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
