//! The authority that vouches for middleboxes, so that users can share keys with them.

use std::io::Write;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use bb_key_sharing::{AuthorityKey, Issuer};
use bb_manifest::{PublicKey, SecretKey, Timestamp};

use crate::keygen;

#[derive(clap::Args)]
pub struct Make {
    /// The folder for authority.key and authority.pub
    #[arg(long, value_name = "FOLDER", default_value = ".")]
    out: PathBuf,
}

#[derive(clap::Args)]
pub struct Issue {
    /// The middlebox's name. It gets the attribute middlebox:NAME
    name: String,

    /// The middlebox's other attributes, such as ids,site:hq. May be repeated
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    attributes: Vec<String>,

    /// The middlebox's public key, from `bb-rules keygen`
    #[arg(long, value_name = "FILE", default_value = "middlebox.pub")]
    middlebox: PathBuf,

    /// The authority's secret key
    #[arg(long, value_name = "FILE", default_value = "authority.key")]
    key: PathBuf,

    /// How long the credential lasts, rounded up to midnight (UTC). It cannot be revoked
    #[arg(long, value_name = "TIME", default_value = "90days", value_parser = humantime::parse_duration)]
    valid_for: Duration,

    /// Where to write the credential
    #[arg(long, value_name = "FILE", default_value = "middlebox.credential")]
    out: PathBuf,
}

pub fn make(arguments: &Make, out: &mut impl Write) -> Result<()> {
    let [secret, public] = keygen::new_paths::<Issuer>(&arguments.out)?;
    bb_files::create_private_dir(&arguments.out)?;
    let key = AuthorityKey(SecretKey::generate());
    key.0.save(&secret)?;
    key.public().save(&public)?;
    let name = secret.display();
    writeln!(out, "wrote {name} (secret: issues credentials, and can read all that is shared)")?;
    Ok(writeln!(out, "wrote {} (give this to every user's agent)", public.display())?)
}

pub fn issue(arguments: &Issue, out: &mut impl Write) -> Result<()> {
    let Issue { name, attributes, middlebox, key, valid_for, out: path } = arguments;
    let (authority, now) = (AuthorityKey(SecretKey::load(key)?), Timestamp::now());
    let credential =
        authority.issue(PublicKey::load(middlebox)?, name, attributes, [now, now + *valid_for])?;
    credential.save(path)?;
    let certificate = &credential.certificate;
    let until = certificate.expires();
    let name = path.display();
    Ok(writeln!(out, "wrote {name} (secret: for bb-mbox): {certificate}, until {until}")?)
}
