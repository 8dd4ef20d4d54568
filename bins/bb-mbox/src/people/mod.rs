//! The commands that invite people and manage their devices. They change the registry in the state folder,
//! which a running middlebox reads again each second.

mod clients;
mod invite;
mod roster;

use std::path::PathBuf;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use bb_devices::{Entry, FleetStore, Presence, Registry, State};
use bb_files::FileError;
use bb_files::words::likeliest;
use bb_fleet::Fleet;
use bb_manifest::{SecretKey, Timestamp};
use clap::{Arg, Args};
use tokio::task::spawn_blocking;
use tokio::time::sleep;

pub use clients::Clients;
pub use invite::Invite;

use crate::loading::ROLE;
use crate::settings::Settings;

const REFRESH_PERIOD: Duration = Duration::from_secs(1);

#[derive(Args)]
pub struct Revoke {
    /// A person's name, or a device's id from `bb-mbox clients`
    #[arg(value_name = "USER_OR_DEVICE", required = true)]
    names: Vec<String>,

    #[command(flatten)]
    settings: Settings,
}

#[derive(Args)]
pub struct Regroup {
    /// A person's name, or a device's id from `bb-mbox clients`
    #[arg(value_name = "USER_OR_DEVICE", required = true)]
    names: Vec<String>,

    /// The new group
    #[arg(long, value_name = "NAME")]
    group: String,

    #[command(flatten)]
    settings: Settings,
}

/// The registry of the middlebox that some settings are for.
struct Opened {
    registry: Registry,
    folder: PathBuf,
    store: Option<Arc<dyn FleetStore>>,
}

/// These commands read the settings file of `run`, but only a few of its flags matter to them.
pub fn hide_other_settings(flag: Arg) -> Arg {
    // This is called for every flag, at every start.
    static OF_RUN: LazyLock<clap::Command> =
        LazyLock::new(|| Settings::augment_args(clap::Command::new("run")));
    let id = flag.get_id().as_str();
    match id {
        "config" | "state" | "store" | "key" => flag.help_heading("The middlebox"),
        _ if OF_RUN.get_arguments().any(|own| own.get_id() == id) => flag.hide(true),
        _ => flag,
    }
}

pub async fn keep_refreshing(registry: Arc<Registry>) {
    repeat(REFRESH_PERIOD, move || registry.refresh().map(drop)).await;
}

pub async fn keep_publishing(presence: Arc<Presence>) {
    repeat(Presence::PERIOD, move || presence.publish()).await;
}

async fn repeat(
    period: Duration,
    step: impl Fn() -> Result<(), FileError> + Clone + Send + 'static,
) {
    let mut failure = None;
    while let Ok(outcome) = spawn_blocking(step.clone()).await {
        let new = outcome.err().map(|error| error.to_string());
        if let Some(error) = new.as_ref().filter(|_| new != failure) {
            tracing::error!("{error}");
        }
        failure = new;
        sleep(period).await;
    }
}

impl Revoke {
    pub fn run(&self) -> Result<String> {
        let opened = Opened::new(&self.settings)?;
        let entries = opened.find(&self.names)?;
        opened
            .registry
            .revoke(&Vec::from_iter(entries.iter().map(|own| own.device.id)), Timestamp::now())?;
        opened.share()?;
        Ok(entries.iter().map(|entry| format!("Revoked {}.\n", describe(entry))).collect())
    }
}

impl Regroup {
    pub fn run(&self) -> Result<String> {
        let opened = Opened::new(&self.settings)?;
        let entries = opened.find(&self.names)?;
        opened.registry.regroup(&entries, &self.group, Timestamp::now())?;
        opened.share()?;
        Ok(entries
            .iter()
            .map(|entry| format!("Moved {} to {}.\n", describe(entry), self.group.trim()))
            .collect())
    }
}

impl Opened {
    fn new(settings: &Settings) -> Result<Self> {
        let folder = settings.fixed.state.folder.of(ROLE)?;
        let join = |address| {
            anyhow::Ok(Arc::new(Fleet::join(address, &SecretKey::load(&settings.key)?)) as _)
        };
        let store = settings.fixed.store()?.map(join).transpose()?;
        // A folder that root made here would be closed to the middlebox's own user.
        ensure!(
            folder.is_dir() || settings.fixed.user.is_none(),
            "there is no state folder {}; start the middlebox once, or name its folder with --state",
            folder.display()
        );
        bb_files::create_private_dir(&folder)?;
        Ok(Self { registry: Registry::open(&folder, store.clone())?, folder, store })
    }

    /// The devices and invitations that `names` stand for. A person's name leaves out those that are revoked.
    fn find(&self, names: &[String]) -> Result<Vec<Entry>> {
        let (all, mut found) = (self.registry.entries(), Vec::new());
        for name in names {
            let is_named = |own: &&Entry| {
                name.parse() == Ok(own.device.id)
                    || own.device.user.to_lowercase() == name.to_lowercase()
            };
            let named = Vec::from_iter(all.iter().filter(is_named));
            if named.is_empty() {
                let advice = likeliest(name, all.iter().map(|entry| &*entry.device.user));
                let advice = advice.unwrap_or(
                    "`bb-mbox clients` lists them, given the middlebox's --config or --state"
                        .into(),
                );
                bail!(
                    "{} has no user or device {name:?}, so nothing has changed; {advice}",
                    self.folder.display()
                );
            }
            let is_live = |entry: &&Entry| entry.state(Timestamp::now()) != State::Revoked;
            let has_live = named.iter().any(is_live);
            found.extend(named.into_iter().filter(|entry| !has_live || is_live(entry)).cloned());
        }
        Ok(found)
    }

    /// Fails if the rest of the fleet has not been told of a change.
    fn share(&self) -> Result<()> {
        ensure!(
            self.registry.refresh()?,
            "the change is recorded, but the fleet's store has failed, so it holds only on this middlebox; that will share it once the store is back"
        );
        Ok(())
    }
}

fn describe(Entry { device, .. }: &Entry) -> String {
    match &device.name[..] {
        "" => format!("the invitation {} of {}", device.id, device.user),
        name => format!("the device {} ({name}) of {}", device.id, device.user),
    }
}
