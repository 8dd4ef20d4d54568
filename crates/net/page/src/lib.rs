//! The error and block pages that BlindBox serves in place of a site's response.

mod blocked;
mod plain;

use bb_manifest::Block;
use bytes::Bytes;
use http::{Response, StatusCode, header};
use http_body_util::Full;

pub use plain::plain;

/// The content type of a page for a browser.
pub const HTML: &str = "text/html; charset=utf-8";
const TEXT: &str = "text/plain; charset=utf-8";

/// A page that explains a failure or a block. Its text may come from a peer, and is escaped.
#[derive(Clone, Debug)]
pub struct Page {
    /// The response's status.
    pub status: StatusCode,
    /// What happened.
    pub title: String,
    /// The cause, and the next step.
    pub paragraphs: Vec<String>,
    /// The part of BlindBox that the page comes from.
    pub author: &'static str,
    /// Small print, after the paragraphs.
    pub note: &'static str,
    /// The block, if the page is for one.
    pub block: Option<Box<Block>>,
}

impl Page {
    /// A page from the network's gateway.
    pub fn of_gateway(status: StatusCode, title: &'static str, cause: impl Into<String>) -> Self {
        Self {
            status,
            title: title.into(),
            paragraphs: vec![cause.into()],
            author: "this network's BlindBox gateway",
            note: "",
            block: None,
        }
    }

    /// The page as HTML for a browser, or as text.
    pub fn to_response(&self, as_html: bool) -> Response<Full<Bytes>> {
        response(self.status, if as_html { HTML } else { TEXT }, self.body(as_html))
    }

    /// The body of that response.
    pub fn body(&self, as_html: bool) -> String {
        if as_html { self.html() } else { self.text() }
    }

    /// The page as a whole text response, for a program that hyper is not serving.
    pub fn to_http(&self) -> Vec<u8> {
        let (status, text) = (self.status, self.text());
        let len = text.len();
        let headers =
            format!("Content-Type: text/plain\r\nContent-Length: {len}\r\nConnection: close");
        format!("HTTP/1.1 {status}\r\n{headers}\r\n\r\n{text}").into_bytes()
    }

    /// The paragraphs as they are shown. Those of the block page are the operator's, and stay as they are.
    fn paragraphs(&self) -> impl Iterator<Item = String> {
        let paragraphs = self.paragraphs.iter().filter(|paragraph| !paragraph.is_empty());
        paragraphs.map(|text| if self.block.is_some() { text.clone() } else { plain(text) })
    }

    fn text(&self) -> String {
        let note = (!self.note.is_empty()).then(|| self.note.into());
        let lines =
            [format!("BlindBox: {}", self.title)].into_iter().chain(self.paragraphs()).chain(note);
        lines.map(|line| line.replace(char::is_control, " ") + "\n").collect()
    }

    fn html(&self) -> String {
        let paragraphs: String =
            self.paragraphs().map(|text| format!("<p>{}</p>\n", escape(&text))).collect();
        let title = escape(&self.title);
        let Self { author, note, .. } = self;
        format!(
            include_str!("page.html"),
            title = title,
            paragraphs = paragraphs,
            author = author,
            note = note
        )
    }
}

/// A response of BlindBox's own, with headers that forbid caching, scripts and sniffing.
pub fn response(status: StatusCode, kind: &'static str, body: String) -> Response<Full<Bytes>> {
    let mut response = Response::new(Full::from(body));
    *response.status_mut() = status;
    let policy = match status {
        StatusCode::OK => "default-src 'none'; style-src 'unsafe-inline'; frame-ancestors 'none'",
        // A block page takes the place of whatever was blocked, which may be a frame.
        _ => "default-src 'none'; style-src 'unsafe-inline'",
    };
    let headers = [
        (header::CONTENT_TYPE, kind),
        (header::CACHE_CONTROL, "no-store"),
        (header::CONNECTION, "close"),
        (header::CONTENT_SECURITY_POLICY, policy),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    ];
    response
        .headers_mut()
        .extend(headers.map(|(name, value)| (name, header::HeaderValue::from_static(value))));
    response
}

/// Escapes text for the inside of an HTML element, or of an attribute in double quotes.
pub fn escape(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;")
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A certificate's names, for one, are the site's own text.
    #[test]
    fn a_peers_text_stays_text() {
        let page = Page::of_gateway(StatusCode::BAD_GATEWAY, "No", "<script>\x1b[2J");
        assert!(page.html().contains("&lt;script&gt;") && !page.html().contains("<script"));
        assert!(page.text().contains("<script> [2J"));
    }
}
