//! Says which rules are exact, weakened or unsupported, and which are public or secret.

use std::collections::BTreeMap;
use std::io::{self, Write};

use bb_compiler::Fitting;
use bb_rule::{Action, Place, Rule, Unsupported};
use bb_rule_cli::printable;
use bb_ruleset::{KindNotes, Secret};

/// Reasons shown in the totals, the commonest first.
const MAX_REASONS: usize = 6;

/// What became of each rule.
pub struct Statuses<'a> {
    running: &'a [Rule],
    unsupported: &'a [Unsupported],
    notes: &'a KindNotes,
}

impl<'a> From<&'a Secret> for Statuses<'a> {
    fn from(secret: &'a Secret) -> Self {
        Self { running: &secret.rules, unsupported: &secret.unsupported, notes: &secret.notes }
    }
}

impl<'a> From<&'a Fitting> for Statuses<'a> {
    fn from(fitting: &'a Fitting) -> Self {
        Self { running: &fitting.rules, unsupported: &fitting.unsupported, notes: &fitting.notes }
    }
}

struct Row<'a> {
    id: (u32, u32),
    status: Status,
    place: &'a Place,
    reasons: Vec<String>,
    is_public: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Status {
    Exact,
    Weakened,
    Unsupported,
}

impl Status {
    fn name(self) -> &'static str {
        match self {
            Self::Exact => "exact",
            Self::Weakened => "weakened",
            Self::Unsupported => "unsupported",
        }
    }
}

impl Statuses<'_> {
    /// Prints the counts and the commonest reasons, for each kind apart if there is a public rule.
    pub fn totals(&self, out: &mut impl Write) -> io::Result<()> {
        let rows = self.rows();
        let (public, secret): (Vec<&Row<'_>>, Vec<_>) = rows.iter().partition(|row| row.is_public);
        counts("Rules", &Vec::from_iter(&rows), out)?;
        if !public.is_empty() {
            counts("Public", &public, out)?;
            reasons(&public, out)?;
            counts("Secret", &secret, out)?;
        }
        reasons(&secret, out)?;
        for (note, count) in commonest(self.notes.values()) {
            writeln!(out, "{count:>17} {note}")?;
        }
        let drops = self.running.iter().filter(|rule| rule.action == Action::Drop);
        match drops.filter(|rule| !rule.is_always_reliable()).count() {
            0 => Ok(()),
            count => writeln!(
                out,
                "Note        {count} weakened `drop` rules only alert where they are weakened, unless bb-mbox has `--policy enforce-weakened`"
            ),
        }
    }

    /// Prints a line for each rule, with tabs between its id, status, place, reason, kind and the
    /// note on its kind.
    pub fn each(&self, out: &mut impl Write) -> io::Result<()> {
        for Row { id: id @ (gid, sid), status, place, reasons, is_public } in self.rows() {
            writeln!(
                out,
                "{gid}:{sid}\t{}\t{}\t{}\t{}\t{}",
                status.name(),
                printable(&place.to_string()),
                printable(&reasons.join("; ")),
                if is_public { "public" } else { "secret" },
                self.notes.get(&id).map(ToString::to_string).unwrap_or_default(),
            )?;
        }
        Ok(())
    }

    fn rows(&self) -> Vec<Row<'_>> {
        let running = self.running.iter().map(|rule| Row {
            id: rule.id(),
            status: if rule.weakened.is_empty() { Status::Exact } else { Status::Weakened },
            place: &rule.place,
            reasons: rule.weakened.iter().map(ToString::to_string).collect(),
            is_public: rule.is_public,
        });
        let left_out = self.unsupported.iter().map(|rule| Row {
            id: (rule.gid, rule.sid),
            status: Status::Unsupported,
            place: &rule.place,
            reasons: vec![rule.reason.clone()],
            is_public: rule.is_public,
        });
        let mut rows = Vec::from_iter(running.chain(left_out));
        rows.sort_by_key(|row| row.id);
        rows
    }
}

fn counts(label: &str, rows: &[&Row<'_>], out: &mut impl Write) -> io::Result<()> {
    let counts = [Status::Exact, Status::Weakened, Status::Unsupported].map(|status| {
        format!("{} {}", rows.iter().filter(|row| row.status == status).count(), status.name())
    });
    writeln!(out, "{label:<12}{}", counts.join(", "))
}

fn reasons(rows: &[&Row<'_>], out: &mut impl Write) -> io::Result<()> {
    for status in [Status::Weakened, Status::Unsupported] {
        let rows = rows.iter().filter(|row| row.status == status);
        let counts = commonest(rows.flat_map(|row| &row.reasons));
        for (reason, count) in counts.iter().take(MAX_REASONS) {
            writeln!(out, "{count:>17} {}: {}", status.name(), printable(reason))?;
        }
        let others: usize = counts.iter().skip(MAX_REASONS).map(|(_, count)| count).sum();
        if others > 0 {
            writeln!(out, "{others:>17} {} for other reasons", status.name())?;
        }
    }
    Ok(())
}

/// Each distinct text with its count, the commonest first.
fn commonest(texts: impl Iterator<Item = impl ToString>) -> Vec<(String, usize)> {
    let mut counts = BTreeMap::new();
    texts.for_each(|text| *counts.entry(text.to_string()).or_insert(0usize) += 1);
    let mut counts = Vec::from_iter(counts);
    counts.sort_by_key(|&(_, count)| std::cmp::Reverse(count));
    counts
}
