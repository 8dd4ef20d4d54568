use std::fmt;

use bb_manifest::{Buffer, Direction};
use serde::{Deserialize, Serialize};

use crate::{BitUse, Bounds, Header, Passage, Rate};

/// A rule, whatever file it came from.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Rule {
    /// Where it was written.
    pub place: Place,
    /// Its group.
    pub gid: u32,
    /// Its number in that group.
    pub sid: u32,
    /// Its revision.
    pub rev: u32,
    /// The text of its alerts.
    pub message: String,
    /// Its `classtype`.
    pub category: String,
    /// Its `priority`: 1 is the highest.
    pub severity: u8,
    /// Its `metadata`, as keys and values.
    pub metadata: Vec<(String, String)>,
    /// What a match does.
    pub action: Action,
    /// The addresses and ports that it applies to.
    pub header: Header,
    /// Whether it applies to HTTP alone.
    pub http_only: bool,
    /// It matches if any of these does.
    pub variants: Vec<Variant>,
    /// The bits that it tests and changes.
    pub bits: Vec<BitUse>,
    /// How often it may alert.
    pub rates: Vec<Rate>,
    /// Whether it only changes bits, and logs nothing.
    pub silent: bool,
    /// How the variants differ from what was written. Empty if the rule is exact.
    pub weakened: Vec<String>,
}

/// What a match does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Action {
    /// Log it.
    Alert,
    /// Log it and end the connection. `reject` is read as this.
    Drop,
    /// Judge the connection no further.
    Pass,
}

/// Tests that must all hold in one direction: in one message, or in the raw stream.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Variant {
    /// Who sends them.
    pub direction: Direction,
    /// The contents, as they were ordered.
    pub contents: Vec<Content>,
    /// The lengths that whole buffers must have.
    pub sizes: Vec<(Buffer, Bounds)>,
    /// The tests that need a buffer's text, rather than only where keywords lie in it.
    pub passages: Vec<Passage>,
}

impl Variant {
    /// The buffer of each of its tests.
    pub fn buffers(&self) -> impl Iterator<Item = Buffer> {
        let contents = self.contents.iter().map(|content| content.buffer);
        contents
            .chain(self.sizes.iter().map(|size| size.0))
            .chain(self.passages.iter().map(|passage| passage.buffer))
    }
}

/// Text to look for.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Keyword {
    /// In lower case if `fold`.
    pub text: Vec<u8>,
    /// Whether ASCII case is ignored.
    pub fold: bool,
}

/// A keyword and where it must, or must not, be.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Content {
    /// The text.
    pub keyword: Keyword,
    /// Where to look.
    pub buffer: Buffer,
    /// Whether it must be absent.
    pub negated: bool,
    /// Whether positions count from the end of the buffer's last positive content, rather than
    /// from the buffer's start.
    pub relative: bool,
    /// Where the search starts: `offset` or `distance`.
    pub from: i64,
    /// How many bytes are searched: `depth` or `within`.
    pub span: Option<u32>,
    /// Whether it counts only at the buffer's end.
    pub at_end: bool,
    /// Whether the author marked it as the telling one.
    pub fast_pattern: bool,
}

impl Content {
    /// A keyword that must be somewhere in `buffer`.
    pub fn anywhere(keyword: Keyword, buffer: Buffer) -> Self {
        Self {
            keyword,
            buffer,
            negated: false,
            relative: false,
            from: 0,
            span: None,
            at_end: false,
            fast_pattern: false,
        }
    }

    /// Whether it is a negation that only the buffer's end can confirm.
    pub fn is_open_negation(&self) -> bool {
        self.negated && self.span.is_none()
    }
}

/// A line of a file.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Place {
    /// The file, as it was named.
    pub file: String,
    /// The line, from 1.
    pub line: usize,
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.file, self.line)
    }
}

/// A well-formed rule that will not run.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Unsupported {
    /// Where it was written.
    pub place: Place,
    /// Its group.
    pub gid: u32,
    /// Its number in that group.
    pub sid: u32,
    /// What a match would have done.
    pub action: Action,
    /// The bits that a match would have changed.
    pub changed_bits: Vec<String>,
    /// Why it will not run.
    pub reason: String,
}

impl Rule {
    pub(crate) fn unsupported(&self, reason: impl Into<String>) -> Unsupported {
        Unsupported {
            place: self.place.clone(),
            gid: self.gid,
            sid: self.sid,
            action: self.action,
            changed_bits: (self.bits.iter().filter(|bit| !bit.operation.is_test()))
                .flat_map(|bit| bit.names.clone())
                .collect(),
            reason: reason.into(),
        }
    }
}
