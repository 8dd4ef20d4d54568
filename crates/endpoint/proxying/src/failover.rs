//! Picks the one of several middleboxes that answers.

use std::time::{Duration, Instant};

use bb_https::{Client, Error};
use futures_util::future::select_ok;
use tokio::sync::{Mutex, watch};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

/// How long a middlebox may be silent before it is probed, and how long its answer is trusted.
const PATIENCE: Duration = Duration::from_millis(700);

/// How long after that the others are probed too. One lost SYN costs a second.
const HEAD_START: Duration = Duration::from_millis(1400);

/// A network's middleboxes. The one in use stays so until it fails.
pub struct Middleboxes {
    addresses: Vec<String>,
    client: Client,
    pub current: watch::Sender<String>,
    /// When the last search ended, and how.
    searched: Mutex<Option<(Instant, Result<(), Error>)>>,
}

impl Middleboxes {
    /// `None` if there is no address.
    pub fn new(addresses: &[String], client: &Client) -> Option<Self> {
        Some(Self {
            current: watch::Sender::new(addresses.first()?.clone()),
            addresses: addresses.into(),
            client: client.clone(),
            searched: Mutex::default(),
        })
    }

    pub fn address(&self) -> String {
        self.current.borrow().clone()
    }

    pub fn are_several(&self) -> bool {
        self.addresses.len() > 1
    }

    /// Runs `attempt` on the middlebox in use, and again on another if that one is silent or unreachable.
    pub async fn try_each<T, F: Future<Output = Result<T, Error>>>(
        &self,
        attempt: impl Fn(String) -> F,
    ) -> Result<T, Error> {
        for _ in 1..self.addresses.len() {
            let address = self.address();
            let outcome = tokio::select! {
                outcome = attempt(address.clone()) => outcome,
                lost = self.loss_of(&address) => match lost {
                    Ok(()) => continue,
                    Err(error) => return Err(error),
                },
            };
            let is_lost = outcome.as_ref().is_err_and(Error::is_unreachable);
            if !is_lost || self.search().await.is_err() {
                return outcome;
            }
        }
        attempt(self.address()).await
    }

    /// Completes once the middlebox at `address` has been left for another, or fails if all are silent.
    /// A slow site or a preparation leaves the probes answered, and a full middlebox closes them.
    pub async fn loss_of(&self, address: &str) -> Result<(), Error> {
        while self.address() == address {
            sleep(PATIENCE).await;
            match self.search_since(Instant::now() - PATIENCE).await {
                Err(error) if is_silence(&error) => return Err(error),
                _ => {}
            }
        }
        Ok(())
    }

    /// Moves to another middlebox if that answers before the one in use, which has a head start. Callers
    /// that wait together share one search.
    pub async fn search(&self) -> Result<(), Error> {
        self.search_since(Instant::now()).await
    }

    /// Like [`search`](Self::search), unless one has ended after `asked`.
    async fn search_since(&self, asked: Instant) -> Result<(), Error> {
        let searched = &mut *self.searched.lock().await;
        if let Some((_, outcome)) = searched.as_ref().filter(|(ended, _)| *ended > asked) {
            return outcome.clone();
        }
        let (current, has_failed) = (self.address(), CancellationToken::new());
        let probe = async |address: String| {
            if address != current {
                _ = timeout(HEAD_START, has_failed.cancelled()).await;
            }
            let reached = timeout(bb_net::DIAL_TIMEOUT, self.client.reach(&address)).await;
            has_failed.cancel();
            match reached {
                Ok(Err(error)) if error.is_unreachable() => Err(error),
                Ok(_) => Ok(address),
                Err(late) => {
                    Err(Error::Unreachable { address, cause: std::io::Error::from(late).into() })
                }
            }
        };
        let found =
            select_ok(self.addresses.iter().map(|address| Box::pin(probe(address.clone()))));
        let outcome = found.await.map(|(address, _)| {
            if address != current {
                tracing::warn!("the middlebox at {current} does not answer, so {address} is used");
                self.current.send_replace(address);
            }
        });
        searched.insert((Instant::now(), outcome)).1.clone()
    }
}

fn is_silence(error: &Error) -> bool {
    matches!(error, Error::Unreachable { cause, .. } if cause.kind() == std::io::ErrorKind::TimedOut)
}
