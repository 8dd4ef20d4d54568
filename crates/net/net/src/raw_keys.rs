//! TLS 1.3 with raw Ed25519 keys (RFC 7250). A handshake shows only which key the peer holds, and
//! the caller must check that key.

use std::sync::{Arc, LazyLock};

use bb_manifest::{Middlebox, SecretKey};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{AlwaysResolvesClientRawPublicKeys, Resumption};
use rustls::crypto::{CryptoProvider, aws_lc_rs, verify_tls13_signature_with_raw_key};
use rustls::pki_types::{CertificateDer, PrivatePkcs8KeyDer, ServerName, UnixTime};
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::server::{AlwaysResolvesServerRawPublicKeys, NoClientAuth};
use rustls::sign::CertifiedKey;
use rustls::version::TLS13;
use rustls::{
    ClientConfig, DigitallySignedStruct, DistinguishedName, ServerConfig, SignatureScheme,
};

static PROVIDER: LazyLock<Arc<CryptoProvider>> = LazyLock::new(|| {
    let mut provider = aws_lc_rs::default_provider();
    // Tags are most of the traffic, and their keys have 128 bits.
    let is_fastest = |suite: &rustls::SupportedCipherSuite| {
        suite.suite() == rustls::CipherSuite::TLS13_AES_128_GCM_SHA256
    };
    provider.cipher_suites.sort_by_key(|suite| !is_fastest(suite));
    Arc::new(provider)
});

/// Whether the connecting side must prove a key too.
#[derive(Clone, Copy)]
pub enum ClientKey {
    /// The client is not asked for a key.
    None,
    /// The client must prove a key, which may be any.
    Required,
}

/// The connecting side, which offers the ALPN `protocols`, and proves `key` if it has one.
pub fn connecting(key: Option<&SecretKey<Middlebox>>, protocols: &[&[u8]]) -> Arc<ClientConfig> {
    let builder = ClientConfig::builder_with_provider(PROVIDER.clone())
        .with_protocol_versions(&[&TLS13])
        .expect("the provider has TLS 1.3")
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(AnyRawKey));
    let mut config = match key {
        Some(key) => builder.with_client_cert_resolver(Arc::new(
            AlwaysResolvesClientRawPublicKeys::new(certified(key)),
        )),
        None => builder.with_no_client_auth(),
    };
    config.alpn_protocols = protocols.iter().map(|name| name.to_vec()).collect();
    config.resumption = Resumption::disabled();
    Arc::new(config)
}

/// The accepting side, which proves `key`, and picks the first of `protocols` that is offered.
pub fn accepting(
    key: &SecretKey<Middlebox>,
    client_key: ClientKey,
    protocols: &[&[u8]],
) -> Arc<ServerConfig> {
    let clients: Arc<dyn ClientCertVerifier> = match client_key {
        ClientKey::None => Arc::new(NoClientAuth),
        ClientKey::Required => Arc::new(AnyRawKey),
    };
    let mut config = ServerConfig::builder_with_provider(PROVIDER.clone())
        .with_protocol_versions(&[&TLS13])
        .expect("the provider has TLS 1.3")
        .with_client_cert_verifier(clients)
        .with_cert_resolver(Arc::new(AlwaysResolvesServerRawPublicKeys::new(certified(key))));
    config.alpn_protocols = protocols.iter().map(|name| name.to_vec()).collect();
    config.send_tls13_tickets = 0;
    Arc::new(config)
}

/// `key` in the form that rustls signs with.
pub fn certified(key: &SecretKey<Middlebox>) -> Arc<CertifiedKey> {
    let der = PrivatePkcs8KeyDer::from(key.to_pkcs8().to_vec());
    let signer =
        PROVIDER.key_provider.load_private_key(der.into()).expect("the provider has Ed25519");
    Arc::new(CertifiedKey::new(vec![key.to_spki().into()], signer))
}

/// Accepts any Ed25519 key whose holder signs the handshake.
#[derive(Debug)]
struct AnyRawKey;

type Verified<T> = Result<T, rustls::Error>;

/// The two verifier traits have these methods in common.
macro_rules! raw_key_signatures {
    () => {
        fn verify_tls12_signature(
            &self,
            _: &[u8],
            _: &CertificateDer<'_>,
            _: &DigitallySignedStruct,
        ) -> Verified<HandshakeSignatureValid> {
            Err(rustls::PeerIncompatible::Tls12NotOffered.into())
        }

        fn verify_tls13_signature(
            &self,
            message: &[u8],
            key: &CertificateDer<'_>,
            signature: &DigitallySignedStruct,
        ) -> Verified<HandshakeSignatureValid> {
            let algorithms = &PROVIDER.signature_verification_algorithms;
            let key = key.as_ref().into();
            verify_tls13_signature_with_raw_key(message, &key, signature, algorithms)
        }

        fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
            vec![SignatureScheme::ED25519]
        }

        fn requires_raw_public_keys(&self) -> bool {
            true
        }
    };
}

impl ServerCertVerifier for AnyRawKey {
    fn verify_server_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Verified<ServerCertVerified> {
        Ok(ServerCertVerified::assertion())
    }

    raw_key_signatures!();
}

impl ClientCertVerifier for AnyRawKey {
    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }

    fn verify_client_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: UnixTime,
    ) -> Verified<ClientCertVerified> {
        Ok(ClientCertVerified::assertion())
    }

    raw_key_signatures!();
}
