//! Converts an earlier release's bundle, or a publication that holds one, and signs it again.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use bb_compiler::Upgraded;
use bb_files::Access;
use bb_functions::Configuration;
use bb_manifest::{PublicKey, SecretKey, Signing, Timestamp};
use bb_rule_cli::printable;
use bb_ruleset::Bundle;
use bb_tunnel::{Publication, PublicationKey};

use crate::inspect;

#[derive(clap::Args)]
pub struct Arguments {
    /// The bundle, or the publication. It is replaced, and the original is kept as FILE.old
    file: PathBuf,

    /// The key that signs the upgraded file
    #[arg(long, value_name = "FILE", default_value = "signing.key")]
    key: PathBuf,

    /// The public key that signed the original, if it is not that of --key. May be repeated
    #[arg(long, value_name = "FILE")]
    trust: Vec<PathBuf>,

    /// The key that encrypts a publication
    #[arg(long, value_name = "FILE", default_value = "functions.key")]
    functions_key: PathBuf,

    /// Write the result to this new file, and leave FILE as it is
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
}

/// The key that signs, and the others whose files may be signed again.
struct Keys {
    own: SecretKey<Signing>,
    trusted: Vec<PublicKey<Signing>>,
}

/// The bytes of the new file, and the bundle in it.
type Replacement = (Vec<u8>, Upgraded);

pub fn run(arguments: &Arguments, out: &mut impl Write) -> Result<()> {
    let name = arguments.file.display();
    let original = bb_files::read(&arguments.file, bb_ruleset::MAX_BUNDLE_LEN)?;
    let keys = Keys {
        own: SecretKey::load(&arguments.key)?,
        trusted: arguments
            .trust
            .iter()
            .map(|path| PublicKey::load(path))
            .collect::<Result<_, _>>()?,
    };
    let is_publication = Publication::is_one(&original);
    let replacement = match is_publication {
        true => publication(&original, &keys, &arguments.functions_key),
        false => bundle(&original, &keys),
    };
    let Some((bytes, upgraded)) = replacement.with_context(|| format!("cannot upgrade {name}"))?
    else {
        return Ok(writeln!(out, "{name} needs no upgrade, so nothing was written.")?);
    };

    // The file is written even if no one reads the summary.
    let done = match &arguments.out {
        Some(path) => {
            let access = if is_publication { Access::Public } else { Access::Private };
            bb_files::create(path, &bytes, access)?;
            format!("Wrote {}.", path.display())
        }
        None => {
            let kept = replace(&arguments.file, &original, &bytes)?;
            format!("Wrote {name}. The original is now {}.", kept.display())
        }
    };
    for change in &upgraded.changes {
        let (gid, sid) = change.id;
        let place = printable(&change.place.to_string());
        writeln!(out, "{gid}:{sid}\t{place}\t{}", printable(&change.differences.join("; ")))?;
    }
    writeln!(out, "Changed     {} rules no longer run as they did", upgraded.changes.len())?;
    inspect::summary(&upgraded.bundle, out)?;
    Ok(writeln!(out, "\n{done} An auditor needs a new opening from `bb-rules disclose`.")?)
}

/// Upgrades a bundle. Returns `None` if it is already in the current format.
fn bundle(bytes: &[u8], keys: &Keys) -> Result<Option<Replacement>> {
    if !Bundle::is_outdated(bytes) {
        Bundle::open(bytes, &"it")?;
        return Ok(None);
    }
    let upgraded = bb_compiler::upgrade(bytes, &keys.own, &keys.trusted, Timestamp::now())?;
    Ok(Some((upgraded.bundle.to_bytes(), upgraded)))
}

/// Upgrades a publication. Returns `None` if it holds no bundle of an earlier release.
fn publication(bytes: &[u8], keys: &Keys, functions_key: &Path) -> Result<Option<Replacement>> {
    let open = |signer: &PublicKey<Signing>| Publication::open(bytes, signer);
    let publication = open(&keys.own.public())
        .or_else(|cause| keys.trusted.iter().find_map(|key| open(key).ok()).ok_or(cause))
        .map_err(|cause| {
            anyhow!("{cause}; if another key signed it, give that with --key, or its signing.pub with --trust")
        })?;
    let key = PublicationKey::secret(&SecretKey::load(functions_key)?);
    let mut configuration: Configuration =
        publication.contents(&key).map_err(anyhow::Error::msg)?;
    let Some(held) = &configuration.bundle else { return Ok(None) };
    let Some((held, upgraded)) = bundle(held, keys)? else { return Ok(None) };
    configuration.bundle = Some(held);
    let bytes = publication.with_contents(&configuration, &key).to_bytes(&keys.own);
    ensure!(
        bytes.len() <= bb_tunnel::limits::MAX_PUBLICATION_LEN,
        "it would be larger than clients accept; publish it again with fewer rules"
    );
    Ok(Some((bytes, upgraded)))
}

/// Saves the `original` bytes as a backup, replaces the file at `path`, and returns the backup's path.
fn replace(path: &Path, original: &[u8], bytes: &[u8]) -> Result<PathBuf> {
    let kept = path.with_added_extension("old");
    if !fs::read(&kept).is_ok_and(|existing| existing == original) {
        bb_files::create(&kept, original, Access::Private)?;
    }
    let attempt = || {
        // A middlebox may read the file through a link, and as another user.
        let target = fs::canonicalize(path)?;
        let before = fs::metadata(&target)?;
        let mut staged = tempfile::NamedTempFile::new_in(target.parent().unwrap_or(&target))?;
        staged.write_all(bytes)?;
        #[cfg(unix)]
        {
            use std::os::unix::fs::{MetadataExt, fchown};
            fchown(staged.as_file(), Some(before.uid()), Some(before.gid()))?;
        }
        staged.as_file().set_permissions(before.permissions())?;
        staged.as_file().sync_all()?;
        staged.persist(target)?;
        std::io::Result::Ok(())
    };
    attempt().with_context(|| {
        format!("cannot replace {}; run this as its owner, or give --out", path.display())
    })?;
    Ok(kept)
}
