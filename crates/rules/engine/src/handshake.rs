//! Turns TLS handshake messages into the fields that rules read, formatted as in Suricata.

use aws_lc_rs::digest::{SHA1_FOR_LEGACY_USE_ONLY, digest};
use bb_decrypt::tls::Message;
use bb_manifest::{Buffer, TlsPart};
use x509_parser::extensions::GeneralName;

use crate::buffer_tests;
use crate::fingerprint::{self, hex};

pub type Fields = Vec<(TlsPart, Vec<u8>)>;

/// What rules and logs know of a certificate.
#[derive(Clone, Debug)]
#[allow(missing_docs, reason = "each field is X.509's")]
pub struct Certificate {
    pub subject: String,
    pub issuer: String,
    pub serial: String,
    /// The certificate's SHA-1 hash.
    pub fingerprint: String,
    pub names: Vec<String>,
    /// The first and last second of validity, as Unix times.
    pub validity: [i64; 2],
}

impl Certificate {
    /// Parses the first certificate of a `Certificate` message's list.
    pub fn first_of(list: &[u8]) -> Option<Self> {
        let first = *buffer_tests::items(Buffer::Tls(TlsPart::Certificates), list).first()?;
        let (_, certificate) = x509_parser::parse_x509_certificate(first).ok()?;
        let names = certificate.subject_alternative_name().ok().flatten();
        let names = names.iter().flat_map(|names| &names.value.general_names);
        let names = names.filter_map(|name| match name {
            GeneralName::DNSName(name) => Some((*name).to_owned()),
            _ => None,
        });
        let validity = certificate.validity();
        Some(Self {
            subject: certificate.subject().to_string(),
            issuer: certificate.issuer().to_string(),
            serial: hex(certificate.raw_serial(), ":").to_ascii_uppercase(),
            fingerprint: hex(digest(&SHA1_FOR_LEGACY_USE_ONLY, first).as_ref(), ":"),
            names: names.collect(),
            validity: [validity.not_before, validity.not_after].map(|time| time.timestamp()),
        })
    }
}

/// Encodes `items` as a `Certificate` message does: each after its 3-byte length.
pub fn listed(items: &[impl AsRef<[u8]>]) -> Vec<u8> {
    let with_length = |item: &[u8]| [&(item.len() as u32).to_be_bytes()[1..], item].concat();
    items.iter().flat_map(|item| with_length(item.as_ref())).collect()
}

/// The fields of a handshake message, or `None` if its certificate cannot be parsed.
pub fn fields(message: Message) -> Option<Fields> {
    let mut fields = Fields::new();
    match message {
        Message::Hello(hello) => {
            let (text, hash) = fingerprint::ja3(&hello);
            fields.extend([(TlsPart::Ja3Text, text.into()), (TlsPart::Ja3Hash, hash.into())]);
            let (time, bytes) = hello.random.split_at(4);
            fields.push((TlsPart::Random, hello.random.into()));
            fields
                .extend([(TlsPart::RandomTime, time.into()), (TlsPart::RandomBytes, bytes.into())]);
            if !hello.is_servers {
                fields.push((TlsPart::Ja4, fingerprint::ja4(&hello).into()));
            }
            if !hello.protocols.is_empty() {
                fields.push((TlsPart::Protocols, listed(&hello.protocols)));
            }
            if let Some(mut name) = hello.server_name {
                // A final dot names the same server.
                while name.pop_if(|last| *last == b'.').is_some() {}
                fields.push((TlsPart::ServerName, name));
            }
        }
        Message::Certificates(list) if !list.is_empty() => {
            let first = Certificate::first_of(&list)?;
            if !first.names.is_empty() {
                fields.push((TlsPart::AlternativeNames, listed(&first.names)));
            }
            fields.extend([
                (TlsPart::Subject, first.subject.into()),
                (TlsPart::Issuer, first.issuer.into()),
                (TlsPart::Serial, first.serial.into()),
                (TlsPart::Fingerprint, first.fingerprint.into()),
                (TlsPart::Certificates, list),
            ]);
        }
        _ => {}
    }
    Some(fields)
}
