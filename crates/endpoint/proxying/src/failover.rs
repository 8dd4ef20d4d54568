//! Picks the one of several middleboxes that answers.

use std::time::{Duration, Instant};

use bb_https::{Client, Error};
use futures_util::future::select_ok;
use tokio::sync::{Mutex, watch};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

/// How long a middlebox may be silent before it is probed, and then before the others are too.
pub const PATIENCE: Duration = Duration::from_millis(900);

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

    /// Completes once the middlebox at `address` has been left for another, or fails if none answers.
    /// A slow site or a preparation leaves the probes answered.
    pub async fn loss_of(&self, address: &str) -> Result<(), Error> {
        while self.address() == address {
            sleep(PATIENCE).await;
            self.search().await?;
        }
        Ok(())
    }

    /// Moves to another middlebox if that answers before the one in use, which has a head start. Callers
    /// that wait together share one search.
    pub async fn search(&self) -> Result<(), Error> {
        let (asked, searched) = (Instant::now(), &mut *self.searched.lock().await);
        if let Some((_, outcome)) = searched.as_ref().filter(|(ended, _)| *ended > asked) {
            return outcome.clone();
        }
        let (current, has_failed) = (self.address(), CancellationToken::new());
        let probe = async |address: String| {
            if address != current {
                _ = timeout(PATIENCE, has_failed.cancelled()).await;
            }
            let reached = timeout(bb_net::DIAL_TIMEOUT, self.client.reach(&address)).await;
            has_failed.cancel();
            match reached {
                Ok(outcome) => outcome.map(|()| address),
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
