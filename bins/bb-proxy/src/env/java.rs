//! Java's options and trust store. Java reads neither the usual variables nor PEM files.

use std::net::{IpAddr, SocketAddr};

use anyhow::Result;
use yasna::models::ObjectIdentifier;
use yasna::{DERWriter, Tag};

use super::variable;

/// Every Java virtual machine reads options from this variable. Of two that conflict, the last wins.
pub const VARIABLE: &str = "JAVA_TOOL_OPTIONS";

// From RFC 7292, appendix D.
const PFX_VERSION: u8 = 3;
const DATA: &[u64] = &[1, 2, 840, 113549, 1, 7, 1];
const CERT_BAG: &[u64] = &[1, 2, 840, 113549, 1, 12, 10, 1, 3];
const X509_CERTIFICATE: &[u64] = &[1, 2, 840, 113549, 1, 9, 22, 1];
const FRIENDLY_NAME: &[u64] = &[1, 2, 840, 113549, 1, 9, 20];

/// Java trusts only the certificates that have this attribute.
const TRUSTED_KEY_USAGE: &[u64] = &[2, 16, 840, 1, 113894, 746875, 1, 1];
const ANY_EXTENDED_KEY_USAGE: &[u64] = &[2, 5, 29, 37, 0];

/// Returns the options to add after the user's own.
pub fn options(proxy: SocketAddr, trust_store: &str, no_proxy: &str) -> Result<String> {
    let existing = variable(VARIABLE)?.unwrap_or_default();
    let mut options = Vec::new();
    for scheme in ["http", "https"] {
        options.push(format!("-D{scheme}.proxyHost={}", proxy.ip()));
        options.push(format!("-D{scheme}.proxyPort={}", proxy.port()));
    }
    // Even an empty list is given, as by default Java sends loopback addresses round the proxy.
    if !existing.contains("-Dhttp.nonProxyHosts=") {
        options.push(format!("-Dhttp.nonProxyHosts={}", quoted(&non_proxy_hosts(no_proxy))));
    }
    if existing.contains("-Djavax.net.ssl.trustStore=") {
        eprintln!("warning: the trust store that {VARIABLE} names is replaced by {trust_store}");
    }
    options.push(format!("-Djavax.net.ssl.trustStore={}", quoted(trust_store)));
    options.push("-Djavax.net.ssl.trustStoreType=PKCS12".into());
    Ok(options.join(" "))
}

/// Encodes `roots` as a PKCS #12 file with no password, like the `cacerts` of Java 18 and later.
pub fn trust_store(roots: &[Vec<u8>]) -> Vec<u8> {
    let safe_contents = yasna::construct_der(|writer| {
        writer.write_sequence(|bags| {
            for (index, root) in roots.iter().enumerate() {
                write_certificate_bag(bags.next(), root, &format!("root-{index}"));
            }
        });
    });
    let authenticated_safe = yasna::construct_der(|writer| {
        writer.write_sequence(|contents| write_typed_bytes(contents.next(), DATA, &safe_contents));
    });
    yasna::construct_der(|writer| {
        writer.write_sequence(|pfx| {
            pfx.next().write_u8(PFX_VERSION);
            write_typed_bytes(pfx.next(), DATA, &authenticated_safe);
        });
    })
}

fn write_certificate_bag(writer: DERWriter, certificate: &[u8], alias: &str) {
    writer.write_sequence(|bag| {
        write_oid(bag.next(), CERT_BAG);
        bag.next().write_tagged(Tag::context(0), |value| {
            write_typed_bytes(value, X509_CERTIFICATE, certificate);
        });
        bag.next().write_set_of(|attributes| {
            write_attribute(attributes.next(), FRIENDLY_NAME, |value| {
                value.write_bmp_string(alias)
            });
            write_attribute(attributes.next(), TRUSTED_KEY_USAGE, |value| {
                write_oid(value, ANY_EXTENDED_KEY_USAGE);
            });
        });
    });
}

/// Writes a `ContentInfo` or a `CertBag`, which have the same shape.
fn write_typed_bytes(writer: DERWriter, kind: &[u64], bytes: &[u8]) {
    writer.write_sequence(|fields| {
        write_oid(fields.next(), kind);
        fields.next().write_tagged(Tag::context(0), |value| value.write_bytes(bytes));
    });
}

fn write_attribute(writer: DERWriter, kind: &[u64], write_value: impl FnOnce(DERWriter)) {
    writer.write_sequence(|fields| {
        write_oid(fields.next(), kind);
        fields.next().write_set(|values| write_value(values.next()));
    });
}

fn write_oid(writer: DERWriter, components: &[u64]) {
    writer.write_oid(&ObjectIdentifier::from_slice(components));
}

/// Translates `no_proxy` into Java's patterns, which cannot express ranges of addresses.
fn non_proxy_hosts(no_proxy: &str) -> String {
    let entries = no_proxy.split([',', ' ']).filter(|entry| !entry.is_empty());
    let patterns = entries.filter(|entry| !entry.contains('/')).map(|entry| match entry.parse() {
        Ok(IpAddr::V6(address)) => format!("[{address}]"),
        Ok(IpAddr::V4(_)) => entry.into(),
        Err(_) if entry == "*" => entry.into(),
        Err(_) => format!("{0}|*.{0}", entry.trim_start_matches(['*', '.'])),
    });
    Vec::from_iter(patterns).join("|")
}

/// Quotes a value, if it needs that. Java has no escapes here, but it joins adjacent quoted parts.
fn quoted(value: &str) -> String {
    match value.contains(|letter: char| letter.is_whitespace() || "'\"".contains(letter)) {
        true => format!("\"{}\"", value.replace('"', r#""'"'""#)),
        false => value.into(),
    }
}
