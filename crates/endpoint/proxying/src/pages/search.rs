//! A list with a search box, shown a page at a time.

use bb_page::escape;

const ROWS_PER_PAGE: usize = 200;

/// A page's search, from the query of its address.
pub struct Search {
    text: String,
    /// The words that a row must all have, in lower case.
    words: Vec<String>,
    /// How many of the rows that are found come before this page's.
    skipped: usize,
}

impl Search {
    pub fn parse(query: &str) -> Self {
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

    pub fn finds(&self, text: impl Fn() -> String) -> bool {
        self.words.is_empty() || {
            let text = text().to_lowercase();
            self.words.iter().all(|word| text.contains(word))
        }
    }

    pub fn html<T>(&self, introduction: &str, found: Vec<T>, row: impl Fn(T) -> String) -> String {
        let count = found.len();
        let start = self.skipped.min(count);
        let end = count.min(start + ROWS_PER_PAGE);
        let rows =
            found.into_iter().take(end).skip(start).map(|each| format!("<li>{}\n", row(each)));
        format!(
            include_str!("list.html"),
            introduction = introduction,
            query = escape(&self.text),
            summary = match count {
                0 => "None found.".into(),
                _ if end - start == count => format!("{count} found."),
                _ => format!("{count} found. This page has numbers {} to {end}.", start + 1),
            },
            rows = String::from_iter(rows),
            next = match end < count {
                true => format!("<a href=\"?{}\">Next page</a>", link(&self.text, end)),
                false => String::new(),
            },
        )
    }
}

/// The query of the address of a search, escaped for an attribute.
pub fn link(text: &str, skipped: usize) -> String {
    let mut query = form_urlencoded::Serializer::new(String::new());
    escape(&query.append_pair("q", text).append_pair("from", &skipped.to_string()).finish())
}
