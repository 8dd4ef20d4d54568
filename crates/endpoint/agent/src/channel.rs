//! The direct channel to a gateway, for an agent that has no raw sockets.

use std::io;
use std::time::Duration;

use bb_address::Target;
use bb_key_sharing::{Message, limits};
use bb_net::channel::{self, exchange};
use tokio::sync::mpsc;

use crate::{Agent, Route, State};

pub const BACKLOG: usize = 1024;
const RETRY_DELAY: Duration = Duration::from_secs(1);

/// How many of the newest sessions are claimed as soon as a channel opens.
const FIRST_CLAIMS: usize = 256;

/// Reconnects for ever. `attempt` gives `Err` if no channel opened, or `Ok` with why it closed.
pub async fn keep_reconnecting<F: Future<Output = io::Result<io::Error>>>(
    name: &str,
    attempt: impl Fn() -> F,
) {
    let mut last = None;
    loop {
        let outcome = attempt().await;
        let (was_open, Ok(cause) | Err(cause)) = (outcome.is_ok(), outcome);
        if last.replace(cause.to_string()) != last || was_open {
            tracing::warn!("there is no channel to {name}: {cause}; it is tried again each second");
        }
        tokio::time::sleep(RETRY_DELAY).await;
    }
}

impl Agent {
    /// Keeps a channel open to `gateway`. Never returns.
    pub async fn keep_channel(self, gateway: Target) {
        keep_reconnecting(&gateway.to_string(), || self.use_channel(&gateway)).await;
    }

    async fn use_channel(&self, gateway: &Target) -> io::Result<io::Error> {
        let (channel, key) = channel::connect(&gateway.to_string(), Message::ALPN).await?;
        let (sender, outgoing) = mpsc::channel(BACKLOG);
        let mut is_greeted = false;
        let on_message = |bytes: &[u8]| {
            match Message::decode(bytes) {
                Some(message) if is_greeted => {
                    self.handle_message(Route::Channel(sender.clone()), message)
                }
                // Until the gateway is authenticated, it is not even told which sessions exist.
                Some(Message::Greeting(certificate)) if certificate.key() == key => {
                    self.with(|state, (_, now)| {
                        let authenticated = state.granter.authenticate(&certificate, now);
                        authenticated.map(|()| state.open_channel(&sender))
                    })
                    .map_err(io::Error::other)?;
                    is_greeted = true;
                    tracing::info!("the channel to {gateway} is open: it is {certificate}");
                }
                _ => {
                    return Err(io::Error::other("it does not speak this version of the protocol"));
                }
            }
            Ok(())
        };
        let end = exchange(channel, outgoing, limits::MAX_MESSAGE_LEN, on_message).await;
        if is_greeted { Ok(end) } else { Err(end) }
    }
}

impl State {
    pub(crate) fn open_channel(&mut self, sender: &mpsc::Sender<Vec<u8>>) {
        let claims = self.granter.subjects().take(FIRST_CLAIMS).map(Message::Claim);
        claims.for_each(|claim| _ = sender.try_send(claim.encode()));
        self.channels.push(sender.clone());
    }
}
