use std::cell::RefCell;
use std::io::ErrorKind;

use bb_decrypt::{DecryptError, Evidence, Keys};
use bb_engine::{FlowLogContext, TextRules};
use bb_inspector::{Logs, Rules, StreamInspector};
use bb_manifest::Direction;
use serde_json::json;

use crate::{Scanner, Stats};

/// What the connections of one capture share.
///
/// Nothing blocks in a scan, so an error from a log ends no connection. The scan asks for
/// [`log_failure`](Self::log_failure) instead.
pub struct Context<'a> {
    pub scanner: &'a Scanner,
    pub logs: Logs,
    pub stats: RefCell<Stats>,
}

impl Context<'_> {
    pub fn rules(&self, eve: &FlowLogContext, has_packets: bool) -> Rules {
        Rules::on_capture(&self.scanner.on_capture, self.logs.clone(), eve.clone(), has_packets)
    }

    pub fn keys(&self, evidence: &Evidence) -> Result<Keys, DecryptError> {
        let mut secrets = self.scanner.secrets.lock();
        Ok(secrets.as_mut().ok_or(DecryptError::Incomplete)?.answer(evidence)?.keys)
    }

    pub fn decrypts(&self) -> bool {
        self.scanner.secrets.lock().is_some()
    }

    /// Runs `rules` on one packet's payload, apart from any stream.
    pub fn inspect_alone(
        &self,
        rules: &TextRules,
        eve: FlowLogContext,
        direction: Direction,
        payload: &[u8],
    ) {
        let mut rules = Rules::on_capture(rules, self.logs.clone(), eve, true);
        rules.ignore_undecoded();
        _ = rules.handle_bytes(direction, payload, false);
    }

    pub fn log_plaintext(
        &self,
        eve: &FlowLogContext,
        direction: Direction,
        stream: u64,
        bytes: &[u8],
    ) {
        if let Some(log) = &self.scanner.plaintext {
            let line = json!({
                "flow_id": eve.flow_id,
                "proto": eve.carrier,
                "direction": direction.to_string(),
                "stream": stream,
                "hex": hex::encode(bytes),
            });
            _ = log.write(format!("{line}\n"));
        }
    }

    pub fn log_undecrypted(&self, eve: &FlowLogContext, cause: &DecryptError) {
        if self.decrypts() {
            _ = self.logs.note_sealed(eve, cause.name(), cause, false);
        }
    }

    pub fn log_eviction(&self, eve: &FlowLogContext) {
        _ = self.logs.note(eve, Direction::ToServer, "undecided.flow_evicted", false);
    }

    pub fn log_failure(&self) -> Option<ErrorKind> {
        let logs = [Some(&self.logs.eve), self.logs.fast.as_ref(), self.scanner.plaintext.as_ref()];
        logs.into_iter().flatten().find_map(|log| log.failure())
    }
}
