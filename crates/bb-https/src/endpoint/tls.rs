//! The end-to-end TLS connection, as bytes in and bytes out.

use std::io::{BufRead, Write};

use rustls::{CommonState, Connection};

use crate::Error;

pub struct Tls {
    connection: Connection,
    peer_has_closed: bool,
}

impl Tls {
    pub fn new(connection: impl Into<Connection>) -> Self {
        let mut connection = connection.into();
        // Batches bound what is buffered.
        connection.set_buffer_limit(None);
        Self { connection, peer_has_closed: false }
    }

    pub fn state(&self) -> &CommonState {
        &self.connection
    }

    /// Whether a `close_notify` has come.
    pub fn peer_has_closed(&self) -> bool {
        self.peer_has_closed
    }

    /// Appends to `text` what `bytes` complete.
    pub fn receive(&mut self, mut bytes: &[u8], text: &mut Vec<u8>) -> Result<(), Error> {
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
        Ok(records)
    }

    pub fn export(&self, label: &str, context: &[u8]) -> Result<[u8; 32], Error> {
        let label = format!("EXPORTER-blindbox-v1-{label}");
        Ok(self.connection.export_keying_material([0; 32], label.as_bytes(), Some(context))?)
    }
}
