//! Says in plain words what the middlebox has asked about each site.

use std::collections::{BTreeMap, BTreeSet};

use bb_page::escape;

use super::frame;
use crate::transparency::Line;

/// The most sites that the page shows. The log has the rest.
const MAX_SITES: usize = 500;

#[derive(Default)]
struct Site<'a> {
    last: &'a str,
    opened: BTreeSet<String>,
    checked: BTreeSet<String>,
    refused: usize,
}

/// The sites in `lines`, first those of which something may have been opened.
pub fn html(lines: &[Line]) -> String {
    let mut sites = BTreeMap::<&str, Site<'_>>::new();
    for Line { time, site, ask, field, refused, .. } in lines {
        let site = sites.entry(site).or_default();
        site.last = time;
        match (refused, &ask[..]) {
            (true, _) => site.refused += 1,
            (false, "open") => _ = site.opened.insert(describe(field)),
            (false, _) => _ = site.checked.insert(describe(field)),
        }
    }
    let mut sites = Vec::from_iter(sites);
    sites.sort_by_key(|(_, site)| std::cmp::Reverse(site.last));
    let (opened, checked): (Vec<_>, Vec<_>) =
        sites.into_iter().partition(|(_, site)| !site.opened.is_empty());
    let mut html = match (opened.len(), checked.len()) {
        (0, 0) => {
            return "<p>Nothing has been asked about the text of your HTTPS traffic.</p>".into();
        }
        (0, _) => "<p>It has not asked to read any of your HTTPS traffic.</p>\n".into(),
        (count, _) => format!(
            "<p>Sites of which it has asked to read a part: {count}. It could read a part only if that had all of a secret rule's keywords, and this computer cannot tell whether it had.</p>\n{}",
            list(&opened)
        ),
    };
    if !checked.is_empty() {
        html += &format!(
            "<details><summary>Sites that it has only checked for its keywords: {}</summary><p>Most such checks are near misses, and tell it only \"no\".</p>\n{}</details>",
            checked.len(),
            list(&checked)
        );
    }
    html
}

fn list(sites: &[(&str, Site<'_>)]) -> String {
    let rows = String::from_iter(sites.iter().take(MAX_SITES).map(|(name, site)| row(name, site)));
    let more = if sites.len() > MAX_SITES {
        format!("<p>The latest {MAX_SITES} are shown.</p>")
    } else {
        String::new()
    };
    format!("<ul class=rows>\n{rows}</ul>{more}\n")
}

fn row(name: &str, site: &Site<'_>) -> String {
    let mut html = format!("<li><b>{}</b> {}", escape(frame::site(name)), frame::time(site.last));
    for (verb, parts) in
        [("<mark>May have read</mark>", &site.opened), ("Looked for keywords in", &site.checked)]
    {
        if !parts.is_empty() {
            html += &format!(
                "<br>{verb} {}.",
                Vec::from_iter(parts.iter().map(String::as_str)).join(", ")
            );
        }
    }
    if site.refused > 0 {
        html += &format!("<br>Asks that this computer refused: {}.", site.refused);
    }
    html + "\n"
}

/// A field, as the log names it, in words that need no knowledge of HTTP.
fn describe(field: &str) -> String {
    let (direction, buffer) = field.split_once(':').unwrap_or_default();
    let part = match buffer.trim_start_matches("http.") {
        "uri" | "uri.raw" | "url" | "request_line" | "request_text.query" => {
            return "the address of a page".into();
        }
        "host" | "host.raw" => return "the site's name".into(),
        "referer" => return "the address of the page you came from".into(),
        "cookie" => "cookies",
        "start" | "header.raw" | "request_header" | "response_header" => "headers and cookies",
        "raw" => "whole messages",
        "request_body" | "request_text" | "file.data" => "forms or files",
        "response_body" | "response_body.rest" => "pages or files",
        "file.name" => "the names of files",
        other if other.starts_with("websocket") => "live messages",
        _ => "technical headers",
    };
    format!("{part} that you {}", if direction == "to_server" { "sent" } else { "received" })
}
