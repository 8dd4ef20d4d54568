//! TLS streams that a network's middlebox can inspect without reading them.
//!
//! A [`Client`] connects through a middlebox (`bb-mbox`), and gives a [`Stream`] that is
//! `AsyncRead + AsyncWrite`. The connection is real TLS from end to end. Beside it travel tags, from
//! which the middlebox learns where the keywords of its signed rules occur, and no other text. It
//! may ask for more under locks that only such keywords open: see [`Client::on_ask`].
//!
//! ```no_run
//! use blindbox::{Client, Error, PublicKey, Trust, rustls};
//! use tokio::io::{AsyncReadExt, AsyncWriteExt};
//!
//! # async fn fetch(tls: rustls::ClientConfig) -> Result<(), Box<dyn std::error::Error>> {
//! let trust = Trust::new(PublicKey::load("signing.pub".as_ref())?, "default");
//! let client = Client::new(trust, tls);
//! let mut stream = client.connect("127.0.0.1:8440", "example.com", 443).await?;
//! stream.write_all(b"GET / HTTP/1.1\r\nHost: example.com\r\nConnection: close\r\n\r\n").await?;
//!
//! let mut reply = Vec::new();
//! if let Err(error) = stream.read_to_end(&mut reply).await {
//!     match Error::find(&error) {
//!         Some(Error::Blocked(block)) => println!("blocked, with reference {}", block.reference),
//!         _ => return Err(error.into()),
//!     }
//! }
//! # Ok(()) }
//! ```
//!
//! A server that runs BlindBox too uses [`Server`]. Each endpoint then checks the other's tags.
//!
//! ```no_run
//! # use blindbox::{Server, Trust, rustls};
//! # async fn serve(trust: Trust, tls: rustls::ServerConfig) -> std::io::Result<()> {
//! let server = Server::new(trust, tls, 8443);
//! let listener = tokio::net::TcpListener::bind("127.0.0.1:8443").await?;
//! loop {
//!     let (socket, _) = listener.accept().await?;
//!     socket.set_nodelay(true)?;
//!     let server = server.clone();
//!     tokio::spawn(async move {
//!         let (mut input, mut output) = tokio::io::split(server.accept(socket).await?);
//!         tokio::io::copy(&mut input, &mut output).await?;
//!         tokio::io::AsyncWriteExt::shutdown(&mut output).await
//!     });
//! }
//! # }
//! ```
//!
//! The first connection *prepares* the secret rules, which sends about 8 kB for each rule, and fetches the
//! public ones, which the endpoint runs itself. Later connections reuse both. To keep them over a restart, give [`Preparations`] a [`DirStore`], or a
//! [`Store`] of your own.
//!
//! The protocol has no proof and no outside audit.

#[cfg(unix)]
mod key_agent;

pub use bb_address::{Destination, DeviceId, EnrolledDevice, InvalidAddress, InvalidHost, Target};
pub use bb_https::{
    AskKind, Asked, Block, BlockCause, Budget, Client, Delivery, Details, Device, DirStore, Error,
    Evidence, Interruption, MemoryStore, Mode, Monitor, Preparations, Progress, PublicRule,
    PublicRules, Readiness, Reason, Reported, RulesInForce, Server, Store, StoreKey, Stream,
    Welcome,
};
pub use bb_manifest::{
    Buffer, Category, Direction, Field, Invitation, KeyError, ManifestError, Operator, Previewing,
    Privacy, Profile, PublicKey, SecretKey, Signing, Timestamp, Trust,
};
pub use bb_net::Transport;
#[cfg(unix)]
pub use key_agent::{EspAssociation, KeyAgent};
/// The version of rustls whose configurations [`Client`] and [`Server`] take.
pub use rustls;
