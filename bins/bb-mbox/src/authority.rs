//! Makes the operator's certificate authority.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use bb_web::Authority;

#[derive(clap::Args)]
pub struct Arguments {
    /// Where to write the authority's certificate
    #[arg(long, value_name = "FILE", default_value = "split-ca.pem")]
    split_ca: PathBuf,

    /// Where to write the authority's secret key
    #[arg(long, value_name = "FILE", default_value = "split-ca.key")]
    split_key: PathBuf,

    /// The name that users see as a site's issuer
    #[arg(long, default_value = "BlindBox gateway CA")]
    name: String,
}

pub fn make(Arguments { split_ca, split_key, name }: &Arguments) -> Result<String> {
    for path in [split_ca, split_key] {
        let name = path.display();
        ensure!(!path.exists(), "{name} exists already; name another file, or move it away");
    }
    Authority::make(split_ca, split_key, name)?;
    Ok(format!(
        "Wrote {}, which clients must trust, and {}.\nWhoever has that key can pose as any site to them.\n",
        split_ca.display(),
        split_key.display()
    ))
}
