//! Length-prefixed messages between a middlebox and a user's program, in TLS as on a link.

use std::convert::Infallible;
use std::io;

use bb_files::frames;
use bb_manifest::{Middlebox, PublicKey, SecretKey};
use bytes::BytesMut;
use futures_util::StreamExt;
use rustls::pki_types::ServerName;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::sync::mpsc::Receiver;
use tokio::time::timeout;
use tokio_rustls::{TlsAcceptor, TlsConnector};
use tokio_util::codec::{FramedRead, LengthDelimitedCodec};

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
    output.write_all(&frames::encode(message)).await?;
    output.flush().await
}

/// A stream that is read a message at a time.
pub type Framed<T> = FramedRead<T, LengthDelimitedCodec>;

/// Reads `io` as messages of up to `max_len` bytes.
pub fn framed<T: AsyncRead>(io: T, max_len: usize) -> Framed<T> {
    FramedRead::with_capacity(io, frames::codec(max_len), 0)
}

/// Waits for the next message. The end of the stream is an error.
pub async fn receive(input: &mut Framed<impl AsyncRead + Unpin>) -> io::Result<BytesMut> {
    let message = input.next().await.ok_or(io::ErrorKind::UnexpectedEof)??;
    // With a new buffer for each message, the codec reserves its length and it is read in place.
    // An idle connection then holds no memory either.
    *input.read_buffer_mut() = input.read_buffer()[..].into();
    Ok(message)
}

/// Sends what comes from `outgoing`, and passes each message received to `handle`, until a failure.
pub async fn exchange(
    io: impl Transport,
    mut outgoing: Receiver<Vec<u8>>,
    max_len: usize,
    mut handle: impl FnMut(&[u8]) -> io::Result<()>,
) -> io::Error {
    let (input, mut output) = tokio::io::split(io);
    let reading = async {
        let mut input = framed(input, max_len);
        loop {
            handle(&receive(&mut input).await?)?;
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
