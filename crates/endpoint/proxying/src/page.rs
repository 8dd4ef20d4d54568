//! What the proxy says when it has no response from the site.

use bb_address::Target;
use bb_https::{BlockCause, Error, Progress, Reason};
use bb_manifest::Privacy;
use bb_page::Page;
use bytes::Bytes;
use http_body_util::Full;
use hyper::{Response, StatusCode, header};
use rustls::AlertDescription;

use crate::origin::{Bystander, Site};

const AUTHOR: &str = "BlindBox's proxy on your computer";

pub fn for_error(error: &Error, Site { target: site, name, .. }: &Site, privacy: Privacy) -> Page {
    let page = |status, title, next_step: &str| {
        let cause = sentence(&format!("the request to {site} failed: {error}"));
        Page { author: AUTHOR, status, title, paragraphs: vec![cause, next_step.into()] }
    };
    match error {
        Error::Blocked(block) => Page { author: AUTHOR,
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
        Error::Ended(Reason::DestinationRefused) => page(
            StatusCode::BAD_GATEWAY,
            "The site could not be loaded",
            "If you should be able to reach it, the network's operator must name it in the middlebox's allow_destinations. The entry * covers neither the middlebox's own addresses nor, on an inline gateway, other private networks.",
        ),
        Error::Ended(Reason::Busy) => page(StatusCode::SERVICE_UNAVAILABLE, "The network is busy", ""),
        Error::Aborted(Reason::TimedOut) => page(StatusCode::GATEWAY_TIMEOUT, "The connection timed out", ""),
        _ => page(StatusCode::BAD_GATEWAY, "The site could not be loaded", ""),
    }
}

/// A page that a browser loads again, until the site takes its place.
pub fn preparing(progress: Progress) -> Response<Full<Bytes>> {
    let (percent, megabytes) = (crate::status::percent(progress), progress.total as f64 / 1e6);
    let page = Page { author: AUTHOR,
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

pub fn bad_response(error: &dyn std::fmt::Display, site: &Target) -> Page {
    let cause = format!("{site} gave no valid HTTP response: {error}.");
    Page {
        author: AUTHOR,
        status: StatusCode::BAD_GATEWAY,
        title: "The site could not be loaded",
        paragraphs: vec![cause],
    }
}

pub fn bad_request(cause: &str) -> Page {
    Page {
        author: AUTHOR,
        status: StatusCode::BAD_REQUEST,
        title: "The request is not valid",
        paragraphs: vec![cause.into()],
    }
}

pub fn not_a_site() -> Page {
    bad_request(
        "This is a proxy, and not a site. Set it as your program's proxy, which then sends CONNECT or a whole http:// address.",
    )
}

/// For a request that the middlebox stopped with its connection, and that could not be sent again.
pub fn bystander(bystander: &Bystander, may_have_arrived: bool, site: &Target) -> Page {
    let cause = match &bystander.cause {
        Error::Blocked(block) if bystander.is_suspect => format!(
            "The network stopped the connection to {site}, for this request or for another one on it (reference {}).",
            block.reference
        ),
        Error::Blocked(block) => format!(
            "The network stopped the connection to {site}, because of another request on it (reference {}).",
            block.reference
        ),
        _ => format!(
            "The connection to {site} was closed, because the network's rules have changed."
        ),
    };
    interrupted(cause, may_have_arrived)
}

/// For a request whose first try may have reached the site, and whose second found no connection.
pub fn not_repeated(error: &Error, site: &Target) -> Page {
    interrupted(sentence(&format!("the request to {site} could not be sent again: {error}")), true)
}

fn interrupted(cause: String, may_have_arrived: bool) -> Page {
    let next_step = match may_have_arrived {
        false => "This request did not reach the site, so it is safe to try again.",
        true => {
            "This request may have reached the site. Check whether it had an effect before you try again."
        }
    };
    Page {
        author: AUTHOR,
        status: StatusCode::BAD_GATEWAY,
        title: "The request was interrupted",
        paragraphs: vec![cause, next_step.into()],
    }
}

/// For a program of another user of this machine.
pub fn other_user() -> Page {
    Page {
        author: AUTHOR,
        status: StatusCode::FORBIDDEN,
        title: "This proxy belongs to another user",
        paragraphs: vec![
            "Run bb-proxy yourself, on another port. Or its owner can let you use this one, with --allow-user.".into(),
        ],
    }
}

fn sentence(text: &str) -> String {
    let mut letters = text.chars();
    let capital = letters.next().into_iter().flat_map(char::to_uppercase);
    capital.chain(letters).chain((!text.ends_with('?')).then_some('.')).collect()
}
