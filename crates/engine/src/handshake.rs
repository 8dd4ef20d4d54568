//! The fields of a TLS handshake's messages, as Suricata writes them.

use aws_lc_rs::digest::{SHA1_FOR_LEGACY_USE_ONLY, digest};
use bb_decrypt::tls::{Hello, Message};
use bb_manifest::{Buffer, TlsPart};
use md5::{Digest, Md5};

use crate::passage;

pub type Fields = Vec<(TlsPart, Vec<u8>)>;

/// `None` if a certificate cannot be read.
pub fn fields(message: Message) -> Option<Fields> {
    match message {
        Message::Hello(hello) => {
            let text = ja3(&hello);
            let hash = hex(&Md5::digest(&text), "");
            let name = hello.server_name.map(|name| (TlsPart::ServerName, name));
            Some(
                [(TlsPart::Ja3Text, text.into()), (TlsPart::Ja3Hash, hash.into())]
                    .into_iter()
                    .chain(name)
                    .collect(),
            )
        }
        Message::Certificates(list) if !list.is_empty() => {
            let first = *passage::items(Buffer::Tls(TlsPart::Certificates), &list).first()?;
            let (_, certificate) = x509_parser::parse_x509_certificate(first).ok()?;
            let texts = [
                (TlsPart::Subject, certificate.subject().to_string()),
                (TlsPart::Issuer, certificate.issuer().to_string()),
                (TlsPart::Serial, hex(certificate.raw_serial(), ":").to_ascii_uppercase()),
                (TlsPart::Fingerprint, hex(digest(&SHA1_FOR_LEGACY_USE_ONLY, first).as_ref(), ":")),
            ];
            let texts = texts.into_iter().map(|(part, text)| (part, text.into()));
            Some(texts.chain([(TlsPart::Certificates, list.clone())]).collect())
        }
        _ => Some(Vec::new()),
    }
}

fn ja3(hello: &Hello) -> String {
    let list = |numbers: &[u16]| {
        // GREASE values (RFC 8701) change from hello to hello.
        let kept = numbers
            .iter()
            .filter(|&&number| number & 0x0f0f != 0x0a0a || number >> 8 != number & 0xff);
        kept.map(u16::to_string).collect::<Vec<_>>().join("-")
    };
    let formats: Vec<_> = hello.point_formats.iter().copied().map(u16::from).collect();
    let parts =
        [&[hello.legacy_version][..], &hello.suites, &hello.extensions, &hello.groups, &formats]
            .map(list);
    parts[..if hello.is_servers { 3 } else { 5 }].join(",")
}

fn hex(bytes: &[u8], separator: &str) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect::<Vec<_>>().join(separator)
}
