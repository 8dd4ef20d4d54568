//! A connection that may not be a link: one that the router has diverted, or that comes from a program
//! which has the gateway as its HTTP proxy.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use bb_classifier::{Facts, Protocol, Treatment, Via};
use bb_decrypt::tls::Handshake;
use bb_https::limits::SETUP_TIMEOUT;
use bb_https::{ALPN, Error, OLD_ALPN, ReadAhead, Reason, Target};
use bb_manifest::Timestamp;
use bb_web::tunnel;
use bb_web::{LocalSocket, Page};
use hyper::StatusCode;
use hyper::http::uri::Uri;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use tokio::time::{Instant, sleep_until, timeout};

use crate::connection::{Connection, Server};
use crate::decision::Decision;
use crate::opening::{Opening, SILENCE};
use crate::pass_through::NameCheck;
use crate::stages::Stages;
use crate::{Bypass, analysis, plaintext, relay, split};

/// For a client's last bytes, so that closing does not reset away the end of its reply.
const DRAIN: Duration = Duration::from_secs(5);

/// How HTTP/2 with no TLS starts. The classifier takes it for another protocol, but the rules decode it.
const HTTP2_PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n";

/// A client, and what has been read of it.
pub struct Caller {
    socket: TcpStream,
    pub start: Vec<u8>,
}

impl Caller {
    pub fn into_stream(self) -> ReadAhead<LocalSocket> {
        ReadAhead::rewound(self.start, LocalSocket::new(self.socket, DRAIN))
    }

    async fn opening(&mut self) -> Result<Opening, Reason> {
        let reading = Opening::read(&mut self.socket, &mut self.start);
        timeout(SETUP_TIMEOUT, reading).await.map_err(|_| Reason::PeerLost)?
    }

    /// Ready once it has sent something, or gone.
    async fn speaks(&self) {
        if self.start.is_empty() {
            _ = self.socket.peek(&mut [0]).await;
        }
    }
}

pub async fn receive(connection: &Arc<Connection>, socket: TcpStream) -> Result<(), Error> {
    let caller = Caller { socket, start: Vec::new() };
    if let Some(diversion) = &connection.diversion {
        let dialled = Target::from(diversion.original);
        return Box::pin(serve(connection, caller, dialled, Via::Inline)).await;
    }
    if connection.deployment.steering.has_lines() {
        let mut first = [0];
        let peeked = timeout(SETUP_TIMEOUT, caller.socket.peek(&mut first)).await;
        peeked.ok().and_then(Result::ok).ok_or(Reason::PeerLost)?;
        if !Handshake::starts_with(first[0]) {
            return Box::pin(serve_as_proxy(connection, caller)).await;
        }
    }
    connection.serve_link(caller.socket).await
}

async fn serve_as_proxy(connection: &Arc<Connection>, mut caller: Caller) -> Result<(), Error> {
    let bad_request =
        |cause: &str| Page::of_gateway(StatusCode::BAD_REQUEST, "The request is not valid", cause);
    let Opening::Http(head) = caller.opening().await? else { return Err(Reason::Protocol.into()) };
    let address =
        head.target.parse().ok().filter(|address: &Uri| address.scheme_str() == Some("http"));
    if let Some(target) = address
        .and_then(|address| Target::new(address.host()?, address.port_u16().unwrap_or(80)).ok())
    {
        let decision =
            classify(connection, connection.facts(target, Via::Proxy, Protocol::Http)).await?;
        let server = connect(connection, decision).await?;
        return plaintext::forward(connection, decision, caller.into_stream(), server).await;
    }
    let target = head.target.parse().ok().filter(|_| head.method == "CONNECT");
    let reply = tunnel::reply(target.as_ref(), bad_request);
    caller.socket.write_all(&reply).await.map_err(|_| Reason::PeerLost)?;
    caller.start.drain(..head.len);
    let Some(target) = target else { return Ok(()) };
    serve(connection, caller, target, Via::Proxy).await
}

/// `dialled` is where the client has connected to, or asked for.
async fn serve(
    connection: &Arc<Connection>,
    mut caller: Caller,
    dialled: Target,
    via: Via,
) -> Result<(), Error> {
    if timeout(SILENCE, caller.speaks()).await.is_err() {
        let facts = connection.facts(dialled.clone(), via, Protocol::Silent);
        if let Some((decision, server)) = hear_server(connection, &caller, facts).await? {
            return carry(connection, decision, caller, server, None).await;
        }
    }
    let opening = caller.opening().await?;
    if matches!(&opening, Opening::Tls(hello) if via == Via::Inline && hello.protocols.iter().any(|name| name == ALPN || name == OLD_ALPN))
    {
        return connection.serve_link(ReadAhead::rewound(caller.start, caller.socket)).await;
    }
    let (named, chosen) = (opening.named(dialled.port())?, dialled.host().parse::<IpAddr>().ok());
    if chosen.is_none() && named.as_ref().is_some_and(|named| *named != dialled) {
        connection.aim_at(&dialled);
        return Err(Reason::WrongName.into());
    }
    let mut facts = connection.facts(named.clone().unwrap_or(dialled), via, opening.protocol());
    facts.server = chosen;
    if let Opening::Tls(hello) = &opening {
        analysis::learn(&mut facts, hello);
    }

    let decision = classify(connection, facts).await?;
    if decision.line.treatment == Treatment::Blind
        && matches!(opening, Opening::Tls(_))
        && !is_exempt(connection, decision)
    {
        let is_blocked = connection.latest().policy.bypass == Bypass::Block;
        connection.logs().metrics.count_bypass(is_blocked);
        connection.note("bypass", None, is_blocked)?;
        if is_blocked {
            return Ok(());
        }
    }
    let server = connect(connection, decision).await?;
    match opening {
        Opening::Tls(hello) if decision.line.treatment == Treatment::Split => {
            split::serve(connection, decision, (caller, &hello), server).await
        }
        Opening::Tls(_) => {
            carry(connection, decision, caller, server, named.map(NameCheck::new)).await
        }
        _ => carry(connection, decision, caller, server, None).await,
    }
}

/// For a client that says nothing: its server, if that may be reached and speaks first. Otherwise it
/// waits for the client, so that staying silent a while gains nothing.
async fn hear_server<'a>(
    connection: &'a Connection,
    caller: &Caller,
    facts: Facts,
) -> Result<Option<(&'a Decision, LocalSocket)>, Error> {
    let decision = connection.decide(facts).await?;
    let is_relayed = matches!(decision.line.treatment, Treatment::Metadata | Treatment::Pass)
        || decision.passes_as_other_protocol();
    let deadline = Instant::now() + SETUP_TIMEOUT;
    // In some protocols both sides stay silent for long, as in a pool of idle connections.
    let patience = match decision.passes_as_other_protocol() {
        true => connection.latest().policy.idle_timeout,
        false => SETUP_TIMEOUT,
    };
    let greeting = async {
        if is_relayed
            && let Ok((server, address)) = connection.connect(&decision, false).await
            && matches!(timeout(patience, server.peek(&mut [0])).await, Ok(Ok(1..)))
        {
            return Some((server, address));
        }
        sleep_until(deadline).await;
        None
    };
    let greeted = tokio::select! {
        biased;
        () = caller.speaks() => return Ok(None),
        greeted = greeting => greeted,
    };
    let decision = admit(connection, decision)?;
    let (server, address) = greeted.ok_or(Reason::TimedOut)?;
    Ok(Some((decision, settle(connection, decision, server, address))))
}

async fn classify(connection: &Connection, facts: Facts) -> Result<&Decision, Error> {
    connection.aim_at(&facts.target);
    admit(connection, connection.decide(facts).await?)
}

fn admit(connection: &Connection, decision: Decision) -> Result<&Decision, Error> {
    if connection.aim_at(&decision.facts.target) {
        return Err(Reason::OnlyPaired.into());
    } else if connection.latest().middlebox.manifest().expires <= Timestamp::now() {
        return Err(Reason::ManifestRefused.into());
    }
    let decision = connection.adopt(decision)?;
    if decision.line.treatment == Treatment::SharedKeys {
        return Err(connection.refuse_path());
    }
    Ok(decision)
}

/// Whether it is a program's own TLS, to a host for which blind mode allows that.
fn is_exempt(connection: &Connection, Decision { line, facts, .. }: &Decision) -> bool {
    (line.treatment, facts.protocol) == (Treatment::Blind, Protocol::Tls)
        && connection.latest().policy.passes_through(&facts.target)
}

async fn connect(connection: &Connection, decision: &Decision) -> Result<LocalSocket, Error> {
    let is_exempt = is_exempt(connection, decision);
    if is_exempt {
        connection.note("pass_through", None, false)?;
    }
    let (server, address) = connection.connect(decision, is_exempt).await?;
    Ok(settle(connection, decision, server, address))
}

/// Records that the server at `address` has been reached.
fn settle(
    connection: &Connection,
    decision: &Decision,
    server: TcpStream,
    address: SocketAddr,
) -> LocalSocket {
    let mode = match (decision.line.treatment, decision.facts.protocol) {
        (Treatment::Blind, Protocol::Tls) => bb_https::Mode::PassThrough.to_string(),
        (Treatment::Blind, _) => bb_https::Mode::Cleartext.to_string(),
        (other, _) => other.to_string(),
    };
    connection.settle(Server { address, mode });
    LocalSocket::new(server, Duration::ZERO)
}

/// Carries a connection whose TLS, if it has any, stays closed.
async fn carry(
    connection: &Arc<Connection>,
    decision: &Decision,
    caller: Caller,
    server: LocalSocket,
    name_check: Option<NameCheck>,
) -> Result<(), Error> {
    if decision.passes_as_other_protocol() && !caller.start.starts_with(HTTP2_PREFACE) {
        connection.note("bypass.other_protocol", None, false)?;
    }
    let client = &mut caller.into_stream();
    if decision.line.treatment == Treatment::Split {
        let opened = plaintext::Opened::in_the_clear(connection, decision);
        return opened.serve(client, server, decision.facts.protocol == Protocol::Http).await;
    }
    plaintext::index_rules(connection, decision).await;
    relay::run(connection, client, server, Stages::unopened(connection, decision, name_check)?)
        .await
}
