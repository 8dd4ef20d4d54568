//! The first hop of a chain: serves the client's HTTP, and starts an exchange for each request.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use bb_address::Target;
use bb_inspector::Error;
use bb_net::Transport;
use bb_page::Page;
use bb_web::{rewrite, target};
use http_body_util::BodyExt;
use hyper::body::{Body, Incoming};
use hyper::header::{self, HeaderValue};
use hyper::http::uri::Authority;
use hyper::service::service_fn;
use hyper::{Method, StatusCode, Version};

use crate::body::{self, Request, Response};
use crate::exchange::{Exchange, Origin, has_mark};
use crate::sanitation::{coding, headers};
use crate::{Channel, ClientConnection, Site};

/// Answers the HTTP on `io` by way of its connection's chain. `first` is a connection to the site.
///
/// With `is_held`, each upload is read whole first, and that is cleared once one goes on before its end.
/// After an error, the client must not be given a clean end.
pub async fn serve(
    io: impl Transport,
    site: Site,
    first: Channel,
    client: Arc<dyn ClientConnection>,
    is_held: Option<Arc<AtomicBool>>,
) -> Result<(), Error> {
    let origin = Arc::new(Origin::new(site, first, client).await);
    let shared = origin.clone();
    let service = service_fn(move |request| {
        let (origin, is_held) = (shared.clone(), is_held.clone());
        async move { Ok::<_, hyper::Error>(respond(origin, hold(request, is_held).await?).await) }
    });
    let server = bb_web::http::server();
    let served = server.serve_connection_with_upgrades(bb_web::http::client_io(io), service).await;
    served.map_err(|_| Error::PeerLost)?;
    let upgrade = origin.upgrade.lock().take();
    if let Some((client, site)) = upgrade {
        bb_web::http::splice(client, site).await;
    }
    Ok(())
}

async fn hold(
    request: hyper::Request<Incoming>,
    is_held: Option<Arc<AtomicBool>>,
) -> hyper::Result<Request> {
    let is_upgrade = request.headers().contains_key(header::UPGRADE);
    let Some(is_held) = is_held.filter(|_| is_upgrade || !request.body().is_end_stream()) else {
        return Ok(request.map(body::incoming));
    };
    let (head, body) = request.into_parts();
    let held = bb_web::hold::Held::read(body).await?;
    is_held.fetch_and(held.whole().is_some() && !is_upgrade, Ordering::Relaxed);
    Ok(Request::from_parts(head, held.map_err(std::io::Error::other).boxed_unsync()))
}

async fn respond(origin: Arc<Origin>, mut request: Request) -> Response {
    let upgrade = hyper::upgrade::on(&mut request);
    // A program that has the gateway as its proxy would send other sites' requests next.
    let is_last = request.version() < Version::HTTP_2 && request.uri().authority().is_some();
    rewrite::for_http1(&mut request);
    *request.version_mut() = Version::HTTP_11;
    let wants_html = rewrite::wants_html(request.headers());
    if let Err(page) = check(&mut request, &origin.site) {
        return page.to_response(wants_html).map(body::of_page);
    }

    let accepted = coding::accepted(request.headers());
    let is_head = request.method() == Method::HEAD;
    let wants_websocket = request.method() == Method::GET
        && rewrite::elements(request.headers(), &header::UPGRADE)
            .any(|name| name.eq_ignore_ascii_case("websocket"));
    rewrite::keep_inspectable(request.headers_mut());
    // hyper tells the client to continue as soon as a function reads the body.
    rewrite::remove(request.headers_mut(), &["expect"]);
    // The client's proxy headers go too: no function would see them, so no cache could vary by
    // them.
    headers::clean(request.headers_mut());
    if wants_websocket {
        headers::set(request.headers_mut(), header::CACHE_CONTROL, "no-cache, no-store");
    }
    let chain = origin.client.chain();
    if !chain.functions.is_empty() {
        target::percent_encode(request.uri_mut());
    }
    let bypassed = Default::default();
    let icap_values = Default::default();
    let is_cut = Default::default();
    let exchange = Arc::new(Exchange {
        origin,
        chain,
        wants_html,
        wants_websocket,
        bypassed,
        icap_values,
        is_cut,
    });

    let mut response = exchange.clone().advance(0, request).await;
    let bypassed = std::mem::take(&mut *exchange.bypassed.lock());
    let is_let_through = response.status() == StatusCode::NO_CONTENT;
    if let Some(mut switched) = bypassed.switched.filter(|_| is_let_through) {
        *exchange.origin.upgrade.lock() = Some((upgrade, hyper::upgrade::on(&mut switched)));
        return switched;
    }
    headers::clean(response.headers_mut());
    response.headers_mut().extend(bypassed.site_proxy_headers);
    // Then hyper chunks a body of unknown length, so that the client can see a cut.
    *response.version_mut() = Version::HTTP_11;
    if !exchange.chain.functions.is_empty() {
        response = coding::decode(response, is_head, &accepted)
            .unwrap_or_else(|page| exchange.page_response(&page));
    }
    if is_last {
        headers::set(response.headers_mut(), header::CONNECTION, "close");
    }
    response
}

/// Refuses requests for other hosts: the site's certificate was checked for only one name.
fn check(request: &mut Request, site: &Site) -> Result<(), Page> {
    let refuse = |status, cause| Err(Page::of_gateway(status, "The request is not valid", cause));
    // `TRACE` has a function send its own request back to the client.
    if [Method::CONNECT, Method::TRACE].contains(request.method())
        || !request.uri().path().starts_with('/')
    {
        let cause = "CONNECT, TRACE and requests with no path do not pass this network's checks.";
        return refuse(StatusCode::NOT_IMPLEMENTED, cause);
    } else if has_mark(request.uri()) {
        return refuse(StatusCode::BAD_REQUEST, "Its address ends as only the gateway's own may.");
    }
    let names_site = |host: &HeaderValue| {
        let host =
            Authority::try_from(host.as_bytes()).ok().filter(|host| !host.as_str().contains('@'));
        let target = host.and_then(|host| {
            Target::new(host.host(), host.port_u16().unwrap_or(site.default_port())).ok()
        });
        target.as_ref() == Some(&site.target)
    };
    if !request.headers().get_all(header::HOST).iter().all(names_site) {
        let cause = "It names another host than its connection was made for.";
        return refuse(StatusCode::MISDIRECTED_REQUEST, cause);
    }
    // Use one spelling: a site may answer another differently, and a cache would store that for
    // all.
    headers::set_host(request.headers_mut(), site.authority().parse().ok());
    Ok(())
}
