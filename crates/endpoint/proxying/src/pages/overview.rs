//! The proxy's first page: its state, the recent blocks, what the network has learned, and the rules.

use bb_https::Client;
use bb_manifest::{Privacy, Profile};
use bb_page::{escape, plain};

use super::{asks, evidence, frame};
use crate::error_pages::sentence;
use crate::transparency::REPORT;
use crate::{EvidenceStore, Status, TransparencyLog};

const MAX_BLOCKS: usize = 5;

pub fn overview(
    status: &Status,
    client: &Client,
    log: &TransparencyLog,
    store: Option<&EvidenceStore>,
) -> String {
    let (mut lines, failure) = log.read();
    let reports = match lines.extract_if(.., |line| line.ask == REPORT).count() {
        0 => "This computer has reported no match of a public rule.".into(),
        count => format!(
            "When a public rule matches, this computer tells it which rule, and none of the text. <a href=\"/reports\">Reports made: {count}</a>."
        ),
    };
    let failure = failure.map(|cause| {
        format!("some asks and reports are missing here, as the log could not be written: {cause}")
    });
    // While there is no link, the first sentence has said what the warnings would.
    let warnings = status.warnings.iter().filter(|_| status.state == "protected").chain(&failure);
    let body = format!(
        include_str!("overview.html"),
        state = status.state,
        summary = escape(&status.summary),
        portal = status.portal_seconds.map(portal).unwrap_or_default(),
        warnings = String::from_iter(
            warnings.map(|text| format!("<p>{}</p>\n", escape(&plain(&sentence(text)))))
        ),
        blocks = blocks(store),
        logging = match client.last_welcome().map(|welcome| welcome.logs_connections) {
            Some(true) => " <mark>It keeps a log of every site that you connect to.</mark>",
            Some(false) => " It says that it logs only matches and failures, and not every site.",
            None => "",
        },
        reports = reports,
        asks = asks::html(&lines),
        rules = rules(client),
        path = escape(&log.path().display().to_string()),
    );
    frame::html("/", &body)
}

fn portal(seconds: u64) -> String {
    format!(
        "<p>Does this Wi-Fi have a sign-in page? Once an hour, your traffic can go straight to sites for up to {} min, so that you can open it.</p>\n<form method=post action=\"/portal\"><button>Let me sign in</button></form>\n",
        seconds.div_ceil(60)
    )
}

fn blocks(store: Option<&EvidenceStore>) -> String {
    let Some(store) = store.filter(|store| !store.lifetime().is_zero()) else {
        return "<p>This proxy keeps no record of blocks.</p>".into();
    };
    let blocks = Vec::from_iter(store.records(None).into_iter().filter(|record| record.is_block()));
    if blocks.is_empty() {
        return "<p>Nothing has been blocked lately.</p>".into();
    }
    let rows =
        blocks.iter().take(MAX_BLOCKS).map(|record| format!("<li>{}\n", evidence::row(record)));
    format!(
        "<ul class=rows>\n{}</ul>\n<p><a href=\"/evidence\">See all blocks and matches</a></p>",
        String::from_iter(rows)
    )
}

fn rules(client: &Client) -> String {
    let Some(rules) = client.rules_in_force() else {
        return "<p>No rules have been accepted since the proxy started.</p>".into();
    };
    let public = match client.public_rules().map_or(0, |rules| rules.iter().len()) {
        0 => String::new(),
        count => format!(
            "<p>Public rules run on this computer, and you can read them. <a href=\"/rules\">Public rules in force: {count}</a>.</p>\n"
        ),
    };
    let secret = match (rules.profile, rules.privacy) {
        _ if !rules.has_secret_rules => {
            "No secret rule reads your HTTPS traffic, so the network can ask nothing about it."
        }
        (_, Privacy::ExactMatch) => {
            "The network has secret rules. It can learn where their keywords occur, and can open nothing."
        }
        (Profile::Classic, _) => {
            "The network has secret rules. It can decrypt a connection that has a suspicious keyword. It does so without asking, so this page cannot show it."
        }
        _ => {
            "The network has secret rules. If a message has all of a rule's keywords, it can open the parts that the rule reads."
        }
    };
    format!(
        "{public}<p>{secret}</p>\n<details><summary>Details for an auditor</summary><p>The rules in force are version {} of <b>{}</b>, at the <b>{}</b> privacy level. Their manifest's hash is <code>{}</code>.</p></details>",
        rules.version,
        escape(&rules.deployment),
        rules.privacy,
        hex::encode(rules.manifest)
    )
}
