//! What the proxy says when it has no response from the site.

use bb_https::{BlockCause, Error, Progress, Reason, Target};
use bb_manifest::Privacy;
use bytes::Bytes;
use http_body_util::Full;
use hyper::{Response, StatusCode, header};
use rustls::AlertDescription;

use crate::origin::Site;

pub const HTML: &str = "text/html; charset=utf-8";
const TEXT: &str = "text/plain; charset=utf-8";

pub struct Page {
    status: StatusCode,
    title: &'static str,
    paragraphs: Vec<String>,
}

impl Page {
    pub fn for_error(
        error: &Error,
        Site { target: site, name, .. }: &Site,
        privacy: Privacy,
    ) -> Self {
        let page = |status, title, next_step: &str| {
            let cause = sentence(&format!("the request to {site} failed: {error}"));
            Self { status, title, paragraphs: vec![cause, next_step.into()] }
        };
        match error {
            Error::Blocked(block) => Self {
                status: StatusCode::FORBIDDEN,
                title: "Blocked by this network",
                paragraphs: vec![
                    match block.cause {
                        BlockCause::Undecided => format!("A message to or from {site} could not be inspected in full."),
                        _ => format!("A message to or from {site} matched one of the network's rules."),
                    },
                    match (name, privacy) {
                        (None, _) => "It was sent with no encryption, so the network's middlebox read it.",
                        (_, Privacy::ExactMatch) => "The network's middlebox did not decrypt it. It saw only the site's name, and where the keywords of its signed rules occur.",
                        _ => "You allow the network's middlebox to read traffic that has a rule's keywords, so it may have read some of this. The proxy's own address has a page on what it asked.",
                    }.into(),
                    format!("If this is a mistake, give the network's operator the reference {}.", block.reference),
                ],
            },
            Error::Tls(rustls::Error::InvalidCertificate(_)) => page(
                StatusCode::BAD_GATEWAY,
                "This site's certificate is not valid",
                "Nothing was sent to the site. If it uses a private authority that you trust, name that with bb-proxy's --origin-ca. A certificate that is itself an authority cannot serve a site.",
            ),
            Error::Unreachable { .. } | Error::NoLink(_) => page(
                StatusCode::BAD_GATEWAY,
                "The middlebox cannot be reached",
                "Nothing was sent to the site. You may be off the network. `bb-proxy status` shows where it looks for the middlebox.",
            ),
            Error::Tls(rustls::Error::AlertReceived(AlertDescription::NoApplicationProtocol)) => page(
                StatusCode::BAD_GATEWAY,
                "The site could not be loaded",
                "If it runs BlindBox, the middlebox must list it with --paired under this very name. Otherwise, it does not offer the version of HTTP that your program speaks.",
            ),
            Error::Manifest(_) => {
                page(StatusCode::BAD_GATEWAY, "The network's rules were refused", "Nothing was sent to the site.")
            }
            Error::Ended(Reason::Busy) => page(StatusCode::SERVICE_UNAVAILABLE, "The network is busy", ""),
            Error::Aborted(Reason::TimedOut) => page(StatusCode::GATEWAY_TIMEOUT, "The connection timed out", ""),
            _ => page(StatusCode::BAD_GATEWAY, "The site could not be loaded", ""),
        }
    }

    /// A page that a browser loads again, until the site takes its place.
    pub fn preparing(progress: Progress) -> Response<Full<Bytes>> {
        let (percent, megabytes) = (crate::status::percent(progress), progress.total as f64 / 1e6);
        let page = Self {
            status: StatusCode::SERVICE_UNAVAILABLE,
            title: "Preparing this network's rules",
            paragraphs: vec![
                format!("{percent}% of {megabytes:.0} MB is done. The site will load by itself."),
                "This lets the network check your traffic without decrypting it all. Nothing has been sent to the site yet.".into(),
            ],
        };
        let mut response = page.to_response(true);
        let soon =
            [header::REFRESH, header::RETRY_AFTER].map(|name| (name, header::HeaderValue::from(1)));
        response.headers_mut().extend(soon);
        response
    }

    pub fn bad_response(error: &hyper::Error, site: &Target) -> Self {
        let cause = format!("{site} gave no valid HTTP response: {error}.");
        Self {
            status: StatusCode::BAD_GATEWAY,
            title: "The site could not be loaded",
            paragraphs: vec![cause],
        }
    }

    pub fn bad_request(cause: &str) -> Self {
        Self {
            status: StatusCode::BAD_REQUEST,
            title: "The request is not valid",
            paragraphs: vec![cause.into()],
        }
    }

    pub fn not_a_site() -> Self {
        Self::bad_request(
            "This is a proxy, and not a site. Set it as your program's proxy, which then sends CONNECT or a whole http:// address.",
        )
    }

    /// Says, if `was_shared`, that a block may have been for another request.
    pub fn shared(mut self, was_shared: bool) -> Self {
        let note = "Other requests shared the connection, and the block may have been for one of them. This one was not repeated, as the site may have acted on it.";
        self.paragraphs.extend(was_shared.then(|| note.into()));
        self
    }

    /// The page as HTML for a browser, or as text.
    pub fn to_response(&self, as_html: bool) -> Response<Full<Bytes>> {
        let (kind, body) = if as_html { (HTML, self.html()) } else { (TEXT, self.text()) };
        response(self.status, kind, body)
    }

    /// The page as a whole text response, for a program that hyper is not serving.
    pub fn to_http(&self) -> Vec<u8> {
        let (status, text) = (self.status, self.text());
        let headers = format!(
            "Content-Type: text/plain\r\nContent-Length: {}\r\nConnection: close",
            text.len()
        );
        format!("HTTP/1.1 {status}\r\n{headers}\r\n\r\n{text}").into_bytes()
    }

    fn paragraphs(&self) -> impl Iterator<Item = &str> {
        self.paragraphs.iter().map(String::as_str).filter(|paragraph| !paragraph.is_empty())
    }

    fn text(&self) -> String {
        let printable = |paragraph: &str| paragraph.replace(char::is_control, " ") + "\n";
        format!(
            "BlindBox: {}\n{}",
            self.title,
            self.paragraphs().map(printable).collect::<String>()
        )
    }

    fn html(&self) -> String {
        let paragraphs: String =
            self.paragraphs().map(|text| format!("<p>{}</p>\n", escape(text))).collect();
        format!(include_str!("page.html"), title = escape(self.title), paragraphs = paragraphs)
    }
}

/// One of the proxy's own responses.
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

fn sentence(text: &str) -> String {
    let mut letters = text.chars();
    let capital = letters.next().into_iter().flat_map(char::to_uppercase);
    capital.chain(letters).chain((!text.ends_with('?')).then_some('.')).collect()
}

pub fn escape(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A certificate's names, for one, are the site's own text.
    #[test]
    fn a_peers_text_stays_text() {
        let error = Error::Tls(rustls::Error::General("<script>\x1b[2J".into()));
        let page = Page::for_error(
            &error,
            &Site { is_local: false, target: Target::new("example.com", 443).unwrap(), name: None },
            Privacy::ExactMatch,
        );
        assert!(page.html().contains("&lt;script&gt;") && !page.html().contains("<script"));
        assert!(page.text().contains("<script> [2J"));
    }
}
