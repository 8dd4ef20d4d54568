//! Copies both directions of a connection, each byte after it has been inspected.

use std::pin::pin;
use std::sync::Arc;

use bb_https::limits::QUIET;
use bb_https::{IdleState, Judge};
use bb_inspector::{Error, Inspection, Tap};
use bb_manifest::Direction;
use bb_net::Transport;
use bb_web::DeferWriteError;
use futures_util::FutureExt;
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::time::{Instant, sleep, timeout};

use crate::accepted::Accepted;

/// The least and the most bytes in a direction's buffer. It grows while reads fill it, and shrinks again when
/// the direction is quiet.
const BUFFER_LENS: [usize; 2] = [4 << 10, 256 << 10];

struct Relay {
    state: Mutex<State>,
    taps: Vec<Arc<dyn Tap>>,
}

struct State {
    inspection: Inspection,
    last_moved: Instant,
    /// Whether the inspection has had the connection's end, or has ended it.
    is_concluded: bool,
}

pub async fn run(
    accepted: &Accepted,
    client: &mut impl Transport,
    server: impl Transport,
    inspection: Inspection,
) -> Result<(), Error> {
    let taps = inspection.taps();
    let state = Mutex::new(State { inspection, last_moved: Instant::now(), is_concluded: false });
    let relay = Relay { state, taps };
    let dismissal = async {
        let quiet = || IdleState {
            time: relay.state.lock().last_moved.elapsed(),
            is_between_messages: false,
        };
        loop {
            match accepted.dismissal(quiet()) {
                Some(reason) => return reason,
                None => sleep(QUIET).await,
            }
        }
    };
    let ((from_client, to_client), (from_server, to_server)) =
        (tokio::io::split(client), tokio::io::split(DeferWriteError::new(server)));
    let both = async {
        tokio::try_join!(
            relay.copy(Direction::ToServer, from_client, to_server),
            relay.copy(Direction::ToClient, from_server, to_client),
        )
    };
    let outcome = tokio::select! {
        outcome = both => outcome.map(drop),
        reason = dismissal => Err(reason),
    };
    relay.state.lock().is_concluded = matches!(outcome, Ok(()) | Err(Error::Blocked(_)));
    outcome
}

impl Relay {
    async fn copy(
        &self,
        direction: Direction,
        mut from: impl AsyncRead + Unpin,
        mut to: impl AsyncWrite + Unpin,
    ) -> Result<(), Error> {
        let lost = |_| Error::PeerLost;
        let mut buffer = Vec::with_capacity(BUFFER_LENS[0]);
        loop {
            for tap in &self.taps {
                tap.room().await;
            }
            let is_large = buffer.capacity() > BUFFER_LENS[0];
            let mut last = match is_large {
                false => from.read_buf(&mut buffer).await,
                true => match timeout(QUIET, from.read_buf(&mut buffer)).await {
                    Ok(read) => read,
                    Err(_) => {
                        buffer = Vec::with_capacity(BUFFER_LENS[0]);
                        continue;
                    }
                },
            };
            // TLS gives a record at a time.
            while matches!(last, Ok(1..)) && buffer.len() < buffer.capacity() {
                let Some(read) = pin!(from.read_buf(&mut buffer)).now_or_never() else { break };
                last = read;
            }
            self.inspect(direction, &buffer, matches!(last, Ok(0)))?;
            to.write_all(&buffer).await.map_err(lost)?;
            to.flush().await.map_err(lost)?;
            if last.map_err(lost)? == 0 {
                return to.shutdown().await.map_err(lost);
            } else if buffer.len() == buffer.capacity() && buffer.len() < BUFFER_LENS[1] {
                buffer = Vec::with_capacity(4 * buffer.len());
            }
            buffer.clear();
        }
    }

    fn inspect(&self, direction: Direction, bytes: &[u8], ends: bool) -> Result<(), Error> {
        let mut state = self.state.lock();
        state.last_moved = Instant::now();
        state.inspection.inspect(direction, bytes, ends)
    }
}

impl Drop for State {
    fn drop(&mut self) {
        if !self.is_concluded {
            self.inspection.cut();
        }
    }
}
