//! The pages that list the public rules and the reports, with a search.

use bb_https::{Client, PublicRule};
use bb_page::escape;

use super::{Line, REPORT, TransparencyLog, frame};

const ROWS_PER_PAGE: usize = 200;

/// A page's search, from the query of its address.
struct Search {
    text: String,
    /// The words that a row must all have, in lower case.
    words: Vec<String>,
    /// How many of the rows that are found come before this page's.
    skipped: usize,
}

/// The page with the public rules that `client` runs.
pub fn rules_html(client: &Client, query: &str) -> String {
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
            "<th scope=row>{}<td>{}<td class=text><details><summary>{}</summary>{}</details>",
            id(rule),
            rule.action(),
            escape(message),
            String::from_iter(tests)
        )
    };
    let heads = ["Rule", "Action", "Message, and what the rule looks for"];
    frame::html("/rules", &search.html(introduction, &heads, found.collect(), row))
}

/// The page with the reports in `log`, the newest first.
pub fn reports_html(log: &TransparencyLog, query: &str) -> String {
    let search = Search::parse(query);
    let introduction = "Each row is a report to the middlebox: a public rule matched, some traffic could not be judged, or a request was for another host than its connection. A report has no text of the message, except for such a host.";
    let text = |line: &Line| {
        format!("{} {} {} {} {}", line.site, line.rule, line.signature, line.gap, line.host)
    };
    let lines = log.read().0.into_iter().rev();
    let found = lines.filter(|line| line.ask == REPORT && search.finds(|| text(line)));
    let row = |line: Line| {
        let outcome = match (&line.host[..], &line.gap[..]) {
            ("", "") => "matched".into(),
            ("", gap) => gap.into(),
            (host, _) => format!("named the host {host}"),
        };
        format!(
            "<td>{}<th scope=row>{}<td>{}<td>{}<td class=text><a href=\"/rules?{}\">{}</a> {}",
            escape(&line.time.replace('T', " ").replace('Z', "")),
            escape(&line.site),
            if line.field == "to_server" { "sent" } else { "received" },
            escape(&outcome),
            link(&line.rule, 0),
            escape(&line.rule),
            escape(&line.signature),
        )
    };
    let heads = ["Time (UTC)", "Site", "Traffic", "Outcome", "Rule"];
    frame::html("/reports", &search.html(introduction, &heads, found.collect(), row))
}

impl Search {
    fn parse(query: &str) -> Self {
        let value = |wanted| {
            let mut pairs = form_urlencoded::parse(query.as_bytes());
            pairs.find(|(name, _)| name == wanted).map(|(_, value)| value.into_owned())
        };
        let text = value("q").unwrap_or_default();
        Self {
            words: text.split_whitespace().map(str::to_lowercase).collect(),
            skipped: value("from").and_then(|from| from.parse().ok()).unwrap_or(0),
            text,
        }
    }

    fn finds(&self, text: impl Fn() -> String) -> bool {
        self.words.is_empty() || {
            let text = text().to_lowercase();
            self.words.iter().all(|word| text.contains(word))
        }
    }

    fn html<T>(
        &self,
        introduction: &str,
        heads: &[&str],
        found: Vec<T>,
        row: impl Fn(T) -> String,
    ) -> String {
        let count = found.len();
        let start = self.skipped.min(count);
        let end = count.min(start + ROWS_PER_PAGE);
        let rows =
            found.into_iter().take(end).skip(start).map(|each| format!("<tr>{}\n", row(each)));
        format!(
            include_str!("list.html"),
            introduction = introduction,
            query = escape(&self.text),
            summary = match count {
                0 => "None found.".into(),
                _ if end - start == count => format!("{count} found."),
                _ => format!("{count} found. This page has numbers {} to {end}.", start + 1),
            },
            hidden = if start == end { " hidden" } else { "" },
            heads = String::from_iter(heads.iter().map(|head| format!("<th>{head}"))),
            rows = String::from_iter(rows),
            next = match end < count {
                true => format!("<a href=\"?{}\">Next page</a>", link(&self.text, end)),
                false => String::new(),
            },
        )
    }
}

/// The query of the address of a search, escaped for an attribute.
fn link(text: &str, skipped: usize) -> String {
    let mut query = form_urlencoded::Serializer::new(String::new());
    escape(&query.append_pair("q", text).append_pair("from", &skipped.to_string()).finish())
}
