//! What the transparency pages share: their style, and the links between them.

/// The path of each page, its link's text and its title.
const PAGES: [(&str, &str, &str); 3] = [
    ("/", "Asks", "What the middlebox asked"),
    ("/reports", "Reports", "What this computer reported"),
    ("/rules", "Public rules", "The public rules in force"),
];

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
