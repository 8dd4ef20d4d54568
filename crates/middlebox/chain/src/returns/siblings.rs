//! Passes requests between the processes that share a return port during a restart.
//!
//! A proxy may hand a request back to either process. Each token names its issuer, and each issuer listens on
//! an abstract Unix socket of that name.

use std::io;
use std::time::Duration;

use bb_web::http::start_http1;
use hyper::Version;
use tokio::net::{UnixListener, UnixStream};
use tokio::time::sleep;

use super::{Issuer, Returns};
use crate::body::{self, Request, Response};

/// The pause after a failure to accept, which may be a lack of descriptors.
const ACCEPT_PAUSE: Duration = Duration::from_millis(250);

/// Starts serving the requests that other processes pass on.
pub fn listen(returns: &Returns) -> io::Result<()> {
    let listener = UnixListener::bind(address(returns.0.issuer))?;
    let returns = returns.clone();
    tokio::spawn(async move {
        loop {
            match listener.accept().await {
                Ok((socket, _)) if is_own_user(&socket) => {
                    tokio::spawn(returns.clone().answer(socket, std::future::pending()));
                }
                Ok(_) => {}
                Err(_) => sleep(ACCEPT_PAUSE).await,
            }
        }
    });
    Ok(())
}

/// The response of the process that `issuer` names, or `None` if there is no such process.
pub async fn forward(issuer: Issuer, mut request: Request) -> Option<Response> {
    let socket = UnixStream::connect(address(issuer)).await.ok().filter(is_own_user)?;
    // The response is then chunked, so a cut shows.
    *request.version_mut() = Version::HTTP_11;
    let mut sender = start_http1(socket).await.ok()?;
    Some(sender.send_request(request).await.ok()?.map(body::incoming))
}

fn address(issuer: Issuer) -> String {
    format!("\0blindbox-returns-{}", hex::encode(issuer))
}

/// An abstract socket has no permissions, so any user could connect to one, or take a name that is free.
fn is_own_user(socket: &UnixStream) -> bool {
    socket.peer_cred().is_ok_and(|peer| peer.uid() == rustix::process::geteuid().as_raw())
}
