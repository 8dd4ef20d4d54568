//! The pages that list the public rules and the reports.

use bb_https::{Client, PublicRule};
use bb_page::escape;

use super::frame;
use super::search::{Search, link};
use crate::transparency::{Line, REPORT, TransparencyLog};

/// The page with the public rules that `client` runs.
pub fn rules(client: &Client, query: &str) -> String {
    let search = Search::parse(query);
    let rules = client.public_rules();
    let introduction = match rules {
        Some(_) => {
            "This computer runs these rules on all that it sends and receives over HTTPS, and tells the middlebox which of them match. The network may also have secret rules, which cannot be listed. The middlebox's operator may change a rule's action."
        }
        None => "No public rules are in force.",
    };
    let id = |rule: PublicRule<'_>| format!("{}:{}", rule.id().0, rule.id().1);
    let text = |rule: PublicRule<'_>| {
        format!("{} {} {} {}", id(rule), rule.action(), rule.message(), rule.tests().join(" "))
    };
    let found =
        rules.iter().flat_map(|rules| rules.iter()).filter(|&rule| search.finds(|| text(rule)));
    let row = |rule: PublicRule<'_>| {
        let tests = rule.tests().into_iter().map(|test| format!("<code>{}</code>", escape(&test)));
        let message = if rule.message().is_empty() { "(no message)" } else { rule.message() };
        format!(
            "<details><summary>{} <small>Rule {}, {}</small></summary>{}</details>",
            escape(message),
            id(rule),
            rule.action(),
            String::from_iter(tests)
        )
    };
    frame::html("/rules", &search.html(introduction, found.collect(), row))
}

/// The page with the reports in `log`, the newest first.
pub fn reports(log: &TransparencyLog, query: &str) -> String {
    let search = Search::parse(query);
    let introduction = "Each of these was reported to the network's middlebox: a public rule matched, some traffic could not be judged, or a request was for another host than its connection. A report has no text of the message, except for such a host.";
    let text = |line: &Line| {
        format!("{} {} {} {} {}", line.site, line.rule, line.signature, line.gap, line.host)
    };
    let lines = log.read().0.into_iter().rev();
    let found = lines.filter(|line| line.ask == REPORT && search.finds(|| text(line)));
    let row = |line: Line| {
        let traffic =
            if line.field == "to_server" { "Something you sent" } else { "Something you received" };
        let outcome = match (&line.host[..], &line.gap[..]) {
            ("", "") => format!("{traffic} matched"),
            ("", gap) => format!(
                "{traffic} was not checked in full ({})",
                gap.rsplit('.').next().unwrap_or(gap).replace('_', " ")
            ),
            (host, _) => format!("A request named the host {host}"),
        };
        let rule = match &line.rule[..] {
            "" => String::new(),
            id => format!(
                ": rule <a href=\"/rules?{}\">{}</a> {}",
                link(id, 0),
                escape(id),
                escape(&line.signature)
            ),
        };
        format!(
            "<b>{}</b> {}<br>{}{rule}",
            escape(frame::site(&line.site)),
            frame::time(&line.time),
            escape(&outcome)
        )
    };
    frame::html("/reports", &search.html(introduction, found.collect(), row))
}
