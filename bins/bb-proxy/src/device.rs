//! This machine's identity, and what `enrol` asks of the middlebox.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail};
use bb_address::EnrolledDevice;
use bb_https::{Client, Device, Error, Welcome};
use bb_manifest::{Invitation, Trust};
use bb_proxying::Location;
use rustls::crypto::aws_lc_rs;
use rustls::{ClientConfig, RootCertStore};

pub const KEY_FILE: &str = "device.key";

/// How long `enrol` waits for each answer of the middlebox.
const TIMEOUT: Duration = Duration::from_secs(5);

/// The device of the state `folder`. Its key is made at the first call.
pub fn open(folder: &Path, invitation: &Invitation) -> Result<Device> {
    bb_files::create_private_dir(folder)?;
    let name = gethostname::gethostname();
    Ok(Device::open(&folder.join(KEY_FILE), invitation.clone(), name.to_string_lossy())?)
}

/// The middlebox of an enrolment, before any proxy runs.
pub struct Network {
    client: Client,
    /// Empty for an inline gateway with no host to prepare toward.
    addresses: Vec<String>,
}

impl Network {
    pub fn new(trust: Trust, middlebox: &Location) -> Result<Self> {
        // No site is reached, so no root is needed.
        let tls = ClientConfig::builder_with_provider(aws_lc_rs::default_provider().into())
            .with_safe_default_protocol_versions()?
            .with_root_certificates(RootCertStore::empty())
            .with_no_client_auth();
        let client = Client::new(trust, tls);
        Ok(Self { client, addresses: middlebox.addresses() })
    }

    /// What the middlebox tells its users, if it can be reached. It does not learn who asks.
    pub fn welcome(&self) -> Option<Arc<Welcome>> {
        self.addresses.iter().find_map(|address| wait(self.client.welcome(address))?.ok())
    }

    /// Enrols `device` now, or returns `None` if that must be left to its first connection.
    pub fn enrol(&self, device: Device) -> Result<Option<EnrolledDevice>> {
        let client = self.client.clone().with_device(device);
        let mut outcomes = self.addresses.iter().filter_map(|address| wait(client.enrol(address)));
        match outcomes.find(|outcome| !outcome.as_ref().is_err_and(Error::is_unreachable)) {
            Some(Err(Error::Ended(reason))) if reason.is_about_enrolment() => {
                bail!("nothing has changed, as {reason}")
            }
            outcome => Ok(outcome.and_then(Result::ok)),
        }
    }
}

fn wait<T>(exchange: impl Future<Output = T>) -> Option<T> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().ok()?;
    let outcome = runtime.block_on(async { tokio::time::timeout(TIMEOUT, exchange).await });
    // A lookup of a name cannot be cancelled.
    runtime.shutdown_background();
    outcome.ok()
}
