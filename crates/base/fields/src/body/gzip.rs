//! Skips the header of a gzip member (RFC 1952, section 2.3), as browsers do: with no check of its flags or sum.

const HAS_SUM: u8 = 0x02;
const HAS_EXTRA: u8 = 0x04;
const HAS_NAME: u8 = 0x08;
const HAS_COMMENT: u8 = 0x10;

/// The first two bytes of a member.
pub const MAGIC: [u8; 2] = [0x1f, 0x8b];

/// The checksum and the length after a member's data. Servers get them wrong, and they hold no text.
pub const TRAILER_LEN: usize = 8;

/// The part of a header that follows [`MAGIC`].
#[derive(Default)]
pub struct Header {
    /// The flags of the optional parts that have not begun.
    flags: u8,
    expects: Part,
}

#[derive(Clone, Copy, Default)]
enum Part {
    #[default]
    Method,
    Flags,
    ExtraLen(Option<u8>),
    Skipped(u16),
    Text,
}

impl Header {
    /// Reads a byte, and says whether it was the last. Returns `None` if the method is not deflate.
    pub fn feed(&mut self, byte: u8) -> Option<bool> {
        const DEFLATE: u8 = 8;
        const TIME_AND_SYSTEM_LEN: u16 = 6;
        let next = match self.expects {
            Part::Method => Some((byte == DEFLATE).then_some(Part::Flags)?),
            Part::Flags => {
                self.flags = byte;
                skip(TIME_AND_SYSTEM_LEN)
            }
            Part::ExtraLen(None) => Some(Part::ExtraLen(Some(byte))),
            Part::ExtraLen(Some(low)) => skip(u16::from_le_bytes([low, byte])),
            Part::Skipped(left) => skip(left - 1),
            Part::Text => (byte != 0).then_some(Part::Text),
        };
        let next = next.or_else(|| self.next_optional());
        self.expects = next.unwrap_or_default();
        Some(next.is_none())
    }

    fn next_optional(&mut self) -> Option<Part> {
        let parts = [
            (HAS_EXTRA, Part::ExtraLen(None)),
            (HAS_NAME, Part::Text),
            (HAS_COMMENT, Part::Text),
            (HAS_SUM, Part::Skipped(2)),
        ];
        let (flag, part) = parts.into_iter().find(|(flag, _)| self.flags & flag != 0)?;
        self.flags &= !flag;
        Some(part)
    }
}

fn skip(len: u16) -> Option<Part> {
    (len > 0).then_some(Part::Skipped(len))
}
