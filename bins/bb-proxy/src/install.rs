//! Makes the proxy start at login and the system's programs use it, and undoes that.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use bb_daemon::Folder;
use bb_files::{Access, Format};
use clap::Args;
use serde::{Deserialize, Serialize};

use crate::platform::{self, Job, MANAGED_FILE, ProxySetting};
use crate::settings::{ENROLMENT_FILE, ROLE};
use crate::status;
use crate::step::Step;

const RECORD_FILE: &str = "installation";
const FORMAT: Format = Format { name: "installation", version: 1 };
const MAX_LEN: u64 = 1 << 20;

/// How long the proxy may take to start or to stop.
const TIMEOUT: Duration = Duration::from_secs(20);

#[derive(Args)]
pub struct Arguments {
    /// Leave the system's proxy setting as it is, as when a policy sets it
    #[arg(long)]
    keep_proxy_setting: bool,

    #[command(flatten)]
    folder: Folder,
}

/// How to undo an installation. It is saved after each change, so one that fails halfway can be undone too.
#[derive(Serialize, Deserialize)]
struct Record {
    job_file: PathBuf,
    stop: Vec<Step>,
    /// The steps that restore the proxy setting, in the order of the changes.
    restore: Vec<Step>,
}

impl Record {
    fn save(&self, folder: &Path) -> Result<()> {
        Ok(bb_files::replace(&folder.join(RECORD_FILE), &FORMAT.seal(self), Access::Private)?)
    }
}

pub fn install(arguments: &Arguments) -> Result<()> {
    let folder = std::path::absolute(arguments.folder.of(ROLE)?)?;
    ensure!(
        folder.join(ENROLMENT_FILE).exists() || Path::new(MANAGED_FILE).exists(),
        "there is no enrolment in {}; run `bb-proxy enrol FILE` first",
        folder.display()
    );
    // Or the proxy itself would be saved as the setting to restore.
    undo(&folder)?;
    drop(arguments.folder.lock(ROLE)?);
    apply(arguments, &folder).inspect_err(|_| _ = undo(&folder))
}

fn apply(arguments: &Arguments, folder: &Path) -> Result<()> {
    let text = |path: &Path| {
        let text = path.to_str().map(String::from);
        text.with_context(|| format!("{} is not valid Unicode", path.display()))
    };
    let command = [text(&std::env::current_exe()?)?, "run".into(), "--state".into(), text(folder)?];
    let Job { path, contents, start, stop } = platform::job(&command, folder)?;
    let mut record = Record { job_file: path.clone(), stop, restore: Vec::new() };
    path.parent().map(bb_files::create_private_dir).transpose()?;
    bb_files::create(&path, &contents, Access::Public)?;
    record.save(folder)?;
    start.iter().try_for_each(|step| step.run().map(drop))?;
    let (address, status) = wait_for(|| status::query(folder))
        .context("the proxy has not started; `bb-proxy run` will say why")?;
    println!("The proxy runs on {address}, and will start when you log in.");
    if arguments.keep_proxy_setting {
        return Ok(());
    }

    // An address, and not the PAC file: browsers go directly while they cannot fetch that.
    let own = SocketAddr::from((Ipv4Addr::LOCALHOST, address.port()));
    let address = if address.ip().is_unspecified() { own } else { address };
    let mut exceptions = vec!["localhost".into(), "127.0.0.1".into()];
    exceptions.extend(status.into_iter().flat_map(|status| status.exceptions));
    let changes = platform::proxy_changes(&ProxySetting { address, exceptions })?;
    for change in &changes {
        change
            .apply
            .run()
            .context("cannot set the system's proxy; --keep-proxy-setting leaves it alone")?;
        record.restore.push(change.undo.clone());
        record.save(folder)?;
    }
    match changes.is_empty() {
        true => println!("No proxy setting has changed. Give your browser {address} as its proxy."),
        false => println!(
            "It is now the system's proxy. `bb-proxy uninstall` restores the earlier setting."
        ),
    }
    Ok(())
}

pub fn uninstall(state: &Folder) -> Result<()> {
    if !undo(&state.of(ROLE)?)? {
        println!("The proxy is not installed, so nothing has changed.");
    }
    Ok(())
}

/// Undoes the installation that `folder` records, and says whether there was one.
pub fn undo(folder: &Path) -> Result<bool> {
    let path = folder.join(RECORD_FILE);
    if !path.exists() {
        return Ok(false);
    }
    let record = FORMAT.open(&bb_files::read(&path, MAX_LEN)?);
    let mut record: Record = record.with_context(|| format!("cannot use {}", path.display()))?;
    while let Some(step) = record.restore.pop() {
        // The proxy keeps running, as the system may still point to it.
        step.run().with_context(|| {
            format!(
                "cannot restore the system's proxy setting; to give up, delete {}",
                path.display()
            )
        })?;
        record.save(folder)?;
    }
    for error in record.stop.iter().filter_map(|step| step.run().err()) {
        println!("Warning: {error:#}");
    }
    _ = std::fs::remove_file(record.job_file);
    std::fs::remove_file(path)?;
    println!("The proxy no longer starts at login, and the system's proxy setting is as it was.");
    if wait_for(|| status::query(folder).is_none().then_some(())).is_none() {
        println!("Warning: the proxy is still running.");
    }
    Ok(true)
}

fn wait_for<T>(look: impl Fn() -> Option<T>) -> Option<T> {
    let start = Instant::now();
    loop {
        let found = look();
        if found.is_some() || start.elapsed() > TIMEOUT {
            return found;
        }
        std::thread::sleep(Duration::from_millis(100));
    }
}
