//! Says which rules are exact, weakened or unsupported.

use std::collections::BTreeMap;
use std::io::{self, Write};

use bb_rule::{Action, Rule, Unsupported};
use bb_rule_cli::printable;

/// Reasons shown in the totals, the commonest first.
const MAX_REASONS: usize = 6;

pub fn totals(
    running: &[Rule],
    unsupported: &[Unsupported],
    out: &mut impl Write,
) -> io::Result<()> {
    let weakened = running.iter().filter(|rule| !rule.weakened.is_empty());
    let weakened_count = weakened.clone().count();
    let exact = running.len() - weakened_count;
    let left = unsupported.len();
    writeln!(out, "Rules       {exact} exact, {weakened_count} weakened, {left} unsupported")?;
    reasons("weakened", weakened.flat_map(|rule| &rule.weakened).map(ToString::to_string), out)?;
    reasons("unsupported", unsupported.iter().map(|rule| rule.reason.clone()), out)?;
    let drops = running.iter().filter(|rule| rule.action == Action::Drop);
    match drops.filter(|rule| !rule.is_always_reliable()).count() {
        0 => Ok(()),
        count => writeln!(
            out,
            "Note        {count} weakened `drop` rules only alert where they are weakened, unless bb-mbox has `--policy enforce-weakened`"
        ),
    }
}

/// Prints a line for each rule, with tabs between its id, status, place and reason.
pub fn each(running: &[Rule], unsupported: &[Unsupported], out: &mut impl Write) -> io::Result<()> {
    let running = running.iter().map(|rule| {
        let status = if rule.weakened.is_empty() { "exact" } else { "weakened" };
        (rule.gid, rule.sid, status, &rule.place, rule.describe_weaknesses())
    });
    let left_out = unsupported
        .iter()
        .map(|rule| (rule.gid, rule.sid, "unsupported", &rule.place, rule.reason.clone()));
    let mut rows: Vec<_> = running.chain(left_out).collect();
    rows.sort_by_key(|row| (row.0, row.1));
    for (gid, sid, status, place, detail) in rows {
        let place = printable(&place.to_string());
        writeln!(out, "{gid}:{sid}\t{status}\t{place}\t{}", printable(&detail))?;
    }
    Ok(())
}

fn reasons(
    status: &str,
    reasons: impl Iterator<Item = String>,
    out: &mut impl Write,
) -> io::Result<()> {
    let mut counts = BTreeMap::new();
    reasons.for_each(|reason| *counts.entry(reason).or_insert(0usize) += 1);
    let mut counts = Vec::from_iter(counts);
    counts.sort_by_key(|&(_, count)| std::cmp::Reverse(count));
    for (reason, count) in counts.iter().take(MAX_REASONS) {
        writeln!(out, "{count:>17} {status}: {}", printable(reason))?;
    }
    match counts.iter().skip(MAX_REASONS).map(|(_, count)| count).sum::<usize>() {
        0 => Ok(()),
        others => writeln!(out, "{others:>17} {status} for other reasons"),
    }
}
