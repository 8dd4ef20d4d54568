//! ALPN names, PEM files, and rustls servers that are made from those.

use std::path::Path;
use std::sync::Arc;

use rustls::ServerConfig;
use rustls::crypto::{CryptoProvider, aws_lc_rs};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

use crate::SetupError;

const MAX_PEM_LEN: u64 = 8 << 20;

/// HTTP/2's name in ALPN.
pub const HTTP2: &[u8] = b"h2";

/// The names of HTTP's versions in ALPN, the preferred one first.
pub fn protocols(with_http2: bool) -> Vec<Vec<u8>> {
    with_http2.then_some(HTTP2).into_iter().chain([&b"http/1.1"[..]]).map(<[u8]>::to_vec).collect()
}

/// The ALPN names that a server accepts: those of [`protocols`], and HTTP/1.0.
pub fn served_protocols(with_http2: bool) -> Vec<Vec<u8>> {
    [protocols(with_http2), vec![b"http/1.0".to_vec()]].concat()
}

/// A server with the certificate chain and the private key in these files.
pub fn server(chain: &Path, key: &Path, with_http2: bool) -> Result<ServerConfig, SetupError> {
    let provider = aws_lc_rs::default_provider().into();
    let der = private_key(key)?;
    server_with(provider, certificates(chain)?, der, with_http2)
        .map_err(|error| wrong_key(&error, chain, key))
}

pub(crate) fn private_key(path: &Path) -> Result<PrivateKeyDer<'static>, SetupError> {
    let der = PrivateKeyDer::from_pem_slice(read_pem(path)?.as_bytes());
    der.map_err(|_| SetupError::contents(path, "it has no unencrypted PEM private key"))
}

pub(crate) fn wrong_key(error: &rustls::Error, chain: &Path, key: &Path) -> SetupError {
    let hint = format!("is it the key of the first certificate in {}?", chain.display());
    SetupError::contents(key, format!("{error}; {hint}"))
}

pub(crate) fn server_with(
    provider: Arc<CryptoProvider>,
    chain: Vec<CertificateDer<'static>>,
    key: PrivateKeyDer<'static>,
    with_http2: bool,
) -> Result<ServerConfig, rustls::Error> {
    let mut config = ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(chain, key)?;
    config.alpn_protocols = served_protocols(with_http2);
    Ok(config)
}

pub(crate) fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>, SetupError> {
    let found =
        CertificateDer::pem_slice_iter(read_pem(path)?.as_bytes()).collect::<Result<Vec<_>, _>>();
    let found = found.ok().filter(|found| !found.is_empty());
    found.ok_or_else(|| {
        SetupError::contents(path, "it has no whole PEM certificate (BEGIN CERTIFICATE)")
    })
}

pub(crate) fn read_pem(path: &Path) -> Result<String, SetupError> {
    Ok(bb_files::read_text(path, MAX_PEM_LEN)?)
}

/// The SHA-1 hash by which certificate stores name the first certificate of a PEM file.
pub fn thumbprint(path: &Path) -> Result<String, SetupError> {
    use ::aws_lc_rs::digest::{SHA1_FOR_LEGACY_USE_ONLY, digest};
    Ok(hex::encode_upper(digest(&SHA1_FOR_LEGACY_USE_ONLY, &certificates(path)?[0])))
}
