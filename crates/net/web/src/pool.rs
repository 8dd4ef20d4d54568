//! The open connections to one server: one that HTTP/2 requests share, and any number for HTTP/1.

use std::sync::Arc;
use std::time::Duration;

use hyper::StatusCode;
use hyper::body::{Body, Incoming};
use hyper::client::conn::{TrySendError, http1};
use hyper::{Request, Response};
use parking_lot::Mutex;
use tokio::task::JoinHandle;

/// How long a request waits for the connection of a challenge whose body is still being read.
const RETURN_WAIT: Duration = Duration::from_millis(500);

/// HTTP/1 connections that are kept for later requests.
const MAX_IDLE: usize = 8;

/// The client's side of a connection. `B` is the requests' body, and `H` the HTTP/2 client.
pub enum Sender<B, H> {
    /// An HTTP/1 connection, which carries one request at a time.
    Http1(http1::SendRequest<B>),
    /// An HTTP/2 connection, which the sender's clones share.
    Http2(H),
}

/// Keeps connections for reuse, each with its owner's data `T`. The owner dials and retries.
pub struct Pool<B, H, T> {
    shared: Mutex<Option<(H, T)>>,
    idle: Arc<Mutex<Vec<Idle<B, T>>>>,
    /// The task that returns the connection on which a site last asked for credentials.
    challenged: Mutex<Option<JoinHandle<()>>>,
}

type Idle<B, T> = (http1::SendRequest<B>, T);

impl<B, H, T> Default for Pool<B, H, T> {
    fn default() -> Self {
        Self { shared: Mutex::default(), idle: Arc::default(), challenged: Mutex::default() }
    }
}

impl<B: Body + Send + 'static, H: Clone, T: Clone + Send + 'static> Pool<B, H, T> {
    /// Adds an unused connection. One for HTTP/2 replaces the one before it.
    pub fn insert(&self, sender: Sender<B, H>, data: T) {
        match sender {
            Sender::Http1(sender) => self.idle.lock().push((sender, data)),
            Sender::Http2(sender) => *self.shared.lock() = Some((sender, data)),
        }
    }

    /// The HTTP/2 connection, which stays in the pool. It is dropped instead unless `is_usable`.
    pub fn http2(&self, is_usable: impl FnOnce(&H, &T) -> bool) -> Option<(Sender<B, H>, T)> {
        let mut shared = self.shared.lock();
        *shared = shared.take().filter(|(sender, data)| is_usable(sender, data));
        shared.clone().map(|(sender, data)| (Sender::Http2(sender), data))
    }

    /// The HTTP/2 connection if it `is_usable`, or else an idle one for HTTP/1.
    pub async fn take(&self, is_usable: impl FnOnce(&H) -> bool) -> Option<Sender<B, H>> {
        match self.http2(|sender, _| is_usable(sender)) {
            Some((sender, _)) => Some(sender),
            None => Some(self.take_http1().await?.0),
        }
    }

    /// Removes the HTTP/1 connection that was used last, of those that are still open.
    pub async fn take_http1(&self) -> Option<(Sender<B, H>, T)> {
        // NTLM authenticates a connection, so the answer to its challenge must go on the same one.
        let challenged = self.challenged.lock().take();
        if let Some(returning) = challenged {
            _ = tokio::time::timeout(RETURN_WAIT, returning).await;
        }
        let mut idle = self.idle.lock();
        idle.retain(|(sender, _)| !sender.is_closed());
        idle.pop().map(|(sender, data)| (Sender::Http1(sender), data))
    }

    /// Sends a request on an HTTP/1 connection, which joins the pool once the response has been read.
    pub async fn send_http1(
        &self,
        mut sender: http1::SendRequest<B>,
        data: T,
        request: Request<B>,
    ) -> Result<Response<Incoming>, TrySendError<Request<B>>> {
        let sent = sender.try_send_request(request).await;
        let idle = Arc::downgrade(&self.idle);
        let returning = tokio::spawn(async move {
            if let (Ok(()), Some(idle)) = (sender.ready().await, idle.upgrade()) {
                let mut idle = idle.lock();
                idle.truncate(MAX_IDLE - 1);
                idle.push((sender, data));
            }
        });
        if sent.as_ref().is_ok_and(|response| response.status() == StatusCode::UNAUTHORIZED) {
            *self.challenged.lock() = Some(returning);
        }
        sent
    }
}
