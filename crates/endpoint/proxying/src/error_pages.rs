//! The pages that the proxy returns when it has no response from the site.

use bb_address::Target;
use bb_https::{BlockCause, Client, Error, Progress, Reason};
use bb_manifest::Privacy;
use bb_page::Page;
use bytes::Bytes;
use http_body_util::Full;
use hyper::{Response, StatusCode, header};
use rustls::AlertDescription;

use crate::routing::Site;

pub const PORTAL_HINT: &str = "If this Wi-Fi has a sign-in page, open the proxy's own page, which is usually http://127.0.0.1:8480/, and choose \"Let me sign in\".";

pub const AWAY_NOTE: &str = "You are away from the network, so this computer ran its public rules. When you are back, the network is told the site's name and which rule matched.";

const AUTHOR: &str = "BlindBox's proxy on your computer";

pub fn for_error(error: &Error, Site { target: site, name, .. }: &Site, client: &Client) -> Page {
    let failure = |status, title, next_step: &str| {
        let cause = sentence(&format!("the request to {site} failed: {error}"));
        page(status, title, vec![cause, next_step.into()])
    };
    match error {
        Error::Blocked(block) => {
            let welcome = client.last_welcome().unwrap_or_default();
            let note = match (name, client.privacy(), block.cause) {
                (None, ..) => "This traffic was sent with no encryption, so the network could read it.",
                (.., BlockCause::Policy) => "The network saw the site's name, and nothing that you sent.",
                (_, Privacy::ExactMatch, _) => "The network did not decrypt this traffic. It saw the site's name, and which of its rules and keywords matched.",
                _ => "You let the network read traffic that has a rule's keywords, so it may have read some of this. The proxy's own page says what it asked for.",
            };
            Page { author: AUTHOR, note, ..Page::blocked(*block, site.host(), &welcome.operator) }
        }
        Error::Ended(reason) if reason.is_about_enrolment() => page(
            StatusCode::FORBIDDEN,
            "This computer is not enrolled with the network",
            vec![sentence(&reason.to_string()), "Nothing was sent to the site.".into(), contact(client)],
        ),
        Error::Tls(rustls::Error::InvalidCertificate(_)) => failure(
            StatusCode::BAD_GATEWAY,
            "This site's certificate is not valid",
            "Nothing was sent to the site. If you trust its authority, or its own self-signed certificate, name that with bb-proxy's --origin-ca.",
        ),
        Error::Unreachable { .. } | Error::NoLink(_) => failure(
            StatusCode::BAD_GATEWAY,
            "The middlebox cannot be reached",
            "Nothing was sent to the site. You may be away from the network, or its middlebox may be down. Check your connection, and try again.",
        ),
        Error::Tls(rustls::Error::AlertReceived(AlertDescription::NoApplicationProtocol)) => failure(
            StatusCode::BAD_GATEWAY,
            "The site could not be loaded",
            "If it runs BlindBox, the network's operator must list it as paired, under this very name. Otherwise, it does not offer the version of HTTP that your program speaks.",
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
    Page { author: AUTHOR, status, title: title.into(), paragraphs, note: "", block: None }
}

fn contact(client: &Client) -> String {
    let welcome = client.last_welcome().filter(|welcome| !welcome.operator.contact.is_empty());
    welcome.map(|welcome| format!("Ask for help: {}", welcome.operator.contact)).unwrap_or_default()
}

pub fn sentence(text: &str) -> String {
    let mut letters = text.chars();
    let capital = letters.next().into_iter().flat_map(char::to_uppercase);
    capital.chain(letters).chain((!text.ends_with('?')).then_some('.')).collect()
}
