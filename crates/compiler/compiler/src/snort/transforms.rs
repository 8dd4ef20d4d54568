//! The transforms and their arguments, and `entropy`, whose arguments are written alike.

use bb_rule::{Base64Mode, Test, Transform};

use super::{Problem, bytes, number, pcre, syntax, unsupported};

/// The most bytes that a transform unpacks, which is also the default.
const MAX_UNPACKED: u32 = 1 << 20;

/// `None` if `name` is no transform.
pub fn parse(name: &str, value: &str) -> Option<Result<Transform, Problem>> {
    Some(Ok(match name {
        "dotprefix" => Transform::Dotprefix,
        "to_lowercase" => Transform::ToLowercase,
        "to_uppercase" => Transform::ToUppercase,
        "header_lowercase" => Transform::HeaderLowercase,
        "strip_whitespace" => Transform::StripWhitespace,
        "compress_whitespace" => Transform::CompressWhitespace,
        "url_decode" => Transform::UrlDecode,
        "strip_pseudo_headers" => Transform::StripPseudoHeaders,
        "to_md5" => Transform::ToMd5,
        "to_sha1" => Transform::ToSha1,
        "to_sha256" => Transform::ToSha256,
        "domain" => Transform::Domain,
        "tld" => Transform::Tld,
        "xor" => return Some(xor(value)),
        "pcrexform" => return Some(capture(value)),
        "from_base64" => return Some(from_base64(value)),
        "gunzip" => return Some(most(value).map(Transform::Gunzip)),
        "zlib_deflate" => return Some(most(value).map(Transform::Inflate)),
        _ => return None,
    }))
}

pub fn entropy(value: &str) -> Result<Test, Problem> {
    let arguments = syntax::arguments(value);
    let wanted = syntax::named(&arguments, "value")
        .ok_or("`entropy` needs a value, as in `entropy: value > 7`")?;
    let is_digit = |letter: char| letter.is_ascii_digit() || letter == '.';
    let mut scaled = String::new();
    for part in
        wanted.as_bytes().chunk_by(|a, b| is_digit(char::from(*a)) == is_digit(char::from(*b)))
    {
        let part = String::from_utf8_lossy(part);
        match part.starts_with(is_digit) {
            true => scaled += &(number::<f64>("entropy", &part)? * 1e6).round().to_string(),
            false => scaled += part.trim(),
        }
    }
    let (len, offset) = extent(&arguments)?;
    Ok(Test::Entropy { len, offset, bounds: bytes::bounds("entropy", &scaled)? })
}

fn xor(value: &str) -> Result<Transform, Problem> {
    let key = hex::decode(value.trim_matches('"')).ok().filter(|key| !key.is_empty());
    Ok(Transform::Xor(key.ok_or("`xor` needs a key in hex, as in `xor:\"0d0ac8ff\"`")?))
}

fn capture(value: &str) -> Result<Transform, Problem> {
    match pcre::parse(&format!("\"/{}/\"", syntax::quoted(value)?.0))?.0 {
        Test::Regex { pattern, .. } if pattern.matches('(').count() > 1 => {
            Ok(Transform::Capture(pattern))
        }
        _ => Err("`pcrexform` needs a group in parentheses".into()),
    }
}

fn from_base64(value: &str) -> Result<Transform, Problem> {
    let arguments = syntax::arguments(value);
    let mode = match syntax::named(&arguments, "mode").unwrap_or("rfc4648") {
        "rfc4648" => Base64Mode::Stop,
        "rfc2045" => Base64Mode::Skip,
        "strict" => Base64Mode::Refuse,
        _ => return Err("the mode of `from_base64` is rfc4648, rfc2045 or strict".into()),
    };
    if syntax::named(&arguments, "set_error").is_some() {
        return unsupported("`set_error` is not supported");
    }
    let (len, offset) = extent(&arguments)?;
    Ok(Transform::FromBase64 { len, offset, mode })
}

/// The arguments `bytes` and `offset`, which are 0 by default.
fn extent(arguments: &[&str]) -> Result<(usize, usize), Problem> {
    let read = |name| match syntax::named(arguments, name) {
        Some(value) if value.starts_with(char::is_alphabetic) => {
            unsupported(format!("a variable as `{name}` is not supported"))
        }
        value => Ok(number(name, value.unwrap_or("0"))?),
    };
    Ok((read("bytes")?, read("offset")?))
}

fn most(value: &str) -> Result<u32, Problem> {
    let Some(size) = syntax::named(&syntax::arguments(value), "max-size") else {
        return Ok(MAX_UNPACKED);
    };
    Ok(bytes::amount("max-size", size)?.min(MAX_UNPACKED.into()) as u32)
}
