//! A program that speaks HTTP/2 to the proxy, and a site whose responses a test can hold back.

use std::time::Duration;

use bb_gateway::Gateway;
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::body::{Frame, Incoming};
use hyper::client::conn::http2::{self, SendRequest};
use hyper::{Request, Response};
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::sync::watch;

use super::*;

/// The length of `/large`, which is several of HTTP/2's windows.
pub const LARGE_LEN: usize = 6_000_000;

#[derive(Default)]
pub struct HeldSite {
    /// The path of each request whose head has come.
    paths: watch::Sender<Vec<String>>,
    is_released: watch::Sender<bool>,
}

pub struct Browser {
    pub site: Arc<HeldSite>,
    pub gateway: Gateway,
    pub client: Client,
    sender: SendRequest<Full<Bytes>>,
}

impl HeldSite {
    pub fn arrivals(&self, path: &str) -> usize {
        self.paths.borrow().iter().filter(|each| *each == path).count()
    }

    pub async fn arrival(&self, path: &str) {
        self.nth_arrival(path, 1).await;
    }

    pub async fn nth_arrival(&self, path: &str, nth: usize) {
        let has_come =
            |paths: &Vec<String>| paths.iter().filter(|each| *each == path).count() >= nth;
        self.paths.subscribe().wait_for(has_come).await.unwrap();
    }

    /// Lets `/wait` answer, and the responses that have begun go on.
    pub fn release(&self) {
        self.is_released.send_replace(true);
    }

    async fn released(&self) {
        _ = self.is_released.subscribe().wait_for(|&is_released| is_released).await;
    }

    async fn respond(
        self: Arc<Self>,
        request: Request<Incoming>,
    ) -> io::Result<Response<UnsyncBoxBody<Bytes, io::Error>>> {
        let (head, body) = request.into_parts();
        let path = head.uri.path();
        self.paths.send_modify(|paths| paths.push(path.into()));
        let is_first = self.arrivals(path) == 1;
        let len = body.collect().await.map_err(io::Error::other)?.to_bytes().len();
        let (start, rest) = match path.split('-').next().unwrap() {
            "/wait" => {
                self.released().await;
                ("waited".into(), None)
            }
            "/head" => (format!("{:?} {:?}", head.version, head.headers), None),
            "/reset" => return Err(io::Error::other("no")),
            "/bad" => ("a forbidden-word".into(), None),
            "/half" | "/relabelled" => ("first half".into(), Some(", done".into())),
            "/slowing" => {
                if !is_first {
                    self.released().await;
                }
                ("first half".into(), Some(", done".into()))
            }
            "/changing" => (format!("is first: {is_first:5}"), Some(", done".into())),
            "/program" => ("first half".into(), Some(", then a forbidden-word".into())),
            "/large" => ("x".into(), Some("x".repeat(LARGE_LEN - 1))),
            _ => (format!("{len} bytes"), None),
        };
        let is_relabelled = !is_first && ["/relabelled", "/program"].contains(&path);
        let kind = if is_relabelled { "text/plain" } else { "application/x-program" };
        // The library's `Channel` can lose a frame that is sent just before its end.
        let rest = stream::iter(rest).then(move |rest: String| {
            let site = self.clone();
            async move {
                site.released().await;
                rest
            }
        });
        let parts = stream::iter([start]).chain(rest);
        let body = StreamBody::new(parts.map(|part| Ok(Frame::data(part.into())))).boxed_unsync();
        Ok(Response::builder().header("content-type", kind).body(body).unwrap())
    }
}

impl Browser {
    pub async fn start(lab: &mut Lab, mode: Mode, site_has_http2: bool) -> Self {
        lab.site.server.alpn_protocols = bb_proxying::tls::protocols(site_has_http2);
        let site = Arc::<HeldSite>::default();
        let served = site.clone();
        let serve = move |stream| {
            let site = served.clone();
            async move {
                let service =
                    hyper::service::service_fn(move |request| site.clone().respond(request));
                _ = hyper_util::server::conn::auto::Builder::new(TokioExecutor::new())
                    .serve_connection(TokioIo::new(stream), service)
                    .await;
            }
        };
        let mut network = Loopback::start(lab, mode, serve).await;
        network.client = network.client.with_spare_link();
        let (gateway, client) = (network.gateway.clone(), network.client.clone());
        let mut fixture = Fixture::new(network).await;
        fixture.tls.alpn_protocols = vec![b"h2".into()];
        let io = TokioIo::new(fixture.open().await);
        let (sender, driver) = http2::handshake(TokioExecutor::new(), io).await.unwrap();
        tokio::spawn(driver);
        Self { site, gateway, client, sender }
    }

    /// The request leaves at once, before the future is polled.
    pub fn send(
        &self,
        method: &str,
        path: &str,
        body: String,
    ) -> impl Future<Output = Response<Incoming>> + use<> {
        let request = Request::builder().method(method).uri(format!("https://localhost{path}"));
        let request = request.header("cookie", "a=1").header("cookie", "b=2");
        let response = self.sender.clone().send_request(request.body(body.into()).unwrap());
        async { tokio::time::timeout(Duration::from_secs(50), response).await.unwrap().unwrap() }
    }

    pub fn get(&self, path: &str) -> impl Future<Output = Response<Incoming>> + use<> {
        self.send("GET", path, String::new())
    }

    /// A response of which the first part has been read.
    pub async fn begin(&self, path: &str) -> Response<Incoming> {
        let mut response = self.get(path).await;
        response.frame().await.unwrap().unwrap();
        response
    }
}

/// The rest of a body, or `None` if it is cut.
pub async fn text(response: Response<Incoming>) -> Option<String> {
    Some(String::from_utf8(response.into_body().collect().await.ok()?.to_bytes().into()).unwrap())
}
