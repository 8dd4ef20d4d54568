//! The user's own certificate store, through each system's tool for it.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use bb_files::Access;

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

fn steps(certificate: &Path) -> Result<Steps> {
    let digest = bb_proxying::tls::thumbprint(certificate)?;
    let file = &*std::path::absolute(certificate)?.display().to_string();
    let step = |words: &[&str]| Step::from_iter(words.iter().map(|&word| word.into()));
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
        let store = format!("sql:{}", folder.display());
        let name = format!("BlindBox {}", &digest[..8]);
        Steps {
            add: step(&["certutil", "-d", &store, "-A", "-t", "C,,", "-n", &name, "-i", file]),
            remove: step(&["certutil", "-d", &store, "-D", "-n", &name]),
            folder: Some(folder),
        }
    })
}

pub fn explain(certificate: &Path) {
    println!("Your programs must trust the proxy's authority, whose key stays on this machine.");
    if let Ok(steps) = steps(certificate) {
        println!(
            "Enrol with --trust-ca to have this run for you:\n    {}",
            command_line(&steps.add)
        );
    }
    explain_others(certificate);
}

pub fn add(certificate: &Path) -> Result<()> {
    let steps = steps(certificate)?;
    steps.folder.as_deref().map(bb_files::create_private_dir).transpose()?;
    perform(&steps.add)?;
    bb_files::replace(&certificate.with_file_name(MARKER), b"", Access::Private)?;
    println!("The proxy's authority is now in your certificate store. Restart your browser.");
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
    Ok(std::fs::remove_file(mark)?)
}

fn explain_others(certificate: &Path) {
    println!(
        "Firefox, curl and others with stores of their own need this file:\n    {}",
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
