//! The intermediate certificates that sites leave out, and that a certificate gives the address of (RFC 5280,
//! section 4.2.2.1). They are trusted no more than those that a site sends.

use std::time::{Duration, Instant};

use bb_address::Target;
use bb_net::Transport;
use bytes::Bytes;
use hashlink::LruCache;
use http_body_util::{BodyExt, Empty, Limited};
use hyper::{Request, Uri, header};
use parking_lot::Mutex;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName};
use x509_parser::extensions::{GeneralName, ParsedExtension};
use x509_parser::oid_registry::OID_PKIX_ACCESS_DESCRIPTOR_CA_ISSUERS;
use x509_parser::prelude::X509Certificate;

/// Addresses whose certificates are kept, and sites whose missing issuer is.
const MAX_KEPT: usize = 256;

/// How long a fetched certificate is used.
const LIFETIME: Duration = Duration::from_secs(24 * 3600);

/// Certificates above a leaf that are followed.
const MAX_DEPTH: usize = 6;

/// Bytes in the response that has an issuer. Chromium takes as many.
const MAX_LEN: usize = 64 * 1024;

/// Redirects that a fetch follows.
const MAX_REDIRECTS: usize = 3;

type Certificates = Vec<CertificateDer<'static>>;

#[derive(Debug)]
pub struct Issuers {
    /// Kept by their address, so that one site's file cannot hide another's.
    fetched: Mutex<LruCache<Uri, (Instant, Certificates)>>,
    missing: Mutex<LruCache<ServerName<'static>, Uri>>,
}

impl Default for Issuers {
    fn default() -> Self {
        Self { fetched: LruCache::new(MAX_KEPT).into(), missing: LruCache::new(MAX_KEPT).into() }
    }
}

impl Issuers {
    /// The `sent` intermediates, and the fetched ones that continue them. Notes where the next one is.
    pub fn complete(
        &self,
        name: &ServerName<'_>,
        leaf: &CertificateDer<'_>,
        sent: &[CertificateDer<'_>],
    ) -> Certificates {
        let mut all = Vec::from_iter(sent.iter().map(|der| der.clone().into_owned()));
        let mut top = leaf.clone().into_owned();
        for _ in 0..MAX_DEPTH {
            let Some(parsed) = parse(&top) else { break };
            let issuer_in = |all: &Certificates| {
                let is_issuer = |der: &&CertificateDer<'_>| {
                    parse(der).is_some_and(|own| own.subject() == parsed.issuer())
                };
                all.iter().find(is_issuer).cloned()
            };
            if issuer_in(&all).is_none()
                && let Some(address) = issuers_address(&parsed)
            {
                match self
                    .fetched
                    .lock()
                    .get(&address)
                    .filter(|(when, _)| when.elapsed() < LIFETIME)
                {
                    Some((_, certificates)) => all.extend_from_slice(certificates),
                    None => _ = self.missing.lock().insert(name.to_owned(), address),
                }
            }
            let Some(next) = issuer_in(&all).filter(|next| *next != top) else { break };
            top = next;
        }
        all
    }

    /// Fetches the issuer that the last check of `name` has missed. Returns `None` if that gives nothing.
    pub async fn fetch<T: Transport, F: Future<Output = Option<T>>>(
        &self,
        name: &ServerName<'static>,
        dial: impl Fn(Target) -> F,
    ) -> Option<()> {
        let first = self.missing.lock().get(name).cloned()?;
        let mut address = first.clone();
        for _ in 0..=MAX_REDIRECTS {
            (address.scheme_str() == Some("http")).then_some(())?;
            let target = Target::new(address.host()?, address.port_u16().unwrap_or(80)).ok()?;
            let mut sender = crate::http::start_http1(dial(target).await?).await.ok()?;
            let mut request = Request::get(address).body(Empty::<Bytes>::new()).ok()?;
            crate::rewrite::for_http1(&mut request);
            let response = sender.send_request(request).await.ok()?;
            if !response.status().is_redirection() {
                let body = Limited::new(response.into_body(), MAX_LEN).collect().await.ok()?;
                let found =
                    Some(certificates_in(&body.to_bytes())).filter(|found| !found.is_empty())?;
                self.fetched.lock().insert(first, (Instant::now(), found));
                return Some(());
            }
            address = response.headers().get(header::LOCATION)?.as_bytes().try_into().ok()?;
        }
        None
    }
}

fn parse(der: &[u8]) -> Option<X509Certificate<'_>> {
    Some(x509_parser::parse_x509_certificate(der).ok()?.1)
}

fn issuers_address(certificate: &X509Certificate<'_>) -> Option<Uri> {
    let places =
        certificate.extensions().iter().flat_map(|extension| match extension.parsed_extension() {
            ParsedExtension::AuthorityInfoAccess(access) => &access.accessdescs[..],
            _ => &[],
        });
    places.filter(|place| place.access_method == OID_PKIX_ACCESS_DESCRIPTOR_CA_ISSUERS).find_map(
        |place| {
            let GeneralName::URI(address) = place.access_location else { return None };
            address.parse().ok().filter(|address: &Uri| address.scheme_str() == Some("http"))
        },
    )
}

/// The certificates in a file of DER, PKCS #7 or PEM, all of which authorities publish.
fn certificates_in(bytes: &[u8]) -> Certificates {
    if parse(bytes).is_some() {
        return vec![bytes.to_vec().into()];
    }
    let found = in_signed_data(bytes)
        .unwrap_or_else(|_| CertificateDer::pem_slice_iter(bytes).flatten().collect());
    found.iter().filter(|der| parse(der).is_some()).cloned().collect()
}

/// The certificates of a `SignedData` (RFC 5652, section 5.1).
fn in_signed_data(bytes: &[u8]) -> yasna::ASN1Result<Certificates> {
    let mut found = Certificates::new();
    let first_tag = yasna::Tag::context(0);
    let mut read_part = |part: yasna::BERReader<'_, '_>| match part.lookahead_tag()? == first_tag {
        true => part.read_tagged_implicit(first_tag, |set| {
            set.read_sequence_of(|each| each.read_der().map(|der| found.push(der.into())))
        }),
        false => part.read_der().map(drop),
    };
    yasna::parse_ber(bytes, |file| {
        file.read_sequence(|content| {
            content.next().read_oid()?;
            content.next().read_tagged(first_tag, |data| data.read_sequence_of(&mut read_part))
        })
    })?;
    Ok(found)
}
