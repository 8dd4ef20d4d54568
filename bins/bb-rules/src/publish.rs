//! The `publish` command: signs and encrypts the configuration of attested clients.

use std::io::Write;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, anyhow};
use bb_functions::{Configuration, EventLog, Kinds};
use bb_manifest::SecretKey;
use bb_tunnel::{Publication, PublicationKey, limits};

const MAX_GRAPH_LEN: u64 = 1 << 20;

#[derive(clap::Args)]
pub struct Arguments {
    /// The graph of functions
    #[arg(default_value = "functions.conf")]
    graph: PathBuf,

    /// The rules for `ips`, from `bb-rules compile`
    #[arg(long, value_name = "FILE")]
    bundle: Option<PathBuf>,

    /// The secret key that signs the gateway's bundle
    #[arg(long, value_name = "FILE", default_value = "signing.key")]
    key: PathBuf,

    /// The key that encrypts the configuration, which the gateway needs too. Made if missing
    #[arg(long, value_name = "FILE", default_value = "functions.key")]
    functions_key: PathBuf,

    /// How long clients may go on with an earlier version
    #[arg(long, value_name = "TIME", default_value = "1h", value_parser = humantime::parse_duration)]
    grace: Duration,

    /// The configuration's version, which must rise [default: the time in seconds, or one more than
    /// that of --out]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..1 << 53))]
    version: Option<u64>,

    /// Do not check the graph. Use this if it has functions of your own
    #[arg(long)]
    unchecked: bool,

    /// Where to write the publication
    #[arg(long, value_name = "FILE", default_value = "functions.published")]
    out: PathBuf,
}

pub fn run(given: &Arguments, out: &mut impl Write) -> Result<()> {
    let signing = SecretKey::load(&given.key)?;
    let graph = bb_files::read_text(&given.graph, MAX_GRAPH_LEN)?;
    let max_len = limits::MAX_PUBLICATION_LEN as u64 - 2 * MAX_GRAPH_LEN;
    let bundle = given.bundle.as_deref().map(|path| bb_files::read(path, max_len));
    let configuration = Configuration { graph, bundle: bundle.transpose()? };
    if !given.unchecked {
        let built = configuration.build(&Kinds::standard(), EventLog::new(std::io::sink()));
        built.map_err(|cause| anyhow!("{}:{cause}", given.graph.display()))?;
    }
    if !given.functions_key.exists() {
        SecretKey::<PublicationKey>::generate().save(&given.functions_key)?;
        writeln!(out, "wrote {} (secret: for bb-mbox)", given.functions_key.display())?;
    }
    let key = PublicationKey::secret(&SecretKey::load(&given.functions_key)?);
    let version = given.version.unwrap_or_else(|| Publication::next_version(&given.out));
    let mut publication = Publication::seal(&configuration, version, given.grace, &key);
    publication.save(&given.out, &signing).map_err(anyhow::Error::msg)?;
    Ok(writeln!(
        out,
        "wrote {} (for the file server and bb-mbox): version {version}; earlier ones work until {}",
        given.out.display(),
        publication.deadlines[0].1
    )?)
}
