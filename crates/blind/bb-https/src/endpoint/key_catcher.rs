//! Gets one connection's traffic keys out of rustls, for Protocol III.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use bb_decrypt::tls::{Handshake, Message, Suite, TrafficKeys};
use bb_manifest::Direction;
use parking_lot::Mutex;
use rustls::{CommonState, KeyLog, ProtocolVersion};
use zeroize::Zeroizing;

const CLIENT_SECRET: &str = "CLIENT_TRAFFIC_SECRET_0";
const SERVER_SECRET: &str = "SERVER_TRAFFIC_SECRET_0";
const TLS12_MASTER_SECRET: &str = "CLIENT_RANDOM";

pub struct KeyCatcher {
    /// The application's own key log, which still gets all that it asks for.
    log: Arc<dyn KeyLog>,
    caught: Mutex<CapturedSecrets>,
}

#[derive(Default)]
struct CapturedSecrets {
    secrets: HashMap<String, Zeroizing<Vec<u8>>>,
    client_random: Vec<u8>,
    server_random: Option<[u8; 32]>,
    handshake: Handshake,
}

impl KeyCatcher {
    /// Replaces a configuration's key log with a new catcher that wraps it.
    pub fn install(log: &mut Arc<dyn KeyLog>) -> Arc<Self> {
        let catcher = Arc::new(Self { log: log.clone(), caught: Mutex::default() });
        *log = catcher.clone();
        catcher
    }

    /// Looks in what the peer sends for a server's random, which TLS 1.2's keys depend on.
    pub fn watch(&self, bytes: &[u8]) {
        let (mut caught, mut messages) = (self.caught.lock(), Vec::new());
        // Errors are ignored here, as rustls checks the handshake.
        _ = caught.handshake.read(Direction::ToClient, bytes, &mut messages);
        if let Some(Message::Hello(hello)) = messages.first() {
            caught.server_random.get_or_insert(hello.random);
        }
    }

    pub fn take(&self, state: &CommonState) -> Option<TrafficKeys> {
        let CapturedSecrets { secrets, client_random, server_random, .. } =
            std::mem::take(&mut *self.caught.lock());
        let suite = Suite::new(state.negotiated_cipher_suite()?.suite().into()).ok()?;
        if state.protocol_version() == Some(ProtocolVersion::TLSv1_3) {
            return Some(TrafficKeys::tls13(
                suite,
                [secrets.get(CLIENT_SECRET)?, secrets.get(SERVER_SECRET)?],
            ));
        }
        TrafficKeys::tls12(
            suite,
            secrets.get(TLS12_MASTER_SECRET)?,
            &client_random,
            &server_random?,
        )
    }
}

fn is_wanted(label: &str) -> bool {
    [CLIENT_SECRET, SERVER_SECRET, TLS12_MASTER_SECRET].contains(&label)
}

impl KeyLog for KeyCatcher {
    fn log(&self, label: &str, client_random: &[u8], secret: &[u8]) {
        if is_wanted(label) {
            let mut caught = self.caught.lock();
            caught.secrets.insert(label.into(), secret.to_vec().into());
            caught.client_random = client_random.to_vec();
        }
        if self.log.will_log(label) {
            self.log.log(label, client_random, secret);
        }
    }

    fn will_log(&self, label: &str) -> bool {
        is_wanted(label) || self.log.will_log(label)
    }
}

impl fmt::Debug for KeyCatcher {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("KeyCatcher").finish_non_exhaustive()
    }
}
