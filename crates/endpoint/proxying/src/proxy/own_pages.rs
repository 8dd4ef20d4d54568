//! The proxy's own pages: the PAC file, the status, and the pages for its user.

use std::net::{IpAddr, SocketAddr};

use bb_address::Destination;
use bytes::Bytes;
use http_body_util::Full;
use hyper::{Method, Request, Response, StatusCode, header};

use super::Running;
use crate::caller::{Caller, Ends};
use crate::{EvidenceRecord, error_pages, pages};

pub(super) fn respond<B>(
    proxy: &Running,
    ends: Ends,
    caller: Caller,
    request: &Request<B>,
) -> Response<Full<Bytes>> {
    let header = |name| request.headers().get(name).and_then(|value| value.to_str().ok());
    // A site can point its own name at this machine, and would then be allowed to read the page.
    let host = header(header::HOST.as_str())
        .and_then(|host| host.parse::<hyper::http::uri::Authority>().ok());
    let is_own_name = host.is_some_and(|host| {
        host.host() == "localhost"
            || host.host().trim_matches(['[', ']']).parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
    });
    let is_private = is_own_name && proxy.is_on_loopback && caller == Caller::Owner;
    let is_from_user =
        header("sec-fetch-site").is_none_or(|site| site == "none" || site == "same-origin");
    let found = |kind, body| bb_page::response(StatusCode::OK, kind, body);
    let client = proxy.router.client();
    let query = request.uri().query().unwrap_or_default();
    match (request.uri().path(), &proxy.transparency) {
        // A browser gives every POST an origin, even one that sends no fetch metadata.
        ("/portal", _)
            if request.method() == Method::POST
                && is_private
                && header("origin")
                    .is_none_or(|own| own.strip_prefix("http://") == header("host")) =>
        {
            proxy.router.open_portal();
            let mut response =
                bb_page::response(StatusCode::SEE_OTHER, bb_page::HTML, String::new());
            response.headers_mut().insert(header::LOCATION, header::HeaderValue::from_static("/"));
            response
        }
        _ if request.method() != Method::GET => error_pages::not_a_site().to_response(false),
        _ if !is_from_user => error_pages::bad_request(
            "Other sites may not load this page. Type its address yourself.",
        )
        .to_response(false),
        ("/proxy.pac", _) => found(
            "application/x-ns-proxy-autoconfig",
            auto_config(ends.proxy, &proxy.router.routing.pac_exceptions),
        ),
        ("/status.json", _) if is_private => {
            let status = serde_json::json!(proxy.preparing.status(&proxy.router));
            found("application/json", format!("{status}\n"))
        }
        ("/", Some(log)) if is_private => {
            let status = proxy.preparing.status(&proxy.router);
            found(bb_page::HTML, pages::overview(&status, client, log, proxy.evidence.as_ref()))
        }
        ("/evidence", _) if is_private && let Some(store) = &proxy.evidence => {
            found(bb_page::HTML, pages::evidence(store, query))
        }
        ("/evidence.json", _) if is_private && let Some(store) = &proxy.evidence => {
            let Some(reference) =
                query.strip_prefix("reference=").and_then(|text| text.parse().ok())
            else {
                return error_pages::bad_request("The address names no reference.")
                    .to_response(true);
            };
            let mut response =
                found("application/json", EvidenceRecord::export(&store.records(Some(reference))));
            let saved_as = format!("attachment; filename=\"evidence-{reference}.json\"");
            response
                .headers_mut()
                .extend(saved_as.parse().ok().map(|value| (header::CONTENT_DISPOSITION, value)));
            response
        }
        ("/rules", _) if is_private => found(bb_page::HTML, pages::rules(client, query)),
        ("/reports", Some(log)) if is_private => found(bb_page::HTML, pages::reports(log, query)),
        _ => error_pages::not_a_site().to_response(false),
    }
}

/// The PAC file. It has no `DIRECT` fallback, because the proxy decides what may avoid the middlebox.
fn auto_config(proxy: SocketAddr, exceptions: &[Destination]) -> String {
    let address = SocketAddr::new(proxy.ip().to_canonical(), proxy.port());
    let direct = String::from_iter(exceptions.iter().map(|host| {
        let pattern = serde_json::Value::from(host.to_string());
        format!("    if (shExpMatch(host, {pattern})) return \"DIRECT\";\n")
    }));
    format!("function FindProxyForURL(url, host) {{\n{direct}    return \"PROXY {address}\";\n}}\n")
}
