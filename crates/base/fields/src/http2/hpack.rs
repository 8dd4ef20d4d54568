//! Header blocks (RFC 7541).

use crate::multiplexed::compression::{DynamicTable, ReadError, integer, string};

/// The capacity of the dynamic table until its encoder changes it.
const FIRST_CAPACITY: usize = 4096;

/// The names and values of appendix A, which are numbered from 1.
#[rustfmt::skip]
const STATIC_TABLE: [(&str, &str); 61] = [
    (":authority", ""), (":method", "GET"), (":method", "POST"), (":path", "/"), (":path", "/index.html"),
    (":scheme", "http"), (":scheme", "https"), (":status", "200"), (":status", "204"), (":status", "206"),
    (":status", "304"), (":status", "400"), (":status", "404"), (":status", "500"), ("accept-charset", ""),
    ("accept-encoding", "gzip, deflate"), ("accept-language", ""), ("accept-ranges", ""), ("accept", ""),
    ("access-control-allow-origin", ""), ("age", ""), ("allow", ""), ("authorization", ""),
    ("cache-control", ""), ("content-disposition", ""), ("content-encoding", ""), ("content-language", ""),
    ("content-length", ""), ("content-location", ""), ("content-range", ""), ("content-type", ""),
    ("cookie", ""), ("date", ""), ("etag", ""), ("expect", ""), ("expires", ""), ("from", ""), ("host", ""),
    ("if-match", ""), ("if-modified-since", ""), ("if-none-match", ""), ("if-range", ""),
    ("if-unmodified-since", ""), ("last-modified", ""), ("link", ""), ("location", ""), ("max-forwards", ""),
    ("proxy-authenticate", ""), ("proxy-authorization", ""), ("range", ""), ("referer", ""), ("refresh", ""),
    ("retry-after", ""), ("server", ""), ("set-cookie", ""), ("strict-transport-security", ""),
    ("transfer-encoding", ""), ("user-agent", ""), ("vary", ""), ("via", ""), ("www-authenticate", ""),
];

/// Decodes the header blocks of one direction.
pub struct Hpack(DynamicTable);

impl Default for Hpack {
    fn default() -> Self {
        Self(DynamicTable::with_capacity(FIRST_CAPACITY))
    }
}

impl Hpack {
    /// Gives `visit` the name and the value of each line. Returns `None` if the block is malformed.
    pub fn decode(&mut self, mut block: &[u8], mut visit: impl FnMut(&[u8], &[u8])) -> Option<()> {
        while let Some(&first) = block.first() {
            self.read(first, &mut block, &mut visit).ok()?;
        }
        Some(())
    }

    fn read(
        &mut self,
        first: u8,
        input: &mut &[u8],
        mut visit: impl FnMut(&[u8], &[u8]),
    ) -> Result<(), ReadError> {
        let is_inserted = match first.leading_zeros() {
            0 => return self.entry(integer(input, 7)?).map(|[name, value]| visit(name, value)),
            2 => return self.0.resize(integer(input, 5)?),
            zeros => zeros == 1,
        };
        let name = match integer(input, if is_inserted { 6 } else { 4 })? {
            0 => string(input, 7)?,
            index => self.entry(index)?[0].into(),
        };
        let value = string(input, 7)?;
        visit(&name, &value);
        if is_inserted {
            let entry = [name.into_owned(), value.into_owned()];
            self.0.insert(entry);
        }
        Ok(())
    }

    fn entry(&self, index: u64) -> Result<[&[u8]; 2], ReadError> {
        let index = index.checked_sub(1).ok_or(ReadError::Malformed)?;
        match index.checked_sub(STATIC_TABLE.len() as u64) {
            Some(nth) => self.0.newest(nth),
            None => Ok(<[_; 2]>::from(STATIC_TABLE[index as usize]).map(str::as_bytes)),
        }
    }
}
