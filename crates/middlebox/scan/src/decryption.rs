//! Decrypts a captured session, and inspects each of its streams.

use std::collections::BTreeMap;

use bb_decrypt::{Clear, DecryptError, Decryptor, Evidence, Keys, limits};
use bb_engine::FlowLogContext;
use bb_files::EventLog;
use bb_inspector::Logs;
use bb_key_sharing::Secrets;
use bb_manifest::Direction;
use parking_lot::Mutex;
use serde_json::json;

use crate::inspection::Inspection;
use crate::{Scanner, Stats};

pub struct Keyring {
    secrets: Mutex<Secrets>,
    pub plaintext: Option<EventLog>,
}

pub struct Decryption<'a> {
    scanner: &'a Scanner,
    logs: &'a Logs,
    eve: FlowLogContext,
    /// `None` once decryption has failed.
    session: Option<Decryptor>,
    /// The evidence that keys were last looked up with, so that it is not tried again.
    tried: Option<Evidence>,
    streams: BTreeMap<u64, Inspection<'a>>,
}

impl Keyring {
    pub fn new(secrets: Secrets, plaintext: Option<EventLog>) -> Self {
        Self { secrets: secrets.into(), plaintext }
    }

    pub fn keys(&self, evidence: &Evidence) -> Result<Keys, DecryptError> {
        Ok(self.secrets.lock().answer(evidence)?.keys)
    }

    pub fn show(&self, eve: &FlowLogContext, direction: Direction, stream: u64, bytes: &[u8]) {
        if let Some(log) = &self.plaintext {
            let line = json!({
                "flow_id": eve.flow_id,
                "proto": eve.carrier,
                "direction": direction.to_string(),
                "stream": stream,
                "hex": hex::encode(bytes),
            });
            // The scan asks the log whether it has failed.
            _ = log.write(format!("{line}\n"));
        }
    }
}

impl<'a> Decryption<'a> {
    pub fn new(
        scanner: &'a Scanner,
        logs: &'a Logs,
        eve: FlowLogContext,
        session: Decryptor,
    ) -> Self {
        let eve = FlowLogContext { carrier: Some(session.protocol()), ..eve };
        Self { scanner, logs, eve, session: Some(session), tried: None, streams: BTreeMap::new() }
    }

    /// `outer` is shown the handshake's decrypted messages.
    pub fn push(&mut self, direction: Direction, bytes: &[u8], outer: &mut Inspection<'_>) {
        let (Some(mut session), Some(keyring)) = (self.session.take(), &self.scanner.keyring)
        else {
            return;
        };
        session.push(direction, bytes);
        match self.read(&mut session, keyring, outer) {
            Ok(()) => self.session = Some(session),
            Err(cause) => self.fail(&cause),
        }
    }

    pub fn finish(self, stats: &mut Stats) {
        if self.session.as_ref().is_some_and(Decryptor::is_waiting) {
            self.fail(&DecryptError::Incomplete);
        }
        self.streams.into_values().for_each(|stream| stream.finish(stats));
    }

    fn read(
        &mut self,
        session: &mut Decryptor,
        keyring: &Keyring,
        outer: &mut Inspection<'_>,
    ) -> Result<(), DecryptError> {
        loop {
            while let Some((direction, clear)) = session.poll()? {
                match clear {
                    Clear::Data(stream, bytes) => {
                        keyring.show(&self.eve, direction, stream, &bytes);
                        _ = self.stream(stream).feed(direction, Some(&bytes));
                    }
                    Clear::End(stream) | Clear::Cut(stream) => {
                        _ = self.stream(stream).feed(direction, None)
                    }
                    Clear::Message(message) => outer.message(direction, message),
                }
            }
            if self.tried.is_some() && session.cost() > limits::MAX_OUT_OF_ORDER {
                return Err(DecryptError::Incomplete);
            }
            let Some(evidence) =
                session.evidence().filter(|evidence| Some(evidence) != self.tried.as_ref())
            else {
                return Ok(());
            };
            match keyring.keys(self.tried.insert(evidence)) {
                // More of the handshake may follow.
                Err(DecryptError::Incomplete) => return Ok(()),
                keys => session.unlock(keys?)?,
            }
        }
    }

    fn stream(&mut self, number: u64) -> &mut Inspection<'a> {
        self.streams.retain(|&each, stream| each == number || !stream.has_ended());
        let new = || Inspection::new(self.scanner, self.logs, self.eve.clone()).decrypted();
        self.streams.entry(number).or_insert_with(new)
    }

    fn fail(&self, cause: &DecryptError) {
        _ = self.logs.note_sealed(&self.eve, cause.name(), cause, false);
    }
}
