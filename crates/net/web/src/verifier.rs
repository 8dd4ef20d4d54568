//! Checks a site's certificate as a browser does.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{WebPkiServerVerifier, verify_server_name};
use rustls::crypto::aws_lc_rs;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, CertificateRevocationListDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};
use x509_parser::extensions::GeneralName;

use crate::issuers::Issuers;
use crate::{SetupError, tls};

/// Bytes in a file of revocation lists. The largest public ones have some tens of megabytes.
const MAX_REVOCATIONS_LEN: u64 = 256 << 20;

#[derive(Clone, Debug)]
pub struct Verifier {
    /// Checks chains: the platform's verifier where that checks revocation, and otherwise rustls's.
    chains: Arc<dyn ServerCertVerifier>,
    /// rustls's verifier, with the user's revocation lists.
    own: Arc<WebPkiServerVerifier>,
    /// The trusted certificates. A site may have one of them as its own.
    trusted: Arc<[CertificateDer<'static>]>,
    pub issuers: Arc<Issuers>,
    /// A wildcard that the certificate must have. It is set if rustls is given a stand-in for the site's name.
    pub wildcard: Option<String>,
}

impl Verifier {
    pub fn load(ca_files: &[PathBuf], crl_files: &[PathBuf]) -> Result<Self, SetupError> {
        let system = rustls_native_certs::load_native_certs();
        for error in &system.errors {
            tracing::warn!("some system roots were not read: {error}");
        }
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(system.certs.iter().cloned());
        let mut added = Vec::new();
        for path in ca_files {
            for certificate in tls::certificates(path)? {
                roots
                    .add(certificate.clone())
                    .map_err(|error| SetupError::contents(path, error.to_string()))?;
                added.push(certificate);
            }
        }
        let roots = Arc::new(roots);
        let build = |lists| {
            WebPkiServerVerifier::builder_with_provider(
                roots.clone(),
                aws_lc_rs::default_provider().into(),
            )
            .with_crls(lists)
            .allow_unknown_revocation_status()
            .build()
        };
        let mut lists = Vec::new();
        let mut own = build(Vec::new()).map_err(|_| SetupError::NoRoots)?;
        for path in crl_files {
            lists.extend(revocation_lists(path)?);
            own = build(lists.clone()).map_err(|error| {
                SetupError::contents(
                    path,
                    format!("it is no revocation list in PEM or DER ({error})"),
                )
            })?;
        }
        let chains = platform_verifier(&added)?.unwrap_or_else(|| own.clone());
        Ok(Self {
            chains,
            own,
            trusted: [system.certs, added].concat().into(),
            issuers: Arc::default(),
            wildcard: None,
        })
    }
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        sent: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        if self.wildcard.as_ref().is_some_and(|wildcard| !has_name(leaf, wildcard)) {
            return Err(CertificateError::NotValidForName.into());
        }
        let check_lists = |intermediates: &[CertificateDer<'_>]| match self.own.verify_server_cert(
            leaf,
            intermediates,
            name,
            ocsp,
            now,
        ) {
            Err(error @ Error::InvalidCertificate(CertificateError::Revoked)) => Err(error),
            _ => Ok(()),
        };
        if self.trusted.iter().any(|trusted| trusted == leaf) {
            check_lists(sent)?;
            return verify_trusted(leaf, name, now);
        }
        let verify = |intermediates: &[CertificateDer<'_>]| {
            let verified = self.chains.verify_server_cert(leaf, intermediates, name, ocsp, now)?;
            if !std::ptr::addr_eq(Arc::as_ptr(&self.chains), Arc::as_ptr(&self.own)) {
                check_lists(intermediates)?;
            }
            Ok(verified)
        };
        match verify(sent) {
            Err(Error::InvalidCertificate(CertificateError::UnknownIssuer)) => {
                verify(&self.issuers.complete(name, leaf, sent))
            }
            outcome => outcome,
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.own.verify_tls12_signature(message, leaf, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.own.verify_tls13_signature(message, leaf, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.own.supported_verify_schemes()
    }
}

/// Checks a certificate that is itself trusted. rustls would refuse it if it calls itself an authority, as
/// those from `openssl req -x509` do.
fn verify_trusted(
    leaf: &CertificateDer<'_>,
    name: &ServerName<'_>,
    now: UnixTime,
) -> Result<ServerCertVerified, Error> {
    verify_server_name(&ParsedCertificate::try_from(leaf)?, name)?;
    let (_, parsed) =
        x509_parser::parse_x509_certificate(leaf).map_err(|_| CertificateError::BadEncoding)?;
    let (validity, now) = (parsed.validity(), now.as_secs().cast_signed());
    if now < validity.not_before.timestamp() {
        return Err(CertificateError::NotValidYet.into());
    } else if now > validity.not_after.timestamp() {
        return Err(CertificateError::Expired.into());
    }
    Ok(ServerCertVerified::assertion())
}

fn has_name(leaf: &CertificateDer<'_>, wanted: &str) -> bool {
    let Ok((_, parsed)) = x509_parser::parse_x509_certificate(leaf) else { return false };
    let is_wanted = |name: &GeneralName<'_>| matches!(name, GeneralName::DNSName(name) if name.eq_ignore_ascii_case(wanted));
    matches!(parsed.subject_alternative_name(), Ok(Some(names)) if names.value.general_names.iter().any(is_wanted))
}

fn revocation_lists(path: &Path) -> Result<Vec<CertificateRevocationListDer<'static>>, SetupError> {
    const DER_SEQUENCE: u8 = 0x30;
    let bytes = bb_files::read(path, MAX_REVOCATIONS_LEN)?;
    if bytes.first() == Some(&DER_SEQUENCE) {
        return Ok(vec![bytes.to_vec().into()]);
    }
    let text = bb_files::read_text(path, MAX_REVOCATIONS_LEN)?;
    let found = CertificateRevocationListDer::pem_slice_iter(text.as_bytes())
        .collect::<Result<Vec<_>, _>>();
    let found = found.ok().filter(|found| !found.is_empty());
    found.ok_or_else(|| {
        SetupError::contents(path, "it has no whole revocation list (BEGIN X509 CRL)")
    })
}

#[cfg(any(windows, target_vendor = "apple"))]
fn platform_verifier(
    added: &[CertificateDer<'static>],
) -> Result<Option<Arc<dyn ServerCertVerifier>>, Error> {
    use rustls_platform_verifier::Verifier;
    let provider = aws_lc_rs::default_provider().into();
    // Extra roots take a second chain engine on Windows.
    let verifier = match added {
        [] => Verifier::new(provider)?,
        added => Verifier::new_with_extra_roots(added.to_vec(), provider)?,
    };
    Ok(Some(Arc::new(verifier)))
}

#[cfg(not(any(windows, target_vendor = "apple")))]
fn platform_verifier(
    _: &[CertificateDer<'static>],
) -> Result<Option<Arc<dyn ServerCertVerifier>>, Error> {
    Ok(None)
}
