//! Renders the transparency log as an HTML page, with a row for each site.

use std::collections::{BTreeMap, BTreeSet};

use bb_https::{Client, RulesInForce};
use bb_manifest::{Privacy, Profile};
use bb_page::escape;

use super::{Line, REPORT, TransparencyLog, frame};

/// The most sites that the page shows. The log has the rest.
const MAX_SITES: usize = 500;

#[derive(Default)]
struct Site<'a> {
    last: &'a str,
    /// For each kind of ask that was answered, its fields.
    fields: BTreeMap<&'a str, BTreeSet<&'a str>>,
    refused: usize,
}

pub fn html(log: &TransparencyLog, client: &Client) -> String {
    let (mut lines, failure) = log.read();
    let reports = lines.extract_if(.., |line| line.ask == REPORT).count();
    let public = match (client.public_rules().map_or(0, |rules| rules.iter().len()), reports) {
        (0, 0) => String::new(),
        (rules, _) => format!(
            "Public rules run on this computer, and the middlebox learns only which of them match. <a href=\"/rules\">Public rules in force: {rules}</a>. <a href=\"/reports\">Reports made: {reports}</a>."
        ),
    };
    let mut sites = BTreeMap::<&str, Site<'_>>::new();
    for Line { time, site, ask, field, refused, .. } in &lines {
        let site = sites.entry(site).or_default();
        site.last = time;
        match refused {
            true => site.refused += 1,
            false => _ = site.fields.entry(ask).or_default().insert(field),
        }
    }
    let mut sites = Vec::from_iter(sites);
    sites.sort_by_key(|(_, site)| std::cmp::Reverse((site.fields.contains_key("open"), site.last)));
    let opened = sites.iter().filter(|(_, site)| site.fields.contains_key("open")).count();

    let mut summary = match sites.len() {
        0 => "Nothing has been asked.".into(),
        count => format!(
            "Sites asked about: {count}. Sites with a field that may have been opened: {opened}."
        ),
    };
    if sites.len() > MAX_SITES {
        summary += &format!(" The first {MAX_SITES} are shown.");
    }
    summary.extend(failure.map(|cause| {
        format!(" Some asks and reports are missing, as the log could not be written: {cause}.")
    }));
    let rows: String = sites.iter().take(MAX_SITES).map(|(name, site)| row(name, site)).collect();
    let body = format!(
        include_str!("page.html"),
        rules = describe(client.rules_in_force()),
        public = public,
        summary = escape(&summary),
        hidden = if sites.is_empty() { " hidden" } else { "" },
        rows = rows,
        path = escape(&log.path().display().to_string()),
    );
    frame::html("/", &body)
}

fn describe(rules: Option<RulesInForce>) -> String {
    let Some(rules) = rules else {
        return "No rules have been accepted since the proxy started.".into();
    };
    let power = match (rules.profile, rules.privacy) {
        _ if !rules.has_secret_rules => {
            "No secret rule reads your HTTPS traffic, so the middlebox can ask nothing about it."
        }
        (_, Privacy::ExactMatch) => {
            "The middlebox can learn where its signed keywords occur. It can open nothing."
        }
        (Profile::Classic, _) => {
            "The middlebox can decrypt a connection that has a suspicious keyword. It does so without asking, so this page cannot show it."
        }
        _ => {
            "The middlebox can open the fields that a rule reads, in a message that has all of that rule's keywords."
        }
    };
    format!(
        "The rules in force are version {} of <b>{}</b>, at the <b>{}</b> privacy level. {power}<br>Their manifest's hash is <code>{}</code>.",
        rules.version,
        escape(&rules.deployment),
        rules.privacy,
        hex::encode(rules.manifest)
    )
}

fn row(name: &str, site: &Site<'_>) -> String {
    let fields = |ask| {
        let named = |field: &&str| {
            escape(&field.replace("to_server:", "sent ").replace("to_client:", "received "))
        };
        Vec::from_iter(site.fields.get(ask).into_iter().flatten().map(named)).join("<br>")
    };
    format!(
        "<tr><th scope=row>{}<td class=opened>{}<td>{}<td>{}<td>{}<td>{}\n",
        escape(name),
        fields("open"),
        fields("scan"),
        fields("confirm"),
        site.refused,
        escape(&site.last.replace('T', " ").replace('Z', "")),
    )
}
