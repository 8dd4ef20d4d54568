use std::borrow::Cow;

use bb_rule::Transform;

pub fn apply<'a>(transforms: &[Transform], text: &'a [u8]) -> Cow<'a, [u8]> {
    transforms.iter().fold(text.into(), |text, &transform| apply_one(transform, &text).into())
}

fn apply_one(transform: Transform, text: &[u8]) -> Vec<u8> {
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
            return percent_encoding::percent_decode(&changed).collect();
        }
    }
    changed
}
