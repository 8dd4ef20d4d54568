//! Clients that keep nothing, so that each asks for a preparation.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};
use bb_https::Client;
use bb_manifest::{Privacy, PublicKey, Trust};
use rustls::RootCertStore;
use tokio::time::sleep;

const CLIENTS: usize = 32;
const DURATION: Duration = Duration::from_secs(120);
const PAUSE: Duration = Duration::from_millis(500);

#[derive(clap::Args)]
pub struct Arguments {
    /// The middlebox
    #[arg(long)]
    middlebox: SocketAddr,
    /// The rule generator's public key
    #[arg(long)]
    trust: PathBuf,
}

pub fn run(arguments: &Arguments) -> Result<()> {
    ensure!(arguments.middlebox.ip().is_loopback(), "the middlebox must be on loopback");
    let trust = Trust::new(PublicKey::load(&arguments.trust)?, "default")
        .with_privacy(Privacy::ProbableCause);
    let tls = crate::load::tls_config(RootCertStore::empty())?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    for _ in 0..CLIENTS {
        let (trust, tls, middlebox) = (trust.clone(), tls.clone(), arguments.middlebox.to_string());
        runtime.spawn(async move {
            loop {
                _ = Client::new(trust.clone(), tls.clone()).prepare(&middlebox).await;
                sleep(PAUSE).await;
            }
        });
    }
    runtime.block_on(async { sleep(DURATION).await });
    runtime.shutdown_background();
    Ok(())
}
