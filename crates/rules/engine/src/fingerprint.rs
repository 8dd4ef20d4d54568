//! The fingerprints of a hello, which tell TLS libraries apart.

use aws_lc_rs::digest::{SHA256, digest};
use bb_decrypt::tls::Hello;
use md5::{Digest, Md5};

const SERVER_NAME: u16 = 0;
const PROTOCOLS: u16 = 16;

/// JA3, or for a server JA3S: its text, and its hash.
pub fn ja3(hello: &Hello) -> (String, String) {
    let list = |numbers: &[u16]| {
        Vec::from_iter(without_grease(numbers).iter().map(u16::to_string)).join("-")
    };
    let formats: Vec<_> = hello.point_formats.iter().copied().map(u16::from).collect();
    let parts =
        [&[hello.legacy_version][..], &hello.suites, &hello.extensions, &hello.groups, &formats]
            .map(list);
    let text = parts[..if hello.is_servers { 3 } else { 5 }].join(",");
    let hash = hex(&Md5::digest(&text), "");
    (text, hash)
}

/// FoxIO's JA4 of a client's hello over TCP. The order of the extensions does not change it.
pub fn ja4(hello: &Hello) -> String {
    let [mut suites, mut extensions, versions, signatures] =
        [&hello.suites, &hello.extensions, &hello.versions, &hello.signatures]
            .map(|numbers| without_grease(numbers));
    let version = match versions.into_iter().max().unwrap_or(hello.legacy_version) {
        0x0304 => "13",
        0x0303 => "12",
        0x0302 => "11",
        0x0301 => "10",
        0x0300 => "s3",
        _ => "00",
    };
    let transport = if hello.is_for_quic() { 'q' } else { 't' };
    let name = if extensions.contains(&SERVER_NAME) { 'd' } else { 'i' };
    let counts = format!("{:02}{:02}", suites.len().min(99), extensions.len().min(99));
    let first = hello.protocols.first().and_then(|name| name.first().zip(name.last()));
    let protocol = match first.unwrap_or((&b'0', &b'0')) {
        (&first, &last) if first.is_ascii_alphanumeric() && last.is_ascii_alphanumeric() => {
            String::from_iter([first, last].map(char::from))
        }
        (first, last) => format!("{:x}{:x}", first >> 4, last & 0xf),
    };

    suites.sort_unstable();
    extensions.retain(|kind| ![SERVER_NAME, PROTOCOLS].contains(kind));
    extensions.sort_unstable();
    let list =
        |numbers: &[u16]| Vec::from_iter(numbers.iter().map(|n| format!("{n:04x}"))).join(",");
    let hash = |text: String| match text.is_empty() {
        true => "0".repeat(12),
        false => hex(&digest(&SHA256, text.as_bytes()).as_ref()[..6], ""),
    };
    let mut last = list(&extensions);
    if !signatures.is_empty() {
        last += &format!("_{}", list(&signatures));
    }
    format!("{transport}{version}{name}{counts}{protocol}_{}_{}", hash(list(&suites)), hash(last))
}

/// Removes GREASE values (RFC 8701), which change from hello to hello.
fn without_grease(numbers: &[u16]) -> Vec<u16> {
    let is_kept = |number: &u16| number & 0x0f0f != 0x0a0a || number >> 8 != number & 0xff;
    numbers.iter().copied().filter(is_kept).collect()
}

pub(crate) fn hex(bytes: &[u8], separator: &str) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect::<Vec<_>>().join(separator)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ja4_gives_the_example_of_its_specification() {
        let numbers =
            |text: &str| text.split(' ').map(|n| u16::from_str_radix(n, 16).unwrap()).collect();
        let mut hello = Hello {
            suites: numbers(
                "3a3a 1301 1302 1303 c02b c02f c02c c030 cca9 cca8 c013 c014 9c 9d 2f 35",
            ),
            extensions: numbers("1b 0 33 10 4469 17 2d d 5 23 12 2b ff01 b a 15 dada"),
            signatures: numbers("403 804 401 503 805 501 806 601"),
            versions: numbers("fafa 304 303"),
            protocols: vec![b"h2".into(), b"http/1.1".into()],
            ..Hello::default()
        };
        assert_eq!(ja4(&hello), "t13d1516h2_8daaf6152771_e5627efa2ab1");
        (hello.signatures, hello.protocols) = (Vec::new(), vec![vec![0xab, 0xcd]]);
        assert_eq!(ja4(&hello), "t13d1516ad_8daaf6152771_6d807ffa2a79");
    }
}
