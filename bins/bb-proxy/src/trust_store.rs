//! The user's own certificate stores, through each system's tool for it.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use bb_files::Access;

use crate::firefox;

/// A program and its arguments.
type Step = Vec<String>;

/// A marker file beside the certificate. It exists if this program added the certificate to the store.
const MARKER: &str = "ca.trusted";

struct Steps {
    /// A folder that must exist before `add` runs.
    folder: Option<PathBuf>,
    add: Step,
    remove: Step,
}

/// The commands for one NSS database: Chromium's on Linux, or a Firefox profile's.
struct NssSteps {
    add: Step,
    /// Succeeds if the database has the certificate.
    find: Step,
    remove: Step,
}

fn steps(certificate: &Path) -> Result<Steps> {
    let digest = bb_proxying::tls::thumbprint(certificate)?;
    let file = &*std::path::absolute(certificate)?.display().to_string();
    Ok(if cfg!(target_os = "macos") {
        Steps {
            folder: None,
            add: step(&["security", "add-trusted-cert", "-p", "ssl", "-k", "login.keychain", file]),
            remove: step(&["security", "delete-certificate", "-t", "-Z", &digest]),
        }
    } else if cfg!(windows) {
        Steps {
            folder: None,
            add: step(&["certutil", "-user", "-addstore", "Root", file]),
            remove: step(&["certutil", "-user", "-delstore", "Root", &digest]),
        }
    } else {
        let home = std::env::home_dir().context("this user has no home folder")?;
        // Chromium reads the first of these if it exists, and newer ones make the second.
        let [old, new] = [".pki/nssdb", ".local/share/pki/nssdb"].map(|path| home.join(path));
        let folder = if new.exists() && !old.exists() { new } else { old };
        let NssSteps { add, remove, .. } = nss_steps(certificate, &folder)?;
        Steps { folder: Some(folder), add, remove }
    })
}

fn nss_steps(certificate: &Path, folder: &Path) -> Result<NssSteps> {
    let name = format!("BlindBox {}", &bb_proxying::tls::thumbprint(certificate)?[..8]);
    let file = std::path::absolute(certificate)?.display().to_string();
    let store = format!("sql:{}", folder.display());
    let certutil = |words: &[&str]| step(&[&["certutil", "-d", &store], words].concat());
    Ok(NssSteps {
        add: certutil(&["-A", "-t", "C,,", "-n", &name, "-i", &file]),
        find: certutil(&["-L", "-n", &name]),
        remove: certutil(&["-D", "-n", &name]),
    })
}

fn step(words: &[&str]) -> Step {
    words.iter().map(|&word| word.into()).collect()
}

pub fn explain(certificate: &Path) {
    println!("Your programs must trust the proxy's authority, whose key stays on this machine.");
    if let Ok(steps) = steps(certificate) {
        println!(
            "Enrol with --trust-ca to have this run for you:\n    {}",
            command_line(&steps.add)
        );
    }
    for profile in firefox::profiles() {
        if let Ok(steps) = nss_steps(certificate, &profile) {
            println!("    {}", command_line(&steps.add));
        }
    }
    explain_others(certificate);
}

pub fn add(certificate: &Path) -> Result<()> {
    let steps = steps(certificate)?;
    steps.folder.as_deref().map(bb_files::create_private_dir).transpose()?;
    perform(&steps.add)?;
    bb_files::replace(&certificate.with_file_name(MARKER), b"", Access::Private)?;
    println!("The proxy's authority is now in your certificate store. Restart your browser.");
    add_to_firefox(certificate)?;
    explain_others(certificate);
    Ok(())
}

pub fn remove(certificate: &Path) -> Result<()> {
    let Ok(Steps { remove, .. }) = steps(certificate) else { return Ok(()) };
    let mark = certificate.with_file_name(MARKER);
    if !mark.exists() {
        println!(
            "If you trusted the authority yourself, remove it:\n    {}",
            command_line(&remove)
        );
        return Ok(());
    }
    // The authority's key is erased in any case, which leaves the certificate harmless.
    match perform(&remove) {
        Ok(()) => println!("The authority is no longer in your certificate store."),
        Err(error) => println!("The authority may still be in your certificate store: {error:#}"),
    }
    remove_from_firefox(certificate)?;
    Ok(std::fs::remove_file(mark)?)
}

/// A profile that cannot be changed, as one with a primary password, does not stop the others.
fn add_to_firefox(certificate: &Path) -> Result<()> {
    let profiles = firefox::profiles();
    if profiles.is_empty() && firefox::HAS_OWN_STORES {
        println!("Firefox has no profile yet. If you use it, start it once and then enrol again.");
    }
    for profile in profiles {
        let shown = profile.display();
        match perform(&nss_steps(certificate, &profile)?.add) {
            Ok(()) => println!("It is also in the Firefox profile {shown}."),
            Err(error) => {
                println!("Warning: it is not trusted in the Firefox profile {shown}: {error:#}")
            }
        }
    }
    Ok(())
}

fn remove_from_firefox(certificate: &Path) -> Result<()> {
    for profile in firefox::profiles() {
        let NssSteps { find, remove, .. } = nss_steps(certificate, &profile)?;
        let found = Command::new(&find[0]).args(&find[1..]).output();
        if found.is_ok_and(|found| !found.status.success()) {
            continue;
        }
        let shown = profile.display();
        match perform(&remove) {
            Ok(()) => println!("It is no longer in the Firefox profile {shown}."),
            Err(error) => println!("It may still be in the Firefox profile {shown}: {error:#}"),
        }
    }
    Ok(())
}

fn explain_others(certificate: &Path) {
    println!(
        "Other programs with stores of their own need this file:\n    {}",
        certificate.display()
    );
}

fn perform(step: &Step) -> Result<()> {
    let status = Command::new(&step[0]).args(&step[1..]).stdin(Stdio::null()).status();
    let status = status
        .with_context(|| format!("cannot run {} (on Debian it is in libnss3-tools)", step[0]))?;
    ensure!(status.success(), "`{}` failed", command_line(step));
    Ok(())
}

fn command_line(step: &Step) -> String {
    Vec::from_iter(step.iter().map(|word| quoted(word))).join(" ")
}

/// Quotes `word` for the user's shell, if it needs that.
pub fn quoted(word: &str) -> String {
    match word.chars().all(|letter| letter.is_ascii_alphanumeric() || "-_./:,".contains(letter)) {
        true => word.into(),
        false if cfg!(windows) => format!("\"{word}\""),
        false => format!("'{}'", word.replace('\'', r"'\''")),
    }
}
