//! A link: TLS 1.3 between an endpoint and the middlebox, with raw Ed25519 keys (RFC 7250).
//!
//! The handshake only shows which key the middlebox holds. Whether that key may inspect is for the
//! signed manifest to say, which an endpoint checks before it sends anything.

use std::io;
use std::sync::{Arc, LazyLock};

use bb_manifest::{Middlebox, PublicKey, SecretKey, SignedManifest};
use bb_net::raw_keys::{self, ClientKey};
use bb_net::{ReadAhead, Transport};
use rustls::pki_types::ServerName;
use rustls::{ClientConfig, ServerConfig};
use tokio_rustls::{TlsAcceptor, TlsConnector, TlsStream};

use super::metered::Metered;
use super::pump::{self, Tap};
use crate::wire::{ALPN, Frame, OLD_ALPN};
use crate::{Error, LinkInfo, Port, Reason};

/// The ALPN names that a link offers. The first release's inline gateway reads only the first name
/// that is offered. The acceptor's order decides.
const OFFERED: &[&[u8]] = &[OLD_ALPN, ALPN];
const ACCEPTED: &[&[u8]] = &[ALPN, OLD_ALPN];

/// Which side of a link's handshake to run.
pub enum Side {
    Connect(Arc<ClientConfig>),
    Accept(Arc<ServerConfig>),
}

/// The middlebox's configuration for both of its links.
#[derive(Clone)]
pub struct MiddleboxLinks {
    pub key: PublicKey<Middlebox>,
    pub toward_client: Arc<ServerConfig>,
    pub toward_server: Arc<ClientConfig>,
    pub tap: Option<Tap>,
    /// The manifest for a first-release endpoint, which refuses it and tells its user to upgrade.
    pub manifest: Option<Arc<SignedManifest>>,
}

impl MiddleboxLinks {
    pub fn new(key: &SecretKey<Middlebox>) -> Self {
        Self {
            key: key.public(),
            toward_client: raw_keys::accepting(key, ClientKey::None, ACCEPTED),
            toward_server: raw_keys::connecting(Some(key), OFFERED),
            tap: None,
            manifest: None,
        }
    }
}

pub fn client_toward_middlebox() -> Arc<ClientConfig> {
    static CONFIG: LazyLock<Arc<ClientConfig>> =
        LazyLock::new(|| raw_keys::connecting(None, OFFERED));
    CONFIG.clone()
}

/// A paired server's link settings. Its key is a throwaway, as it proves itself end to end.
pub fn server_toward_middlebox() -> Arc<ServerConfig> {
    raw_keys::accepting(&SecretKey::generate(), ClientKey::Required, ACCEPTED)
}

/// Runs a link's handshake and starts moving its frames. The middlebox gives its `own` settings.
pub async fn open(
    io: impl Transport,
    side: Side,
    own: Option<&MiddleboxLinks>,
) -> Result<(Port, LinkInfo), Error> {
    let (port, wire) = if own.is_some() { Port::paused() } else { Port::new() };
    let io = ReadAhead::buffering(Metered { io, wire: wire.clone() });
    // A write of frames is bounded already, and then takes one system call.
    let unlimited = None;
    let old_peer = match (own, &side) {
        (None, _) => Reason::OldMiddlebox,
        (Some(_), Side::Accept(_)) => Reason::OldClient,
        (Some(_), Side::Connect(_)) => Reason::OldServer,
    };
    let handshake = async {
        let label = b"EXPORTER-blindbox-v1-link";
        let (exporter, stream) = match side {
            Side::Connect(config) => {
                // An address as the name sends no SNI.
                let name = ServerName::from(std::net::Ipv4Addr::UNSPECIFIED);
                let stream = TlsConnector::from(config)
                    .connect_with(name, io, |tls| tls.set_buffer_limit(unlimited))
                    .await?;
                let exporter = stream.get_ref().1.export_keying_material([0; 32], label, None);
                (exporter, TlsStream::from(stream))
            }
            Side::Accept(config) => {
                let stream = TlsAcceptor::from(config)
                    .accept_with(io, |tls| tls.set_buffer_limit(unlimited))
                    .await?;
                let exporter = stream.get_ref().1.export_keying_material([0; 32], label, None);
                (exporter, TlsStream::from(stream))
            }
        };
        let state = stream.get_ref().1;
        let proved = || PublicKey::from_spki(state.peer_certificates()?.first()?);
        let middlebox =
            own.map(|own| own.key).or_else(proved).filter(|_| state.alpn_protocol().is_some());
        let middlebox =
            middlebox.ok_or_else(|| io::Error::other("it did not agree to the protocol bb/2"))?;
        io::Result::Ok((
            stream,
            LinkInfo { exporter: exporter.map_err(io::Error::other)?, middlebox },
        ))
    };
    let outcome = tokio::time::timeout(bb_net::HANDSHAKE_TIMEOUT, handshake).await;
    let (stream, info) =
        outcome.unwrap_or_else(|late| Err(late.into())).map_err(|e| Error::NoLink(Arc::new(e)))?;
    let is_old = stream.get_ref().1.alpn_protocol() != Some(ALPN);
    pump::framed(stream, wire, own.and_then(|own| own.tap.clone()));
    if is_old {
        port.send(match own.and_then(|own| own.manifest.as_deref()) {
            Some(manifest) => Frame::Hello(manifest.clone()),
            None => Frame::Close(Reason::ManifestRefused),
        });
        return Err(old_peer.into());
    }
    Ok((port, info))
}

#[cfg(test)]
mod tests {
    use bb_net::raw_keys::certified;
    use rustls::client::AlwaysResolvesClientRawPublicKeys;
    use rustls::server::AlwaysResolvesServerRawPublicKeys;
    use rustls::sign::CertifiedKey;

    use super::*;

    #[tokio::test]
    async fn a_peer_of_the_first_release_is_named_as_the_side_to_upgrade() {
        let links = MiddleboxLinks::new(&SecretKey::generate());
        let old = |side| match side {
            Side::Connect(config) => {
                let mut config = Arc::unwrap_or_clone(config);
                config.alpn_protocols = vec![OLD_ALPN.into()];
                Side::Connect(config.into())
            }
            Side::Accept(config) => {
                let mut config = Arc::unwrap_or_clone(config);
                config.alpn_protocols = vec![OLD_ALPN.into()];
                Side::Accept(config.into())
            }
        };
        let client = || (Side::Connect(client_toward_middlebox()), None);
        let server = || (Side::Accept(server_toward_middlebox()), None);
        let toward_client = || (Side::Accept(links.toward_client.clone()), Some(&links));
        let toward_server = || (Side::Connect(links.toward_server.clone()), Some(&links));
        for (new, peer, reason) in [
            (client(), toward_client(), Reason::OldMiddlebox),
            (server(), toward_server(), Reason::OldMiddlebox),
            (toward_client(), client(), Reason::OldClient),
            (toward_server(), server(), Reason::OldServer),
        ] {
            let (near, far) = tokio::io::duplex(1 << 16);
            let (opened, _) =
                tokio::join!(open(near, new.0, new.1), open(far, old(peer.0), peer.1));
            let error = opened.err().unwrap();
            assert_eq!(error.reason(), reason);
            assert!(!error.is_unreachable(), "a proxy would go directly");
        }
    }

    #[tokio::test]
    async fn a_public_key_without_its_secret_makes_no_link() {
        let (named, other) = (SecretKey::generate(), SecretKey::generate());
        for (holder, is_honest) in [(&named, true), (&other, false)] {
            let claim = Arc::new(CertifiedKey::new(
                certified(&named).cert.clone(),
                certified(holder).key.clone(),
            ));
            let links = MiddleboxLinks::new(&named);
            let mut toward_client = (*links.toward_client).clone();
            toward_client.cert_resolver =
                Arc::new(AlwaysResolvesServerRawPublicKeys::new(claim.clone()));
            let mut toward_server = (*links.toward_server).clone();
            toward_server.client_auth_cert_resolver =
                Arc::new(AlwaysResolvesClientRawPublicKeys::new(claim));

            for (endpoint, middlebox) in [
                (Side::Connect(client_toward_middlebox()), Side::Accept(toward_client.into())),
                (Side::Accept(server_toward_middlebox()), Side::Connect(toward_server.into())),
            ] {
                let (near, far) = tokio::io::duplex(1 << 16);
                let (seen, _) =
                    tokio::join!(open(near, endpoint, None), open(far, middlebox, Some(&links)));
                assert_eq!(
                    seen.ok().map(|(_, link)| link.middlebox),
                    is_honest.then(|| named.public())
                );
            }
        }
    }
}
