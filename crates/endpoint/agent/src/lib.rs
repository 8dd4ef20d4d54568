//! The key agent. It collects session secrets from key logs, receives middleboxes' requests in band or
//! on a direct channel, and answers with the keys that its user's permissions allow.
#![cfg(unix)]

mod api;
mod channel;
mod following;
#[cfg_attr(not(target_os = "linux"), path = "in_band_elsewhere.rs")]
mod in_band;
mod ledger;
mod local;
mod permissions;
mod prompt;

use std::collections::HashSet;
use std::sync::{Arc, OnceLock, mpsc as blocking};
use std::time::{Duration, Instant};

use bb_key_sharing::attestation::Appraisal;
use bb_key_sharing::in_band::Way;
use bb_key_sharing::{
    Authority, Effect, Entry, Granter, Message, Permission, Refusal, Request, Sharing,
};
use bb_manifest::Timestamp;
use parking_lot::Mutex;
use tokio::sync::mpsc::Sender;

pub use following::Log;
pub use ledger::Ledger;
pub use permissions::{Permissions, PermissionsError};

const TICK: Duration = Duration::from_millis(50);

/// How many warnings are remembered to suppress repeats. When full, the set is cleared.
const MAX_WARNED: usize = 256;

/// A running agent. Clones share it.
#[derive(Clone)]
pub struct Agent(Arc<Shared>);

struct Shared {
    state: Mutex<State>,
    injector: OnceLock<in_band::Injector>,
}

struct State {
    granter: Granter<Route>,
    permissions: Permissions,
    ledger: Ledger,
    channels: Vec<Sender<Vec<u8>>>,
    prompter: Option<blocking::SyncSender<Request>>,
    warned: HashSet<String>,
}

#[derive(Clone)]
enum Route {
    #[cfg_attr(not(target_os = "linux"), expect(dead_code, reason = "only Linux injects packets"))]
    InBand(Way),
    Channel(Sender<Vec<u8>>),
}

impl PartialEq for Route {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::InBand(one), Self::InBand(other)) => one == other,
            (Self::Channel(one), Self::Channel(other)) => one.same_channel(other),
            _ => false,
        }
    }
}

impl Agent {
    /// Creates an agent that trusts `authority`. It has no key logs or listeners yet.
    pub fn new(authority: Option<Authority>, permissions: Permissions, ledger: Ledger) -> Self {
        let granter = Granter::new(authority);
        let warned = HashSet::new();
        let state =
            State { granter, permissions, ledger, channels: Vec::new(), prompter: None, warned };
        Self(Arc::new(Shared { state: state.into(), injector: OnceLock::new() }))
    }

    /// Retransmits lost messages, and erases each session's secrets after `lifetime`. Never returns.
    pub async fn run(self, lifetime: Duration) {
        loop {
            self.with(|state, (now, time)| {
                state.granter.tick(now, Timestamp(time.0.saturating_sub(lifetime.as_secs())))
            });
            tokio::time::sleep(TICK).await;
        }
    }

    /// Sets which devices and programs count as attested.
    pub fn set_appraisal(&self, appraisal: Appraisal) {
        self.with(|state, _| state.granter.set_appraisal(appraisal));
    }

    /// Stores a session's secret, and claims the session on every open channel.
    pub fn register(&self, entry: Entry) {
        self.with(|state, now| {
            let subject = state.granter.add(entry, now);
            state.channels.retain(|channel| !channel.is_closed());
            for channel in &state.channels {
                _ = channel.try_send(Message::Claim(subject).encode());
            }
        });
    }

    fn handle_message(&self, route: Route, message: Message) {
        self.with(|state, now| state.granter.handle_message(route, message, now));
    }

    /// Reloads the permissions if they changed, runs `work`, and carries out the granter's effects.
    fn with<T>(&self, work: impl FnOnce(&mut State, (Instant, Timestamp)) -> T) -> T {
        let state = &mut *self.0.state.lock();
        state.refresh();
        let result = work(state, (Instant::now(), Timestamp::now()));
        while let Some(effect) = state.granter.poll() {
            match effect {
                Effect::Send(Route::Channel(channel), message) => _ = channel.try_send(message),
                Effect::Send(Route::InBand(way), message) => {
                    if let Some(injector) = self.0.injector.get() {
                        way.packets(&message).iter().for_each(|packet| injector.send(packet));
                    }
                }
                Effect::Sharing(sharing) => state.record(&sharing),
                Effect::Refused(_, Refusal::Foreign) => {
                    state.warn_once("a middlebox of another authority gets no keys".into())
                }
                Effect::Refused(middlebox, cause) => {
                    state.warn_once(format!("{middlebox} gets no keys for a session: {cause}"))
                }
                Effect::Rejected(middlebox, cause) => {
                    state.warn_once(format!("{middlebox} is not attested: {cause}"))
                }
                Effect::Prompt(request) => {
                    let prompter = state.prompter.as_ref();
                    if prompter.is_none_or(|prompter| prompter.try_send(request.clone()).is_err()) {
                        state.granter.reconsider(&request, (Instant::now(), Timestamp::now()));
                    }
                }
            }
        }
        result
    }
}

impl State {
    fn refresh(&mut self) {
        let Some(read) = self.permissions.read_if_changed() else { return };
        let read = read.inspect_err(|cause| {
            tracing::error!("{cause}; nothing is shared until that is mended")
        });
        self.granter.withdraw();
        self.granter.permissions = read.unwrap_or_default();
    }

    fn record(&mut self, sharing: &Sharing) {
        if sharing.is_promise() {
            let middlebox = &sharing.request.middlebox;
            self.warn_once(format!("keys go to {middlebox}; {}", Permission::PROMISE));
        }
        if let Err(cause) = self.ledger.record(sharing) {
            self.granter.withdraw();
            self.warn_once(format!("no keys are shared while that cannot be recorded: {cause}"));
        }
    }

    fn warn_once(&mut self, text: String) {
        if self.warned.len() >= MAX_WARNED {
            self.warned.clear();
        }
        if self.warned.insert(text.clone()) {
            tracing::warn!("{text}");
        }
    }
}
