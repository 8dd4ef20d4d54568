//! `bb-proxy env`: what a shell has once it has run the output, and once it has undone that.
#![cfg(unix)]

use std::collections::BTreeMap;
use std::fs;
use std::net::TcpListener;
use std::path::Path;
use std::process::Command;

use bb_harness::{Daemon, Workdir};
use bb_manifest::{SecretKey, Signing};
use bb_proxying::Authority;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

const PROGRAM: &str = env!("CARGO_BIN_EXE_bb-proxy");
const APPLY: &str = r#"eval "$("$0" env --state "$1")""#;
const UNDO: &str = r#"eval "$("$0" env --undo)""#;

/// A folder's name with all that shells treat specially.
const AWKWARD: &str = r#"it's "a" $(exit) `exit` \ ’;"#;

/// A home with an enrolment in `state`.
fn enrolled(state: &str) -> Workdir {
    let home = Workdir::new(PROGRAM);
    let key = SecretKey::<Signing>::generate().public();
    home.write("work.toml", format!("trust_key = ['{key}']\n"));
    let done = home.command("enrol work.toml --yes --state").arg(state).output().unwrap();
    assert!(done.status.success());
    home
}

/// Runs `lines` in `sh`, and returns the variables that it then has.
fn variables_after(home: &Workdir, state: &str, lines: &[&str]) -> BTreeMap<String, String> {
    let script = format!("{}\n/usr/bin/env", lines.join("\n"));
    let mut shell = Command::new("/bin/sh");
    shell.args(["-ec", &script, PROGRAM, state]).env_clear().current_dir(home.path(""));
    let done = shell.output().unwrap();
    assert!(done.status.success(), "{done:?}");
    let printed = String::from_utf8(done.stdout).unwrap();
    let pairs = printed.lines().filter_map(|line| line.split_once('='));
    pairs.map(|(name, value)| (name.into(), value.into())).collect()
}

/// Makes an authority in the folder `name`, and returns its certificate.
fn make_root(home: &Workdir, name: &str) -> Vec<u8> {
    certificates(Authority::open(&home.path(name)).unwrap().certificate_path()).remove(0)
}

fn certificates(file: impl AsRef<Path>) -> Vec<Vec<u8>> {
    CertificateDer::pem_file_iter(file).unwrap().map(|der| der.unwrap().to_vec()).collect()
}

#[test]
fn with_no_proxy_set_up_it_says_so_and_makes_nothing() {
    let home = Workdir::new(PROGRAM);
    assert!(!home.fails("env --state state", "bb-proxy enrol").contains("export"));
    assert!(!home.path("state").exists());
}

#[test]
fn the_address_is_the_running_proxys() {
    let home = enrolled("state");
    let middlebox = TcpListener::bind("127.0.0.1:0").unwrap();
    let mut run = home.command("run --state state --listen 127.0.0.1:0 --prepare-on-demand");
    run.args(["--middlebox", &middlebox.local_addr().unwrap().to_string()]);
    let (_proxy, log) = Daemon::start(&mut run);
    let address = String::from_utf8(home.read("state/address")).expect(&log);

    let variables = variables_after(&home, "state", &[APPLY]);
    assert_eq!(variables["https_proxy"], format!("http://{address}"));
    let port = address.rsplit_once(':').unwrap().1;
    let java = &variables["JAVA_TOOL_OPTIONS"];
    assert!(java.contains(&format!("-Dhttps.proxyPort={port} -Dhttp.nonProxyHosts= ")), "{java}");
    assert!(!variables.contains_key("no_proxy") && !variables.contains_key("PIP_PROXY"));
    assert!(!home.succeeds("env --state state").contains("not running"));
}

#[test]
fn a_stopped_proxy_gets_a_warning_and_the_address_of_its_settings() {
    let home = enrolled("state");
    let printed = home.succeeds("env --state state");
    assert!(printed.contains("'http://127.0.0.1:8480'") && printed.contains("not running"));
    home.write("state/proxy.toml", "listen = '[::]:9000'");
    assert!(home.succeeds("env --state state").contains("'http://[::1]:9000'"));
}

#[test]
fn the_roots_are_the_proxys_the_systems_and_the_users_and_stay_current() {
    let home = enrolled("state");
    let roots = ["state", "system", "firm"].map(|name| make_root(&home, name));
    let own = "export SSL_CERT_FILE=system/ca.pem PIP_CERT=firm/ca.pem GIT_SSL_CAINFO=missing";
    let variables = variables_after(&home, "state", &[own, APPLY]);
    assert_eq!(certificates(&variables["PIP_CERT"]), roots);
    let store = home.read("state/tool-settings/roots.p12");
    assert!(roots.iter().all(|root| store.windows(root.len()).any(|part| part == root)));

    let withdraw = "/bin/cat firm/ca.pem >system/ca.pem";
    let variables = variables_after(&home, "state", &[own, APPLY, withdraw, APPLY]);
    assert_eq!(certificates(&variables["SSL_CERT_FILE"]), [&roots[0][..], &roots[2]]);
}

#[test]
fn the_users_settings_are_kept_and_come_back() {
    let home = enrolled("state");
    home.write("wgetrc", "tries = 7");
    let own = "export JAVA_TOOL_OPTIONS='-Xmx1g' PIP_PROXY=http://old.test https_proxy= \
               no_proxy='.firm.test, 10.0.0.0/8,::1' SYSTEM_WGETRC=wgetrc";
    let after = |lines: &[&str]| variables_after(&home, "state", &[&[own], lines].concat());
    let once = after(&[APPLY]);
    let java = &once["JAVA_TOOL_OPTIONS"];
    assert!(java.starts_with("-Xmx1g -D") && java.contains("=firm.test|*.firm.test|[::1] "));
    assert_eq!(once["PIP_PROXY"], once["https_proxy"]);
    assert!(fs::read_to_string(&once["SYSTEM_WGETRC"]).unwrap().starts_with("tries = 7\n"));
    assert_eq!(after(&[APPLY, APPLY]), once);
    assert_eq!(after(&[APPLY, APPLY, UNDO, UNDO]), after(&[]));

    let since = r#"JAVA_TOOL_OPTIONS="$JAVA_TOOL_OPTIONS -ea" http_proxy=new"#;
    let undone = after(&[APPLY, since, r#""$0" unenrol --state state"#, UNDO]);
    assert_eq!([&undone["JAVA_TOOL_OPTIONS"], &undone["http_proxy"]], ["-Xmx1g -ea", "new"]);
    assert!(!home.path("state").exists());
}

#[test]
fn an_awkward_path_stays_text_in_each_shell() {
    let home = enrolled(AWKWARD);
    let variables = variables_after(&home, AWKWARD, &[APPLY]);
    let bundle = Path::new(&variables["CURL_CA_BUNDLE"]);
    assert!(bundle.is_absolute() && bundle.exists());
    assert!(variables["JAVA_TOOL_OPTIONS"].contains(r#"/it's "'"'"a"'"'" $(exit)"#));
    for (shell, escaped) in [
        ("fish", r#"/it\'s "a" $(exit) `exit` \\ ’;/"#),
        ("powershell", r#"/it''s "a" $(exit) `exit` \ ’’;/"#),
    ] {
        let done = home.command("env --shell").args([shell, "--state", AWKWARD]).output().unwrap();
        assert!(String::from_utf8(done.stdout).unwrap().contains(escaped), "{shell}");
    }
}

#[test]
fn a_damaged_record_is_not_printed_as_commands() {
    let home = Workdir::new(PROGRAM);
    for record in ["{", r#"{"a;exit":{"new":"x"}}"#] {
        let mut undo = home.command("env --undo");
        let done = undo.env("BLINDBOX_SAVED_ENV", record).env("a;exit", "x").output().unwrap();
        assert!(!done.status.success() && done.stdout.is_empty());
    }
}
