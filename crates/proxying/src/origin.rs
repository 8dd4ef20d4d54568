//! Sends one program connection's requests on to its site.

use std::sync::Arc;

use bb_https::{Error, Monitor, Target};
use bytes::Bytes;
use http_body_util::combinators::BoxBody;
use http_body_util::{BodyExt, Either, Empty, Full};
use hyper::body::{Body, Incoming};
use hyper::client::conn::http1::{self, SendRequest};
use hyper::header::{self, HeaderMap, HeaderValue};
use hyper::upgrade::OnUpgrade;
use hyper::{Request, Response, StatusCode, Version};
use hyper_util::rt::TokioIo;
use tokio::sync::Mutex;

use crate::Proxy;
use crate::heard_out::HeardOut;
use crate::page::Page;

type Upload = Either<Incoming, Empty<Bytes>>;

pub struct Origin {
    proxy: Arc<Proxy>,
    target: Target,
    name: String,
    idle: Mutex<Option<Connection>>,
}

struct Connection {
    sender: SendRequest<Upload>,
    monitor: Monitor,
}

impl Origin {
    pub fn new(proxy: Arc<Proxy>, target: Target, name: String) -> Self {
        Self { proxy, target, name, idle: Mutex::default() }
    }

    pub async fn respond(
        &self,
        mut request: Request<Incoming>,
    ) -> Response<Either<BoxBody<Bytes, hyper::Error>, Full<Bytes>>> {
        let wants_html =
            elements(request.headers(), header::ACCEPT).any(|kind| kind.starts_with("text/html"));
        let upgrade = hyper::upgrade::on(&mut request);
        keep_inspectable(request.headers_mut());
        match self.send(request).await {
            Ok(mut response) => {
                if response.status() == StatusCode::SWITCHING_PROTOCOLS {
                    tokio::spawn(splice(upgrade, hyper::upgrade::on(&mut response)));
                }
                // Then hyper chunks a body of unknown length, so that the program can see a cut.
                *response.version_mut() = Version::HTTP_11;
                let target = self.target.clone();
                let log_failure = move |failure: hyper::Error| {
                    Error::find(&failure).into_iter().for_each(|error| log(&target, error));
                    failure
                };
                response.map(|body| Either::Left(body.map_err(log_failure).boxed()))
            }
            Err(page) => page.to_response(wants_html).map(Either::Right),
        }
    }

    async fn send(&self, request: Request<Incoming>) -> Result<Response<Incoming>, Page> {
        let (head, body) = request.into_parts();
        let is_repeatable = head.method.is_idempotent() && body.is_end_stream();
        let mut request = Request::from_parts(head.clone(), Either::Left(body));
        let mut idle = self.idle.lock().await;
        loop {
            let mut reused = idle.take();
            if let Some(connection) = &mut reused
                && connection.sender.ready().await.is_err()
            {
                reused = None;
            }
            let is_reused = reused.is_some();
            let mut connection = match reused {
                Some(connection) => connection,
                None => self.connect().await?,
            };
            let mut failure = match connection.sender.try_send_request(request).await {
                Ok(response) => {
                    *idle = Some(connection);
                    return Ok(response);
                }
                Err(failure) => failure,
            };
            let unsent = failure.take_message();
            let failure = failure.into_error();
            let error = connection.monitor.error().or(Error::find(&failure));
            // The site may have closed an idle connection just as the request left.
            let may_retry = is_reused && !matches!(error, Some(Error::Blocked(_)));
            request = match (unsent, error) {
                (Some(unsent), _) if may_retry => unsent,
                _ if may_retry && is_repeatable => {
                    Request::from_parts(head.clone(), Either::Right(Empty::new()))
                }
                (_, Some(error)) => return Err(self.page(error)),
                (_, None) => return Err(Page::bad_response(&failure, &self.target)),
            };
        }
    }

    async fn connect(&self) -> Result<Connection, Page> {
        let Proxy { client, middlebox, .. } = &*self.proxy;
        let stream = client.connect_as(middlebox, self.target.clone(), &self.name).await;
        let stream = stream.map_err(|error| self.page(&error))?;
        let monitor = stream.monitor();
        let mut builder = http1::Builder::new();
        builder.preserve_header_case(true).max_headers(256);
        let handshake = builder.handshake(TokioIo::new(HeardOut::new(stream))).await;
        let (sender, driver) =
            handshake.map_err(|error| Page::bad_response(&error, &self.target))?;
        tokio::spawn(driver.with_upgrades());
        Ok(Connection { sender, monitor })
    }

    fn page(&self, error: &Error) -> Page {
        log(&self.target, error);
        Page::for_error(error, &self.target)
    }
}

fn log(target: &Target, error: &Error) {
    tracing::warn!("{target}: {}", error.to_string().replace(char::is_control, " "));
}

/// Asks the site for nothing that the fields cannot decode.
fn keep_inspectable(headers: &mut HeaderMap) {
    if headers.contains_key(header::ACCEPT_ENCODING) {
        let takes_gzip = elements(headers, header::ACCEPT_ENCODING).any(|element| {
            let (coding, weight) = element.split_once(";q=").unwrap_or((&element, "1"));
            coding == "gzip" && weight.parse::<f32>().is_ok_and(|weight| weight > 0.0)
        });
        let encoding = if takes_gzip { "gzip" } else { "identity" };
        headers.insert(header::ACCEPT_ENCODING, HeaderValue::from_static(encoding));
    }
    headers.remove(header::SEC_WEBSOCKET_EXTENSIONS);
    // hyper has already told the program to continue.
    headers.remove(header::EXPECT);
}

/// The elements of a comma-separated header, in lower case and without spaces.
fn elements(headers: &HeaderMap, name: header::HeaderName) -> impl Iterator<Item = String> {
    let lines = headers.get_all(name).into_iter().filter_map(|value| value.to_str().ok());
    lines
        .flat_map(|line| line.split(','))
        .map(|element| element.replace(' ', "").to_ascii_lowercase())
}

async fn splice(program: OnUpgrade, site: OnUpgrade) {
    if let Ok((program, site)) = tokio::try_join!(program, site) {
        _ = tokio::io::copy_bidirectional(&mut TokioIo::new(program), &mut TokioIo::new(site))
            .await;
    }
}
