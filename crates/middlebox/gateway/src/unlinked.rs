//! A connection that may not be a link: one that the router has diverted, or that comes from a program
//! which has the gateway as its HTTP proxy.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use bb_address::Target;
use bb_classifier::{Facts, Protocol, Treatment, Via};
use bb_decrypt::tls::Handshake;
use bb_https::limits::SETUP_TIMEOUT;
use bb_https::{ALPN, OLD_ALPN};
use bb_inspector::{Bypass, Decision, Error, FirstBytes, Inspection, SILENCE};
use bb_manifest::Reading;
use bb_net::ReadAhead;
use bb_page::Page;
use bb_web::{LocalSocket, tunnel};
use hyper::StatusCode;
use hyper::http::uri::Uri;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use tokio::time::{Instant, sleep_until, timeout};

use crate::accepted::{Accepted, Decided};
use crate::caller::Caller;
use crate::dialling::Server;
use crate::{Deployment, link, plaintext, refusing, relay, split};

/// How HTTP/2 with no TLS starts. The classifier takes it for another protocol, but the rules decode it.
const HTTP2_PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n";

pub async fn receive(accepted: &Arc<Accepted>, socket: TcpStream) -> Result<(), Error> {
    let caller = Caller { socket, start: Vec::new() };
    if let Some(diversion) = &accepted.connection.diversion {
        let dialled = Target::from(diversion.original);
        return Box::pin(serve(accepted, caller, dialled, Via::Inline)).await;
    }
    // A client at an address that is not admitted can prove its device only on a link.
    if accepted.deployment.settings.has_lines() && accepted.connection.is_admitted {
        let mut first = [0];
        let peeked = timeout(SETUP_TIMEOUT, caller.socket.peek(&mut first)).await;
        peeked.ok().and_then(Result::ok).ok_or(Error::PeerLost)?;
        if !Handshake::starts_with(first[0]) {
            return Box::pin(serve_as_proxy(accepted, caller)).await;
        }
    }
    link::serve(accepted, caller.socket).await
}

async fn serve_as_proxy(accepted: &Arc<Accepted>, mut caller: Caller) -> Result<(), Error> {
    let bad_request =
        |cause: &str| Page::of_gateway(StatusCode::BAD_REQUEST, "The request is not valid", cause);
    let FirstBytes::Http(head) = caller.first_bytes().await? else {
        return Err(Error::Protocol);
    };
    // The path may have bytes that a `Uri` refuses.
    let origin = head
        .target
        .match_indices(['/', '?'])
        .nth(2)
        .map_or(&head.target[..], |(at, _)| &head.target[..at]);
    let address = origin.parse().ok().filter(|address: &Uri| address.scheme_str() == Some("http"));
    if let Some(target) = address
        .and_then(|address| Target::new(address.host()?, address.port_u16().unwrap_or(80)).ok())
    {
        let facts = accepted.connection.facts(target, Via::Proxy, Protocol::Http);
        let decided = match classify(accepted, facts).await {
            Ok(decided) => decided,
            Err(error) => return Err(refusing::explain(accepted, caller, error).await),
        };
        let server = match connect(&decided).await {
            Ok(server) => server,
            Err(error) => return Err(refusing::explain(accepted, caller, error).await),
        };
        return plaintext::forward(&decided, caller.into_stream(), server).await;
    }
    let target = head.target.parse().ok().filter(|_| head.method == "CONNECT");
    let reply = tunnel::reply(target.as_ref(), bad_request);
    caller.socket.write_all(&reply).await.map_err(|_| Error::PeerLost)?;
    caller.start.drain(..head.len);
    let Some(target) = target else { return Ok(()) };
    serve(accepted, caller, target, Via::Proxy).await
}

/// `dialled` is where the client has connected to, or asked for.
async fn serve(
    accepted: &Arc<Accepted>,
    mut caller: Caller,
    dialled: Target,
    via: Via,
) -> Result<(), Error> {
    if timeout(SILENCE, caller.speaks()).await.is_err() {
        let facts = accepted.connection.facts(dialled.clone(), via, Protocol::Silent);
        if let Some((decided, server)) = await_greeting(accepted, &caller, facts).await? {
            return relay_connection(&decided, caller, server, FirstBytes::Other, None).await;
        }
    }
    let first_bytes = caller.first_bytes().await?;
    if matches!(&first_bytes, FirstBytes::Tls(hello, _) if via == Via::Inline && hello.protocols.iter().any(|name| name == ALPN || name == OLD_ALPN))
    {
        return link::serve(accepted, ReadAhead::rewound(caller.start, caller.socket)).await;
    }
    let named = first_bytes.named(dialled.port())?;
    let chosen = dialled.host().parse::<IpAddr>().ok();
    if chosen.is_none() && named.as_ref().is_some_and(|named| *named != dialled) {
        accepted.connection.aim_at(&dialled);
        return Err(Error::WrongName);
    }
    let mut facts =
        accepted.connection.facts(named.clone().unwrap_or(dialled), via, first_bytes.protocol());
    facts.server = chosen;
    first_bytes.add_to(&mut facts);

    let decided = match classify(accepted, facts).await {
        Ok(decided) => decided,
        Err(error) => return Err(refusing::explain(accepted, caller, error).await),
    };
    let decision = decided.decision;
    let is_tls = decision.facts.protocol == Protocol::Tls;
    if decision.line.treatment == Treatment::Blind && is_tls && !is_exempt(&decided) {
        let is_blocked = accepted.connection.latest().policy.bypass == Bypass::Block;
        accepted.connection.logs().metrics.count_bypass(is_blocked);
        accepted.connection.note("bypass", None, is_blocked)?;
        if is_blocked {
            return Ok(());
        }
    }
    let server = match connect(&decided).await {
        Ok(server) => server,
        Err(error) => return Err(refusing::explain(accepted, caller, error).await),
    };
    if is_tls && decision.line.treatment == Treatment::Split {
        return split::serve(&decided, caller, first_bytes, server).await;
    }
    relay_connection(&decided, caller, server, first_bytes, named.filter(|_| is_tls)).await
}

/// Connects a silent client to its server, if that is allowed and the server speaks first. Returns `None` if
/// the client speaks first, so that staying silent a while gains nothing.
async fn await_greeting<'a>(
    accepted: &'a Arc<Accepted>,
    caller: &Caller,
    facts: Facts,
) -> Result<Option<(Decided<'a>, LocalSocket)>, Error> {
    // Or a client that needs an identity could make the gateway connect for it.
    if accepted.connection.check_identity().is_err() {
        return Ok(None);
    }
    let deployment = accepted.gateway.deployment();
    let decision = accepted.decide(&deployment, facts).await?;
    let is_relayed = matches!(decision.line.treatment, Treatment::Metadata | Treatment::Pass)
        || decision.passes_as_other_protocol();
    let deadline = Instant::now() + SETUP_TIMEOUT;
    // In some protocols both sides stay silent for long, as in a pool of idle connections.
    let max_wait = match decision.passes_as_other_protocol() {
        true => accepted.connection.latest().policy.idle_timeout,
        false => SETUP_TIMEOUT,
    };
    let greeting = async {
        if is_relayed
            && let Ok((socket, server)) = accepted.connect(&decision, false).await
            && matches!(timeout(max_wait, socket.peek(&mut [0])).await, Ok(Ok(1..)))
        {
            return Some((socket, server));
        }
        sleep_until(deadline).await;
        None
    };
    let greeted = tokio::select! {
        biased;
        () = caller.speaks() => return Ok(None),
        greeted = greeting => greeted,
    };
    let decided = adopt(accepted, decision, deployment)?;
    let (socket, server) = greeted.ok_or(Error::TimedOut)?;
    let server = establish(&decided, socket, server);
    Ok(Some((decided, server)))
}

async fn classify(accepted: &Arc<Accepted>, facts: Facts) -> Result<Decided<'_>, Error> {
    accepted.connection.aim_at(&facts.target);
    let deployment = accepted.gateway.deployment();
    adopt(accepted, accepted.decide(&deployment, facts).await?, deployment)
}

fn adopt(
    accepted: &Arc<Accepted>,
    decision: Decision,
    deployment: Arc<Deployment>,
) -> Result<Decided<'_>, Error> {
    let decision = accepted.connection.adopt_unlinked(decision)?;
    if decision.line.treatment == Treatment::SharedKeys {
        return Err(accepted.connection.refuse_path());
    }
    Ok(Decided { accepted, decision, deployment })
}

/// Whether the connection is a program's own TLS, to a host for which blind mode allows that.
fn is_exempt(Decided { accepted, decision, .. }: &Decided<'_>) -> bool {
    (decision.line.treatment, decision.facts.protocol) == (Treatment::Blind, Protocol::Tls)
        && accepted.connection.latest().policy.passes_through(&decision.facts.target)
}

async fn connect(decided: &Decided<'_>) -> Result<LocalSocket, Error> {
    let is_exempt = is_exempt(decided);
    if is_exempt {
        decided.accepted.connection.note("pass_through", None, false)?;
    }
    let (socket, server) = decided.accepted.connect(decided.decision, is_exempt).await?;
    Ok(establish(decided, socket, server))
}

/// Records that `server` has been reached.
fn establish(decided: &Decided<'_>, socket: TcpStream, server: Server) -> LocalSocket {
    let mode = match (decided.decision.line.treatment, decided.decision.facts.protocol) {
        (Treatment::Blind, Protocol::Tls) => bb_https::Mode::PassThrough.to_string(),
        (Treatment::Blind, _) => bb_https::Mode::Cleartext.to_string(),
        (other, _) => other.to_string(),
    };
    decided.accepted.establish(server, mode);
    LocalSocket::new(socket, Duration::ZERO)
}

/// Relays a connection whose TLS, if it has any, stays closed. With a `name`, it must be TLS for that.
async fn relay_connection(
    decided: &Decided<'_>,
    caller: Caller,
    server: LocalSocket,
    first_bytes: FirstBytes,
    name: Option<Target>,
) -> Result<(), Error> {
    let Decided { accepted, decision, .. } = decided;
    if ![Protocol::Tls, Protocol::Http].contains(&decision.facts.protocol) && decision.runs_rules()
    {
        accepted.connection.inspect_dialled_host()?;
    }
    if decision.passes_as_other_protocol() && !caller.start.starts_with(HTTP2_PREFACE) {
        accepted.connection.note("bypass.other_protocol", None, false)?;
    }
    let client = &mut caller.into_stream();
    if decision.line.treatment == Treatment::Split {
        let is_http = decision.facts.protocol == Protocol::Http;
        return plaintext::serve(decided, None, client, server, is_http).await;
    }
    plaintext::index_rules(decided).await;
    let inspection = Inspection::new(&accepted.connection, decision, name).after(first_bytes);
    let is_http = decision.facts.protocol == Protocol::Http;
    relay::run(accepted, client, server, inspection, Reading::Strict, is_http).await
}
