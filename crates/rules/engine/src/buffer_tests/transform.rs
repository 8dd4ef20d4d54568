//! Suricata's transforms. One that fails leaves the text as it is.

use std::borrow::Cow;
use std::io::Read;

use aws_lc_rs::digest::{SHA1_FOR_LEGACY_USE_ONLY, SHA256, digest};
use bb_rule::{Base64Mode, Transform};
use flate2::read::{MultiGzDecoder, ZlibDecoder};
use md5::{Digest, Md5};

use super::regexes::Patterns;
use super::{Budget, formats};
use crate::Gap;

/// `patterns` has an item for each of the `transforms`.
pub fn apply<'a>(
    transforms: &[Transform],
    patterns: &Patterns,
    text: &'a [u8],
    budget: &mut Budget,
) -> Result<Cow<'a, [u8]>, Gap> {
    transforms.iter().zip(patterns).try_fold(Cow::from(text), |text, (transform, pattern)| {
        let changed = match pattern {
            Some(pattern) => pattern.capture(&text, budget)?.map(<[u8]>::to_vec),
            None => apply_one(transform, &text),
        };
        Ok(changed.map_or(text, Cow::Owned))
    })
}

fn apply_one(transform: &Transform, text: &[u8]) -> Option<Vec<u8>> {
    // As C's `isspace`, with the vertical tab.
    let is_space = |byte: &u8| matches!(byte, b' ' | b'\t'..=b'\r');
    let mut changed = text.to_vec();
    match transform {
        Transform::Dotprefix => changed.insert(0, b'.'),
        Transform::ToLowercase => changed.make_ascii_lowercase(),
        Transform::ToUppercase => changed.make_ascii_uppercase(),
        Transform::StripWhitespace => changed.retain(|byte| !is_space(byte)),
        Transform::CompressWhitespace => {
            changed.dedup_by(|later, earlier| is_space(later) && is_space(earlier))
        }
        Transform::HeaderLowercase => {
            for line in changed.split_mut(|&byte| byte == b'\n') {
                let name_len = memchr::memchr(b':', line).unwrap_or(line.len());
                line[..name_len].make_ascii_lowercase();
            }
        }
        Transform::UrlDecode => {
            changed.iter_mut().filter(|byte| **byte == b'+').for_each(|plus| *plus = b' ');
            changed = percent_encoding::percent_decode(&changed).collect();
        }
        Transform::StripPseudoHeaders => {
            let lines = text.split_inclusive(|&byte| byte == b'\n');
            changed = lines.filter(|line| !line.starts_with(b":")).flatten().copied().collect();
        }
        Transform::ToMd5 => changed = Md5::digest(text).to_vec(),
        Transform::ToSha1 => changed = digest(&SHA1_FOR_LEGACY_USE_ONLY, text).as_ref().into(),
        Transform::ToSha256 => changed = digest(&SHA256, text).as_ref().into(),
        Transform::Domain => changed = psl::domain(text)?.as_bytes().into(),
        Transform::Tld => changed = psl::suffix(text)?.as_bytes().into(),
        Transform::Xor(key) => {
            changed.iter_mut().zip(key.iter().cycle()).for_each(|(byte, key)| *byte ^= key)
        }
        &Transform::FromBase64 { len, offset, mode } => {
            return from_base64(formats::part(text, offset, len), mode);
        }
        Transform::Gunzip(most) => return unpack(MultiGzDecoder::new(text), *most),
        Transform::Inflate(most) => return unpack(ZlibDecoder::new(text), *most),
        Transform::Capture(_) => return None,
    }
    Some(changed)
}

fn from_base64(encoded: &[u8], mode: Base64Mode) -> Option<Vec<u8>> {
    let mut encoded = encoded.to_vec();
    let is_known = |byte: &u8| formats::is_base64(byte) || *byte == b'=';
    match mode {
        Base64Mode::Stop => {}
        Base64Mode::Skip => encoded.retain(is_known),
        Base64Mode::Refuse => {
            (encoded.len().is_multiple_of(4) && encoded.iter().all(is_known)).then_some(())?
        }
    }
    Some(formats::decode_base64(&encoded)).filter(|decoded| !decoded.is_empty())
}

/// What comes before a fault is kept, as a body may end at its depth.
fn unpack(decoder: impl Read, most: u32) -> Option<Vec<u8>> {
    let mut text = Vec::new();
    _ = decoder.take(most.into()).read_to_end(&mut text);
    Some(text).filter(|text| !text.is_empty())
}
