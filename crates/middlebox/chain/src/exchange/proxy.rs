//! A hop through a function that speaks plain HTTP proxying.

use std::sync::{Arc, OnceLock};

use hyper::header::{self, HeaderValue};
use hyper::{HeaderMap, StatusCode, Uri, Version};

use super::{Exchange, HopError, Timer, cut_short};
use crate::body::{Body, Held, Request, Response};
use crate::function::send;
use crate::length::{Expectation, Original};
use crate::returns::OnReturn;
use crate::sanitation::headers;
use crate::{Event, Function, Site};

/// A proxy is shown only `http://`, so a cache must tell the schemes apart by the rest. Port 80 stands
/// for `http` and every other for `https`. An address that goes against that ends with this.
const SCHEME_MARK: &str = "blindbox-other-scheme";

/// The state with which a request continues along its chain, once its proxy hands it back.
struct Resumption {
    timer: Timer,
    function: Arc<Function>,
    next: usize,
    host: Option<HeaderValue>,
    request_body: Original,
    /// The status and the body of the response that the proxy was given.
    response: Arc<OnceLock<(StatusCode, Original)>>,
}

pub async fn pass(
    exchange: &Arc<Exchange>,
    function: &Arc<Function>,
    next: usize,
    request: Request,
) -> Result<Response, HopError<Request>> {
    let (head, body) = request.into_parts();
    let site = &exchange.origin.site;
    let (request_body, body) = Original::follow(&head.headers, body);
    let Ok(held) = Held::gather(body).await else {
        return Ok(exchange.page_response(&cut_short()));
    };
    let mut shown = head.clone();
    let timer = Timer::new(exchange, function);
    let given = Arc::default();
    shown.uri =
        address(site, &head.uri).ok_or_else(|| HopError::new("the address is too long", None))?;
    // Some proxies go by this header.
    let authority = shown.uri.authority().and_then(|host| host.as_str().parse().ok());
    headers::set_host(&mut shown.headers, authority);
    let client = site.client.to_string().parse();
    shown.headers.extend(client.map(|client| (headers::FORWARDED_FOR, client)));
    let resumption = Resumption {
        timer: timer.clone(),
        function: function.clone(),
        next,
        host: head.headers.get(header::HOST).cloned(),
        request_body,
        response: Arc::clone(&given),
    };
    let on_return = OnReturn::Request(Box::new(|request| Box::pin(resumption.resume(request))));
    let token = function.returns.issue(on_return, &mut shown.headers);

    let (kept, spare) = (held.try_clone(), held.try_clone());
    let body = if held.is_whole() { held.into_body() } else { timer.feed(held.into_body()) };
    let sent = timer.limit(send(function, (shown, body), spare, &token)).await.flatten();
    let has_returned = token.revoke();
    let mut response = sent.map_err(|cause| {
        let kept = kept.filter(|_| !has_returned || head.method.is_idempotent());
        HopError::new(cause, kept.map(|kept| Request::from_parts(head, kept.into_body())))
    })?;

    let original = given.get().filter(|(status, _)| *status == response.status());
    let original = original.map(|(_, body)| body.clone());
    if original.is_none() && response.status() == StatusCode::FORBIDDEN {
        _ = exchange.report(&function.declared.name, Event::Blocked);
    }
    headers::clean(response.headers_mut());
    *response.version_mut() = Version::HTTP_11;
    let (head, body) = response.into_parts();
    let body = timer.collect(enforce_length(function, &head.headers, body, original));
    Ok(Response::from_parts(head, body))
}

/// hyper holds a proxy to a length that it states. This also notices a cut where it states none.
fn enforce_length(
    function: &Function,
    headers: &HeaderMap,
    body: Body,
    original: Option<Original>,
) -> Body {
    if hyper::body::Body::is_end_stream(&body) {
        return body;
    }
    Expectation::new(function, headers, original).enforce(body)
}

impl Resumption {
    async fn resume(self, request: Request) -> Response {
        let exchange = self.timer.exchange();
        let (mut head, body) = request.into_parts();
        let Some(path) = path_of(&exchange.origin.site, &head.uri) else {
            let cause = "it changed the request's host, which a function may not";
            _ = exchange.report(&self.function.declared.name, Event::Failed(cause));
            return exchange.page_response(&cut_short());
        };
        (head.uri, head.version) = (path, Version::HTTP_11);
        headers::clean(&mut head.headers);
        headers::set_host(&mut head.headers, self.host);
        let _pause = self.timer.pause();
        let body = enforce_length(&self.function, &head.headers, body, Some(self.request_body));
        let request = Request::from_parts(head, self.timer.collect(body));
        let response = exchange.clone().advance(self.next, request).await;
        let (head, body) = response.into_parts();
        let (original, body) = Original::follow(&head.headers, body);
        _ = self.response.set((head.status, original));
        Response::from_parts(head, self.timer.feed(body))
    }
}

pub fn has_mark(uri: &Uri) -> bool {
    uri.query().is_some_and(|query| query.ends_with(SCHEME_MARK))
}

fn needs_mark(site: &Site) -> bool {
    site.is_tls == (site.target.port() == 80)
}

fn address(site: &Site, path: &Uri) -> Option<Uri> {
    let mark = match (needs_mark(site), path.query()) {
        (false, _) => String::new(),
        (true, None) => format!("?{SCHEME_MARK}"),
        (true, Some(_)) => format!("&{SCHEME_MARK}"),
    };
    format!("http://{}{}{mark}", site.target, path.path_and_query()?).parse().ok()
}

/// The path that a proxy's request asks for, or `None` if it names another host.
fn path_of(site: &Site, address: &Uri) -> Option<Uri> {
    let named = |host| bb_address::Target::new(host, address.port_u16().unwrap_or(80)).ok();
    if address.host().is_some_and(|host| named(host).as_ref() != Some(&site.target)) {
        return None;
    }
    let path = address.path_and_query()?.as_str();
    let bare = path.strip_suffix(SCHEME_MARK).and_then(|path| path.strip_suffix(['?', '&']));
    bare.filter(|_| needs_mark(site)).unwrap_or(path).parse().ok()
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn no_two_addresses_are_shown_alike_and_each_comes_back_as_it_was() {
        let mut shown = HashSet::new();
        for (is_tls, port) in
            [80, 443, 8080].into_iter().flat_map(|port| [(false, port), (true, port)])
        {
            let target = bb_address::Target::new("::1", port).unwrap();
            let site = Site { target, is_tls, client: [0; 4].into() };
            for path in ["/a", "/a?", "/a?b", "/a?b&"] {
                let address = address(&site, &path.parse().unwrap()).unwrap();
                assert_eq!(path_of(&site, &address).unwrap().to_string(), path);
                assert_eq!(has_mark(&address), needs_mark(&site));
                assert!(shown.insert(address.to_string()), "{address}");
            }
            assert!(path_of(&site, &"http://[::2]/a".parse().unwrap()).is_none());
        }
    }
}
