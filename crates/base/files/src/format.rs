use std::io;

use serde::Serialize;
use serde::de::DeserializeOwned;
use zeroize::Zeroizing;

const CHECKSUM_LEN: usize = 16;

/// A stored binary format: the line `blindbox NAME vVERSION`, a postcard value, and the first 16
/// bytes of the BLAKE3 hash of both.
#[derive(Clone, Copy, Debug)]
pub struct Format {
    /// What the file is, in one word.
    pub name: &'static str,
    /// The version that this build writes and reads.
    pub version: u32,
}

/// Why stored bytes could not be opened.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum FormatError {
    /// The bytes are something else.
    #[error("it is not a BlindBox {0}")]
    OtherKind(&'static str),
    /// A newer build wrote the bytes.
    #[error("it has format version {0}, which this build cannot read; upgrade BlindBox")]
    Version(u32),
    /// The bytes were changed or cut short.
    #[error("it is damaged or cut short")]
    Damaged,
}

/// Damage has the kind `InvalidData`. A version that this build cannot read is `Unsupported`.
impl From<FormatError> for io::Error {
    fn from(error: FormatError) -> Self {
        match error {
            FormatError::Version(_) => Self::new(io::ErrorKind::Unsupported, error),
            _ => Self::new(io::ErrorKind::InvalidData, error),
        }
    }
}

impl Format {
    /// Encodes `value`. The result is wiped when dropped, as most formats hold secrets.
    pub fn seal(&self, value: &impl Serialize) -> Zeroizing<Vec<u8>> {
        let header = format!("blindbox {} v{}\n", self.name, self.version);
        // A buffer that grows leaves copies behind.
        let len = postcard::serialize_with_flavor(value, postcard::ser_flavors::Size::default());
        let mut bytes = Vec::with_capacity(header.len() + len.unwrap_or(0) + CHECKSUM_LEN);
        bytes.extend(header.as_bytes());
        let mut bytes = postcard::to_extend(value, bytes).expect("a Vec takes any length");
        let checksum = blake3::hash(&bytes);
        bytes.extend_from_slice(&checksum.as_bytes()[..CHECKSUM_LEN]);
        Zeroizing::new(bytes)
    }

    /// Decodes what [`seal`](Self::seal) wrote.
    pub fn open<T: DeserializeOwned>(&self, bytes: &[u8]) -> Result<T, FormatError> {
        let (sealed, checksum) =
            bytes.split_last_chunk::<CHECKSUM_LEN>().unwrap_or((&[], &[0; CHECKSUM_LEN]));
        let header_len = self.check_header(bytes, b'\n')?;
        if blake3::hash(sealed).as_bytes()[..CHECKSUM_LEN] != *checksum {
            return Err(FormatError::Damaged);
        }
        match sealed.get(header_len..).map(postcard::take_from_bytes) {
            Some(Ok((value, []))) => Ok(value),
            _ => Err(FormatError::Damaged),
        }
    }

    /// Checks that `bytes` start with this format's name and version, followed by `end`, and
    /// returns the length of all three.
    pub fn check_header(&self, bytes: &[u8], end: u8) -> Result<usize, FormatError> {
        let prefix = format!("blindbox {} v", self.name);
        let rest =
            bytes.strip_prefix(prefix.as_bytes()).ok_or(FormatError::OtherKind(self.name))?;
        let digits = rest.iter().position(|&byte| byte == end).ok_or(FormatError::Damaged)?;
        match str::from_utf8(&rest[..digits]).ok().and_then(|text| text.parse().ok()) {
            Some(version) if version == self.version => Ok(prefix.len() + digits + 1),
            Some(version) => Err(FormatError::Version(version)),
            None => Err(FormatError::Damaged),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const THING: Format = Format { name: "thing", version: 1 };

    #[test]
    fn every_cut_and_every_flipped_bit_is_noticed() {
        let bytes = THING.seal(&(7u32, "text"));
        assert_eq!(THING.open(&bytes), Ok((7u32, "text".to_owned())));
        for at in 0..bytes.len() {
            assert!(THING.open::<(u32, String)>(&bytes[..at]).is_err());
            let mut changed = bytes.to_vec();
            changed[at] ^= 1;
            assert!(THING.open::<(u32, String)>(&changed).is_err());
        }
    }

    #[test]
    fn other_kinds_and_versions_are_named() {
        let newer = Format { version: 2, ..THING }.seal(&());
        assert_eq!(THING.open::<()>(&newer), Err(FormatError::Version(2)));
        assert_eq!(THING.open::<()>(b"alert tcp"), Err(FormatError::OtherKind("thing")));
    }
}
