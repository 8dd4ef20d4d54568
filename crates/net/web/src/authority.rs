use std::collections::HashMap;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use bb_address::Target;
use bb_files::Access;
use bb_net::edge_hyphens;
use parking_lot::Mutex;
use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose, PublicKeyData, SigningKey,
};
use rustls::ServerConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, PrivatePkcs8KeyDer};
use x509_parser::time::ASN1Time;

use crate::{SetupError, tls};

const DAY: Duration = Duration::from_secs(24 * 60 * 60);

/// The most leaf certificates that are cached. Each is kept for a day.
const MAX_CACHED: usize = 1024;

/// How the name of a proxy's own authority starts.
const LOCAL_NAME: &str = "BlindBox local CA";

/// A certificate authority that issues certificates in sites' names: for the proxy's user's
/// programs, or for the clients that trust a gateway.
pub struct Authority {
    issuer: Issuer<'static, KeyPair>,
    /// The authority's subject, in DER.
    name: Vec<u8>,
    /// What a client needs to get from a leaf to the root.
    intermediates: Vec<CertificateDer<'static>>,
    certificate_path: PathBuf,
    leaf_key: KeyPair,
    leaves: Mutex<HashMap<String, (SystemTime, Arc<ServerConfig>)>>,
}

/// What is wrong with a site's certificate.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flaw {
    /// The certificate has expired, or is not yet valid.
    OutOfDate,
    /// The certificate is for another name.
    WrongName,
    /// The certificate fails verification for any other reason.
    Untrusted,
}

impl Authority {
    /// Opens `ca.key` and `ca.pem` in `folder`, and makes them the first time.
    pub fn open(folder: &Path) -> Result<Self, SetupError> {
        let (key, certificate) = (folder.join("ca.key"), folder.join("ca.pem"));
        bb_files::create_private_dir(folder)?;
        let open = || {
            if !certificate.exists() {
                // Trust stores tell authorities apart by name.
                let name =
                    format!("{LOCAL_NAME} {:08x}", u32::from_le_bytes(bb_manifest::random()));
                // Of two processes that get here at once, both use the file that is made first.
                allow_existing(create_key(&key))?;
                allow_existing(create_certificate(&certificate, &key, &name))?;
            }
            correct_start_date(&certificate, &key)?;
            Self::load(&certificate, &key)
        };
        open().map_err(|error| match error {
            SetupError::Contents(file, cause) => {
                let advice =
                    "restore it, or remove both ca.key and ca.pem and trust the new ca.pem";
                SetupError::Contents(file, format!("{cause}; {advice}"))
            }
            other => other,
        })
    }

    /// Writes the key and the certificate of a new authority. It fails if either file exists.
    pub fn make(certificate: &Path, key: &Path, name: &str) -> Result<(), SetupError> {
        create_key(key)?;
        // A key without its certificate would be in the way of the next attempt.
        create_certificate(certificate, key, name).inspect_err(|_| _ = std::fs::remove_file(key))
    }

    /// Reads an authority. Its certificate may be followed by those that lead to a root.
    pub fn load(certificate: &Path, key: &Path) -> Result<Self, SetupError> {
        let (pair, chain) = (read_key(key)?, tls::certificates(certificate)?);
        let fault = |cause: &str| SetupError::contents(certificate, cause);
        let unreadable = || fault("its first certificate cannot be read");
        let (_, own) = x509_parser::parse_x509_certificate(&chain[0]).map_err(|_| unreadable())?;
        if *own.public_key().subject_public_key.data != *pair.der_bytes() {
            let key = key.file_name().unwrap_or_default().display();
            return Err(fault(&format!("it is not the certificate of {key}")));
        } else if !own.is_ca() {
            return Err(fault("it is not the certificate of an authority (CA:TRUE)"));
        } else if own.validity().not_after < ASN1Time::now() {
            let end = own.validity().not_after;
            return Err(fault(&format!(
                "it expired on {end}, unless this machine's clock is wrong"
            )));
        } else if own.validity().not_before > ASN1Time::now() {
            tracing::warn!(
                "{} is not valid before {}, so clients may refuse it; check this machine's clock, and that of the machine that made it",
                certificate.display(),
                own.validity().not_before
            );
        }
        let is_root = own.subject() == own.issuer();
        Ok(Self {
            issuer: Issuer::from_ca_cert_der(&chain[0], pair).map_err(|_| unreadable())?,
            name: own.subject().as_raw().into(),
            intermediates: if is_root { Vec::new() } else { chain.clone() },
            certificate_path: certificate.into(),
            leaf_key: KeyPair::generate()?,
            leaves: Mutex::default(),
        })
    }

    /// The certificate that clients must trust.
    pub fn certificate_path(&self) -> &Path {
        &self.certificate_path
    }

    /// A TLS server for `host`, a name or an address.
    pub fn server_for(&self, host: &str) -> Result<Arc<ServerConfig>, SetupError> {
        let leaves = || self.leaves.lock();
        if let Some((made, config)) = leaves().get(host)
            && made.elapsed().is_ok_and(|age| age < DAY)
        {
            return Ok(config.clone());
        }
        let leaf = self.issue(&leaf_parameters(host)?)?;
        let config = self.server(host, leaf, &self.intermediates)?;
        let mut leaves = leaves();
        if leaves.len() >= MAX_CACHED {
            leaves.clear();
        }
        leaves.insert(host.to_owned(), (SystemTime::now(), config.clone()));
        Ok(config)
    }

    /// A TLS server whose certificate has the site's own flaw, so that a client gives its own warning.
    pub fn flawed_server_for(
        &self,
        host: &str,
        flaw: Flaw,
    ) -> Result<Arc<ServerConfig>, SetupError> {
        let mut leaf =
            leaf_parameters(if flaw == Flaw::WrongName { "wrong-name.invalid" } else { host })?;
        if flaw == Flaw::Untrusted {
            let name = "Not trusted: the site's own certificate failed BlindBox's check";
            let nobody = Issuer::new(ca_parameters(name), KeyPair::generate()?);
            return self.server(host, leaf.signed_by(&self.leaf_key, &nobody)?.into(), &[]);
        } else if flaw == Flaw::OutOfDate {
            leaf.not_before -= 14 * DAY;
            leaf.not_after -= 14 * DAY;
        }
        self.server(host, self.issue(&leaf)?, &self.intermediates)
    }

    /// Signs a leaf. rcgen keeps one of each kind of part of an issuer's name, and a company's
    /// often has two, as in `DC=com, DC=example`. So the name is put back as it was, and the leaf
    /// is signed again.
    fn issue(&self, leaf: &CertificateParams) -> Result<CertificateDer<'static>, rcgen::Error> {
        const ISSUER_AT: usize = 3;
        let split = |der: &[u8]| {
            let parts =
                yasna::parse_der(der, |reader| reader.collect_sequence_of(|part| part.read_der()));
            parts.map_err(|_| rcgen::Error::CouldNotParseCertificate)
        };
        let join = |parts: &[Vec<u8>]| {
            yasna::construct_der(|writer| {
                writer.write_sequence(|writer| {
                    parts.iter().for_each(|part| writer.next().write_der(part))
                });
            })
        };
        let mut parts = split(leaf.signed_by(&self.leaf_key, &self.issuer)?.der())?;
        let mut signed = split(&parts[0])?;
        signed[ISSUER_AT].clone_from(&self.name);
        parts[0] = join(&signed);
        let signature = self.issuer.key().sign(&parts[0])?;
        parts[2] = yasna::construct_der(|writer| {
            writer.write_bitvec_bytes(&signature, 8 * signature.len())
        });
        Ok(join(&parts).into())
    }

    fn server(
        &self,
        host: &str,
        leaf: CertificateDer<'static>,
        rest: &[CertificateDer<'static>],
    ) -> Result<Arc<ServerConfig>, SetupError> {
        let key = PrivatePkcs8KeyDer::from(self.leaf_key.serialize_der());
        let target =
            Target::new(host, 0).map_err(|error| rustls::Error::General(error.to_string()))?;
        Ok(Arc::new(tls::server_with(
            edge_hyphens::provider_for(&target),
            [&[leaf], rest].concat(),
            key.into(),
            true,
        )?))
    }
}

fn create_key(path: &Path) -> Result<(), SetupError> {
    let pem = KeyPair::generate()?.serialize_pem();
    Ok(bb_files::create(path, pem.as_bytes(), Access::Private)?)
}

fn create_certificate(path: &Path, key: &Path, name: &str) -> Result<(), SetupError> {
    let pem = ca_parameters(name).self_signed(&read_key(key)?)?.pem();
    Ok(bb_files::create(path, pem.as_bytes(), Access::Public)?)
}

fn allow_existing(outcome: Result<(), SetupError>) -> Result<(), SetupError> {
    match outcome {
        Err(SetupError::File(error)) if error.kind() == ErrorKind::AlreadyExists => Ok(()),
        other => other,
    }
}

/// Signs a proxy's own certificate again if it is not valid yet, as when it was made under a clock that
/// was ahead. Its name and its key stay, so copies that programs already trust still fit.
fn correct_start_date(path: &Path, key: &Path) -> Result<(), SetupError> {
    let (pair, chain) = (read_key(key)?, tls::certificates(path)?);
    let Ok((_, old)) = x509_parser::parse_x509_certificate(&chain[0]) else { return Ok(()) };
    let name = old.subject().iter_common_name().find_map(|name| name.as_str().ok());
    let is_own = *old.public_key().subject_public_key.data == *pair.der_bytes();
    let Some(name) = name.filter(|name| is_own && name.starts_with(LOCAL_NAME)) else {
        return Ok(());
    };
    let validity = old.validity();
    if validity.not_before > ASN1Time::now() {
        let mut parameters = ca_parameters(name);
        parameters.not_after = validity.not_after.to_datetime();
        bb_files::replace(path, parameters.self_signed(&pair)?.pem().as_bytes(), Access::Public)?;
        tracing::warn!(
            "{} was not valid before {}, so this machine's clock is wrong or was when it was made. Its date has been corrected; give it again to any program that refuses its own copy",
            path.display(),
            validity.not_before
        );
    }
    Ok(())
}

fn read_key(path: &Path) -> Result<KeyPair, SetupError> {
    let cause = "it is missing or damaged, or is not an unencrypted PEM key";
    let pem = match path.exists() {
        true => tls::read_pem(path)?,
        false => String::new(),
    };
    let der = PrivateKeyDer::from_pem_slice(pem.as_bytes()).ok();
    der.and_then(|der| KeyPair::try_from(&der).ok())
        .ok_or_else(|| SetupError::contents(path, cause))
}

fn ca_parameters(name: &str) -> CertificateParams {
    let mut parameters = parameters(name, 3650 * DAY);
    parameters.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    parameters.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
    // Verifiers apply this to all that it signs, so a stolen key cannot vouch for code or mail.
    parameters.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
    // A fixed date, so that it is valid at once even if the clock that made it was ahead.
    parameters.not_before = rcgen::date_time_ymd(2000, 1, 1);
    parameters
}

fn leaf_parameters(host: &str) -> Result<CertificateParams, rcgen::Error> {
    let mut parameters = parameters("Site through BlindBox", 7 * DAY);
    parameters.subject_alt_names = CertificateParams::new([host.to_owned()])?.subject_alt_names;
    parameters.is_ca = IsCa::ExplicitNoCa;
    parameters.key_usages = vec![KeyUsagePurpose::DigitalSignature];
    parameters.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
    parameters.use_authority_key_identifier_extension = true;
    Ok(parameters)
}

fn parameters(name: &str, lifetime: Duration) -> CertificateParams {
    let now = rcgen::date_time_ymd(1970, 1, 1) + UNIX_EPOCH.elapsed().unwrap_or_default();
    let mut parameters = CertificateParams::default();
    parameters.distinguished_name.push(DnType::CommonName, name);
    (parameters.not_before, parameters.not_after) = (now - DAY, now + lifetime);
    // Leaves share a key, from which rcgen would derive one serial number for all.
    parameters.serial_number = Some(bb_manifest::random::<16>().to_vec().into());
    parameters
}

#[cfg(test)]
mod tests {
    use std::sync::Barrier;
    use std::{fs, thread};

    use x509_parser::certificate::X509Certificate;

    use super::*;

    #[test]
    fn an_authority_is_made_once_and_never_replaced_silently() {
        let (one, other) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
        let certificate =
            |dir: &Path| fs::read(Authority::open(dir).unwrap().certificate_path()).unwrap();
        assert_eq!(certificate(one.path()), certificate(one.path()));

        fs::write(one.path().join("ca.pem"), certificate(other.path())).unwrap();
        let error = Authority::open(one.path()).err().unwrap().to_string();
        assert!(error.contains("not the certificate of ca.key"), "{error}");
        fs::remove_file(other.path().join("ca.key")).unwrap();
        let error = Authority::open(other.path()).err().unwrap().to_string();
        assert!(error.contains("ca.key: it is missing"), "{error}");
    }

    /// Applies `read` to the certificate of the authority in `folder`, once that has been opened.
    fn opened<T>(folder: &Path, read: impl Fn(&X509Certificate<'_>) -> T) -> T {
        let chain = tls::certificates(Authority::open(folder).unwrap().certificate_path()).unwrap();
        read(&x509_parser::parse_x509_certificate(&chain[0]).unwrap().1)
    }

    /// Writes an authority with no limit on its purposes, which is valid from `year` on.
    fn write_unlimited(folder: &Path, name: &str, year: i32) {
        let mut parameters = ca_parameters(name);
        parameters.extended_key_usages.clear();
        parameters.not_before = rcgen::date_time_ymd(year, 1, 1);
        parameters.not_after = rcgen::date_time_ymd(2200, 1, 1);
        create_key(&folder.join("ca.key")).unwrap();
        let certificate = parameters.self_signed(&read_key(&folder.join("ca.key")).unwrap());
        fs::write(folder.join("ca.pem"), certificate.unwrap().pem()).unwrap();
    }

    #[test]
    fn a_new_authority_is_for_tls_servers_only_and_an_older_one_stays_as_it_is() {
        let (new, old) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
        let purposes = |certificate: &X509Certificate<'_>| {
            let usage = certificate.extended_key_usage().unwrap()?.value;
            Some([usage.server_auth, usage.any, usage.client_auth, usage.code_signing])
        };
        assert_eq!(opened(new.path(), purposes), Some([true, false, false, false]));
        write_unlimited(old.path(), "BlindBox local CA 01", 2020);
        assert_eq!(opened(old.path(), purposes), None);
    }

    #[test]
    fn an_authority_from_a_fast_clock_opens_and_only_the_proxys_own_is_corrected() {
        for (name, is_corrected) in [("BlindBox local CA 01", true), ("Company CA", false)] {
            let folder = tempfile::tempdir().unwrap();
            write_unlimited(folder.path(), name, 2190);
            let facts = opened(folder.path(), |certificate| {
                (certificate.subject().to_string(), certificate.validity().is_valid())
            });
            assert_eq!(facts, (format!("CN={name}"), is_corrected));
        }
    }

    #[test]
    fn first_starts_at_one_time_all_get_the_same_authority() {
        for _ in 0..10 {
            let (folder, start) = (tempfile::tempdir().unwrap(), Barrier::new(4));
            let open = || {
                start.wait();
                opened(folder.path(), |certificate| certificate.subject().to_string())
            };
            let names = thread::scope(|scope| {
                [(); 4].map(|()| scope.spawn(open)).map(|thread| thread.join().unwrap())
            });
            assert!(names.iter().all(|name| *name == names[0]), "{names:?}");
        }
    }
}
