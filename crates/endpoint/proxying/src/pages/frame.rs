//! What the proxy's pages share: their style, the links between them, and how they write times and sites.

use bb_page::escape;

/// The path of each page, its link's text and its title.
const PAGES: [(&str, &str, &str); 4] = [
    ("/", "Overview", "BlindBox on this computer"),
    ("/evidence", "Evidence", "Evidence kept on this computer"),
    ("/reports", "Reports", "What this computer reported"),
    ("/rules", "Public rules", "The public rules in force"),
];

/// An RFC 3339 time in UTC, as small print.
pub fn time(text: &str) -> String {
    format!("<small><time>{}</time></small>", escape(&text.replace('T', " ").replace('Z', " UTC")))
}

/// A host and port, without the port of HTTPS.
pub fn site(text: &str) -> &str {
    text.strip_suffix(":443").unwrap_or(text)
}

/// The whole page at `path`, around its `body`.
pub fn html(path: &str, body: &str) -> String {
    let link = |(own, name, _): (&str, &str, &str)| {
        let current = if own == path { " aria-current=page" } else { "" };
        format!("<a href=\"{own}\"{current}>{name}</a>")
    };
    let title = PAGES.iter().find(|page| page.0 == path).map_or("", |page| page.2);
    format!(
        include_str!("frame.html"),
        title = title,
        links = PAGES.map(link).concat(),
        body = body
    )
}
