//! Tells a value's format by its first bytes.

use encoding_rs::{Encoding, UTF_16BE, UTF_16LE};
use memchr::memmem::find;

/// The bytes that are looked at.
const SNIFFED_LEN: usize = 4096;

/// Text may have one control character in this many bytes. Compressed data has one in ten.
const BYTES_PER_CONTROL: usize = 64;

/// Bytes in the first name of a form.
const MAX_NAME_LEN: usize = 256;

#[derive(Clone, Copy, PartialEq)]
pub enum Format<'a> {
    Zip,
    Gzip,
    Tar,
    Pdf,
    /// Word's and Excel's format before 2007, in which newer files are kept when they are encrypted.
    Compound,
    Encrypted,
    OtherArchive,
    Utf16(&'static Encoding),
    Multipart(&'a [u8]),
    Mail,
    Binary,
    Json,
    Markup,
    Form,
    /// Text that may also be a form.
    SpacedForm,
    /// Text that may also be quoted-printable.
    QuotedPrintable,
    Plain,
}

const MAGIC: [(&[u8], Format<'static>); 10] = [
    (b"PK\x03\x04", Format::Zip),
    (b"\x1f\x8b\x08", Format::Gzip),
    (b"%PDF-", Format::Pdf),
    (b"\xd0\xcf\x11\xe0", Format::Compound),
    (b"age-encryption.org/", Format::Encrypted),
    (b"-----BEGIN PGP MESSAGE", Format::Encrypted),
    (b"7z\xbc\xaf\x27\x1c", Format::OtherArchive),
    (b"Rar!\x1a\x07", Format::OtherArchive),
    (b"\xfd7zXZ\0", Format::OtherArchive),
    (b"\x28\xb5\x2f\xfd", Format::OtherArchive),
];

impl<'a> Format<'a> {
    pub fn of(start: &'a [u8]) -> Self {
        let head = &start[..start.len().min(SNIFFED_LEN)];
        let is_word = |byte: &u8| byte.is_ascii_alphanumeric() || b" _.".contains(byte);
        if head.iter().all(is_word) {
            return Self::Plain;
        }
        let text = head.strip_prefix("\u{feff}".as_bytes()).unwrap_or(head).trim_ascii_start();
        let is_control = |byte: &&u8| byte.is_ascii_control() && !byte.is_ascii_whitespace();
        if head.get(257..262) == Some(b"ustar") && head[..257].contains(&0) {
            Self::Tar
        } else if let Some((_, format)) = MAGIC.iter().find(|(magic, _)| text.starts_with(magic)) {
            *format
        } else if head.starts_with(b"BZh") && head.get(4..10) == Some(b"1AY&SY") {
            Self::OtherArchive
        } else if let Some(encoding) = utf16(head) {
            Self::Utf16(encoding)
        } else if let Some(boundary) = boundary(text) {
            Self::Multipart(boundary)
        } else if is_mail(start) {
            Self::Mail
        } else if find(&head[..head.len().min(1024)], b"\n%PDF-").is_some()
            && find(head, b" 0 obj").is_some()
        {
            Self::Pdf
        } else if head.iter().filter(is_control).count() * BYTES_PER_CONTROL > head.len() {
            Self::Binary
        } else {
            Self::of_text(text)
        }
    }

    fn of_text(text: &[u8]) -> Self {
        let after = |mark| memchr::memchr_iter(mark, text).map(|at| &text[at + 1..]);
        let is_tag =
            |rest: &[u8]| matches!(rest, [b'a'..=b'z' | b'A'..=b'Z' | b'/' | b'!' | b'?', ..]);
        let is_entity = |rest: &[u8]| {
            let name = rest.strip_prefix(b"#").unwrap_or(rest);
            let len = name.iter().take(32).take_while(|byte| byte.is_ascii_alphanumeric()).count();
            len > 0 && name.get(len) == Some(&b';')
        };
        let is_hex =
            |rest: &[u8]| rest.get(..2).is_some_and(|two| two.iter().all(u8::is_ascii_hexdigit));
        let is_quoted = |rest: &[u8]| {
            matches!(rest, [b'\r' | b'\n', ..] | [b'2', b'0', ..] | [b'C'..=b'F', _, b'=', ..])
        };
        let first_word = text.split(u8::is_ascii_whitespace).next().unwrap_or_default();
        let has_name =
            first_word.iter().take(MAX_NAME_LEN).position(|&byte| byte == b'=').is_some_and(|at| {
                !matches!(first_word.get(at + 1), None | Some(b'='))
                    && find(first_word, b";base64,").is_none()
            });
        let is_one_word = first_word.len() == text.trim_ascii_end().len();
        if matches!(text, [b'{' | b'[' | b'"', ..]) {
            Self::Json
        } else if after(b'=').any(is_quoted) && !is_one_word && !text.starts_with(b"<") {
            Self::QuotedPrintable
        } else if is_one_word && has_name && !text.starts_with(b"<") {
            Self::Form
        } else if after(b'<').any(is_tag) || after(b'&').any(is_entity) {
            Self::Markup
        } else if is_one_word && after(b'%').any(is_hex) {
            Self::Form
        } else if has_name && memchr::memchr2(b'+', b'%', text).is_some() {
            Self::SpacedForm
        } else {
            Self::Plain
        }
    }

    /// Whether the format hides its text altogether, unless it is opened.
    pub fn is_container(self) -> bool {
        matches!(
            self,
            Self::Zip | Self::Gzip | Self::Tar | Self::Pdf | Self::Multipart(_) | Self::Mail
        )
    }
}

/// With no byte-order mark, UTF-16 shows by the zeros in every other byte.
fn utf16(head: &[u8]) -> Option<&'static Encoding> {
    if let Some((encoding, 2)) = Encoding::for_bom(head) {
        return Some(encoding);
    }
    memchr::memchr(0, head)?;
    let units = head.as_chunks::<2>().0;
    let zeros = |nth: usize| units.iter().filter(|unit| unit[nth] == 0).count();
    let is_high = |nth: usize| 2 * zeros(nth) > units.len() && 64 * zeros(1 - nth) < units.len();
    [(1, UTF_16LE), (0, UTF_16BE)]
        .into_iter()
        .find_map(|(nth, encoding)| is_high(nth).then_some(encoding))
}

/// The boundary of a multipart body that starts with one.
fn boundary(text: &[u8]) -> Option<&[u8]> {
    let mut lines = text.strip_prefix(b"--")?.split(|&byte| byte == b'\n');
    let boundary = lines.next()?.trim_ascii_end();
    lines.next()?.get(..8)?.eq_ignore_ascii_case(b"content-").then_some(boundary)
}

/// Whether `start` is a block of headers that says how its body is encoded.
fn is_mail(start: &[u8]) -> bool {
    let name = |line: &[u8]| {
        let len = line
            .iter()
            .take(64)
            .take_while(|byte| byte.is_ascii_alphanumeric() || **byte == b'-')
            .count();
        (line.get(len) == Some(&b':')).then_some(len)
    };
    if name(start).is_none() && !start.starts_with(b"From ") {
        return false;
    }
    let names: [&[u8]; 2] = [b"content-type", b"content-transfer-encoding"];
    let lines = start.split(|&byte| byte == b'\n').take_while(|line| !line.trim_ascii().is_empty());
    lines
        .filter_map(|line| Some(&line[..name(line)?]))
        .any(|own| names.iter().any(|known| own.eq_ignore_ascii_case(known)))
}
