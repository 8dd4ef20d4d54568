//! A hop through an ICAP service: the request on its way out, and the response on its way back.

mod transaction;

use std::io;
use std::sync::Arc;

use hyper::header::{CONTENT_LENGTH, HOST};
use hyper::{HeaderMap, Method, StatusCode};

use super::{Exchange, HopError, Timer, cut_short};
use crate::body::{self, Body, Held, Request, Response};
use crate::icap::{Adapted, Options, Service};
use crate::length::{self, Expectation, Original};
use crate::sanitation::headers;
use crate::{Event, Function};
use transaction::Answer;

pub struct Hop<'a> {
    pub exchange: &'a Arc<Exchange>,
    pub function: &'a Function,
    pub service: Service<'a>,
    pub options: Options,
}

impl Hop<'_> {
    pub async fn pass(
        self,
        next: usize,
        mut request: Request,
    ) -> Result<Response, HopError<Request>> {
        if self.options.supports_reqmod {
            match self.adapt_request(request).await? {
                Adapted::Request(adapted) => request = adapted,
                Adapted::Response(response) => return Ok(response),
            }
        }
        let request_head = self.request_head(&request);
        let is_head = request.method() == Method::HEAD;
        let response = self.exchange.clone().advance(next, request).await;
        // A filter's response service would refuse that filter's own block page, which has no value.
        let is_own_page = self.exchange.icap_values.lock().is_excused(self.service.address);
        if !self.options.supports_respmod || is_own_page {
            return Ok(response);
        }
        let adapted = self.adapt_response(request_head, is_head, response).await;
        let recovered = adapted.or_else(|error| self.exchange.recover(self.function, error));
        Ok(recovered.unwrap_or_else(|page| self.exchange.page_response(&page)))
    }

    async fn adapt_request(&self, request: Request) -> Result<Adapted, HopError<Request>> {
        let request_head = self.request_head(&request);
        let (head, body) = request.into_parts();
        let (original, body) = Original::follow(&head.headers, body);
        let Ok(body) = Held::gather(body).await else {
            return Ok(Adapted::Response(self.exchange.page_response(&cut_short())));
        };
        let whole = |body: Held| Request::from_parts(head.clone(), body.into_body());
        let timer = Timer::new(self.exchange, self.function);
        let answer = self.transact(&request_head, None, body, &timer).await;
        let (mut new, body) = match answer.map_err(|error| error.map(whole))? {
            Answer::Unchanged(body) => return Ok(Adapted::Request(whole(body))),
            Answer::Changed(adapted) => match *adapted {
                Adapted::Request(request) => request.into_parts(),
                Adapted::Response(response) => {
                    _ = self.exchange.report(&self.function.declared.name, Event::Blocked);
                    self.exchange.icap_values.lock().blocked_by =
                        Some(self.service.address.clone());
                    let is_head = head.method == Method::HEAD;
                    let response = self.reframe(response, is_head, None, &timer).await;
                    return Ok(Adapted::Response(response));
                }
            },
        };
        let site = &self.exchange.origin.site;
        let is_same_host = new.uri.authority().is_none_or(|host| *host == *site.authority());
        let path = new.uri.path_and_query().filter(|_| is_same_host).cloned();
        new.uri = path.ok_or_else(|| HopError::new("it changed the request's host", None))?.into();
        headers::set_host(&mut new.headers, head.headers.get(HOST).cloned());
        // Some sites take no chunked upload, and a scanner echoes a large one.
        let echoed = length::stated(&new.headers).filter(|&len| {
            !self.function.declared.changes_content && length::stated(&head.headers) == Some(len)
        });
        let body = self.enforce_length(&mut new.headers, body, Some(original));
        let Ok(mut body) = gather(body, &timer).await else {
            return Ok(Adapted::Response(self.exchange.failure_response()));
        };
        if let Some(len) = echoed
            && hyper::body::Body::size_hint(&body).exact().is_none()
        {
            new.headers.insert(CONTENT_LENGTH, len.into());
            body = timer.collect(body::of_length(body, len));
        }
        Ok(Adapted::Request(Request::from_parts(new, body)))
    }

    async fn adapt_response(
        &self,
        request_head: Vec<u8>,
        is_head: bool,
        response: Response,
    ) -> Result<Response, HopError<Response>> {
        let (head, body) = response.into_parts();
        let (original, body) = Original::follow(&head.headers, body);
        let Ok(body) = Held::gather(body).await else {
            return Ok(self.exchange.page_response(&cut_short()));
        };
        let reason = head.status.canonical_reason().unwrap_or("Unknown");
        let response_head =
            text(&format!("HTTP/1.1 {} {reason}", head.status.as_u16()), &head.headers);
        let timer = Timer::new(self.exchange, self.function);
        let whole = |body: Held| Response::from_parts(head.clone(), body.into_body());
        let answer = self.transact(&request_head, Some(&response_head), body, &timer).await;
        let adapted = match answer.map_err(|error| error.map(whole))? {
            Answer::Unchanged(body) => return Ok(whole(body)),
            Answer::Changed(adapted) => *adapted,
        };
        let Adapted::Response(response) = adapted else {
            return Err(HopError::new("it answered a response with a request", None));
        };
        let is_replaced = response.status() != head.status;
        if is_replaced {
            _ = self.exchange.report(&self.function.declared.name, Event::Blocked);
        }
        Ok(self.reframe(response, is_head, (!is_replaced).then_some(original), &timer).await)
    }

    /// Makes a response from the service ready for the next hop.
    async fn reframe(
        &self,
        response: Response,
        is_head: bool,
        original: Option<Original>,
        timer: &Timer,
    ) -> Response {
        let (mut head, body) = response.into_parts();
        // Such responses state the length of a body that they do not have (RFC 9110, section 8.6).
        if is_head || [StatusCode::NO_CONTENT, StatusCode::NOT_MODIFIED].contains(&head.status) {
            headers::clean(&mut head.headers);
            return Response::from_parts(head, body::full(""));
        }
        match gather(self.enforce_length(&mut head.headers, body, original), timer).await {
            Ok(body) => Response::from_parts(head, body),
            Err(_) => self.exchange.failure_response(),
        }
    }

    /// Removes the stated length from `headers`, since a service that adds to a body may leave it
    /// unchanged. The returned body fails if it ends early.
    fn enforce_length(
        &self,
        headers: &mut HeaderMap,
        body: Body,
        original: Option<Original>,
    ) -> Body {
        headers::clean(headers);
        let expectation = Expectation::new(self.function, headers, original);
        headers.remove(CONTENT_LENGTH);
        expectation.enforce(body)
    }

    fn request_head(&self, request: &Request) -> Vec<u8> {
        let (site, method, path) = (&self.exchange.origin.site, request.method(), request.uri());
        let scheme = if site.is_tls { "https" } else { "http" };
        text(&format!("{method} {scheme}://{}{path} HTTP/1.1", site.authority()), request.headers())
    }
}

/// Waits for the start of a body from the service, so that a short one has a length. A failure has
/// been logged.
async fn gather(body: Body, timer: &Timer) -> io::Result<Body> {
    Ok(Held::gather(timer.collect(body)).await?.into_body())
}

fn text(first_line: &str, headers: &HeaderMap) -> Vec<u8> {
    let mut text = format!("{first_line}\r\n").into_bytes();
    for (name, value) in headers {
        text.extend([name.as_ref(), &b": "[..], value.as_bytes(), b"\r\n"].concat());
    }
    text.extend(b"\r\n");
    text
}
