use std::sync::Arc;

use rcgen::CertifiedKey;
use rustls::crypto::aws_lc_rs;
use rustls::pki_types::PrivatePkcs8KeyDer;
use rustls::{ClientConfig, RootCertStore, ServerConfig, SupportedProtocolVersion};

/// A server with a new certificate for `localhost`, and a client that trusts only that.
#[derive(Clone)]
pub struct Site {
    /// The server's configuration.
    pub server: ServerConfig,
    /// The client's configuration.
    pub client: ClientConfig,
}

impl Default for Site {
    fn default() -> Self {
        Self::with_versions(rustls::DEFAULT_VERSIONS)
    }
}

impl Site {
    /// A site whose server speaks only these versions of TLS.
    pub fn with_versions(versions: &[&'static SupportedProtocolVersion]) -> Self {
        let CertifiedKey { cert, signing_key } =
            rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap();
        let provider = Arc::new(aws_lc_rs::default_provider());
        let mut roots = RootCertStore::empty();
        roots.add(cert.der().clone()).unwrap();
        let key = PrivatePkcs8KeyDer::from(signing_key.serialize_der());
        let server = ServerConfig::builder_with_provider(provider.clone())
            .with_protocol_versions(versions)
            .unwrap();
        let client = ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .unwrap();
        Self {
            server: server
                .with_no_client_auth()
                .with_single_cert(vec![cert.into()], key.into())
                .unwrap(),
            client: client.with_root_certificates(roots).with_no_client_auth(),
        }
    }
}
