//! The certificates that tools trust. Most tools' variables replace their roots, and a host that is
//! passed through or in `no_proxy` keeps its own certificate, so the proxy's authority is not enough.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD, Engine};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

/// The most bytes in a file of roots. A system's has about 200 kB.
const MAX_LEN: u64 = 16 << 20;

/// The bytes that one line of PEM encodes (RFC 7468, section 2).
const BYTES_PER_LINE: usize = 48;

/// Returns the proxy's authority, the system's roots, and the certificates in the files that the
/// user's `variables` name, each once and in DER.
pub fn collect(authority: &Path, variables: &[&str]) -> Result<Vec<Vec<u8>>> {
    let mut roots = read_pem(authority)?;
    let system = rustls_native_certs::load_native_certs();
    if system.certs.is_empty() {
        eprintln!("warning: no system roots were found, so only inspected sites will be trusted");
    }
    roots.extend(system.certs);
    let mut files = HashSet::new();
    for name in variables {
        let file = std::env::var_os(name).filter(|file| !file.is_empty()).map(PathBuf::from);
        let Some(file) = file.filter(|file| files.insert(file.clone())) else { continue };
        match read_pem(&file) {
            Ok(certificates) => roots.extend(certificates),
            Err(error) => eprintln!("warning: the certificates of {name} are left out: {error:#}"),
        }
    }
    let mut seen = HashSet::new();
    Ok(roots.iter().filter(|&root| seen.insert(root)).map(|root| root.to_vec()).collect())
}

pub fn to_pem(roots: &[Vec<u8>]) -> String {
    let mut text = String::new();
    for root in roots {
        text += "-----BEGIN CERTIFICATE-----\n";
        for line in root.chunks(BYTES_PER_LINE) {
            BASE64_STANDARD.encode_string(line, &mut text);
            text += "\n";
        }
        text += "-----END CERTIFICATE-----\n";
    }
    text
}

fn read_pem(path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    let text = bb_files::read(path, MAX_LEN)?;
    let certificates: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(&text).collect();
    let certificates = certificates.ok().filter(|found| !found.is_empty());
    certificates.with_context(|| format!("{} is not a PEM file of certificates", path.display()))
}
