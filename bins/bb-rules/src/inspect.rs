use std::collections::BTreeSet;
use std::io::{self, Write};

use bb_manifest::{Manifest, Privacy, Shape, SignedManifest, Timestamp};
use bb_rule::{Action, Rule};
use bb_ruleset::{Bundle, PriceCause, PriceSetter};

use crate::overhead;
use crate::statuses::Statuses;

pub fn identity(
    manifest: &Manifest,
    signed: &SignedManifest,
    out: &mut impl Write,
) -> io::Result<()> {
    writeln!(out, "Deployment  {}, version {}", manifest.deployment, manifest.version)?;
    writeln!(out, "Manifest    {}", hex::encode(signed.digest()))
}

pub fn profile(manifest: &Manifest, out: &mut impl Write) -> io::Result<()> {
    let Manifest { profile, suite, privacy, .. } = manifest;
    writeln!(out, "Profile     {profile}, {suite} suite, {privacy} privacy")
}

/// The line on the set-up of rules that need no tags.
pub const NO_SET_UP: &str =
    "Set-up      no preparation and no tags, as no secret rule reads traffic";

/// Prints the size of a public part.
pub fn public_part(part: &[u8], out: &mut impl Write) -> io::Result<()> {
    let size = match part.len() as f64 {
        len @ ..1e3 => format!("{len} bytes"),
        len @ ..1e6 => format!("{:.1} kB", len / 1e3),
        len => format!("{:.2} MB", len / 1e6),
    };
    writeln!(out, "Download    {size} of public rules, which each endpoint fetches once")
}

/// Fails if a `drop` rule will not block under the middlebox's default policy.
pub fn check_drops(bundle: &Bundle) -> anyhow::Result<()> {
    let secret = bundle.secret();
    let left_out = secret.unsupported.iter().filter(|rule| rule.action == Action::Drop);
    let left_out = left_out.map(|rule| (rule.gid, rule.sid, &rule.place, rule.reason.clone()));
    let weakened = secret
        .rules
        .iter()
        .filter(|rule| rule.action == Action::Drop && !rule.is_always_reliable());
    let weakened =
        weakened.map(|rule| (rule.gid, rule.sid, &rule.place, rule.describe_weaknesses()));
    let lines = Vec::from_iter(left_out.chain(weakened).map(|(gid, sid, place, reason)| {
        format!("{place}: the `drop` rule {gid}:{sid} will not block: {reason}")
    }));
    let count = lines.len();
    bb_rule_cli::warn(lines.into_iter());
    anyhow::ensure!(
        count == 0,
        "`drop` rules that will not block: {count}; mend them, or make them `alert` rules"
    );
    Ok(())
}

pub fn summary(bundle: &Bundle, out: &mut impl Write) -> io::Result<()> {
    let (manifest, secret) = (bundle.manifest(), bundle.secret());
    let expired =
        if manifest.expires <= Timestamp::now() { " (EXPIRED: compile it again)" } else { "" };
    let middleboxes: Vec<_> = manifest.middlebox_keys.iter().map(|key| key.fingerprint()).collect();
    identity(manifest, bundle.signed_manifest(), out)?;
    writeln!(out, "Valid       until {}{expired}", manifest.expires)?;
    let signer = bundle.signer().fingerprint();
    writeln!(out, "Keys        signed by {signer}, for {}", middleboxes.join(", "))?;
    profile(manifest, out)?;
    if manifest.is_tagged {
        let megabytes = bundle.preparation_bytes() as f64 / 1e6;
        writeln!(
            out,
            "Set-up      {} entries, {megabytes:.1} MB for each preparation",
            manifest.entry_count
        )?;
        overhead::print(manifest, out)?;
    } else {
        writeln!(out, "{NO_SET_UP}")?;
    }
    if manifest.public_part.is_some() {
        public_part(bundle.public_part(), out)?;
    }
    for (number, lane) in manifest.lanes.iter().enumerate() {
        let shape = match lane.shape {
            Shape::Window => "window".into(),
            Shape::Delimited => "delimiter".into(),
            Shape::Padded { width, stride: 1 } => format!("{width}-byte"),
            Shape::Padded { width, stride } => format!("one in {stride} of the {width}-byte"),
            Shape::Urls { .. } => "URL".into(),
        };
        let ports = match lane.ports.len() {
            0 => String::new(),
            count => format!(", on {count} ports that are not the Web's"),
        };
        let case = if lane.fold { "any" } else { "exact" };
        let fields: Vec<_> = lane.fields.iter().map(ToString::to_string).collect();
        let key = if lane.carries_key { " with a masked key" } else { "" };
        let tags = format!("{}-byte tags{key}{ports}", lane.tag_len);
        writeln!(out, "Lane        {shape} tokens, {case} case, {tags}: {}", fields.join(" "))?;
        if let Some(Some(setter)) = secret.screening.price_setters.get(number) {
            writeln!(out, "            {}", price(setter))?;
        }
    }
    if !manifest.asking.openable.is_empty() {
        let fields: Vec<_> = manifest.asking.openable.iter().map(ToString::to_string).collect();
        writeln!(out, "Openable    {}", fields.join(" "))?;
    }

    writeln!(out, "Depth       {}", manifest.depth)?;
    Statuses::from(secret).totals(out)?;
    let categories = BTreeSet::from_iter(secret.rules.iter().filter_map(Rule::list_category));
    if !categories.is_empty() {
        let names = Vec::from_iter(categories.iter().map(|category| category.as_str()));
        writeln!(out, "Categories  {}", names.join(", "))?;
    }
    if !secret.rules.is_empty() && secret.rules.iter().all(|rule| rule.action != Action::Drop) {
        writeln!(out, "Note        no rule says `drop`, so this bundle alerts and never blocks")?;
    }
    if manifest.privacy > Privacy::ExactMatch {
        writeln!(
            out,
            "Note        endpoints refuse this bundle unless their users give `--privacy probable-cause`"
        )?;
    }
    Ok(())
}

/// Says why a lane has no fewer tags.
fn price(PriceSetter { place, len, cause }: &PriceSetter) -> String {
    let place = bb_rule_cli::printable(&place.to_string());
    let why = match cause {
        PriceCause::Length => "",
        PriceCause::Common => ", some of which are common in harmless traffic",
        PriceCause::Shared => ", some of which many other anchors have too",
        PriceCause::Limit => {
            return "its price is set by --max-stride or by the limit on entries, and by no anchor"
                .into();
        }
    };
    format!("its price is set by {place}, whose anchor has {len} bytes{why}")
}
