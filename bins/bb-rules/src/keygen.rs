use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, bail};
use bb_manifest::{Middlebox, Role, SecretKey, Signing, Timestamp};

#[derive(clap::Args)]
pub struct Arguments {
    /// The folder for the key files
    #[arg(long, value_name = "FOLDER", default_value = ".")]
    out: PathBuf,

    /// Make just one pair, when the two are kept on different machines
    #[arg(long, value_enum)]
    only: Option<Pair>,

    /// How long the keys last [default: for ever]
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
    valid_for: Option<Duration>,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Pair {
    /// signing.key and signing.pub
    Signing,
    /// middlebox.key and middlebox.pub
    Middlebox,
}

pub fn run(arguments: &Arguments, out: &mut impl Write) -> Result<()> {
    let wanted = |pair| arguments.only.is_none_or(|only| only == pair);
    let signing =
        wanted(Pair::Signing).then(|| new_paths::<Signing>(&arguments.out)).transpose()?;
    let middlebox =
        wanted(Pair::Middlebox).then(|| new_paths::<Middlebox>(&arguments.out)).transpose()?;
    bb_files::create_private_dir(&arguments.out)?;
    let expires = arguments.valid_for.map(|time| Timestamp::now() + time);
    if let Some(paths) = signing {
        let uses = ["secret: signs rules", "give this to every endpoint"];
        write_pair::<Signing>(&paths, expires, uses, out)?;
    }
    if let Some(paths) = middlebox {
        let uses = ["secret: for bb-mbox", "for bb-rules compile"];
        write_pair::<Middlebox>(&paths, expires, uses, out)?;
    }
    Ok(())
}

pub fn new_paths<R: Role>(folder: &Path) -> Result<[PathBuf; 2]> {
    let paths = ["key", "pub"].map(|extension| folder.join(R::FILE_STEM).with_extension(extension));
    if let Some(existing) = paths.iter().find(|path| path.exists()) {
        let name = existing.display();
        bail!("{name} exists, and keys are never overwritten; use it, or choose another --out");
    }
    Ok(paths)
}

fn write_pair<R: Role>(
    paths: &[PathBuf; 2],
    expires: Option<Timestamp>,
    purposes: [&str; 2],
    out: &mut impl Write,
) -> Result<()> {
    let key = SecretKey::<R>::generate().until(expires);
    key.save(&paths[0])?;
    key.public().save(&paths[1])?;
    for (path, purpose) in paths.iter().zip(purposes) {
        writeln!(out, "wrote {} ({purpose})", path.display())?;
    }
    Ok(())
}
