use std::collections::HashMap;
use std::io::{self, Write};

use anyhow::Result;
use bb_compiler::{Fitting, RuleSet};
use bb_manifest::{Buffer, Direction, Field, Privacy};
use bb_rule::{Protocol, Rule, Traffic, Variant};
use bb_rule_cli::{ProfileFlags, RuleFlags};

use crate::inspect;
use crate::statuses::Statuses;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    rules: RuleFlags,

    /// What the rules would run on
    #[arg(long, value_enum, default_value = "screened")]
    profile: Profile,

    #[command(flatten)]
    choices: ProfileFlags,

    /// Leave out the line for each rule
    #[arg(long)]
    summary: bool,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Profile {
    /// Plaintext, as in `bb-mbox scan`
    Plain,
    /// HTTPS that stays encrypted, under a bundle from `bb-rules compile`
    Screened,
    /// HTTPS that stays encrypted, under a bundle from `bb-rules compile --profile classic`
    Classic,
}

pub fn run(arguments: &Arguments, out: &mut impl Write) -> Result<()> {
    let blind = match arguments.profile {
        Profile::Screened => bb_manifest::Profile::Screened,
        Profile::Plain | Profile::Classic => bb_manifest::Profile::Classic,
    };
    let (choices, harmless) = arguments.choices.choices(blind, Privacy::ExactMatch)?;
    let set = arguments.rules.load()?;
    let mut fitting = Fitting::default();
    let profile = if arguments.profile == Profile::Plain {
        fitting.rules.extend(set.rules().cloned());
        fitting.unsupported.extend(set.unsupported().cloned());
        "plain".into()
    } else {
        fitting = bb_compiler::fit(&set, &choices, &harmless)?;
        format!("{blind}, {} privacy", choices.privacy)
    };
    let statuses = Statuses::from(&fitting);
    if !arguments.summary {
        statuses.each(out)?;
        writeln!(out)?;
    }
    writeln!(out, "Profile     {profile}")?;
    if arguments.profile != Profile::Plain {
        match fitting.public_part() {
            Ok(Some(part)) => {
                if !fitting.is_tagged() {
                    writeln!(out, "{}", inspect::NO_SET_UP)?;
                }
                inspect::public_part(&part, out)?
            }
            Ok(None) => {}
            Err(error) => eprintln!("warning: {error}"),
        }
    }
    writeln!(out, "Depth       {}", bb_rule::depth_for(set.rules(), choices.depth))?;
    statuses.totals(out)?;
    let others = fitting.unsupported.iter().filter(|rule| rule.is_other_protocol).count();
    writeln!(
        out,
        "Protocols   {others} of the unsupported rules are for protocols that are not inspected"
    )?;
    Ok(table_1(&set, &fitting.rules, out)?)
}

/// Prints the shares of rules as the paper's Table 1 counts them, ignoring that a token has 8 bytes,
/// and then the shares under this profile.
fn table_1(set: &RuleSet, running: &[Rule], out: &mut impl Write) -> io::Result<()> {
    let reads_payload = |rule: &&Rule| rule.protocol != Protocol::Tls && !rule.is_bare();
    let counted = || set.rules().filter(reads_payload);
    let total =
        counted().count() + set.unsupported().filter(|rule| !rule.is_other_protocol).count();
    if total == 0 {
        return Ok(());
    }
    let where_all = |holds: fn(&Variant) -> bool| {
        counted().filter(|rule| rule.variants.iter().all(holds)).count()
    };
    let on_payloads = || running.iter().filter(reads_payload);
    let exact = on_payloads().filter(|rule| rule.weakened.is_empty());
    let partly_exact = || on_payloads().filter(|rule| rule.general_weaknesses().next().is_none());
    let weakened_on = |traffic| {
        partly_exact().filter(|rule| rule.weakened.iter().any(|how| how.traffic == traffic)).count()
    };
    let written: HashMap<_, _> = counted().map(|rule| (rule.id(), rule)).collect();
    // A weakness that comes from the HTTP version or the proxy applies in plaintext too.
    let as_in_plaintext = running.iter().filter(|rule| {
        written.get(&rule.id()).is_some_and(|written| {
            written.variants.len() == rule.variants.len()
                && written.general_weaknesses().eq(rule.general_weaknesses())
        })
    });
    let body = Field { direction: Direction::ToClient, buffer: Buffer::Body };
    let reads_body = |rule: &&Rule| {
        rule.variants.iter().any(|variant| {
            variant.direction == body.direction
                && variant.buffers().any(|buffer| buffer == body.buffer)
        })
    };
    let on_bodies =
        (as_in_plaintext.clone().filter(reads_body).count(), counted().filter(reads_body).count());
    writeln!(
        out,
        "\nOf {total} rules on HTTP and TCP payloads, as in Table 1 of the BlindBox paper:"
    )?;
    for (row, count) in [
        ("Protocol I    one keyword", where_all(is_one_keyword)),
        ("Protocol II   keywords and their places", where_all(needs_no_text)),
        ("Protocol III  regexes and scripts too", counted().count()),
        ("Decided as in plaintext", as_in_plaintext.count()),
        ("Exact under this profile", exact.count()),
        ("Weakened only on HTTP/2 and HTTP/3", weakened_on(Traffic::Http2)),
        ("Weakened only through bb-proxy", weakened_on(Traffic::Proxied)),
    ] {
        writeln!(out, "  {row:<41}{count:>8}{:>8.2}%", 100.0 * count as f64 / total as f64)?;
    }
    if on_bodies.1 > 0 {
        writeln!(
            out,
            "Of the {} rules on response bodies, {} are decided as in plaintext.",
            on_bodies.1, on_bodies.0
        )?;
    }
    Ok(())
}

/// Whether keywords alone decide a variant. The paper counts domain lists as single keywords.
fn needs_no_text(variant: &Variant) -> bool {
    variant.buffer_tests.iter().all(|tests| tests.listing().is_some())
}

fn is_one_keyword(variant: &Variant) -> bool {
    let is_unplaced = |content: &bb_rule::Content| {
        !content.negated && !content.at_end && (content.from, content.span) == (0, None)
    };
    needs_no_text(variant)
        && variant.buffers().count() == 1
        && variant.sizes.is_empty()
        && variant.contents.iter().all(is_unplaced)
}
