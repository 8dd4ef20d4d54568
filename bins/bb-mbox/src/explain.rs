//! The `explain` command: runs the classifier on a connection that is described by flags.

use std::net::IpAddr;
use std::time::Instant;

use anyhow::{Context, Result};
use bb_address::Target;
use bb_classifier::{Classifier, Facts, Line, MarkScope, Marks, Protocol, Treatment, Trigger, Via};
use bb_gateway::{Bypass, Policy};

use crate::settings::Settings;

#[derive(clap::Args)]
pub struct Arguments {
    /// The server's name, or its address if the client sends no name [default port: 443]
    #[arg(value_name = "HOST[:PORT]", value_parser = target)]
    target: Target,

    /// How the client connects: link, proxy or inline [default: link with --as-user or --group, inline with --interface, else proxy]
    #[arg(long)]
    via: Option<Via>,

    /// The connection's first protocol: tls, quic, http, ssh, esp, running, other or silent
    #[arg(long, default_value = "tls")]
    protocol: Protocol,

    /// The client's address
    #[arg(long, value_name = "IP")]
    client: Option<IpAddr>,

    /// The person whose enrolled device the client is
    #[arg(long, value_name = "NAME")]
    as_user: Option<String>,

    /// The group of the client's device
    #[arg(long, value_name = "NAME")]
    group: Option<String>,

    /// The server's address. No name is looked up
    #[arg(long, value_name = "IP")]
    server: Option<IpAddr>,

    /// The interface on which the connection is diverted
    #[arg(long)]
    interface: Option<String>,

    /// The application protocols that the client offers, such as h2,http/1.1
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    alpn: Vec<String>,

    /// The ClientHello has the ECH extension
    #[arg(long)]
    ech: bool,

    /// The hash of the client's JA3 fingerprint
    #[arg(long, value_name = "HASH")]
    ja3: Option<String>,

    /// The client's JA4 fingerprint
    #[arg(long, value_name = "TEXT")]
    ja4: Option<String>,

    /// A recent result for the destination: alert:SID, label:NAME or function:NAME. May be repeated
    #[arg(long, value_name = "RESULT")]
    after: Vec<Trigger>,

    #[command(flatten, next_help_heading = "The settings of `run`")]
    settings: Settings,
}

fn target(text: &str) -> Result<Target, bb_address::InvalidAddress> {
    text.parse().or_else(|cause| Target::new(text, 443).map_err(|_| cause))
}

pub fn text(given: Arguments) -> Result<String> {
    let path = given.settings.modes.classifier.as_ref();
    let classifier =
        Classifier::load(path.context("name the classifier with --classifier, or --config")?)?;
    let is_enrolled = given.as_user.is_some() || given.group.is_some();
    let via = given.via.unwrap_or(match given.interface {
        _ if is_enrolled => Via::Link,
        Some(_) => Via::Inline,
        None => Via::Proxy,
    });
    let mut facts = Facts::new(given.target, via, given.protocol);
    (facts.user, facts.group) =
        (is_enrolled.then(|| given.as_user.unwrap_or_default()), given.group);
    (facts.client, facts.server, facts.interface) =
        (given.client, given.server.or(facts.server), given.interface);
    (facts.protocols, facts.has_ech, facts.ja3, facts.ja4) =
        (given.alpn, given.ech, given.ja3, given.ja4);
    let (marks, now) = (Marks::default(), Instant::now());
    given.after.into_iter().for_each(|trigger| _ = marks.set(MarkScope::All, trigger, &facts, now));

    let mut text =
        String::from_iter(classifier.label(&facts).map(|label| format!("Its label is {label}.\n")));
    for (line, unmet) in classifier.passed_over(&facts, &marks, now) {
        text += &format!("  {line}\n      not met: {unmet}\n");
    }
    let line = classifier.decide(&facts, &marks, now);
    let outcome = outcome(line, &facts, &given.settings.access());
    text += &format!("> {line}\n{}: {outcome}\n", line.treatment);
    let chain = classifier.chains().iter().find(|chain| Some(&chain.name) == line.chain.as_ref());
    if let Some(chain) = chain {
        text += &format!("The chain {} is: {}\n", chain.name, chain.functions.join(", "));
    }
    for line in classifier.filter_lines().iter().filter(|line| line.is_met(&facts)) {
        text += &format!("It meets {line}\n");
    }
    if let Some(host) = classifier.filter(&facts).safe_host {
        text += &format!("It goes to the address of {host}.\n");
    }
    if facts.server.is_none() && classifier.reads_server() {
        text += "Some lines read the server's address; give it with --server.\n";
    }
    Ok(text)
}

fn outcome(line: &Line, facts: &Facts, policy: &Policy) -> &'static str {
    let is_listed =
        |list: &[bb_address::Destination]| list.iter().any(|each| each.matches(&facts.target));
    match (line.treatment, facts.via, facts.protocol) {
        (Treatment::Block, ..) => "it is refused.",
        (_, Via::Proxy | Via::Inline, _) if is_listed(&policy.paired) => {
            "it is refused, as its server is paired and takes only links."
        }
        (Treatment::Blind | Treatment::Split, _, Protocol::Quic) => {
            "it is refused at once, so that its client falls back to TCP."
        }
        (Treatment::Pass, ..) => "it passes, and nothing looks at it.",
        (Treatment::SharedKeys, _, protocol) if protocol.is_encrypted() => {
            "it is held until its client's agent gives the keys, and then judged."
        }
        (Treatment::Metadata, _, Protocol::Tls | Protocol::Quic) => {
            "it stays encrypted, and only its handshake is judged."
        }
        (Treatment::Split, Via::Link, _) => "it is refused, as a link is never decrypted.",
        (Treatment::Split | Treatment::Blind, _, Protocol::Silent) => {
            "it is closed, unless the client speaks."
        }
        (Treatment::Split, _, Protocol::Tls) => "the gateway decrypts it.",
        (Treatment::Blind, Via::Link, Protocol::Tls) => {
            "it stays encrypted, and its tags are judged."
        }
        (Treatment::Blind, _, Protocol::Tls)
            if is_listed(&policy.pass_through) || policy.bypass == Bypass::Log =>
        {
            "it has no tags, but the settings let it pass with its handshake judged."
        }
        (Treatment::Blind, _, Protocol::Tls) => {
            "it is refused, as it does not come through bb-proxy."
        }
        (Treatment::Blind, _, protocol) if protocol != Protocol::Http => {
            "it is refused, as it is not HTTP."
        }
        (_, _, protocol) if protocol.is_encrypted() => "it stays encrypted.",
        _ => "it is in the clear, and the gateway reads it.",
    }
}
