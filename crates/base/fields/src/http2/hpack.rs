//! Header blocks (RFC 7541).

use bb_manifest::Notice;

use crate::limits;
use crate::multiplexed::{Block, Lines};
use crate::output::Output;

/// One direction's HPACK state.
pub struct Hpack(loona_hpack::Decoder<'static>);

impl Default for Hpack {
    fn default() -> Self {
        let mut decoder = loona_hpack::Decoder::new();
        decoder.set_max_allowed_table_size(limits::MAX_HPACK_TABLE_LEN);
        Self(decoder)
    }
}

impl Hpack {
    pub fn decode(&mut self, bytes: &[u8], out: &mut Output<'_>) -> Result<Block, Notice> {
        let mut lines = Lines::default();
        self.0
            .decode_with_cb(bytes, |name, value| lines.push(&name, &value))
            .map_err(|_| Notice::MalformedFrame)?;
        lines.finish(bytes.len() + super::FRAME_HEADER_LEN, out)
    }
}
