//! A program that speaks HTTP/2, to sites that do and that don't.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use bytes::Bytes;
use http_body_util::channel::Channel;
use http_body_util::{BodyExt, Empty};
use hyper::body::Incoming;
use hyper::client::conn::http2::{self, SendRequest};
use hyper::{Request, Response};
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::sync::watch;

use super::*;

/// A site whose `/wait` and `/half` don't finish until it is released.
struct Slow {
    arrivals: watch::Sender<usize>,
    is_released: watch::Sender<bool>,
    changes: AtomicUsize,
}

impl Slow {
    async fn respond(
        self: Arc<Self>,
        request: Request<Incoming>,
    ) -> io::Result<Response<Channel<Bytes>>> {
        self.arrivals.send_modify(|count| *count += 1);
        let (mut released, (mut sender, body)) = (self.is_released.subscribe(), Channel::new(2));
        let start = match request.uri().path() {
            "/wait" => released.wait_for(|&is| is).await.map(|_| "waited".into()).unwrap(),
            "/head" => format!("{:?} {:?}", request.version(), request.headers()),
            "/half" => "first half".into(),
            "/reset" => return Err(io::Error::other("no")),
            _ => format!("version {}", self.changes.fetch_add(1, SeqCst)),
        };
        tokio::spawn(async move {
            _ = sender.send_data(start.into()).await;
            if request.uri().path() != "/head" && released.wait_for(|&is| is).await.is_ok() {
                _ = sender.send_data(", done".into()).await;
            }
        });
        Ok(Response::new(body))
    }
}

async fn start(mode: Mode, has_http2: bool) -> (Lab, Arc<Slow>, SendRequest<Empty<Bytes>>) {
    let mut lab = Lab::classic(r#"drop tcp any any -> any any (content:"forbidden-word"; sid:1;)"#);
    lab.site.server.alpn_protocols = bb_proxying::tls::protocols(has_http2);
    let site = Arc::new(Slow {
        arrivals: watch::Sender::new(0),
        is_released: watch::Sender::new(false),
        changes: 0.into(),
    });
    let served = site.clone();
    let serve = move |stream| {
        let site = served.clone();
        async move {
            let service = hyper::service::service_fn(move |request| site.clone().respond(request));
            _ = hyper_util::server::conn::auto::Builder::new(TokioExecutor::new())
                .serve_connection(TokioIo::new(stream), service)
                .await;
        }
    };
    let mut fixture = Fixture::before(Loopback::start(&lab, mode, serve).await).await;
    fixture.tls.alpn_protocols = vec![b"h2".into()];
    let (sender, driver) =
        http2::handshake(TokioExecutor::new(), TokioIo::new(fixture.open().await)).await.unwrap();
    tokio::spawn(driver);
    (lab, site, sender)
}

fn request(method: &str, path: &str) -> Request<Empty<Bytes>> {
    let request = Request::builder().method(method).uri(format!("https://localhost{path}"));
    request.header("cookie", "a=1").header("cookie", "b=2").body(Empty::new()).unwrap()
}

async fn text(response: Response<Incoming>) -> Option<String> {
    Some(String::from_utf8(response.into_body().collect().await.ok()?.to_bytes().into()).unwrap())
}

#[tokio::test]
async fn a_site_gets_http2_if_it_can_and_otherwise_a_sound_http1_head() {
    for mode in [Mode::Solo, Mode::Paired] {
        for (has_http2, head) in
            [(true, "HTTP/2.0"), (false, r#"HTTP/1.1 {"host": "localhost", "cookie": "a=1; b=2"}"#)]
        {
            let (lab, _, mut sender) = start(mode, has_http2).await;
            for _ in 0..2 {
                let reply = text(sender.send_request(request("GET", "/head")).await.unwrap())
                    .await
                    .unwrap();
                assert!(reply.starts_with(head), "{reply}");
                // The keyword is in Huffman codes. Alone on its connection, it is not sent again.
                assert_eq!(
                    sender.send_request(request("GET", "/forbidden-word")).await.unwrap().status(),
                    403
                );
                assert_eq!(lab.events.take().len(), 1);
            }
        }
    }
}

#[tokio::test]
async fn a_block_costs_the_other_requests_nothing_if_they_can_be_repeated() {
    for mode in [Mode::Solo, Mode::Paired] {
        let (_lab, site, mut sender) = start(mode, true).await;
        let [get, put, post] =
            ["GET", "PUT", "POST"].map(|method| sender.send_request(request(method, "/wait")));
        let mut begun = Vec::new();
        for path in ["/half", "/changing"] {
            begun.push(sender.send_request(request("GET", path)).await.unwrap());
            begun.last_mut().unwrap().frame().await.unwrap().unwrap();
        }
        site.arrivals.subscribe().wait_for(|&count| count == 5).await.unwrap();
        assert_eq!(
            sender.send_request(request("GET", "/forbidden-word")).await.unwrap().status(),
            403
        );
        site.is_released.send_replace(true);

        for repeated in [get, put] {
            assert_eq!(text(repeated.await.unwrap()).await.unwrap(), "waited, done");
        }
        assert!(text(post.await.unwrap()).await.unwrap().contains("was not repeated"));
        assert_eq!(
            text(begun.pop().unwrap()).await,
            None,
            "a body that changed must not be spliced"
        );
        assert_eq!(text(begun.pop().unwrap()).await.unwrap(), ", done");
        assert_eq!(*site.arrivals.borrow(), 9);
    }
}

#[tokio::test]
async fn a_request_that_the_site_resets_is_tried_once_more_and_no_further() {
    let (_lab, site, mut sender) = start(Mode::Solo, true).await;
    text(sender.send_request(request("GET", "/head")).await.unwrap()).await.unwrap();
    assert_eq!(sender.send_request(request("GET", "/reset")).await.unwrap().status(), 502);
    assert_eq!(*site.arrivals.borrow(), 3);
}
