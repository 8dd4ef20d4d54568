use serde::{Deserialize, Serialize};

use crate::{Buffer, Direction, Field, Piece, limits};

/// Which tokens an endpoint cuts and tags. A lane is named by its index in the manifest.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Lane {
    /// The fields that tokens are cut from.
    pub fields: Vec<Field>,
    /// The server ports on which tokens are cut. Empty means all ports.
    pub ports: Vec<u16>,
    /// Where in a field tokens are cut.
    pub shape: Shape,
    /// Whether ASCII letters are put in lower case first.
    pub fold: bool,
    /// Bytes in each tag.
    pub tag_len: u8,
    /// The occurrence counters of a direction reset after this many tokens.
    pub epoch_tokens: u32,
    /// Whether each token also carries the connection's escrow key, masked (Protocol III).
    pub carries_key: bool,
    /// The most places that one window can stand for, each [charged by its length](Self::charge).
    /// Each tag earns the middlebox that many confirmations.
    pub places: u8,
}

impl Lane {
    /// Bytes in a masked escrow key.
    pub const SHARE_LEN: usize = 16;

    /// How many confirmations a place of `len` bytes counts as.
    pub fn charge(len: u32) -> u32 {
        len.div_ceil(limits::LEN_PER_CONFIRMATION)
    }

    /// Whether tokens are cut on connections to the server's `port`.
    pub fn is_on(&self, port: u16) -> bool {
        self.ports.is_empty() || self.ports.contains(&port)
    }

    /// What each token adds to a batch.
    pub fn bytes_per_token(&self) -> usize {
        usize::from(self.tag_len) + usize::from(self.carries_key) * Self::SHARE_LEN
    }

    /// Where `piece` lies in the raw stream, if this lane has already tagged its inside there.
    pub fn tagged_in_raw(&self, direction: Direction, piece: &Piece) -> Option<u64> {
        let raw = Field { direction, buffer: Buffer::Raw };
        piece
            .copy_of
            .filter(|_| matches!(self.shape, Shape::Padded { .. }) && self.fields.contains(&raw))
    }

    /// Whether the lane's shape can be cut from its fields.
    pub(crate) fn is_well_shaped(&self) -> bool {
        let is_only = |buffer| self.fields.iter().all(|field| field.buffer == buffer);
        match self.shape {
            Shape::Window | Shape::Delimited => true,
            _ if !self.fold || self.carries_key => false,
            Shape::Padded { width, stride } => {
                limits::WINDOW_WIDTH.contains(&width) && (1..=limits::MAX_STRIDE).contains(&stride)
            }
            Shape::Urls { labels, path_len } => {
                is_only(Buffer::Url)
                    && labels <= limits::MAX_URL_LABELS
                    && path_len <= limits::MAX_URL_PATH
            }
        }
    }
}

/// Where tokens are cut.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Shape {
    /// At every offset.
    Window,
    /// Where a token starts or ends at the edge of a word, and every 8 bytes of a long word.
    Delimited,
    /// In the field with markers before and after it, so that short text at an edge fills a token.
    Padded {
        /// Bytes in a window.
        width: u8,
        /// At least one of any `stride` consecutive offsets has a token.
        stride: u8,
    },
    /// A hash of each domain that a URL's host lies under, with each start of the path.
    Urls {
        /// The most labels in the domain.
        labels: u8,
        /// The most bytes of the path.
        path_len: u16,
    },
}
