//! The small formats that tests read: numbers, base64, BER and FTP's addresses.

use std::net::Ipv4Addr;

use base64::Engine;
use base64::engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig};
use bb_rule::Operator;

const BASE64: GeneralPurpose = GeneralPurpose::new(
    &base64::alphabet::STANDARD,
    GeneralPurposeConfig::new()
        .with_decode_allow_trailing_bits(true)
        .with_decode_padding_mode(DecodePaddingMode::RequireNone),
);

/// The most BER elements that a test examines.
const MAX_ELEMENTS: usize = 256;

/// The number that `bytes` start with, read as `strtoull` reads it, and its length.
pub fn digits(bytes: &[u8], radix: u32) -> Option<(u64, usize)> {
    let trimmed = bytes.trim_ascii_start();
    let trimmed = trimmed.strip_prefix(b"0x").filter(|_| radix == 16).unwrap_or(trimmed);
    let len = trimmed.iter().take_while(|&&byte| char::from(byte).is_digit(radix)).count();
    let number = u64::from_str_radix(str::from_utf8(&trimmed[..len]).ok()?, radix).ok()?;
    Some((number, bytes.len() - trimmed.len() + len))
}

pub fn calculate(left: u64, operator: Operator, right: u64) -> u64 {
    let shift = right.min(64) as u32;
    match operator {
        Operator::Add => left.wrapping_add(right),
        Operator::Subtract => left.wrapping_sub(right),
        Operator::Multiply => left.wrapping_mul(right),
        Operator::Divide => left.checked_div(right).unwrap_or(0),
        Operator::ShiftLeft => left.unbounded_shl(shift),
        Operator::ShiftRight => left.unbounded_shr(shift),
    }
}

/// Up to `len` bytes from `offset` on, or with 0 all of them.
pub fn part(text: &[u8], offset: usize, len: usize) -> &[u8] {
    let rest = text.get(offset..).unwrap_or_default();
    rest.get(..len).filter(|_| len > 0).unwrap_or(rest)
}

/// Shannon's entropy, in millionths of a bit for each byte.
pub fn entropy(text: &[u8]) -> u64 {
    let mut counts = [0u32; 256];
    text.iter().for_each(|&byte| counts[usize::from(byte)] += 1);
    let shares = counts
        .into_iter()
        .filter(|&count| count > 0)
        .map(|count| f64::from(count) / text.len() as f64);
    (shares.map(|share| -share * share.log2()).sum::<f64>() * 1e6).round() as u64
}

pub fn is_base64(byte: &u8) -> bool {
    byte.is_ascii_alphanumeric() || b"+/".contains(byte)
}

/// Decodes up to the first character outside the alphabet.
pub fn decode_base64(encoded: &[u8]) -> Vec<u8> {
    let len = encoded.iter().take_while(|byte| is_base64(byte)).count();
    BASE64.decode(&encoded[..len - usize::from(len % 4 == 1)]).unwrap_or_default()
}

/// A BER element's header, and as much of its content as there is.
pub struct Element<'a> {
    pub tag: u8,
    pub len: u64,
    pub content: &'a [u8],
}

/// The BER elements from the start of `text`, each before those inside it.
pub fn elements(mut text: &[u8]) -> impl Iterator<Item = Element<'_>> {
    const CONSTRUCTED: u8 = 0x20;
    let next = move || {
        let &[tag, first] = text.split_off(..2)? else { return None };
        let long =
            if first < 0x80 { &[first][..] } else { text.split_off(..usize::from(first & 0x7f))? };
        let len = long
            .iter()
            .fold(0, |len: u64, &byte| len.saturating_mul(256).saturating_add(byte.into()));
        let (content, after) = text.split_at(len.min(text.len() as u64) as usize);
        text = if tag & CONSTRUCTED == 0 { after } else { text };
        Some(Element { tag, len, content })
    };
    std::iter::from_fn(next).take(MAX_ELEMENTS)
}

impl Element<'_> {
    /// Whether the element is a bit string that ignores more bits than it has.
    pub fn overflows_bitstring(&self) -> bool {
        self.tag == 3
            && self
                .content
                .first()
                .is_some_and(|&unused| u64::from(unused) > (self.len - 1).saturating_mul(8))
    }

    /// Whether the element is a real number in more digits than a usual buffer holds.
    pub fn overflows_double(&self) -> bool {
        self.tag == 9 && self.len > 256 && self.content.first().is_some_and(|form| form & 0xc0 == 0)
    }
}

/// The address in the argument of FTP's `PORT`.
pub fn ftp_address(text: &[u8]) -> Option<Ipv4Addr> {
    let mut numbers =
        text.split(|&byte| byte == b',').map(|part| u8::try_from(digits(part, 10)?.0).ok());
    Some(Ipv4Addr::new(numbers.next()??, numbers.next()??, numbers.next()??, numbers.next()??))
}
