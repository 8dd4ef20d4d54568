//! A connection that the router has diverted: a link, plain HTTP, or TLS that avoids BlindBox.

use std::io::Cursor;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use bb_decrypt::tls::{Handshake, Hello, Message};
use bb_https::limits::{QUIET, SETUP_TIMEOUT};
use bb_https::{ALPN, Error, Generation, Judge, Mode, Network, Quiet, Reason, Target};
use bb_manifest::{Direction, Timestamp};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::{Instant, sleep, timeout};

use crate::Bypass;
use crate::connection::Connection;
use crate::pass_through::{self, NameCheck};

const CHUNK: usize = 16 << 10;

pub async fn serve(
    connection: &Arc<Connection>,
    mut socket: TcpStream,
    original: SocketAddr,
) -> Result<(), Error> {
    let mut start = Vec::new();
    let hello = timeout(SETUP_TIMEOUT, read_hello(&mut socket, &mut start)).await;
    let hello = hello.map_err(|_| Reason::PeerLost)??;
    let (reader, writer) = socket.into_split();
    let client = tokio::io::join(Cursor::new(start).chain(reader), writer);
    if hello.as_ref().is_some_and(|hello| hello.first_protocol.as_deref() == Some(ALPN)) {
        return connection.serve_link(client).await;
    }

    let named = hello.as_ref().and_then(|hello| pass_through::named(hello, original.port()));
    let target =
        named.map_or_else(|| Target::new(&original.ip().to_string(), original.port()), Ok)?;
    if connection.mode(&target) == Mode::Paired {
        return Err(Reason::OnlyPaired.into());
    }
    let latest = connection.latest();
    if latest.middlebox.manifest().expires <= Timestamp::now() {
        return Err(Reason::ManifestRefused.into());
    }
    let mode = if hello.is_some() { Mode::PassThrough } else { Mode::Cleartext };
    let is_exempt = hello.is_some() && latest.policy.passes_through(&target);
    if is_exempt {
        connection.note("pass_through", false)?;
    } else if hello.is_some() {
        let is_blocked = latest.policy.bypass == Bypass::Block;
        connection.logs().metrics.count_bypass(is_blocked);
        connection.note("bypass", is_blocked)?;
        if is_blocked {
            return Ok(());
        }
    }
    drop(latest);

    let server = connection.connect(&target, (mode, Generation::Current), is_exempt).await?;
    let judging = connection.clone();
    let judge = tokio::task::spawn_blocking(move || judging.judge(mode, Generation::Current));
    let mut judge = judge.await.map_err(|_| Reason::Limit)??;
    if is_exempt {
        judge = Box::new(NameCheck::new(target, judge));
    }
    relay(connection, client, server, judge).await
}

/// Reads into `start` until there is a ClientHello, or it is plain that this is not TLS.
async fn read_hello(socket: &mut TcpStream, start: &mut Vec<u8>) -> Result<Option<Hello>, Reason> {
    let (mut handshake, mut messages) = (Handshake::default(), Vec::new());
    while messages.is_empty() {
        let seen = start.len();
        start.reserve(2048);
        socket.read_buf(start).await.ok().filter(|&len| len > 0).ok_or(Reason::PeerLost)?;
        if !Handshake::starts_with(start[0]) {
            return Ok(None);
        }
        handshake
            .read(Direction::ToServer, &start[seen..], &mut messages)
            .map_err(|_| Reason::Protocol)?;
    }
    match messages.swap_remove(0) {
        Message::Hello(hello) if !hello.is_servers => Ok(Some(hello)),
        _ => Err(Reason::Protocol),
    }
}

/// Passes on what the judge has seen and not objected to.
async fn relay(
    connection: &Connection,
    client: impl AsyncRead + AsyncWrite,
    mut server: TcpStream,
    judge: Box<dyn Judge>,
) -> Result<(), Error> {
    let state = Mutex::new((judge, Instant::now()));
    let state = || state.lock().unwrap_or_else(PoisonError::into_inner);
    let inspect = |direction, bytes: &[u8]| {
        let (judge, last_moved) = &mut *state();
        *last_moved = Instant::now();
        judge.carry(direction, bytes, bytes.is_empty())
    };
    let dismissal = async {
        let quiet = |time: Duration| Quiet { time, is_between_messages: false };
        while !connection.dismisses(quiet({ state().1 }.elapsed())) {
            sleep(QUIET).await;
        }
    };
    let ((from_client, to_client), (from_server, to_server)) =
        (tokio::io::split(client), server.split());
    let both = async {
        tokio::try_join!(
            copy(from_client, to_server, |bytes| inspect(Direction::ToServer, bytes)),
            copy(from_server, to_client, |bytes| inspect(Direction::ToClient, bytes)),
        )
    };
    let outcome = tokio::select! {
        outcome = both => outcome.map(drop),
        () = dismissal => Err(Reason::Dismissed.into()),
    };
    if outcome.is_err() {
        state().0.cut();
    }
    outcome
}

async fn copy(
    mut from: impl AsyncRead + Unpin,
    mut to: impl AsyncWrite + Unpin,
    inspect: impl Fn(&[u8]) -> Result<(), Error>,
) -> Result<(), Error> {
    let mut buffer = vec![0; CHUNK];
    loop {
        let len = from.read(&mut buffer).await.map_err(|_| Reason::PeerLost)?;
        inspect(&buffer[..len])?;
        if len == 0 {
            return Ok(to.shutdown().await.map_err(|_| Reason::PeerLost)?);
        }
        to.write_all(&buffer[..len]).await.map_err(|_| Reason::PeerLost)?;
    }
}
