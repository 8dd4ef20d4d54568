//! macOS: the login keychain, a launchd agent, and each network service's proxy.

use std::path::Path;

use anyhow::{Context, Result};
use quick_xml::escape::escape;

use super::plan::{Job, ProxySetting, Store};
use crate::step::{Change, Step};

pub const MANAGED_FILE: &str = "/Library/Application Support/BlindBox/managed.toml";

const LABEL: &str = "blindbox.proxy";

pub fn user_id(_: &str) -> Result<u32, &'static str> {
    Err("macOS does not tell which other user has connected, so only * can be given")
}

/// Firefox reads this store too.
pub fn stores(certificate: &str, thumbprint: &str) -> Result<Vec<Store>> {
    let change = Change {
        apply: Step::new(&[
            "security",
            "add-trusted-cert",
            "-p",
            "ssl",
            "-k",
            "login.keychain",
            certificate,
        ]),
        undo: Step::new(&["security", "delete-certificate", "-t", "-Z", thumbprint]),
    };
    Ok(vec![Store { name: "your keychain".into(), folder: None, change }])
}

pub fn job(command: &[String], _: &Path) -> Result<Job> {
    let home = std::env::home_dir().context("this user has no home folder")?;
    let path = home.join(format!("Library/LaunchAgents/{LABEL}.plist"));
    let words = command.iter().map(|word| format!("<string>{}</string>", escape(word)));
    let contents =
        format!(include_str!("agent.plist"), label = LABEL, words = String::from_iter(words));
    let domain = format!("gui/{}", nix::unistd::getuid());
    Ok(Job {
        start: vec![Step::new(&["launchctl", "bootstrap", &domain, &path.to_string_lossy()])],
        stop: vec![Step::new(&["launchctl", "bootout", &format!("{domain}/{LABEL}")])],
        path,
        contents: contents.into(),
    })
}

pub fn proxy_changes(setting: &ProxySetting) -> Result<Vec<Change>> {
    let list = Step::new(&["networksetup", "-listallnetworkservices"]).run()?;
    // The first line says that a disabled service has an asterisk.
    let services = list.lines().skip(1).map(|line| line.trim_start_matches('*'));
    let changes: Result<Vec<_>> =
        services.map(|service| service_changes(service, setting)).collect();
    Ok(changes?.into_iter().flatten().collect())
}

fn service_changes(service: &str, setting: &ProxySetting) -> Result<Vec<Change>> {
    let tool = |verb: &str| Step::new(&["networksetup", &format!("-{verb}"), service]);
    let field = |text: &str, name: &str| {
        text.lines().find_map(|line| line.strip_prefix(name)).unwrap_or_default().trim().to_owned()
    };
    let switch = |kind: &str, state: &str, old: &str| {
        let set = tool(&format!("set{kind}state"));
        let old = if field(old, "Enabled:") == "Yes" { "on" } else { "off" };
        Change { apply: set.with(&[state]), undo: set.with(&[old]) }
    };
    let mut changes = vec![switch("autoproxy", "off", &tool("getautoproxyurl").run()?)];
    // A proxy that the network announces would win over the address.
    let old = if tool("getproxyautodiscovery").run()?.ends_with("On") { "on" } else { "off" };
    let set = tool("setproxyautodiscovery");
    changes.push(Change { apply: set.with(&["off"]), undo: set.with(&[old]) });
    for kind in ["webproxy", "securewebproxy"] {
        let (old, set) = (tool(&format!("get{kind}")).run()?, tool(&format!("set{kind}")));
        // Setting an address turns the proxy on, so the old state is restored after it.
        changes.push(switch(kind, "on", &old));
        changes.push(Change {
            apply: set
                .with(&[setting.address.ip().to_string(), setting.address.port().to_string()]),
            undo: set.with(&[field(&old, "Server:"), field(&old, "Port:")]),
        });
    }
    let (old, set) = (tool("getproxybypassdomains").run()?, tool("setproxybypassdomains"));
    // With none, the tool prints a sentence.
    let old = if old.contains(' ') { vec!["Empty"] } else { old.lines().collect() };
    changes.push(Change { apply: set.with(&setting.exceptions), undo: set.with(&old) });
    Ok(changes)
}
