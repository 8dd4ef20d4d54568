//! Linux: NSS databases, a user unit of systemd, and the settings of GNOME and KDE.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::firefox;
use super::plan::{Job, ProxySetting, Store};
use crate::step::{Change, Step};

pub const MANAGED_FILE: &str = "/etc/blindbox/managed.toml";

const UNIT: &str = "bb-proxy.service";

pub fn user_id(text: &str) -> Result<u32, &'static str> {
    let named = || Some(nix::unistd::User::from_name(text).ok()??.uid.as_raw());
    text.parse().ok().or_else(named).ok_or("this machine has no user of that name")
}

/// Chromium's store, and then each Firefox profile's.
pub fn stores(certificate: &str, thumbprint: &str) -> Result<Vec<Store>> {
    let label = format!("BlindBox {}", &thumbprint[..8]);
    let store = |name, folder: PathBuf| {
        let certutil = Step::new(&["certutil", "-d", &format!("sql:{}", folder.display())]);
        let change = Change {
            apply: certutil.with(&["-A", "-t", "C,,", "-n", &label, "-i", certificate]),
            undo: certutil.with(&["-D", "-n", &label]),
        };
        Store { name, folder: Some(folder), change }
    };
    let home = std::env::home_dir().context("this user has no home folder")?;
    // Chromium reads the first of these if it exists, and newer ones make the second.
    let [old, new] = [".pki/nssdb", ".local/share/pki/nssdb"].map(|path| home.join(path));
    let own = store(
        "your certificate store".into(),
        if new.exists() && !old.exists() { new } else { old },
    );
    let profiles = firefox::profiles().into_iter();
    let profiles =
        profiles.map(|path| store(format!("the Firefox profile {}", path.display()), path));
    Ok([own].into_iter().chain(profiles).collect())
}

pub fn job(command: &[String], _: &Path) -> Result<Job> {
    let folder = dirs::config_dir().context("this user has no home folder")?;
    let systemctl = Step::new(&["systemctl", "--user"]);
    Ok(Job {
        path: folder.join("systemd/user").join(UNIT),
        contents: unit(command).into(),
        start: vec![systemctl.with(&["daemon-reload"]), systemctl.with(&["enable", "--now", UNIT])],
        stop: vec![systemctl.with(&["disable", "--now", UNIT])],
    })
}

fn unit(command: &[String]) -> String {
    let quoted = |word: &String| {
        let escaped = word.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n");
        format!("\"{}\"", escaped.replace('%', "%%"))
    };
    // The colon keeps systemd from expanding variables.
    let command = Vec::from_iter(command.iter().map(quoted)).join(" ").replacen('"', "\":", 1);
    include_str!("bb-proxy.service").replace("{command}", &command)
}

/// A desktop whose tools are missing is left out.
pub fn proxy_changes(setting: &ProxySetting) -> Result<Vec<Change>> {
    let desktops = [gnome(setting), kde(setting, 6).or_else(|| kde(setting, 5))];
    Ok(desktops.into_iter().flatten().flatten().collect())
}

fn gnome(ProxySetting { address, exceptions }: &ProxySetting) -> Option<Vec<Change>> {
    let change = |(schema, key, value): (&str, &str, String)| {
        let schema = format!("org.gnome.system.proxy{schema}");
        let old = Step::new(&["gsettings", "get", &schema, key]).run().ok()?;
        let set = Step::new(&["gsettings", "set", &schema, key]);
        Some(Change { apply: set.with(&[value]), undo: set.with(&[old]) })
    };
    let host = format!("'{}'", address.ip());
    let values = [
        (".http", "host", host.clone()),
        (".http", "port", address.port().to_string()),
        (".https", "host", host),
        (".https", "port", address.port().to_string()),
        ("", "ignore-hosts", format!("{exceptions:?}")),
        ("", "mode", "'manual'".into()),
    ];
    values.into_iter().map(change).collect()
}

fn kde(ProxySetting { address, exceptions }: &ProxySetting, version: u8) -> Option<Vec<Change>> {
    let change = |(key, value): (&str, String)| {
        let tool = |verb| {
            let program = format!("k{verb}config{version}");
            Step::new(&[
                &program,
                "--file",
                "kioslaverc",
                "--group",
                "Proxy Settings",
                "--key",
                key,
            ])
        };
        let old = tool("read").run().ok()?;
        Some(Change { apply: tool("write").with(&[value]), undo: tool("write").with(&[old]) })
    };
    let values = [
        ("httpProxy", format!("http://{address}")),
        ("httpsProxy", format!("http://{address}")),
        ("NoProxyFor", exceptions.join(",").replace('*', "")),
        ("ReversedException", "false".into()),
        ("ProxyType", "1".into()),
    ];
    values.into_iter().map(change).collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_path_stays_one_word_of_the_unit() {
        let unit = super::unit(&["/a b/bb-proxy".into(), "50%\"\n$x\\".into()]);
        assert!(unit.contains(r#"ExecStart=":/a b/bb-proxy" "50%%\"\n$x\\""#), "{unit}");
    }
}
