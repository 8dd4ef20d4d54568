//! The pages that the proxy returns when it has no response from the site.

use bb_address::Target;
use bb_https::{BlockCause, Error, Progress, Reason};
use bb_manifest::Privacy;
use bb_page::Page;
use bytes::Bytes;
use http_body_util::Full;
use hyper::{Response, StatusCode, header};
use rustls::AlertDescription;

use crate::routing::Site;

pub fn for_error(error: &Error, Site { target: site, name, .. }: &Site, privacy: Privacy) -> Page {
    let failure = |status, title, next_step: &str| {
        let cause = sentence(&format!("the request to {site} failed: {error}"));
        page(status, title, vec![cause, next_step.into()])
    };
    match error {
        Error::Blocked(block) => page(
            StatusCode::FORBIDDEN,
            "Blocked by this network",
            vec![
                match block.cause {
                    BlockCause::Undecided => format!("A message to or from {site} could not be inspected in full."),
                    _ => format!("A message to or from {site} matched one of the network's rules."),
                },
                match (name, privacy) {
                    (None, _) => "It was sent with no encryption, so the network's middlebox read it.",
                    (_, Privacy::ExactMatch) => "The network's middlebox did not decrypt it. It saw only the site's name, where the keywords of its secret rules occur, and which of its public rules match.",
                    _ => "You allow the network's middlebox to read traffic that has a rule's keywords, so it may have read some of this. The proxy's own address has a page on what it asked.",
                }.into(),
                format!("If this is a mistake, give the network's operator the reference {}.", block.reference),
            ],
        ),
        Error::Tls(rustls::Error::InvalidCertificate(_)) => failure(
            StatusCode::BAD_GATEWAY,
            "This site's certificate is not valid",
            "Nothing was sent to the site. If you trust its authority, or its own self-signed certificate, name that with bb-proxy's --origin-ca.",
        ),
        Error::Unreachable { .. } | Error::NoLink(_) => failure(
            StatusCode::BAD_GATEWAY,
            "The middlebox cannot be reached",
            "Nothing was sent to the site. You may be off the network. `bb-proxy status` shows where it looks for the middlebox.",
        ),
        Error::Tls(rustls::Error::AlertReceived(AlertDescription::NoApplicationProtocol)) => failure(
            StatusCode::BAD_GATEWAY,
            "The site could not be loaded",
            "If it runs BlindBox, the middlebox must list it with --paired under this very name. Otherwise, it does not offer the version of HTTP that your program speaks.",
        ),
        Error::Tls(cause) if let Some(need) = bb_web::unsupported_tls(cause) => page(
            StatusCode::BAD_GATEWAY,
            "No secure connection to this site could be made",
            vec![
                format!("{need} The error of TLS with {site} was: {cause}."),
                "A program can use its own TLS for a host that is in pass_through (--pass-through), both in this proxy's settings and in the middlebox's. If you have a client certificate for the site, give it to bb-proxy with --client-certificate.".into(),
            ],
        ),
        Error::Manifest(_) | Error::PublicRules(_) => {
            failure(StatusCode::BAD_GATEWAY, "The network's rules were refused", "Nothing was sent to the site.")
        }
        Error::Ended(Reason::DestinationRefused) => failure(
            StatusCode::BAD_GATEWAY,
            "The site could not be loaded",
            "If you should be able to reach it, the network's operator must name it in the middlebox's allow_destinations. The entry * covers neither the middlebox's own addresses nor, on an inline gateway, other private networks.",
        ),
        Error::Ended(Reason::Busy) => failure(StatusCode::SERVICE_UNAVAILABLE, "The network is busy", ""),
        Error::Aborted(Reason::TimedOut) => failure(StatusCode::GATEWAY_TIMEOUT, "The connection timed out", ""),
        _ => failure(StatusCode::BAD_GATEWAY, "The site could not be loaded", ""),
    }
}

/// A progress page that reloads itself until the site replaces it.
pub fn preparing(progress: Progress) -> Response<Full<Bytes>> {
    let percent = crate::status::percent(progress);
    let megabytes = progress.total as f64 / 1e6;
    let paragraphs = vec![
        format!("{percent}% of {megabytes:.0} MB is done. The site will load by itself."),
        "This lets the network check your traffic without decrypting it all. Nothing has been sent to the site yet.".into(),
    ];
    let page = page(StatusCode::SERVICE_UNAVAILABLE, "Preparing this network's rules", paragraphs);
    let mut response = page.to_response(true);
    let soon =
        [header::REFRESH, header::RETRY_AFTER].map(|name| (name, header::HeaderValue::from(1)));
    response.headers_mut().extend(soon);
    response
}

pub fn bad_response(error: &(dyn std::error::Error + 'static), site: &Target) -> Page {
    let error = bb_web::http::root_cause(error);
    let cause = format!("{site} gave no valid HTTP response: {error}.");
    page(StatusCode::BAD_GATEWAY, "The site could not be loaded", vec![cause])
}

pub fn bad_request(cause: &str) -> Page {
    page(StatusCode::BAD_REQUEST, "The request is not valid", vec![cause.into()])
}

pub fn not_a_site() -> Page {
    bad_request(
        "This is a proxy, and not a site. Set it as your program's proxy, which then sends CONNECT or a whole http:// address.",
    )
}

/// The page for a request that may have reached the site, and whose retry could not connect.
pub fn not_repeated(error: &Error, site: &Target) -> Page {
    interrupted(sentence(&format!("the request to {site} could not be sent again: {error}")), true)
}

pub fn interrupted(cause: String, may_have_arrived: bool) -> Page {
    let next_step = match may_have_arrived {
        false => "This request did not reach the site, so it is safe to try again.",
        true => {
            "This request may have reached the site. Check whether it had an effect before you try again."
        }
    };
    page(StatusCode::BAD_GATEWAY, "The request was interrupted", vec![cause, next_step.into()])
}

/// The page that refuses a program of another user of this machine.
pub fn other_user() -> Page {
    let advice = "Run bb-proxy yourself, on another port. Or its owner can let you use this one, with --allow-user.";
    page(StatusCode::FORBIDDEN, "This proxy belongs to another user", vec![advice.into()])
}

fn page(status: StatusCode, title: &'static str, paragraphs: Vec<String>) -> Page {
    Page { author: "BlindBox's proxy on your computer", status, title, paragraphs }
}

fn sentence(text: &str) -> String {
    let mut letters = text.chars();
    let capital = letters.next().into_iter().flat_map(char::to_uppercase);
    capital.chain(letters).chain((!text.ends_with('?')).then_some('.')).collect()
}
