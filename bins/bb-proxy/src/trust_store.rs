//! Adds the proxy's authority to the user's own certificate stores, and takes it out.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use bb_files::Access;

use crate::platform::{self, Store};

/// A marker file beside the certificate. It exists if this program added the certificate to the stores.
fn marker(certificate: &Path) -> PathBuf {
    certificate.with_file_name("ca.trusted")
}

/// The system's store comes first.
fn stores(certificate: &Path) -> Result<Vec<Store>> {
    let thumbprint = bb_proxying::tls::thumbprint(certificate)?;
    platform::stores(&std::path::absolute(certificate)?.to_string_lossy(), &thumbprint)
}

pub fn explain(certificate: &Path) {
    println!("Your programs must trust the proxy's authority, whose key stays on this machine.");
    if let Ok(stores) = stores(certificate) {
        println!("Enrol with --trust-ca to have this run for you:");
        stores.iter().for_each(|store| println!("    {}", store.change.apply));
    }
    explain_others(certificate);
}

/// A Firefox profile that cannot be changed, as one with a primary password, does not stop the others.
pub fn add(certificate: &Path) -> Result<()> {
    let stores = stores(certificate)?;
    let (system, profiles) =
        stores.split_first().context("this system has no certificate store")?;
    let advice =
        if cfg!(target_os = "linux") { " (on Debian, certutil is in libnss3-tools)" } else { "" };
    system.folder.as_deref().map(bb_files::create_private_dir).transpose()?;
    system.change.apply.run().with_context(|| format!("the authority is not trusted{advice}"))?;
    bb_files::replace(&marker(certificate), b"", Access::Private)?;
    println!("The proxy's authority is now in {}. Restart your browser.", system.name);
    if profiles.is_empty() && cfg!(target_os = "linux") {
        println!("Firefox has no profile yet. If you use it, start it once and then enrol again.");
    }
    for Store { name, change, .. } in profiles {
        match change.apply.run() {
            Ok(_) => println!("It is also in {name}."),
            Err(error) => println!("Warning: it is not trusted in {name}: {error:#}"),
        }
    }
    explain_others(certificate);
    Ok(())
}

pub fn remove(certificate: &Path) -> Result<()> {
    let Ok(stores) = stores(certificate) else { return Ok(()) };
    if !marker(certificate).exists() {
        println!("If you trusted the authority yourself, remove it:");
        stores.iter().for_each(|store| println!("    {}", store.change.undo));
        return Ok(());
    }
    // The authority's key is erased in any case, which leaves the certificate harmless.
    for Store { name, change, .. } in stores {
        match change.undo.run() {
            Ok(_) => println!("The authority is no longer in {name}."),
            Err(error) => println!("The authority was not in {name}, or is still there: {error:#}"),
        }
    }
    Ok(std::fs::remove_file(marker(certificate))?)
}

fn explain_others(certificate: &Path) {
    println!(
        "Other programs with stores of their own need this file:\n    {}",
        certificate.display()
    );
}
