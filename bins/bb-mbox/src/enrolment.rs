//! The file that tells a user's proxy about this network. It holds no secret.

use std::path::PathBuf;

use anyhow::Result;
use bb_address::{Destination, Target};
use bb_daemon::Roaming;
use bb_manifest::{PublicKey, Signing};
use bb_ruleset::Bundle;
use clap::Args;
use humantime::format_duration;
use toml::{Table, Value};

#[derive(Args)]
pub struct Arguments {
    /// The signed rules, which give the deployment, the privacy level and the key to trust
    #[arg(long, value_name = "FILE", default_value = "rules.bundle")]
    bundle: PathBuf,

    /// A rule generator's signing.pub to trust as well, such as the next one. May be repeated
    #[arg(long, value_name = "FILE")]
    trust: Vec<PathBuf>,

    /// The middlebox or its load balancer, as clients reach it. Repeat it for others, which are used if the first fails
    #[arg(long, value_name = "HOST:PORT", required_unless_present = "inline")]
    middlebox: Vec<Target>,

    /// Clients are behind an inline gateway, and need no address
    #[arg(long, conflicts_with = "middlebox")]
    inline: bool,

    /// With --inline: any host beyond the gateway, toward which clients prepare in the background
    #[arg(long, value_name = "HOST", conflicts_with = "middlebox", value_parser = |host: &str| Target::new(host, 0))]
    prepare_via: Option<Target>,

    /// What clients do when they cannot reach the middlebox
    #[arg(long, value_name = "WHAT", default_value = "block", value_parser = ["block", "direct"])]
    when_unreachable: String,

    #[command(flatten)]
    roaming: Roaming,

    /// A host to which clients pass their own TLS. The middlebox must allow that too. May be repeated
    #[arg(long, value_name = "DESTINATION")]
    pass_through: Vec<Destination>,

    /// A server that clients refuse to reach in solo mode. May be repeated
    #[arg(long, value_name = "DESTINATION")]
    pin_paired: Vec<Destination>,
}

pub fn text(arguments: &Arguments) -> Result<String> {
    let Roaming { portal_window, pac_except } = &arguments.roaming;
    let bundle = Bundle::load(&arguments.bundle)?;
    let keys = arguments.trust.iter().map(|path| PublicKey::<Signing>::load(path));
    let mut keys = keys.collect::<Result<Vec<_>, _>>()?;
    if keys.iter().all(|key| key.fingerprint() != bundle.signer().fingerprint()) {
        keys.insert(0, *bundle.signer());
    }
    let manifest = bundle.manifest();
    let settings = [
        ("trust_key", list(&keys)),
        ("deployment", Some(manifest.deployment.as_str().into())),
        ("privacy", Some(manifest.privacy.to_string().into())),
        ("middlebox", list(&arguments.middlebox)),
        ("inline", arguments.inline.then(|| true.into())),
        ("prepare_via", arguments.prepare_via.as_ref().map(|via| via.host().into())),
        ("when_unreachable", Some(arguments.when_unreachable.as_str().into())),
        ("portal_window", portal_window.map(|length| format_duration(length).to_string().into())),
        ("pac_except", list(pac_except)),
        ("pass_through", list(&arguments.pass_through)),
        ("pin_paired", list(&arguments.pin_paired)),
    ];
    let given = settings.into_iter().filter_map(|(key, value)| Some((key.into(), value?)));
    let table = Table::from_iter(given);
    Ok(format!("# To use this network: bb-proxy enrol THIS-FILE\n{table}"))
}

fn list(items: &[impl ToString]) -> Option<Value> {
    (!items.is_empty()).then(|| Vec::from_iter(items.iter().map(ToString::to_string)).into())
}
