use std::io::{self, Write};

use bb_manifest::{Shape, Timestamp};
use bb_ruleset::{Action, Bundle};

use crate::statuses;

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
            "Lane        {shape} tokens, {case} case, {}-byte tags{}: {}",
            lane.tag_len,
            if lane.carries_key { " with a masked key" } else { "" },
            fields.join(" ")
        )?;
    }

    writeln!(out, "Depth       {}", manifest.depth)?;
    statuses::totals(&secret.rules, &secret.unsupported, out)?;
    if secret.rules.iter().all(|rule| rule.action != Action::Drop) {
        writeln!(out, "Note        no rule says `drop`, so this bundle alerts and never blocks")?;
    }
    if manifest.escrows_keys() {
        writeln!(
            out,
            "Note        endpoints refuse this bundle unless their users give `--privacy probable-cause`"
        )?;
    }
    Ok(())
}
