//! Keeps the firewall rules of a running gateway in place.
//!
//! Even listing the rules needs a privilege that the gateway drops. So the gateway first starts a
//! second process, the keeper, which retains that privilege and handles no traffic. The keeper reads
//! the settings itself, and the gateway can only ask it to read them again.

mod process;

use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use bb_gateway::Gateway;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::unix::{OwnedReadHalf, OwnedWriteHalf};
use tokio::sync::Notify;
use tokio::task::JoinHandle;
use tokio::time::timeout;

use crate::settings::Settings;

pub use process::run;

/// From the gateway: read the settings, and load their rules.
const LOAD: u8 = b'L';
/// From the keeper: it has finished with a [`LOAD`].
const DONE: u8 = b'D';
/// From the keeper, after each check: all is in place.
const PRESENT: u8 = b'+';
/// From the keeper: something is missing.
const MISSING: u8 = b'-';

/// A keeper that has said nothing for this long is stuck.
const REPORT_TIMEOUT: Duration = Duration::from_secs(15);

/// A keeper that has been started, and does nothing yet.
pub struct Started {
    child: Child,
    channel: UnixStream,
}

/// The gateway's end of the channel. The keeper ends when this is closed.
pub struct Keeper {
    requests: OwnedWriteHalf,
    done: Arc<Notify>,
    following: JoinHandle<()>,
}

/// Starts the keeper, if these settings need one. This must come before privileges are given up.
pub fn start(settings: &Settings) -> Result<Option<Started>> {
    let has_rules = !settings.fixed.inline.is_empty() || settings.attested.tunnel_listen.is_some();
    if !has_rules || settings.fixed.external_firewall {
        return Ok(None);
    }
    let (channel, keepers_end) = UnixStream::pair()?;
    // Under `bb-launch`, the program has no other path.
    let child = Command::new("/proc/self/exe")
        .arg0("bb-mbox")
        .arg("keep-firewall")
        .args(std::env::args_os().skip(2))
        .stdin(OwnedFd::from(keepers_end))
        .spawn()
        .context("cannot start the process that keeps the firewall rules")?;
    Ok(Some(Started { child, channel }))
}

impl Started {
    /// Makes the keeper load the rules. Afterwards, `gateway` is ready only while they are in place.
    pub async fn attach(self, gateway: &Gateway) -> Result<Keeper> {
        self.channel.set_nonblocking(true)?;
        let (reports, requests) = tokio::net::UnixStream::from_std(self.channel)?.into_split();
        let done = Arc::<Notify>::default();
        gateway.set_has_firewall(false);
        let following = tokio::spawn(follow(reports, self.child, gateway.clone(), done.clone()));
        let mut keeper = Keeper { requests, done, following };
        keeper.load().await;
        Ok(keeper)
    }
}

impl Keeper {
    /// Makes the keeper reload the settings, and waits until their rules are loaded or have failed.
    pub async fn load(&mut self) {
        let done = self.done.notified();
        if self.requests.write_u8(LOAD).await.is_ok() {
            _ = timeout(REPORT_TIMEOUT, done).await;
        }
    }

    /// Ends the keeper, and waits for that, so that it cannot undo what a successor's keeper loads.
    pub async fn stop(self) {
        drop(self.requests);
        _ = timeout(REPORT_TIMEOUT, self.following).await;
    }
}

async fn follow(mut reports: OwnedReadHalf, mut child: Child, gateway: Gateway, done: Arc<Notify>) {
    loop {
        match timeout(REPORT_TIMEOUT, reports.read_u8()).await {
            Ok(Ok(DONE)) => done.notify_waiters(),
            Ok(Ok(report)) => gateway.set_has_firewall(report == PRESENT),
            Ok(Err(_)) => break,
            Err(_) => {
                tracing::error!("the process that keeps the firewall rules does not answer");
                gateway.set_has_firewall(false);
            }
        }
    }
    gateway.set_has_firewall(false);
    done.notify_waiters();
    // The channel also closes when the gateway drains.
    let status = tokio::task::spawn_blocking(move || child.wait()).await;
    if let Ok(Ok(status)) = status
        && !status.success()
    {
        tracing::error!(
            "the process that keeps the firewall rules has ended ({status}); restart bb-mbox"
        );
    }
}
