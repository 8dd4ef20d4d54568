//! The end-to-end TLS connection, as bytes in and bytes out.

use std::io::{BufRead, Write};
use std::sync::Arc;

use bb_address::Target;
use bb_decrypt::tls::TrafficKeys;
use bb_net::edge_hyphens;
use rustls::pki_types::ServerName;
use rustls::{
    ClientConfig, ClientConnection, CommonState, Connection, ServerConfig, ServerConnection,
};

use super::key_catcher::KeyCatcher;
use crate::Error;

pub struct Tls {
    connection: Connection,
    /// The name that a client puts in its hello.
    sent_name: Option<String>,
    /// Whether rustls has been given another name. See [`edge_hyphens`].
    has_stand_in: bool,
    peer_has_closed: bool,
    /// Collects the traffic keys under Protocol III, until they are taken.
    catcher: Option<Arc<KeyCatcher>>,
}

/// What an endpoint's bytes travel in.
pub enum Carrier {
    Tls(Box<Tls>),
    Cleartext { peer_has_closed: bool },
}

impl Tls {
    pub fn client(
        mut config: Arc<ClientConfig>,
        named: &Target,
        escrows: bool,
    ) -> Result<Self, Error> {
        let (name, has_stand_in) = (named.tls_name(), named.has_edge_hyphen());
        if has_stand_in
            && !Arc::ptr_eq(config.crypto_provider(), &edge_hyphens::provider_for(named))
        {
            return Err(Error::InvalidHost(named.host().into()));
        }
        let catcher = escrows.then(|| KeyCatcher::install(&mut Arc::make_mut(&mut config).key_log));
        let is_sent = config.enable_sni && matches!(name, ServerName::DnsName(_));
        let sent_name = is_sent.then(|| named.host().to_owned());
        Ok(Self {
            sent_name,
            has_stand_in,
            ..Self::new(ClientConnection::new(config, name)?.into(), catcher)
        })
    }

    pub fn server(mut config: Arc<ServerConfig>, escrows: bool) -> Result<Self, Error> {
        let catcher = escrows.then(|| KeyCatcher::install(&mut Arc::make_mut(&mut config).key_log));
        Ok(Self::new(ServerConnection::new(config)?.into(), catcher))
    }

    fn new(mut connection: Connection, catcher: Option<Arc<KeyCatcher>>) -> Self {
        // Batches bound what is buffered.
        connection.set_buffer_limit(None);
        Self { connection, sent_name: None, has_stand_in: false, peer_has_closed: false, catcher }
    }

    /// The server name in the client's hello. A server knows it once it has read that.
    pub fn hello_name(&self) -> Option<&str> {
        match &self.connection {
            Connection::Client(_) => self.sent_name.as_deref(),
            Connection::Server(server) => server.server_name(),
        }
    }

    /// Takes the traffic keys. This works only once, after the handshake.
    pub fn take_keys(&mut self) -> Result<TrafficKeys, Error> {
        let keys = self.catcher.take().and_then(|catcher| catcher.take(&self.connection));
        keys.ok_or_else(|| {
            rustls::Error::General(
                "probable cause needs an AES-GCM or ChaCha20 cipher suite".into(),
            )
            .into()
        })
    }

    pub fn state(&self) -> &CommonState {
        &self.connection
    }

    /// Whether a `close_notify` has come.
    pub fn peer_has_closed(&self) -> bool {
        self.peer_has_closed
    }

    /// Decrypts `bytes`, and appends to `text` the plaintext of the records that they complete.
    pub fn receive(&mut self, mut bytes: &[u8], text: &mut Vec<u8>) -> Result<(), Error> {
        if let Some(catcher) = &self.catcher {
            catcher.watch(bytes);
        }
        while !bytes.is_empty() && !self.peer_has_closed {
            let read = self.connection.read_tls(&mut bytes);
            read.map_err(|error| rustls::Error::General(error.to_string()))?;
            self.peer_has_closed = self.connection.process_new_packets()?.peer_has_closed();
            let mut reader = self.connection.reader();
            while let Ok(chunk @ [_, ..]) = reader.fill_buf() {
                let len = chunk.len();
                text.extend_from_slice(chunk);
                reader.consume(len);
            }
        }
        Ok(())
    }

    /// The records for `text`, after any that TLS itself has to send.
    pub fn send(&mut self, text: &[u8], close: bool) -> Result<Vec<u8>, Error> {
        let local = |error: std::io::Error| rustls::Error::General(error.to_string());
        self.connection.writer().write_all(text).map_err(local)?;
        if close {
            self.connection.send_close_notify();
        }
        let mut records = Vec::with_capacity(text.len() + 64);
        while self.connection.wants_write() {
            self.connection.write_tls(&mut records).map_err(local)?;
        }
        if self.has_stand_in && self.connection.is_handshaking() {
            edge_hyphens::restore(&mut records);
        }
        Ok(records)
    }

    pub fn export<const N: usize>(&self, label: &str, context: &[u8]) -> Result<[u8; N], Error> {
        let label = format!("EXPORTER-blindbox-v1-{label}");
        Ok(self.connection.export_keying_material([0; N], label.as_bytes(), Some(context))?)
    }
}

impl Carrier {
    pub fn state(&self) -> Option<&CommonState> {
        if let Self::Tls(tls) = self { Some(tls.state()) } else { None }
    }

    pub fn peer_has_closed(&self) -> bool {
        match self {
            Self::Tls(tls) => tls.peer_has_closed(),
            Self::Cleartext { peer_has_closed } => *peer_has_closed,
        }
    }

    /// Handles the clean end of the TCP stream. Anyone could forge that, so TLS ignores it, unless it
    /// `ends_body` that has no length: many sites send no `close_notify` there, and browsers need none.
    pub fn receive_fin(&mut self, ends_body: bool) {
        match self {
            Self::Tls(tls) => tls.peer_has_closed |= ends_body,
            Self::Cleartext { peer_has_closed } => *peer_has_closed = true,
        }
    }

    pub fn receive(&mut self, bytes: &[u8], text: &mut Vec<u8>) -> Result<(), Error> {
        match self {
            Self::Tls(tls) => tls.receive(bytes, text)?,
            Self::Cleartext { .. } => text.extend_from_slice(bytes),
        }
        Ok(())
    }

    pub fn send(&mut self, text: &[u8], close: bool) -> Result<Vec<u8>, Error> {
        if let Self::Tls(tls) = self { tls.send(text, close) } else { Ok(text.to_vec()) }
    }
}
