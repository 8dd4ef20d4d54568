//! Inspects files as downloads, with every rule set to `drop`. Such rules are tried on each part of a
//! body as it arrives, which a scan of a capture never does.

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result};
use bb_compiler::{Inputs, RuleSet};
use bb_engine::{Enforcement, Finding, Flow, Gap, TextRules};
use bb_manifest::{Depth, Direction};
use bb_rule::Action;
use serde_json::json;

const REQUEST: &[u8] = b"GET /assets/main.js HTTP/1.1\r\nHost: www.example.com\r\n\r\n";

#[derive(clap::Args)]
pub struct Arguments {
    /// A rule file, or a folder of them
    #[arg(long)]
    rules: PathBuf,
    /// The bytes that arrive at once
    #[arg(long, default_value = "16384")]
    write_len: std::num::NonZeroUsize,
    /// The bodies of the responses
    files: Vec<PathBuf>,
}

pub fn run(arguments: Arguments) -> Result<()> {
    let inputs = Inputs { rules: vec![arguments.rules], ..Inputs::default() };
    let mut rules = RuleSet::load(&inputs)?.into_rules();
    for rule in rules.iter_mut().filter(|rule| !rule.silent) {
        rule.action = Action::Drop;
    }
    let rules = TextRules::new(rules, Depth::default());
    let flow = Flow::new("192.168.1.10:50000".parse()?, "203.0.113.7:80".parse()?);

    for file in arguments.files {
        let body = fs::read(&file).with_context(|| format!("cannot read {}", file.display()))?;
        let head = format!("HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n", body.len());
        let mut connection = rules.connect(flow, Enforcement::Weakened);
        let mut findings = connection.inspect_relayed(Direction::ToServer, REQUEST)?;
        for write in [head.as_bytes()].into_iter().chain(body.chunks(arguments.write_len.get())) {
            findings.extend(connection.inspect_relayed(Direction::ToClient, write)?);
        }

        let sid = |rule: usize| rules.rules()[rule].sid;
        let mut alerts = Vec::new();
        let mut undecided = Vec::new();
        for finding in findings {
            match finding {
                Finding::Alert { rule, .. } => alerts.push(sid(rule)),
                Finding::Gap { gap: Gap::Bypass(_), .. } | Finding::Opened { .. } => {}
                Finding::Gap { gap, rule, .. } => {
                    undecided.push(json!({ "gap": gap.to_string(), "sid": rule.map(sid) }));
                }
            }
        }
        println!("{}", json!({ "file": file, "alerts": alerts, "undecided": undecided }));
    }
    Ok(())
}
