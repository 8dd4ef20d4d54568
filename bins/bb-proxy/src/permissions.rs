//! What the user lets the key agent share, and what it has shared.

use std::io::{self, Write};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use bb_address::Destination;
use bb_agent::{Ledger, Permissions};
use bb_daemon::{Folder, StateLock};
use bb_key_sharing::{Access, Permission, Policy, Protocol};
use bb_manifest::Timestamp;
use serde_json::Value;

const ROLE: &str = "agent";

#[derive(clap::Args)]
pub struct Paths {
    /// The file of permissions [default: permissions.conf in the state folder]
    #[arg(long, value_name = "FILE")]
    permissions: Option<PathBuf>,

    #[command(flatten)]
    folder: Folder,
}

#[derive(clap::Args)]
pub struct Allow {
    /// Which middleboxes: middlebox:NAME, or attributes as in "ids and (site:hq or 2 of (a, b, c))"
    #[arg(value_name = "POLICY")]
    to: Policy,

    /// How long the permission lasts
    #[arg(long, value_name = "TIME", default_value = "30days", value_parser = humantime::parse_duration)]
    valid_for: Duration,

    /// Only for these protocols, such as tls,ssh,esp
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    protocol: Vec<Protocol>,

    /// Only for these servers: HOST or *.DOMAIN. May be repeated
    #[arg(long, value_name = "HOSTS", value_delimiter = ',')]
    destination: Vec<Destination>,

    /// What the middleboxes may do: read or read-write
    #[arg(long, default_value = "read")]
    access: Access,

    /// Only for ciphers whose key for writing can be withheld, which excludes TLS 1.3
    #[arg(long)]
    no_aead: bool,

    /// Only for middleboxes that are attested, according to the agent's --attestation
    #[arg(long)]
    attested: bool,

    #[command(flatten)]
    paths: Paths,
}

#[derive(clap::Args)]
pub struct Revoke {
    /// The permissions' numbers, as `bb-proxy permissions` lists them
    #[arg(required_unless_present = "all", conflicts_with = "all")]
    numbers: Vec<usize>,

    /// Revoke all permissions
    #[arg(long)]
    all: bool,

    #[command(flatten)]
    paths: Paths,
}

#[derive(clap::Args)]
pub struct History {
    /// Print each record as a line of JSON
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    folder: Folder,
}

impl Paths {
    /// Claims the state folder for a running agent.
    pub fn lock(&self) -> Result<StateLock> {
        self.folder.lock(ROLE)
    }

    /// Makes the state folder if need be, and returns it with the permissions file.
    pub fn open(&self) -> Result<(PathBuf, Permissions)> {
        let folder = self.folder.of(ROLE)?;
        bb_files::create_private_dir(&folder)?;
        let permissions = Permissions::at(
            self.permissions.clone().unwrap_or_else(|| folder.join("permissions.conf")),
        );
        Ok((folder, permissions))
    }
}

pub fn allow(given: Allow) -> Result<()> {
    let mut permission = Permission::new(given.to, Timestamp::now() + given.valid_for);
    (permission.protocols, permission.destinations) = (given.protocol, given.destination);
    (permission.access, permission.covers_aead) = (given.access, !given.no_aead);
    permission.needs_attestation = given.attested;
    Permission::read(&permission.to_string()).map_err(|cause| anyhow!(cause))?;
    given.paths.open()?.1.add(&permission)?;
    let note = permission.is_promise().then(|| format!("Note that {}.", Permission::PROMISE));
    print([format!("Added: {permission}")].into_iter().chain(note))
}

pub fn list(paths: &Paths) -> Result<()> {
    let (file, now) = (paths.open()?.1, Timestamp::now());
    let all = file.read()?;
    let line = |(number, each): (usize, &Permission)| {
        format!("{number}  {each}{}", if each.until <= now { "  (expired)" } else { "" })
    };
    let none = all
        .is_empty()
        .then(|| format!("{} has no permission, so nothing is shared.", file.path().display()));
    print((1..).zip(&all).map(line).chain(none))
}

pub fn revoke(given: &Revoke) -> Result<()> {
    let file = given.paths.open()?.1;
    let count = file.read()?.len();
    ensure!(
        given.numbers.iter().all(|number| (1..=count).contains(number)),
        "there is no such permission; `bb-proxy permissions` lists the {count}"
    );
    let revoked = file.revoke(|number| given.all || given.numbers.contains(&number))?;
    let note = "A session whose keys have been given stays readable until it ends.".into();
    print(revoked.iter().map(|each| format!("Revoked: {each}")).chain([note]))
}

pub fn history(given: &History) -> Result<()> {
    let text = |value: &Value| value.as_str().unwrap_or_default().escape_debug().to_string();
    let list = |value: &Value, each: &dyn Fn(&Value) -> String| {
        Vec::from_iter(value.as_array().into_iter().flatten().map(each))
    };
    let line = |record: &Value| {
        let audience = list(&record["audience"], &|each| {
            format!("{} for {}", text(&each["access"]), text(&each["to"]))
        });
        let hosts =
            Some(list(&record["destinations"], &text).join(", ")).filter(|hosts| !hosts.is_empty());
        let [time, protocol, middlebox] =
            ["time", "protocol", "middlebox"].map(|key| text(&record[key]));
        format!(
            "{time}  {protocol} with {}  asked by {middlebox}  {}",
            hosts.as_deref().unwrap_or("an unnamed server"),
            audience.join("; ")
        )
    };
    let records = Ledger::read(&given.folder.of(ROLE)?)?;
    let none = (records.is_empty() && !given.json).then(|| "Nothing has been shared.".into());
    print(
        records
            .iter()
            .map(|record| if given.json { record.to_string() } else { line(record) })
            .chain(none),
    )
}

fn print(mut lines: impl Iterator<Item = String>) -> Result<()> {
    bb_config::ignore_broken_pipe(lines.try_for_each(|line| Ok(writeln!(io::stdout(), "{line}")?)))
}
