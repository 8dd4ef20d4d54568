//! TLS for a host with a hyphen at a label's edge, such as `blog-.example.com`.
//!
//! rustls refuses such a name, as client and as server. So it is given a [stand-in](bb_address::Target::tls_name),
//! and the true name is put back in the two places where a peer would notice: on the wire, and in the hash of
//! the handshake. Only a wildcard certificate covers both names, and public authorities issue no other for such a host.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::{Arc, LazyLock};
use std::task::{Context, Poll, ready};

use bb_address::{Target, replace_at_label_edges};
use rustls::crypto::hash::{self, Hash, HashAlgorithm, Output};
use rustls::crypto::{CipherSuiteCommon, CryptoProvider, aws_lc_rs};
use rustls::{SupportedCipherSuite, Tls12CipherSuite, Tls13CipherSuite};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

/// The provider for a connection to or for `target`. Such a host's connections must not be resumed.
pub fn provider_for(target: &Target) -> Arc<CryptoProvider> {
    static RESTORING: LazyLock<Arc<CryptoProvider>> = LazyLock::new(|| {
        let usual = aws_lc_rs::default_provider();
        let cipher_suites = usual.cipher_suites.iter().map(restoring_suite).collect();
        CryptoProvider { cipher_suites, ..usual }.into()
    });
    if target.has_edge_hyphen() { RESTORING.clone() } else { aws_lc_rs::default_provider().into() }
}

/// Puts the true name back in any hello within `bytes`.
pub fn restore(bytes: &mut [u8]) {
    replace_in_server_names(bytes, b'_', b'-');
}

/// The stream under TLS. It gives the stand-in in a hello that is read, and the true name in one that is written.
pub struct Renaming<T> {
    io: T,
    is_active: bool,
}

impl<T> Renaming<T> {
    /// Wraps a stream to or for `target`. It changes nothing unless the host needs a stand-in.
    pub fn new(io: T, target: &Target) -> Self {
        Self { io, is_active: target.has_edge_hyphen() }
    }
}

/// Finds the extension of RFC 6066, section 3, by its type and its three lengths.
fn replace_in_server_names(bytes: &mut [u8], from: u8, to: u8) {
    const HEADER_LEN: usize = 9;
    for at in 0..bytes.len() {
        if let [0, 0, a, b, c, d, 0, 0, len, ..] = bytes[at..]
            && [[a, b], [c, d]].map(u16::from_be_bytes) == [5, 3].map(|more| u16::from(len) + more)
            && let Some(name) = bytes[at + HEADER_LEN..].get_mut(..len.into())
        {
            replace_at_label_edges(name, from, to);
        }
    }
}

/// Runs once for each suite, so that what it leaks is bounded.
fn restoring_suite(suite: &SupportedCipherSuite) -> SupportedCipherSuite {
    let common = |usual: &CipherSuiteCommon| CipherSuiteCommon {
        hash_provider: Box::leak(Box::new(RestoringHash(usual.hash_provider))),
        ..*usual
    };
    match *suite {
        SupportedCipherSuite::Tls12(usual) => {
            SupportedCipherSuite::Tls12(Box::leak(Box::new(Tls12CipherSuite {
                common: common(&usual.common),
                ..*usual
            })))
        }
        SupportedCipherSuite::Tls13(usual) => {
            SupportedCipherSuite::Tls13(Box::leak(Box::new(Tls13CipherSuite {
                common: common(&usual.common),
                ..*usual
            })))
        }
    }
}

struct RestoringHash(&'static dyn Hash);

struct RestoringContext(Box<dyn hash::Context>);

impl Hash for RestoringHash {
    fn start(&self) -> Box<dyn hash::Context> {
        Box::new(RestoringContext(self.0.start()))
    }

    fn hash(&self, data: &[u8]) -> Output {
        let mut context = self.start();
        context.update(data);
        context.finish()
    }

    fn output_len(&self) -> usize {
        self.0.output_len()
    }

    fn algorithm(&self) -> HashAlgorithm {
        self.0.algorithm()
    }
}

impl hash::Context for RestoringContext {
    fn fork_finish(&self) -> Output {
        self.0.fork_finish()
    }

    fn fork(&self) -> Box<dyn hash::Context> {
        Box::new(Self(self.0.fork()))
    }

    fn finish(self: Box<Self>) -> Output {
        self.0.finish()
    }

    fn update(&mut self, messages: &[u8]) {
        let mut messages = messages.to_vec();
        restore(&mut messages);
        self.0.update(&messages);
    }
}

impl<T: AsyncRead + Unpin> AsyncRead for Renaming<T> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let start = buffer.filled().len();
        ready!(Pin::new(&mut self.io).poll_read(cx, buffer))?;
        if self.is_active {
            replace_in_server_names(&mut buffer.filled_mut()[start..], b'-', b'_');
        }
        Poll::Ready(Ok(()))
    }
}

impl<T: AsyncWrite + Unpin> AsyncWrite for Renaming<T> {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        parts: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        if !self.is_active {
            return Pin::new(&mut self.io).poll_write_vectored(cx, parts);
        }
        let mut bytes =
            parts.iter().find(|part| !part.is_empty()).map_or(Vec::new(), |part| part.to_vec());
        restore(&mut bytes);
        Pin::new(&mut self.io).poll_write(cx, &bytes)
    }

    fn is_write_vectored(&self) -> bool {
        self.io.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_shutdown(cx)
    }
}
