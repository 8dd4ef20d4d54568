//! Windows: the user's root store, a scheduled task, and WinINet's settings in the registry.

use std::path::Path;

use anyhow::Result;
use quick_xml::escape::escape;

use super::plan::{Job, ProxySetting, Store};
use crate::step::{Change, Step};

/// Any user can make a folder in `ProgramData`, and none here.
pub const MANAGED_FILE: &str = r"C:\Program Files\BlindBox\managed.toml";

const SETTINGS: &str = r"HKCU\Software\Microsoft\Windows\CurrentVersion\Internet Settings";

pub fn user_id(_: &str) -> Result<u32, &'static str> {
    Err("Windows does not tell which other user has connected, so only * can be given")
}

/// Firefox reads this store too.
pub fn stores(certificate: &str, thumbprint: &str) -> Result<Vec<Store>> {
    let change = Change {
        apply: Step::new(&["certutil", "-user", "-addstore", "Root", certificate]),
        undo: Step::new(&["certutil", "-user", "-delstore", "Root", thumbprint]),
    };
    Ok(vec![Store { name: "your certificate store".into(), folder: None, change }])
}

pub fn job(command: &[String], state: &Path) -> Result<Job> {
    let user = windows_permissions::utilities::current_process_sid()?.to_string();
    // All users' tasks share one set of names.
    let name = format!("BlindBox proxy {user}");
    // A path has no quote, but a backslash at its end would escape the closing one.
    let quoted =
        |word: &String| format!("\"{word}{}\"", if word.ends_with('\\') { "\\" } else { "" });
    let command = Vec::from_iter(command.iter().map(quoted)).join(" ");
    let task = format!(include_str!("task.xml"), user = user, command = escape(command));
    let path = state.join("task.xml");
    let schtasks = |verb| Step::new(&["schtasks", verb, "/TN", &name]);
    Ok(Job {
        start: vec![
            schtasks("/Create").with(&["/F", "/XML", &path.to_string_lossy()]),
            schtasks("/Run"),
        ],
        stop: vec![schtasks("/End"), schtasks("/Delete").with(&["/F"])],
        path,
        contents: format!("\u{feff}{task}").encode_utf16().flat_map(u16::to_le_bytes).collect(),
    })
}

pub fn proxy_changes(ProxySetting { address, exceptions }: &ProxySetting) -> Result<Vec<Change>> {
    let listing = Step::new(&["reg", "query", SETTINGS]).run()?;
    let change = |(name, kind, value): (&str, &str, Option<String>)| {
        let old = listing.lines().find_map(|line| {
            line.trim_start().strip_prefix(name)?.trim_start().strip_prefix(kind).map(str::trim)
        });
        let set = |value: Option<&str>| match value {
            Some(value) => {
                Step::new(&["reg", "add", SETTINGS, "/v", name, "/t", kind, "/d", value, "/f"])
            }
            None => Step::new(&["reg", "delete", SETTINGS, "/v", name, "/f"]),
        };
        (old != value.as_deref()).then(|| Change { apply: set(value.as_deref()), undo: set(old) })
    };
    let values = [
        ("ProxyServer", "REG_SZ", Some(address.to_string())),
        ("ProxyOverride", "REG_SZ", Some(exceptions.join(";"))),
        ("ProxyEnable", "REG_DWORD", Some("0x1".into())),
        // A PAC file would win over the address.
        ("AutoConfigURL", "REG_SZ", None),
    ];
    Ok(values.into_iter().filter_map(change).chain(end_discovery()).collect())
}

/// Turns off "Automatically detect settings" if it is on, as a proxy that the network announces would win.
fn end_discovery() -> Option<Change> {
    let key = format!(r"{SETTINGS}\Connections");
    let listing =
        Step::new(&["reg", "query", &key, "/v", "DefaultConnectionSettings"]).run().ok()?;
    // The value's ninth byte has the flags.
    let flags = u8::from_str_radix(listing.split_whitespace().last()?.get(16..18)?, 16).ok()?;
    let set =
        Step::new(&["reg", "add", SETTINGS, "/f", "/v", "AutoDetect", "/t", "REG_DWORD", "/d"]);
    (flags & 0x08 != 0).then(|| Change { apply: set.with(&["0"]), undo: set.with(&["1"]) })
}
