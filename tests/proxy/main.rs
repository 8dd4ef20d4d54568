//! The forward proxy as a program meets it, byte for byte.

mod blocks;
mod http2;
mod new_rules;
mod roaming;
mod routing;
mod site;
mod sloppy;
mod transparency;
mod uploads;

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use bb_driver::Site;
use bb_harness::http::{self, assert_reply, read_head, round_trip, start_tls};
use bb_harness::{Events, Lab, Loopback, MODES, RULES, assert_contains, listen};
use bb_proxying::{Authority, Location, Proxy, Routing};
use blindbox::{Client, Error, Mode, Reason, Transport};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;

const ALERT_ON_ALL: &str = "alert ip any any -> any any (sid:1;)";

/// Answers by the request's path. `/head` returns the request's head.
async fn origin(stream: Box<dyn Transport>) {
    let mut stream = BufReader::new(stream);
    let head = read_head(&mut stream).await;
    if !head.ends_with("\r\n\r\n") {
        return;
    }
    let path = head.split(' ').nth(1).unwrap();
    let reply = match path {
        "/head" => http::ok(&head),
        "/bad" => http::ok("a forbidden-word"),
        "/head-first" => "HTTP/1.1 200 OK\r\n\r\n".into(),
        "/upgrade" => {
            "HTTP/1.1 101 Switching\r\nConnection: upgrade\r\nUpgrade: echo\r\n\r\n".into()
        }
        "/upload" => return drop(tokio::io::copy(&mut stream, &mut tokio::io::sink()).await),
        "/silent" => return,
        "/cut" => "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n1\r\na\r\n".into(),
        "/refuse" => "HTTP/1.1 413 Too Large\r\nContent-Length: 2\r\n\r\nno".into(),
        _ => "HTTP/1.1 200 OK\r\n\r\nthe start".into(),
    };
    stream.write_all(reply.as_bytes()).await.unwrap();
    stream.flush().await.unwrap();
    match path {
        "/cut" | "/hang-up" => return,
        "/head-first" => _ = stream.write_all(b"a forbidden-word").await,
        "/late" => _ = stream.write_all(&[&[b' '; 40_000][..], b"forbidden-word"].concat()).await,
        "/upgrade" => {
            let (mut input, mut output) = tokio::io::split(&mut stream);
            _ = tokio::io::copy(&mut input, &mut output).await;
        }
        // Keeps the connection until the next request has left, and then drops that.
        "/head" => _ = stream.read_u8().await,
        _ => {}
    }
    _ = stream.shutdown().await;
}

struct Fixture {
    proxy: SocketAddr,
    port: u16,
    tls: rustls::ClientConfig,
    /// The middlebox's log, if the fixture has made the middlebox.
    events: Option<Events>,
}

impl Fixture {
    async fn start(mode: Mode) -> Self {
        let lab = Lab::default();
        let network = Loopback::start(&lab, mode, origin).await;
        Self { events: Some(lab.events), ..Self::new(network).await }
    }

    async fn new(network: Loopback) -> Self {
        Self::routed(network, |_| ()).await
    }

    async fn routed(network: Loopback, change: impl FnOnce(&mut Routing)) -> Self {
        Self::custom(network, change, |proxy| proxy).await
    }

    async fn custom(
        network: Loopback,
        change: impl FnOnce(&mut Routing),
        finish: impl FnOnce(Proxy) -> Proxy,
    ) -> Self {
        let mut routing = Routing::through(Location::At(vec![network.middlebox]));
        change(&mut routing);
        let dir = tempfile::tempdir().unwrap();
        let authority = Authority::open(dir.path()).unwrap();
        let tls = bb_proxying::client_config(&[authority.certificate_path().into()]).unwrap();
        let (listener, proxy) = listen().await;
        tokio::spawn(finish(Proxy::new(network.client, routing, authority)).run(listener));
        Self { proxy, port: network.port, tls, events: None }
    }

    /// Sends the proxy `hello`, skips its reply, and starts TLS for `localhost`.
    async fn open_with(&self, hello: &[u8], reply_len: usize) -> impl Transport + use<> {
        let mut socket = TcpStream::connect(self.proxy).await.unwrap();
        socket.write_all(hello).await.unwrap();
        socket.read_exact(&mut vec![0; reply_len]).await.unwrap();
        start_tls(self.tls.clone(), socket).await.unwrap()
    }

    async fn open(&self) -> impl Transport + use<> {
        let hello = format!("CONNECT localhost:{} HTTP/1.1\r\nHost: x\r\n\r\n", self.port);
        self.open_with(hello.as_bytes(), "HTTP/1.1 200 Connection established\r\n\r\n".len()).await
    }

    /// How many alerts have blocked since the last call.
    fn blocks(&self) -> usize {
        let events = self.events.as_ref().unwrap().take();
        events.iter().filter(|event| event["alert"]["action"] == "blocked").count()
    }

    /// Sends `request` through a tunnel.
    async fn send(&self, request: &str) -> io::Result<String> {
        round_trip(self.open().await, request).await
    }

    /// Sends `request` to the proxy itself, with no TLS.
    async fn send_plain(&self, request: String) -> io::Result<String> {
        round_trip(TcpStream::connect(self.proxy).await?, &request).await
    }

    async fn get(&self, path: &str) -> io::Result<String> {
        self.send(&format!("GET {path} HTTP/1.1\r\nConnection: close\r\n\r\n")).await
    }
}

/// Asserts that TLS has ended with no `close_notify`, which tells a program that data is missing.
#[track_caller]
fn assert_cut(reply: io::Result<String>) {
    let error = reply.unwrap_err();
    let kinds = [io::ErrorKind::UnexpectedEof, io::ErrorKind::ConnectionReset];
    assert!(kinds.contains(&error.kind()), "{error}");
}

#[tokio::test]
async fn a_failure_before_the_head_is_a_page_and_one_after_it_is_an_error() {
    for mode in MODES {
        let fixture = Fixture::start(mode).await;
        assert_reply(fixture.get("/whole").await, 200, "the start\r\n0\r\n\r\n");
        assert_reply(fixture.get("/forbidden-word").await, 403, "Blocked by this network");
        assert_reply(fixture.get("/bad").await, 403, "the reference");
        assert_reply(fixture.get("/silent").await, 502, "cut before its end");
        assert_eq!(fixture.blocks(), 2);
        for (path, blocks) in [("/cut", 0), ("/late", 1)] {
            assert_cut(fixture.get(path).await);
            assert_eq!(fixture.blocks(), blocks, "{path}");
            // Here only the connection's end tells a whole body from a short one.
            assert_cut(fixture.send(&format!("GET {path} HTTP/1.0\r\n\r\n")).await);
            assert_eq!(fixture.blocks(), blocks, "{path}");
        }
    }
}

#[tokio::test]
async fn a_sites_fin_ends_a_body_that_has_no_length_but_only_for_the_proxy() {
    let network = Loopback::start(&Lab::default(), Mode::Solo, origin).await;
    assert_cut(round_trip(network.connect().await.unwrap(), "GET /hang-up HTTP/1.1\r\n\r\n").await);
    assert_reply(Fixture::new(network).await.get("/hang-up").await, 200, "the start\r\n0\r\n\r\n");
}

#[tokio::test]
async fn a_program_that_sends_its_whole_upload_first_still_gets_the_page() {
    let fixture = Fixture::start(Mode::Solo).await;
    let body = format!("forbidden-word{}", " ".repeat(30_000_000));
    let request = format!(
        "PUT /upload HTTP/1.1\r\nAccept: text/html\r\nContent-Length: {}\r\n\r\n{body}",
        body.len()
    );
    assert_reply(fixture.send(&request).await, 403, "<h1>Blocked");
}

#[tokio::test]
async fn only_the_site_tells_a_program_to_continue() {
    let request = "PUT /refuse HTTP/1.1\r\nExpect: 100-continue\r\nContent-Length: 5\r\n\r\n";
    let mut stream = Fixture::start(Mode::Solo).await.open().await;
    stream.write_all(request.as_bytes()).await.unwrap();
    assert_reply(Ok(read_head(&mut stream).await), 413, "");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_site_that_refuses_an_upload_and_closes_is_heard() {
    let request = format!(
        "PUT /refuse HTTP/1.1\r\nConnection: close\r\nContent-Length: 5000000\r\n\r\n{}",
        "x ".repeat(2_500_000)
    );
    for mode in MODES {
        let fixture = Fixture::start(mode).await;
        for _ in 0..8 {
            assert_reply(fixture.send(&request).await, 413, "no");
        }
    }
}

#[tokio::test]
async fn a_bad_certificate_or_a_missing_middlebox_gives_a_page_and_nothing_of_the_site() {
    let lab = Lab::default();
    let mut network = Loopback::start(&lab, Mode::Solo, origin).await;
    network.client = Client::new(lab.trust.clone(), Site::default().client);
    assert_reply(Fixture::new(network).await.get("/whole").await, 502, "certificate is not valid");

    let mut network = Loopback::start(&lab, Mode::Solo, origin).await;
    network.middlebox = listen().await.1.to_string();
    let fixture = Fixture::new(network).await;
    assert_reply(fixture.get("/whole").await, 502, "middlebox cannot be reached");
}

#[tokio::test]
async fn socks_by_name_and_by_address_checks_the_name_that_the_program_wants() {
    let fixture = Fixture::start(Mode::Solo).await;
    for address in [&b"\x03\x09localhost"[..], b"\x01\x7f\0\0\x01"] {
        let hello = [b"\x05\x01\x00\x05\x01\x00", address, &fixture.port.to_be_bytes()].concat();
        let stream = fixture.open_with(&hello, 12).await;
        let reply = round_trip(stream, "GET / HTTP/1.1\r\nConnection: close\r\n\r\n").await;
        assert_reply(reply, 200, "the start");
    }
}

#[tokio::test]
async fn requests_keep_their_form_ask_only_for_what_is_decoded_and_outlive_an_idle_close() {
    let fixture = Fixture::start(Mode::Solo).await;
    let requests = "GET /head HTTP/1.1\r\nX-CaSe: 1\r\nAccept-Encoding: br, dcb, gzip;q=0.5\r\n\r\n\
                    GET /head HTTP/1.1\r\nAccept-Encoding: *\r\nConnection: close\r\n\r\n";
    let replies = fixture.send(requests).await.unwrap();
    assert_eq!(replies.matches("200 OK").count(), 2, "{replies}");
    let kept = "X-CaSe: 1\r\nAccept-Encoding: br, gzip;q=0.5\r\n";
    assert_contains(&replies, &[kept, "Accept-Encoding: identity"]);
}

#[tokio::test]
async fn an_upgraded_connection_is_still_inspected() {
    let fixture = Fixture::start(Mode::Solo).await;
    let mut stream = BufReader::new(fixture.open().await);
    let upgrade = b"GET /upgrade HTTP/1.1\r\nConnection: upgrade\r\nUpgrade: echo\r\n\r\n";
    stream.write_all(upgrade).await.unwrap();
    let mut text = read_head(&mut stream).await;
    stream.write_all(b"ping\n").await.unwrap();
    stream.read_line(&mut text).await.unwrap();
    assert!(text.starts_with("HTTP/1.1 101") && text.ends_with("ping\n"), "{text}");
    assert_cut(round_trip(stream, "forbidden-word").await);
    assert_eq!(fixture.blocks(), 1);
}

#[tokio::test]
async fn plain_http_is_read_by_the_middlebox_under_every_rule() {
    let lab = Lab::classic(r#"drop http any any -> any any (pcre:"/forbid+en/"; sid:1;)"#);
    let fixture = Fixture::new(Loopback::start(&lab, Mode::Cleartext, origin).await).await;
    let send = |request| fixture.send_plain(request);
    let site = format!("localhost:{}", fixture.port);
    let end = "HTTP/1.1\r\nConnection: close\r\n\r\n";
    for (path, status, text) in [
        ("head", 200, &*format!("GET /head HTTP/1.1\r\nHost: {site}")),
        ("whole", 200, "the start\r\n0\r\n\r\n"),
        ("forbiddden", 403, "with no encryption"),
        ("bad", 403, "with no encryption"),
    ] {
        assert_reply(send(format!("GET http://{site}/{path} {end}")).await, status, text);
    }
    let tunnelled = format!("CONNECT {site} HTTP/1.1\r\n\r\nGET /bad {end}");
    assert_reply(send(tunnelled).await, 200, "403 Forbidden");
    assert_eq!(lab.events.take()[0]["alert"]["metadata"]["blindbox_mode"][0], "cleartext");

    assert_reply(send(format!("CONNECT localhost {end}")).await, 400, "a host and a port");
    assert_reply(send(format!("GET / {end}")).await, 400, "This is a proxy");
}

#[tokio::test]
async fn the_headers_that_stay_keep_their_order() {
    let lab = Lab::classic(ALERT_ON_ALL);
    let fixture = Fixture::new(Loopback::start(&lab, Mode::Cleartext, origin).await).await;
    let site = format!("localhost:{}", fixture.port);
    let head = |target: &str, removed: &str| {
        format!(
            "GET {target}/head HTTP/1.1\r\nUser-Agent: a\r\n{removed}Host: {site}\r\nAccept: b\r\nX-C: c\r\nConnection: close\r\n\r\n"
        )
    };
    let removed = "Proxy-Connection: keep-alive\r\nProxy-Authorization: x\r\n";
    let request = head(&format!("http://{site}"), removed);
    assert_reply(fixture.send_plain(request).await, 200, &head("", ""));
}

#[tokio::test]
async fn a_client_cannot_carry_its_own_tls_as_cleartext() {
    let network = Loopback::start(&Lab::classic(ALERT_ON_ALL), Mode::Cleartext, origin).await;
    let stream = network.connect_cleartext().await.unwrap();
    let error = round_trip(stream, "\x16\x03\x01").await.unwrap_err();
    assert!(matches!(Error::find(&error), Some(Error::Ended(Reason::NotHttp))), "{error}");
}

#[tokio::test]
async fn a_paired_destination_is_not_reached_in_cleartext() {
    let network = Loopback::start(&Lab::classic(ALERT_ON_ALL), Mode::Paired, origin).await;
    let outcome = network.connect_cleartext().await;
    assert!(matches!(outcome, Err(Error::Ended(Reason::OnlyPaired))), "{outcome:?}");
}

#[tokio::test]
async fn a_body_that_is_blocked_from_its_start_gives_the_block_page() {
    assert_reply(Fixture::start(Mode::Solo).await.get("/head-first").await, 403, "Blocked");
}

#[tokio::test]
async fn a_public_rule_reads_the_programs_own_hello() {
    let lab = Lab::public(
        r#"drop tls any any -> any any (tls.alpn; content:"odd-protocol"; sid:1;)"#,
        "",
    );
    let mut fixture = Fixture::new(Loopback::start(&lab, Mode::Solo, origin).await).await;
    assert_reply(fixture.get("/whole").await, 200, "the start");
    fixture.tls.alpn_protocols = vec![b"odd-protocol".to_vec(), b"http/1.1".to_vec()];
    let twice = "GET / HTTP/1.1\r\n\r\nGET / HTTP/1.1\r\nConnection: close\r\n\r\n";
    let replies = fixture.send(twice).await.unwrap();
    assert!(replies.starts_with("HTTP/1.1 403") && !replies.contains("200 OK"), "{replies}");
}
