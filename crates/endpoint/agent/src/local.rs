//! The channel to this machine's own tunnel, whose trusted half inspects TLS.

use std::io;
use std::path::{Path, PathBuf};

use bb_key_sharing::{Message, limits};
use bb_net::channel::exchange;
use tokio::net::UnixStream;
use tokio::sync::mpsc;

use crate::channel::{BACKLOG, keep_reconnecting};
use crate::{Agent, Route};

impl Agent {
    /// Gives the tunnel's trusted half, at `socket`, the keys of any session. Never returns.
    pub async fn keep_tunnel(self, socket: PathBuf) {
        keep_reconnecting(&socket.display().to_string(), || self.use_tunnel(&socket)).await;
    }

    async fn use_tunnel(&self, path: &Path) -> io::Result<io::Error> {
        let socket = UnixStream::connect(path).await?;
        if socket.peer_cred()?.uid() != 0 {
            return Err(io::Error::other("it was not made by root's launcher"));
        }
        let (sender, outgoing) = mpsc::channel(BACKLOG);
        self.with(|state, _| state.open_channel(&sender));
        tracing::info!("the channel to {} is open: it is this machine's tunnel", path.display());
        let on_message = |bytes: &[u8]| {
            if let Some(Message::LocalAsk(evidence)) = Message::decode(bytes) {
                self.with(|state, _| {
                    state.granter.handle_local_ask(Route::Channel(sender.clone()), *evidence)
                });
            }
            Ok(())
        };
        Ok(exchange(socket, outgoing, limits::MAX_MESSAGE_LEN, on_message).await)
    }
}
