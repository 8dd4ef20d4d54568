//! What was chosen when a bundle was compiled. With the rules, it gives the same entries again, which
//! is how an auditor checks a manifest.

use std::collections::BTreeMap;

use bb_manifest::{Depth, Privacy, Profile, Shape, limits};
use serde::{Deserialize, Serialize};

/// The options that decide which rules run, and how exactly.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Choices {
    /// How rules are decided. By default `screened`.
    pub profile: Profile,
    /// Under `screened`, whether bodies get a third as many bytes of tags, and so need longer anchors.
    pub is_lean: bool,
    /// Under `screened`, the widest stride of a lane. By default the widest that endpoints accept.
    pub max_stride: u8,
    /// Under `classic`, where tokens are cut. By default at every offset.
    pub shape: Shape,
    /// The most that endpoints are asked to allow. By default `exact-match`.
    pub privacy: Privacy,
    /// How much of each body is inspected.
    pub depth: Depth,
    /// Whether keys are prepared from a table, and not by garbling. A middlebox can search for an
    /// accidental entry in a table, so a single entry must then unlock nothing.
    pub uses_table: bool,
    /// Whether to leave out rules rather than weaken them.
    pub exact_only: bool,
}

impl Default for Choices {
    fn default() -> Self {
        Self {
            profile: Profile::Screened,
            is_lean: false,
            max_stride: limits::MAX_STRIDE,
            shape: Shape::Window,
            privacy: Privacy::ExactMatch,
            depth: Depth::default(),
            uses_table: true,
            exact_only: false,
        }
    }
}

impl Choices {
    /// The paper's design: the `classic` profile and the `garbled` suite.
    pub fn classic() -> Self {
        Self { profile: Profile::Classic, uses_table: false, ..Self::default() }
    }
}

/// For each rule by its group and number, the pick of each variant that has one.
pub type Picks = BTreeMap<(u32, u32), Vec<Option<Pick>>>;

/// The content that the compiler chose as a variant's anchor, and how tags show it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Pick {
    /// The anchor's index among the contents.
    pub content: usize,
    /// The lane that the anchor's windows are in.
    pub grid: Grid,
    /// Where each window starts in the anchor's marked text. At a stride they are alternatives.
    /// If there is none, the anchor is a byte too short, and is signed after every byte.
    pub windows: Vec<usize>,
    /// Other contents of the same field and lane, each with its windows.
    pub guards: Vec<(usize, Vec<usize>)>,
}

/// How a lane cuts text into windows, and how long their tags are.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Grid {
    /// Bytes in a window.
    pub width: u8,
    /// Bytes from the start of one window to the next.
    pub stride: u8,
    /// Bytes in a tag.
    pub tag_len: u8,
    /// What the lane is for.
    pub purpose: LanePurpose,
}

/// Keeps lanes apart that have the same windows, so that each is cut only where it is needed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum LanePurpose {
    /// The fields of heads, in one direction.
    Heads,
    /// Bodies and streams, in one direction.
    Streams,
    /// The part of responses that only keyword lists read, if their keywords have no lane of their own.
    BodyRest,
    /// The long keywords that are looked for in both directions. The two share their entries.
    Keywords,
    /// The long keywords that are looked for only in what clients send.
    UploadKeywords,
}
