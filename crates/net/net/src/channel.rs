//! Length-prefixed messages between a middlebox and a user's program, in TLS as on a link.

use std::convert::Infallible;
use std::io;

use bb_manifest::{Middlebox, PublicKey, SecretKey};
use rustls::pki_types::ServerName;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;
use tokio::sync::mpsc::Receiver;
use tokio::time::timeout;
use tokio_rustls::{TlsAcceptor, TlsConnector};

use crate::raw_keys::{self, ClientKey};
use crate::{HANDSHAKE_TIMEOUT, Transport};

/// Connects to `HOST:PORT` for the protocol `alpn`. The caller must check the middlebox's key.
pub async fn connect(
    address: &str,
    alpn: &[u8],
) -> io::Result<(impl Transport + use<>, PublicKey<Middlebox>)> {
    let config = raw_keys::connecting(None, &[alpn]);
    let name = ServerName::from(std::net::Ipv4Addr::UNSPECIFIED);
    let handshake = TlsConnector::from(config).connect(name, super::dial(address).await?);
    let stream = timeout(HANDSHAKE_TIMEOUT, handshake).await??;
    let key =
        stream.get_ref().1.peer_certificates().and_then(|keys| PublicKey::from_spki(keys.first()?));
    Ok((stream, key.ok_or_else(|| io::Error::other("it has proved no key"))?))
}

/// Accepts a channel for the protocol `alpn`, as the middlebox that proves `key`.
pub async fn accept(
    socket: TcpStream,
    key: &SecretKey<Middlebox>,
    alpn: &[u8],
) -> io::Result<impl Transport + use<>> {
    let config = raw_keys::accepting(key, ClientKey::None, &[alpn]);
    super::tune(&socket);
    timeout(HANDSHAKE_TIMEOUT, TlsAcceptor::from(config).accept(socket)).await?
}

/// Sends a message.
pub async fn send(output: &mut (impl AsyncWrite + Unpin), message: &[u8]) -> io::Result<()> {
    output.write_all(&[&(message.len() as u32).to_be_bytes(), message].concat()).await?;
    output.flush().await
}

/// Waits for a message of up to `most` bytes.
pub async fn receive(input: &mut (impl AsyncRead + Unpin), most: usize) -> io::Result<Vec<u8>> {
    let len = Some(input.read_u32().await? as usize).filter(|&len| len <= most);
    let mut message = vec![0; len.ok_or_else(|| io::Error::other("a message is too long"))?];
    input.read_exact(&mut message).await.map(|_| message)
}

/// Sends what comes from `outgoing`, and passes each message received to `handle`, until a failure.
pub async fn exchange(
    io: impl Transport,
    mut outgoing: Receiver<Vec<u8>>,
    most: usize,
    mut handle: impl FnMut(&[u8]) -> io::Result<()>,
) -> io::Error {
    let (input, mut output) = tokio::io::split(io);
    let reading = async {
        let mut input = BufReader::with_capacity(1024, input);
        loop {
            handle(&receive(&mut input, most).await?)?;
        }
    };
    let writing = async {
        loop {
            send(&mut output, &outgoing.recv().await.ok_or(io::ErrorKind::BrokenPipe)?).await?;
        }
    };
    let Err(error): io::Result<Infallible> = tokio::select! {
        failed = reading => failed,
        failed = writing => failed,
    };
    error
}
