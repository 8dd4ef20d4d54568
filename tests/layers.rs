//! The workspace's crates depend on each other only as `docs/architecture.md` says.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::process::Command;

use serde_json::Value;

/// A group may use itself and the groups before it.
const GROUPS: [&str; 11] = [
    "base",
    "rules",
    "net",
    "blind",
    "keys",
    "inspect",
    "compiler",
    "middlebox",
    "endpoint",
    "bins",
    "dev",
];

/// Groups that must not use an earlier one.
const APART: [(&str, &str); 4] =
    [("net", "rules"), ("keys", "blind"), ("endpoint", "middlebox"), ("compiler", "net")];

struct Package {
    group: String,
    /// Its direct dependencies, but for those of its tests.
    uses: Vec<String>,
}

fn packages() -> BTreeMap<String, Package> {
    let arguments = ["metadata", "--format-version=1", "--no-deps", "--offline"];
    let output = Command::new(env!("CARGO")).args(arguments).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let metadata: Value = serde_json::from_slice(&output.stdout).unwrap();
    let text = |value: &Value| value.as_str().unwrap().to_owned();
    let package = |package: &Value| {
        let manifest = text(&package["manifest_path"]);
        let group = match package["name"].as_str() {
            Some("blindbox") => "endpoint",
            _ => Path::new(&manifest).iter().nth_back(2).unwrap().to_str().unwrap(),
        };
        let all = package["dependencies"].as_array().unwrap().iter();
        let uses =
            all.filter(|each| each["kind"] != "dev").map(|each| text(&each["name"])).collect();
        (text(&package["name"]), Package { group: group.into(), uses })
    };
    metadata["packages"].as_array().unwrap().iter().map(package).collect()
}

#[test]
fn a_group_uses_only_the_groups_before_it() {
    let packages = packages();
    let rank = |group: &str| GROUPS.iter().position(|known| *known == group).expect(group);
    for (name, Package { group, uses }) in &packages {
        for (used, other) in uses.iter().filter_map(|used| packages.get_key_value(used)) {
            assert!(
                rank(&other.group) <= rank(group) && !APART.contains(&(group, &other.group)),
                "{name} in {group} must not use {used} in {}",
                other.group
            );
        }
    }
}

#[test]
fn each_program_links_only_what_its_job_needs() {
    let packages = packages();
    let linked = |program: &str| {
        let (mut found, mut waiting) = (BTreeSet::new(), packages[program].uses.clone());
        while let Some(name) = waiting.pop() {
            if found.insert(name.clone()) {
                waiting.extend(packages.get(&name).into_iter().flat_map(|used| used.uses.clone()));
            }
        }
        found
    };
    assert!(linked("bb-mbox").contains("hyper"));
    for (program, unwanted) in [
        ("bb-trusted", &["hyper", "h2", "bb-compiler"][..]),
        ("bb-rules", &["hyper", "h2"]),
        ("bb-proxy", &["bb-compiler", "bb-rule"]),
    ] {
        let linked = linked(program);
        assert!(unwanted.iter().all(|name| !linked.contains(*name)), "{program} links {linked:?}");
    }
}
