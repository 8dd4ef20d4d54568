//! The error and block pages that BlindBox serves in place of a site's response.

use bytes::Bytes;
use http::{Response, StatusCode, header};
use http_body_util::Full;

/// The content type of a page for a browser.
pub const HTML: &str = "text/html; charset=utf-8";
const TEXT: &str = "text/plain; charset=utf-8";

/// A page that explains a failure or a block. Its text may come from a peer, and is escaped.
#[derive(Clone, Debug)]
pub struct Page {
    /// The response's status.
    pub status: StatusCode,
    /// What happened.
    pub title: &'static str,
    /// The cause, and the next step.
    pub paragraphs: Vec<String>,
    /// The part of BlindBox that the page comes from.
    pub author: &'static str,
}

impl Page {
    /// A page from the network's gateway.
    pub fn of_gateway(status: StatusCode, title: &'static str, cause: impl Into<String>) -> Self {
        Self {
            status,
            title,
            paragraphs: vec![cause.into()],
            author: "this network's BlindBox gateway",
        }
    }

    /// The page as HTML for a browser, or as text.
    pub fn to_response(&self, as_html: bool) -> Response<Full<Bytes>> {
        let (kind, body) = if as_html { (HTML, self.html()) } else { (TEXT, self.text()) };
        response(self.status, kind, body)
    }

    /// The page as a whole text response, for a program that hyper is not serving.
    pub fn to_http(&self) -> Vec<u8> {
        let (status, text) = (self.status, self.text());
        let len = text.len();
        let headers =
            format!("Content-Type: text/plain\r\nContent-Length: {len}\r\nConnection: close");
        format!("HTTP/1.1 {status}\r\n{headers}\r\n\r\n{text}").into_bytes()
    }

    fn paragraphs(&self) -> impl Iterator<Item = &str> {
        self.paragraphs.iter().map(String::as_str).filter(|paragraph| !paragraph.is_empty())
    }

    fn text(&self) -> String {
        let printable = |paragraph: &str| paragraph.replace(char::is_control, " ") + "\n";
        let paragraphs = self.paragraphs().map(printable).collect::<String>();
        format!("BlindBox: {}\n{}", self.title, paragraphs)
    }

    /// The page for a browser.
    pub fn html(&self) -> String {
        let paragraphs: String =
            self.paragraphs().map(|text| format!("<p>{}</p>\n", escape(text))).collect();
        let title = escape(self.title);
        let author = self.author;
        format!(include_str!("page.html"), title = title, paragraphs = paragraphs, author = author)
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
