//! Settings from a file, beside those on the command line.

use std::path::PathBuf;

use bb_config::{CommandLine, Managed};
use clap::Parser;

#[derive(Debug, Parser, PartialEq)]
enum Command {
    Run {
        #[arg(long)]
        config: Option<PathBuf>,
        #[arg(long)]
        key_file: PathBuf,
        #[arg(long, default_value = "80")]
        ports: Vec<u16>,
        #[arg(long, default_value = "a", value_parser = ["a", "b"])]
        policy: String,
        #[arg(long)]
        strict: bool,
    },
}

fn parse(text: &str, flags: &[&str]) -> (PathBuf, Result<Command, String>) {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("x.toml");
    std::fs::write(&path, text).unwrap();
    let words = [&["x", "run", "--config", path.to_str().unwrap()], flags].concat();
    let parsed = CommandLine::new(words).parse().map_err(|error| format!("{error:#}"));
    (folder.path().into(), parsed)
}

#[test]
fn keys_are_flags_which_the_command_line_replaces() {
    let text = "\u{feff}key_file = 'k'\r\nports = [1_000, 0x10]\r\npolicy = 'b'\r\nstrict = true";
    let (folder, parsed) = parse(text, &[]);
    let Command::Run { key_file, ports, policy, strict, .. } = parsed.unwrap();
    assert_eq!((key_file, ports, &*policy, strict), (folder.join("k"), vec![1000, 16], "b", true));

    let flags = ["--ports", "7", "--key-file", "mine"];
    let Command::Run { key_file, ports, policy, .. } = parse(text, &flags).1.unwrap();
    assert_eq!((key_file, ports, &*policy), ("mine".into(), vec![7], "b"));
}

#[test]
fn each_fault_names_its_line_and_its_cause() {
    for (line, cause) in [
        ("polcy = 'a'", "did you mean `policy`?"),
        ("key-file = 'k'", "did you mean `key_file`?"),
        ("zzz = 1", "there is no key `zzz`"),
        ("config = 'other.toml'", "there is no key `config`"),
        ("policy = 'c'", "`policy` cannot be \"c\": write one of a, b"),
        ("policy = ['a']", "one value"),
        ("policy = b", "as in TOML"),
        ("ports = [70000]", "`ports` cannot be \"70000\""),
        ("ports = []", "the list is empty"),
        ("strict = 'yes'", "true or false"),
        ("[gateway]", "no sections"),
    ] {
        let error = parse(&format!("key_file = 'k'\n{line}\n"), &[]).1.unwrap_err();
        assert!(error.contains("x.toml:2") && error.contains(cause), "{error}");
    }
}

#[test]
fn a_managed_file_leaves_the_user_only_the_personal_keys() {
    let folder = tempfile::tempdir().unwrap();
    let [path, own] = ["managed.toml", "own.toml"].map(|name| folder.path().join(name));
    std::fs::write(&own, "key_file = 'mine'\npolicy = 'b'\nports = [7]\nstrict = true").unwrap();
    let parse = |flags: &[&str]| {
        let managed =
            Managed { command: "run", path: path.clone(), personal: &["ports", "key_file"] };
        let words = [&["x", "run", "--config", own.to_str().unwrap()], flags].concat();
        let Command::Run { key_file, ports, policy, strict, .. } =
            CommandLine::new(words).managed(managed).parse()?;
        anyhow::Ok((key_file.ends_with("theirs"), ports[0], policy, strict))
    };
    assert_eq!(parse(&[]).unwrap(), (false, 7, "b".into(), true));
    std::fs::write(&path, "key_file = 'theirs'").unwrap();
    assert_eq!(parse(&[]).unwrap(), (true, 7, "a".into(), false));
    assert_eq!(parse(&["--ports", "9"]).unwrap().1, 9);
    for flag in ["--policy=b", "--strict", "--key-file=mine"] {
        assert!(parse(&[flag]).unwrap_err().to_string().contains("manages this machine"), "{flag}");
    }
}
