//! Packet protection: RFC 9001, sections 5 and 6.

use aws_lc_rs::aead::quic::{self, HeaderProtectionKey};
use aws_lc_rs::aead::{Aad, LessSafeKey};

use super::header::Version;
use crate::cipher::{Mac, TAG_LEN, nonce};
use crate::tls::Suite;
use crate::{Cipher, Hash, Secret};

const SAMPLE_LEN: usize = 16;
const KEY_PHASE: u8 = 0x04;

const SALT_1: [u8; 20] =
    *b"\x38\x76\x2c\xf7\xf5\x59\x34\xb3\x4d\x17\x9a\xe6\xa4\xc8\x0c\xad\xcc\xbb\x7f\x0a";
const SALT_2: [u8; 20] =
    *b"\x0d\xed\xe3\xde\xf7\x00\xa6\xdb\x81\x93\x81\xbe\x6e\x26\x9d\xcb\xf9\xbd\x2e\xd9";

/// One direction's keys at one level.
pub struct Protection {
    suite: Suite,
    version: Version,
    header: Box<HeaderProtectionKey>,
    current: Generation,
    previous: Option<Generation>,
    /// The next keys, which are derived at the first sign of an update.
    next: Option<Generation>,
    phase: u8,
}

struct Generation {
    secret: Secret,
    key: LessSafeKey,
    iv: Secret,
}

/// A packet's number and its frames.
pub struct Opened {
    pub number: u64,
    pub payload: Vec<u8>,
}

impl Protection {
    /// The Initial keys, which anyone can derive from the connection ID that the client chose first.
    pub fn initial(version: Version, id: &[u8], label: &str) -> Option<Self> {
        let extracted =
            Mac::new(Hash::Sha256, if version == Version::One { &SALT_1 } else { &SALT_2 })
                .of(&[id]);
        let secret = Hash::Sha256.expand(extracted.as_ref(), label, 32)?;
        Self::new(version, Suite::new(0x1301).ok()?, &secret)
    }

    pub fn new(version: Version, suite: Suite, secret: &[u8]) -> Option<Self> {
        let algorithm = match (suite.cipher, suite.key_len) {
            (Cipher::AesGcm, 16) => &quic::AES_128,
            (Cipher::AesGcm, _) => &quic::AES_256,
            _ => &quic::CHACHA20,
        };
        let header_key = expand(version, suite, secret, "hp", suite.key_len)?;
        let header = HeaderProtectionKey::new(algorithm, &header_key).ok()?.into();
        let current = Generation::new(version, suite, secret.to_vec().into())?;
        Some(Self { suite, version, header, current, previous: None, next: None, phase: 0 })
    }

    /// Decrypts a packet. `expected`, one past the highest number, advances if it is authentic.
    pub fn open(&mut self, packet: &[u8], number_at: usize, expected: &mut u64) -> Option<Opened> {
        let (mask, is_short) = (self.mask(packet, number_at)?, packet[0] & 0x80 == 0);
        let first = packet[0] ^ mask[0] & if is_short { 0x1f } else { 0x0f };
        let (header, sealed) = packet.split_at(number_at + 1 + usize::from(first & 3));
        let mut header = header.to_vec();
        header[0] = first;
        header[number_at..].iter_mut().zip(&mask[1..]).for_each(|(byte, mask)| *byte ^= mask);
        let number = widen(&header[number_at..], *expected);
        let open = |generation: &Generation| {
            let mut payload = sealed.to_vec();
            let nonce = nonce(&generation.iv, number.to_be_bytes());
            generation.key.open_in_place(nonce, Aad::from(&header), &mut payload).ok()?;
            payload.truncate(sealed.len() - TAG_LEN);
            Some(payload)
        };
        let payload = match is_short && first & KEY_PHASE != self.phase {
            false => open(&self.current)?,
            true => self.previous.as_ref().and_then(open).or_else(|| self.update(open))?,
        };
        *expected = (number + 1).max(*expected);
        Some(Opened { number, payload })
    }

    /// Encrypts a packet. `header` is a long header up to its packet number, which takes 4 bytes.
    pub fn seal(&self, header: &[u8], number: u32, payload: &[u8]) -> Option<Vec<u8>> {
        let (mut packet, mut sealed) = ([header, &number.to_be_bytes()].concat(), payload.to_vec());
        let nonce = nonce(&self.current.iv, u64::from(number).to_be_bytes());
        self.current.key.seal_in_place_append_tag(nonce, Aad::from(&packet), &mut sealed).ok()?;
        packet.extend(sealed);
        let mask = self.mask(&packet, header.len())?;
        packet[0] ^= mask[0] & 0x0f;
        packet[header.len()..].iter_mut().zip(&mask[1..]).for_each(|(byte, mask)| *byte ^= mask);
        Some(packet)
    }

    fn mask(&self, packet: &[u8], number_at: usize) -> Option<[u8; 5]> {
        self.header.new_mask(packet.get(number_at + 4..)?.get(..SAMPLE_LEN)?).ok()
    }

    /// Moves to the next keys, if they `open` something.
    fn update(&mut self, open: impl Fn(&Generation) -> Option<Vec<u8>>) -> Option<Vec<u8>> {
        if self.next.is_none() {
            let current = &self.current.secret;
            let secret = expand(self.version, self.suite, current, "ku", current.len())?;
            self.next = Generation::new(self.version, self.suite, secret);
        }
        let payload = open(self.next.as_ref()?)?;
        self.previous = Some(std::mem::replace(&mut self.current, self.next.take()?));
        self.phase ^= KEY_PHASE;
        Some(payload)
    }
}

impl Generation {
    fn new(version: Version, suite: Suite, secret: Secret) -> Option<Self> {
        let key = suite.cipher.aead(&expand(version, suite, &secret, "key", suite.key_len)?)?;
        Some(Self { key, iv: expand(version, suite, &secret, "iv", 12)?, secret })
    }
}

fn expand(
    version: Version,
    suite: Suite,
    secret: &[u8],
    label: &str,
    len: usize,
) -> Option<Secret> {
    let prefix = if version == Version::One { "quic" } else { "quicv2" };
    suite.hash.expand(secret, &format!("{prefix} {label}"), len)
}

/// The number nearest to `expected` that ends with these bytes (RFC 9000, appendix A.3).
fn widen(low: &[u8], expected: u64) -> u64 {
    let window = 1 << (8 * low.len());
    let candidate = expected & !(window - 1) | bb_bytes::number(low) as u64;
    match candidate {
        _ if candidate + window / 2 <= expected && candidate < (1 << 62) - window => {
            candidate + window
        }
        _ if candidate > expected + window / 2 && candidate >= window => candidate - window,
        _ => candidate,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The figures are those of RFC 9001, appendix A.5.
    #[test]
    fn the_short_header_sample_opens_and_its_keys_update() {
        let secret =
            hex::decode("9ac312a7f877468ebe69422748ad00a15443f18203a07d6060f688f30f21632b")
                .unwrap();
        let mut packet = hex::decode("4cfe4189655e5cd55c41f69080575d7999c25a5bfb").unwrap();
        let mut protection =
            Protection::new(Version::One, Suite::new(0x1303).unwrap(), &secret).unwrap();
        let opened = protection.open(&packet, 1, &mut 654_360_500).unwrap();
        assert_eq!((opened.number, opened.payload), (654_360_564, vec![1]));
        packet[0] ^= KEY_PHASE;
        assert!(protection.open(&packet, 1, &mut 654_360_500).is_none());
        let next = hex::encode(&*protection.next.unwrap().secret);
        assert!(next.starts_with("1223504755036d556342ee9361d25342"));
    }
}
