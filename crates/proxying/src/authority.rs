use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use bb_files::Access;
use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose, PublicKeyData,
};
use rustls::ServerConfig;
use rustls::pki_types::PrivatePkcs8KeyDer;

use crate::{SetupError, tls};

const DAY: Duration = Duration::from_secs(24 * 60 * 60);

/// Leaves are kept for a day, and no more than this many.
const MAX_CACHED: usize = 1024;

/// The certificate authority that lets the proxy speak for sites to the user's own programs. It is
/// made on the user's machine, and nothing sends its key anywhere.
pub struct Authority {
    issuer: Issuer<'static, KeyPair>,
    certificate_path: PathBuf,
    leaf_key: KeyPair,
    leaves: Mutex<HashMap<String, (SystemTime, Arc<ServerConfig>)>>,
}

impl Authority {
    /// Opens `ca.key` and `ca.pem` in `folder`, and makes them the first time.
    pub fn open(folder: &Path) -> Result<Self, SetupError> {
        let (key_path, certificate_path) = (folder.join("ca.key"), folder.join("ca.pem"));
        let start_again = "restore it, or remove both ca.key and ca.pem and trust the new ca.pem";
        bb_files::create_private_dir(folder)?;
        if !key_path.exists() && !certificate_path.exists() {
            bb_files::create(
                &key_path,
                KeyPair::generate()?.serialize_pem().as_bytes(),
                Access::Private,
            )?;
        }
        let key = tls::read_pem(&key_path).ok().and_then(|pem| KeyPair::from_pem(&pem).ok());
        let key = key.ok_or_else(|| {
            SetupError::contents(&key_path, format!("it is missing or damaged; {start_again}"))
        })?;
        if !certificate_path.exists() {
            let pem = ca_parameters().self_signed(&key)?.pem();
            bb_files::create(&certificate_path, pem.as_bytes(), Access::Public)?;
        }

        let public_key = key.der_bytes().to_vec();
        let issuer = (tls::certificates(&certificate_path).ok())
            .filter(|found| found[0].windows(public_key.len()).any(|window| window == public_key))
            .and_then(|found| Issuer::from_ca_cert_der(&found[0], key).ok())
            .ok_or_else(|| {
                SetupError::contents(
                    &certificate_path,
                    format!("it is not the certificate of ca.key; {start_again}"),
                )
            })?;
        Ok(Self {
            issuer,
            certificate_path,
            leaf_key: KeyPair::generate()?,
            leaves: Mutex::default(),
        })
    }

    /// The certificate that the user's programs must trust.
    pub fn certificate_path(&self) -> &Path {
        &self.certificate_path
    }

    /// A TLS server for `host`, a name or an address.
    pub fn server_for(&self, host: &str) -> Result<Arc<ServerConfig>, SetupError> {
        let mut leaves = self.leaves.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((made, config)) = leaves.get(host)
            && made.elapsed().is_ok_and(|age| age < DAY)
        {
            return Ok(config.clone());
        }
        let mut parameters = parameters("BlindBox local site", 7 * DAY);
        parameters.subject_alt_names = CertificateParams::new([host.to_owned()])?.subject_alt_names;
        parameters.is_ca = IsCa::ExplicitNoCa;
        parameters.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        parameters.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        parameters.use_authority_key_identifier_extension = true;
        let leaf = parameters.signed_by(&self.leaf_key, &self.issuer)?;
        let key = PrivatePkcs8KeyDer::from(self.leaf_key.serialize_der());
        let config = Arc::new(tls::server_with(vec![leaf.into()], key.into(), true)?);
        if leaves.len() >= MAX_CACHED {
            leaves.clear();
        }
        leaves.insert(host.to_owned(), (SystemTime::now(), config.clone()));
        Ok(config)
    }
}

fn ca_parameters() -> CertificateParams {
    // Trust stores tell authorities apart by name.
    let name = format!("BlindBox local CA {:08x}", u32::from_le_bytes(bb_manifest::random()));
    let mut parameters = parameters(&name, 3650 * DAY);
    parameters.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    parameters.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
    parameters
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
    use std::fs;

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
}
