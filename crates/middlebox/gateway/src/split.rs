//! Split TLS: the gateway verifies the site's certificate, and only then issues the client one for that site.

use std::sync::Arc;

use bb_address::Target;
use bb_https::limits::SETUP_TIMEOUT;
use bb_inspector::{Error, FirstBytes, Inspection};
use bb_manifest::Direction;
use bb_net::ReadAhead;
use bb_net::edge_hyphens::Renaming;
use bb_web::{LocalSocket, tls};
use rustls::ServerConfig;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::timeout;
use tokio_rustls::{TlsAcceptor, server};

use crate::accepted::Decided;
use crate::caller::{Caller, read_first_bytes};
use crate::plaintext::{self, Handshakes};
use crate::refusing;
use crate::site_tls::{Refusal, SiteStream, SiteTls, WRITE_LEN};

type ClientStream = server::TlsStream<Renaming<ReadAhead<ReadAhead<LocalSocket>>>>;

pub async fn serve(
    decided: &Decided<'_>,
    caller: Caller,
    first_bytes: FirstBytes,
    server: LocalSocket,
) -> Result<(), Error> {
    let (connection, target) = (&decided.accepted.connection, &decided.decision.facts.target);
    let splitter = decided.deployment.splitter.as_ref().ok_or(Error::Forbidden)?;
    let FirstBytes::Tls(hello, _) = &first_bytes else { return Err(Error::Protocol) };
    let offered = Vec::from_iter(hello.protocols.iter().filter(|name| !name.is_empty()).cloned());
    let mut inspection = Inspection::new(connection, decided.decision, None).after(first_bytes);
    if let Err(error) = inspection.inspect(Direction::ToServer, &caller.start, false) {
        return Err(refusing::explain(decided.accepted, caller, error).await);
    }

    let mut http = tls::served_protocols(true);
    http.retain(|name| offered.contains(name));
    let site_tls =
        SiteTls { sites: splitter.sites.clone(), target: target.clone(), protocols: offered };
    let mut site = match site_tls.connect(decided.accepted, server).await {
        Ok(site) => site,
        Err(refusal) => {
            let Refusal { flaw, page } = *refusal;
            let config = match flaw {
                Some(flaw) => splitter.authority.flawed_server_for(target.host(), flaw),
                None => splitter.authority.server_for(target.host()),
            };
            if let Ok(client) = accept(caller, target, config.ok(), http).await {
                // If the certificate is flawed, the client has gone on in spite of its warning.
                _ = timeout(SETUP_TIMEOUT, refusing::show(client, page)).await;
            }
            return Ok(());
        }
    };
    let state = site.state();
    let (chosen, version) = (state.alpn_protocol().map(<[u8]>::to_vec), state.protocol_version());
    let certificates = bb_engine::listed(state.peer_certificates().unwrap_or_default());
    let version = version.map_or(0, u16::from);
    if let Err(error) =
        inspection.inspect_server_handshake(version, chosen.as_deref(), &certificates)
    {
        return Err(refusing::explain(decided.accepted, caller, error).await);
    }

    // Where functions take the HTTP, each side gets its own best version. Otherwise both have the site's.
    let is_http2 = chosen.as_deref() == Some(tls::HTTP2);
    let has_functions = !decided.chain().functions.is_empty();
    let is_http = !http.is_empty() && chosen.as_ref().is_none_or(|chosen| http.contains(chosen));
    let protocols = if is_http && has_functions { http } else { Vec::from_iter(chosen.clone()) };
    let mut client =
        accept(caller, target, splitter.authority.server_for(target.host()).ok(), protocols)
            .await?;
    let (mut start, mut greeting) = (Vec::new(), Vec::new());
    let is_http = is_http
        || (chosen.is_none()
            && starts_as_http((&mut client, &mut start), (&mut site, &mut greeting)).await?);
    let site = ReadAhead::rewound(greeting, site);

    let handshakes = Some(Handshakes { inspection, site_tls, is_http2 });
    let mut client = ReadAhead::rewound(start, client);
    let outcome = plaintext::serve(decided, handshakes, &mut client, site, is_http).await;
    if matches!(outcome, Err(Error::PeerLost)) {
        // With no `close_notify` the client sees the cut, and a reset could take away bytes before it.
        _ = client.get_mut().get_mut().0.shutdown().await;
    }
    outcome
}

async fn accept(
    caller: Caller,
    target: &Target,
    config: Option<Arc<ServerConfig>>,
    protocols: Vec<Vec<u8>>,
) -> Result<ClientStream, Error> {
    let mut config = Arc::unwrap_or_clone(config.ok_or(Error::TlsFailed)?);
    config.alpn_protocols = protocols;
    let limit = |tls: &mut rustls::ServerConnection| tls.set_buffer_limit(Some(WRITE_LEN));
    let accepting = TlsAcceptor::from(Arc::new(config))
        .accept_with(Renaming::new(ReadAhead::buffering(caller.into_stream()), target), limit);
    timeout(SETUP_TIMEOUT, accepting).await.ok().and_then(Result::ok).ok_or(Error::ClientRefused)
}

/// Whether a connection with no ALPN is HTTP. Only the first bytes tell, and they may be the site's.
/// Each side comes with the place for the bytes that are read of it.
async fn starts_as_http(
    (client, start): (&mut ClientStream, &mut Vec<u8>),
    (site, greeting): (&mut SiteStream, &mut Vec<u8>),
) -> Result<bool, Error> {
    tokio::select! {
        first_bytes = timeout(SETUP_TIMEOUT, read_first_bytes(client, start)) => {
            Ok(matches!(first_bytes, Ok(Ok(FirstBytes::Http(_)))))
        }
        read = site.read_buf(greeting) => read.map(|_| false).map_err(|_| Error::PeerLost),
    }
}
