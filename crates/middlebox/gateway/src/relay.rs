//! Copies both directions of a connection, each byte after it has been inspected. Under a lenient reading,
//! responses go on in their clean form.

use std::io;
use std::pin::pin;
use std::sync::Arc;

use bb_fields::{Cleaner, Refusal};
use bb_https::limits::{QUIET, SETUP_TIMEOUT};
use bb_https::{IdleState, Judge};
use bb_inspector::{Error, Exchanges, Inspection, Tap};
use bb_manifest::{Direction, Reading};
use bb_net::Transport;
use bb_page::Page;
use bb_web::DeferWriteError;
use futures_util::FutureExt;
use hyper::StatusCode;
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::time::{Instant, sleep, timeout};

use crate::accepted::Accepted;
use crate::site_tls;

/// The least and the most bytes in a direction's buffer. It grows while reads fill it, and shrinks again when
/// the direction is quiet.
const BUFFER_LENS: [usize; 2] = [4 << 10, 256 << 10];

struct Relay {
    state: Mutex<State>,
    taps: Vec<Arc<dyn Tap>>,
}

struct State {
    inspection: Inspection,
    cleaner: Option<Cleaner>,
    /// What the client has asked and been sent, if the connection is HTTP.
    exchanges: Option<Box<Exchanges>>,
    /// Whether the client has yet to be sent a part of what `exchanges` has seen.
    is_delivering: bool,
    last_moved: Instant,
    /// Whether the inspection has had the connection's end, or has ended it.
    is_concluded: bool,
}

/// What the receiver gets for some bytes.
struct Delivery {
    /// What stands in for them, unless they pass as they are.
    clean: Option<Vec<u8>>,
    /// How the direction ends after that, if it does.
    end: Option<Result<(), Error>>,
}

pub async fn run(
    accepted: &Accepted,
    client: &mut impl Transport,
    server: impl Transport,
    mut inspection: Inspection,
    reading: Reading,
    is_http: bool,
) -> Result<(), Error> {
    inspection.set_reading(reading);
    let cleaner = (reading == Reading::Lenient).then(Cleaner::default);
    let taps = inspection.taps();
    let state = Mutex::new(State {
        inspection,
        cleaner,
        exchanges: is_http.then(Box::default),
        is_delivering: false,
        last_moved: Instant::now(),
        is_concluded: false,
    });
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
        (tokio::io::split(&mut *client), tokio::io::split(DeferWriteError::new(server)));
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
    if let Err(Error::Blocked(block)) = outcome
        && let Some(response) = relay.replacement(&accepted.connection.block_page(block))
    {
        let showing = async {
            client.write_all(&response).await?;
            client.shutdown().await
        };
        _ = timeout(SETUP_TIMEOUT, showing).await;
    }
    outcome
}

impl Relay {
    /// `page` as the response to the blocked request, unless the client has a part of the true one.
    fn replacement(&self, page: &Page) -> Option<Vec<u8>> {
        let state = self.state.lock();
        let exchanges = state.exchanges.as_ref().filter(|_| !state.is_delivering)?;
        exchanges.answer(page, None, Some(&state.inspection.block_scope().messages))
    }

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
            let Delivery { clean, end } = self.inspect(direction, &buffer, last)?;
            to.write_all(clean.as_deref().unwrap_or(&buffer)).await.map_err(lost)?;
            to.flush().await.map_err(lost)?;
            if direction == Direction::ToClient {
                self.state.lock().is_delivering = false;
            }
            if let Some(end) = end {
                end?;
                return to.shutdown().await.map_err(lost);
            } else if buffer.len() == buffer.capacity() && buffer.len() < BUFFER_LENS[1] {
                buffer = Vec::with_capacity(4 * buffer.len());
            }
            buffer.clear();
        }
    }

    /// Inspects the bytes of some reads, of which `last` is the outcome of the last.
    fn inspect(
        &self,
        direction: Direction,
        bytes: &[u8],
        last: io::Result<usize>,
    ) -> Result<Delivery, Error> {
        let State { inspection, cleaner, exchanges, is_delivering, last_moved, .. } =
            &mut *self.state.lock();
        *last_moved = Instant::now();
        if let (Some(exchanges), Direction::ToServer) = (&mut *exchanges, direction) {
            exchanges.feed(direction, bytes);
        }
        inspection.inspect(direction, bytes, matches!(last, Ok(0)))?;
        let end = match last {
            Ok(len) => (len == 0).then_some(Ok(())),
            Err(_) => Some(Err(Error::PeerLost)),
        };
        let mut delivery = Delivery { clean: None, end };
        match (cleaner, direction) {
            (Some(cleaner), Direction::ToServer) => cleaner.note_sent(bytes),
            (Some(cleaner), Direction::ToClient) => delivery.clean_with(cleaner, bytes, last),
            (None, _) => {}
        }
        if let (Some(exchanges), Direction::ToClient) = (exchanges, direction) {
            exchanges.feed(direction, delivery.clean.as_deref().unwrap_or(bytes));
            *is_delivering = true;
        }
        Ok(delivery)
    }
}

impl Delivery {
    fn clean_with(&mut self, cleaner: &mut Cleaner, bytes: &[u8], last: io::Result<usize>) {
        self.clean = cleaner.clean(bytes);
        let page = match (cleaner.refusal(), last) {
            (None, Ok(1..)) => return,
            (None, Ok(0)) => return self.append(bytes, &cleaner.finish()),
            (Some(Refusal::Unrequested), _) => return self.end = Some(Ok(())),
            (None, Err(error)) => {
                site_tls::late_failure(&error).filter(|_| cleaner.is_between_responses())
            }
            (Some(refusal), _) => refusal.is_of_head().then(|| {
                let cause = format!("The site gave no valid HTTP response: {refusal}.");
                Page::of_gateway(StatusCode::BAD_GATEWAY, "The site could not be loaded", cause)
            }),
        };
        self.end =
            Some(page.map(|page| self.append(bytes, &page.to_http())).ok_or(Error::PeerLost));
    }

    fn append(&mut self, bytes: &[u8], more: &[u8]) {
        self.clean.get_or_insert_with(|| bytes.into()).extend_from_slice(more);
    }
}

impl Drop for State {
    fn drop(&mut self) {
        if !self.is_concluded {
            self.inspection.cut();
        }
    }
}
