//! The TLS settings for connections to sites, which can differ by the site.

use std::path::PathBuf;
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use bb_address::{Destination, Target};
use bb_net::{Transport, edge_hyphens};
use rustls::client::{ResolvesClientCert, Resumption};
use rustls::crypto::{CryptoProvider, aws_lc_rs};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{AlertDescription, CertificateError, ClientConfig, Error};

use crate::verifier::Verifier;
use crate::{SetupError, tls};

/// The time for fetching one missing issuer.
const FETCH_TIMEOUT: Duration = Duration::from_secs(10);

/// A client certificate for some sites, written `HOST=FILE` or `HOST=FILE,KEY`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Identity {
    sites: Destination,
    chain: PathBuf,
    key: PathBuf,
}

/// How sites are checked, and which certificates they are shown. Clones share the issuers that were fetched.
#[derive(Clone)]
pub struct Sites {
    usual: ClientConfig,
    /// `None` if the usual configuration was given whole.
    verifier: Option<Arc<Verifier>>,
    identities: Vec<(Destination, Arc<dyn ResolvesClientCert>)>,
}

impl FromStr for Identity {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let like = "write it like example.com=me.pem, or example.com=me.crt,me.key";
        let (sites, files) =
            text.split_once('=').filter(|(_, files)| !files.is_empty()).ok_or(like)?;
        let (chain, key) = files.split_once(',').unwrap_or((files, files));
        let sites = sites.parse().map_err(|error| format!("{sites:?} is no host: {error}"))?;
        Ok(Self { sites, chain: chain.into(), key: key.into() })
    }
}

impl From<ClientConfig> for Sites {
    fn from(usual: ClientConfig) -> Self {
        Self { usual, verifier: None, identities: Vec::new() }
    }
}

impl Sites {
    /// How many missing issuers are fetched for one connection.
    pub const MAX_FETCHES: usize = 3;

    /// Trusts the system's roots and those in `ca_files`, less what the lists in `crl_files` revoke.
    pub fn load(
        ca_files: &[PathBuf],
        crl_files: &[PathBuf],
        identities: &[Identity],
    ) -> Result<Self, SetupError> {
        let provider = Arc::new(aws_lc_rs::default_provider());
        let load = |Identity { sites, chain, key }: &Identity| {
            let certified = CertifiedKey::from_der(
                tls::certificates(chain)?,
                tls::private_key(key)?,
                &provider,
            );
            let certified = certified.map_err(|error| tls::wrong_key(&error, chain, key))?;
            Ok((sites.clone(), Arc::new(SingleCertAndKey::from(certified)) as _))
        };
        let identities = identities.iter().map(load).collect::<Result<_, SetupError>>()?;
        let verifier = Arc::new(Verifier::load(ca_files, crl_files)?);
        Ok(Self {
            usual: configure(provider, verifier.clone())?,
            verifier: Some(verifier),
            identities,
        })
    }

    /// The configuration for most sites.
    pub fn config(&self) -> &ClientConfig {
        &self.usual
    }

    /// The configuration for a site whose certificate must be for `named`, if that is not the usual one.
    pub fn special_config(&self, named: &Target) -> Option<ClientConfig> {
        let identity = self.identities.iter().find(|(sites, _)| sites.matches(named));
        let verifier =
            self.verifier.clone().filter(|_| identity.is_some() || named.has_edge_hyphen())?;
        let mut verifier = Arc::unwrap_or_clone(verifier);
        let parent = named.host().split_once('.').unwrap_or_default().1;
        verifier.wildcard = named.has_edge_hyphen().then(|| format!("*.{parent}"));
        let mut config = configure(edge_hyphens::provider_for(named), verifier.into()).ok()?;
        config.resumption = Resumption::disabled();
        if let Some((_, identity)) = identity {
            config.client_auth_cert_resolver = identity.clone();
        }
        Some(config)
    }

    /// If a handshake's `error` is for an issuer that the site left out, fetches that over a connection from
    /// `dial`. Returns whether another handshake is worth trying.
    pub async fn fetch_issuer<T: Transport, F: Future<Output = Option<T>>>(
        &self,
        error: &Error,
        named: &Target,
        dial: impl Fn(Target) -> F,
    ) -> bool {
        let (Error::InvalidCertificate(CertificateError::UnknownIssuer), Some(verifier)) =
            (error, &self.verifier)
        else {
            return false;
        };
        let name = named.tls_name();
        matches!(
            tokio::time::timeout(FETCH_TIMEOUT, verifier.issuers.fetch(&name, dial)).await,
            Ok(Some(()))
        )
    }
}

/// A client that trusts the system's roots, and those in `ca_files`.
pub fn client_config(ca_files: &[PathBuf]) -> Result<ClientConfig, SetupError> {
    Ok(Sites::load(ca_files, &[], &[])?.usual)
}

/// What a site needs that BlindBox's TLS does not do, if `error` points to that.
pub fn unsupported_tls(error: &Error) -> Option<&'static str> {
    use AlertDescription::*;
    Some(match error {
        Error::AlertReceived(
            CertificateRequired | BadCertificate | UnknownCA | CertificateUnknown,
        ) => "The site wants a client certificate that it was not given.",
        Error::AlertReceived(HandshakeFailure | InsufficientSecurity | NoRenegotiation) => {
            "The site may have only old cipher suites, such as CBC ones, or need renegotiation or a client certificate."
        }
        Error::AlertReceived(ProtocolVersion) | Error::PeerIncompatible(_) => {
            "The site has no version of TLS, or no cipher suite, that is still safe."
        }
        _ => return None,
    })
}

fn configure(
    provider: Arc<CryptoProvider>,
    verifier: Arc<Verifier>,
) -> Result<ClientConfig, Error> {
    let mut config = ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()?
        .dangerous()
        .with_custom_certificate_verifier(verifier)
        .with_no_client_auth();
    config.alpn_protocols = tls::protocols(false);
    Ok(config)
}
