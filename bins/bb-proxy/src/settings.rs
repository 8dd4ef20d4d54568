//! The flags that several commands share. Each is also a key of the settings file.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use bb_address::{Destination, Target};
use bb_https::Preparations;
use bb_manifest::{Invitation, Privacy, PublicKey, Signing, Timestamp, Trust};
use bb_proxying::Location;
use clap::{Args, ValueEnum};

/// The forward proxy's name for its state folder and its lock file.
pub const ROLE: &str = "proxy";
pub const DEFAULT_LISTEN: &str = "127.0.0.1:8480";

/// The settings file that `enrol` puts in the state folder, and that `run` reads by default.
pub const ENROLMENT_FILE: &str = "proxy.toml";

/// What a user may still set beside a managed file. None changes what is inspected.
pub const PERSONAL: [&str; 7] = [
    "state",
    "listen",
    "invitation",
    "client_certificate",
    "keep_evidence",
    "keep_preparations",
    "prepare_on_demand",
];

/// Whose rules are accepted, and at what privacy level.
#[derive(Args)]
pub struct Agreement {
    /// The text of a signing.pub, in place of its file. May be repeated
    #[arg(long, value_name = "KEY")]
    pub trust_key: Vec<PublicKey<Signing>>,

    /// The deployment whose rules to accept
    #[arg(long, value_name = "NAME", default_value = "default")]
    pub deployment: String,

    /// The most that the middlebox may learn: `exact-match`, only where its signed keywords occur; or
    /// `probable-cause`, also text that has a rule's keywords: the fields that the rule reads, or under
    /// the classic profile the whole connection
    #[arg(long, value_name = "LEVEL", default_value_t = Privacy::ExactMatch)]
    pub privacy: Privacy,
}

#[derive(Args)]
pub struct Endpoint {
    /// A TOML file with any of these flags as keys. A flag replaces its key
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,

    /// The rule generator's public key, signing.pub, from the network's operator. Repeat it to trust
    /// the next key too
    #[arg(long, value_name = "FILE")]
    trust: Vec<PathBuf>,

    #[command(flatten)]
    agreement: Agreement,

    #[command(flatten)]
    pub state: bb_daemon::State,
}

/// How a client's connections are routed.
#[derive(Args)]
pub struct RouteFlags {
    /// The middlebox's address. Repeat it for others, which are used if the first fails
    #[arg(long, value_name = "HOST:PORT", default_value = "127.0.0.1:8440")]
    middlebox: Vec<Target>,

    /// The middlebox is an inline gateway, and has no address
    #[arg(long, conflicts_with = "middlebox")]
    inline: bool,

    /// With --inline: any host beyond the gateway, toward which to prepare in the background
    #[arg(long, value_name = "HOST", requires = "inline", value_parser = |host: &str| Target::new(host, 0))]
    prepare_via: Option<Target>,

    /// The operator's invitation, with which this device proves whose it is. Keep it in a settings file, as
    /// a command line is public
    #[arg(long, value_name = "TOKEN")]
    pub invitation: Option<Invitation>,

    /// What happens when the middlebox cannot be reached
    #[arg(long, value_enum, value_name = "WHAT", default_value = "block")]
    pub when_unreachable: WhenUnreachable,

    #[command(flatten)]
    pub roaming: bb_daemon::Roaming,

    /// A host whose programs pin certificates. Their own TLS is passed on, if the middlebox allows it:
    /// HOST or *.DOMAIN, with an optional :PORT. May be repeated
    #[arg(long, value_name = "DESTINATION")]
    pub pass_through: Vec<Destination>,

    /// Refuse to reach this server in solo mode: HOST or *.DOMAIN, with an optional :PORT. May be repeated
    #[arg(long, value_name = "DESTINATION")]
    pub pin_paired: Vec<Destination>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum WhenUnreachable {
    /// Requests fail
    Block,
    /// Requests go directly to their sites. Only public rules run, and their matches are reported later
    Direct,
}

impl Endpoint {
    pub fn trust(&self) -> Result<Trust> {
        let files: Result<Vec<_>, _> =
            self.trust.iter().map(|path| PublicKey::load(path)).collect();
        self.agreement.trust(files?)
    }

    pub fn preparations(&self, role: &str) -> Result<Preparations> {
        Ok(Preparations::new(self.state.folder.store(role)?, self.state.keep_preparations))
    }
}

impl Agreement {
    /// Trusts `earlier` keys, and then the agreement's own.
    pub fn trust(&self, earlier: Vec<PublicKey<Signing>>) -> Result<Trust> {
        let Self { trust_key, deployment, privacy } = self;
        let mut keys = earlier.into_iter().chain(trust_key.iter().cloned());
        let first = keys.next().context("no rule generator is trusted; run `bb-proxy enrol FILE`, or name its signing.pub with --trust")?;
        Ok(keys.fold(Trust::new(first, deployment), Trust::with_next_key).with_privacy(*privacy))
    }
}

impl RouteFlags {
    pub fn middlebox(&self) -> Location {
        match self.inline {
            true => Location::Inline(self.prepare_via.clone()),
            false => Location::At(self.middlebox.iter().map(Target::to_string).collect()),
        }
    }
}

/// Parses `command` with no flags but those in `file`.
pub fn parse_file<T: clap::Parser>(command: &str, file: &Path) -> Result<T> {
    let words = ["bb-proxy".as_ref(), command.as_ref(), "--config".as_ref(), file];
    bb_config::CommandLine::new(words).parse()
}

pub fn expiry_warnings(keys: &[PublicKey<Signing>]) -> impl Iterator<Item = String> {
    let warnings = keys.iter().filter_map(|key| key.expiry_warning(Timestamp::now()));
    warnings.map(|warning| format!("{warning}; the network's operator has the next one"))
}

/// Logs the keys' expiry warnings at once, and then periodically.
pub async fn keep_warning(trust: Trust) {
    loop {
        expiry_warnings(trust.keys()).for_each(|warning| tracing::warn!("{warning}"));
        tokio::time::sleep(bb_daemon::WARNING_PERIOD).await;
    }
}
