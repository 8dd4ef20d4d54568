use std::collections::BTreeMap;
use std::io::{self, Write};

use bb_manifest::{Shape, Timestamp};
use bb_ruleset::{Action, Bundle};

/// Reasons shown in the summary, the commonest first.
const MAX_REASONS: usize = 6;

pub fn summary(bundle: &Bundle, out: &mut impl Write) -> io::Result<()> {
    let (manifest, secret) = (bundle.manifest(), bundle.secret());
    let expired =
        if manifest.expires <= Timestamp::now() { " (EXPIRED: compile it again)" } else { "" };
    let middleboxes: Vec<_> = manifest.middlebox_keys.iter().map(|key| key.fingerprint()).collect();
    writeln!(out, "Deployment  {}, version {}", manifest.deployment, manifest.version)?;
    writeln!(out, "Valid       until {}{expired}", manifest.expires)?;
    writeln!(
        out,
        "Keys        signed by {}, for {}",
        bundle.signer().fingerprint(),
        middleboxes.join(", ")
    )?;
    writeln!(
        out,
        "Profile     {}, {} suite, {} privacy",
        manifest.profile, manifest.suite, manifest.privacy
    )?;
    let megabytes = bundle.preparation_bytes() as f64 / 1e6;
    writeln!(
        out,
        "Set-up      {} entries, {megabytes:.1} MB for each preparation",
        manifest.entry_count
    )?;
    for lane in &manifest.lanes {
        let shape = if lane.shape == Shape::Window { "window" } else { "delimiter" };
        let case = if lane.fold { "any" } else { "exact" };
        let fields: Vec<_> = lane.fields.iter().map(ToString::to_string).collect();
        writeln!(
            out,
            "Lane        {shape} tokens, {case} case, {}-byte tags: {}",
            lane.tag_len,
            fields.join(" ")
        )?;
    }

    let weakened = secret.rules.iter().filter(|rule| !rule.weakened.is_empty());
    let (weakened_count, unsupported) = (weakened.clone().count(), secret.unsupported.len());
    let exact = secret.rules.len() - weakened_count;
    writeln!(
        out,
        "Rules       {exact} exact, {weakened_count} weakened, {unsupported} unsupported"
    )?;
    reasons("weakened", weakened.flat_map(|rule| &rule.weakened), out)?;
    reasons("unsupported", secret.unsupported.iter().map(|rule| &rule.reason), out)?;
    if secret.rules.iter().all(|rule| rule.action != Action::Drop) {
        writeln!(out, "Note        no rule says `drop`, so this bundle alerts and never blocks")?;
    }
    Ok(())
}

fn reasons<'a>(
    status: &str,
    reasons: impl Iterator<Item = &'a String>,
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

pub fn rules(bundle: &Bundle, out: &mut impl Write) -> io::Result<()> {
    let secret = bundle.secret();
    let running = secret.rules.iter().map(|rule| {
        let status = if rule.weakened.is_empty() { "exact" } else { "weakened" };
        (rule.gid, rule.sid, status, &rule.place, rule.weakened.join("; "))
    });
    let left_out = (secret.unsupported.iter())
        .map(|rule| (rule.gid, rule.sid, "unsupported", &rule.place, rule.reason.clone()));
    let mut rows: Vec<_> = running.chain(left_out).collect();
    rows.sort_by_key(|row| (row.0, row.1));
    for (gid, sid, status, place, detail) in rows {
        writeln!(
            out,
            "{gid}:{sid}\t{status}\t{}\t{}",
            printable(&place.to_string()),
            printable(&detail)
        )?;
    }
    Ok(())
}

/// Text from a rule file must not move the cursor or add a column.
pub fn printable(text: &str) -> String {
    text.replace(char::is_control, " ")
}
