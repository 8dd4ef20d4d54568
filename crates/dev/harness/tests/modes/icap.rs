//! An ICAP service that answers in each way that RFC 3507 allows, and some that it doesn't.

use super::*;

/// The options of a service that previews 4 bytes of each response.
const PREVIEW: &str = "RESPMOD\r\nPreview: 4";
const LAST_CHUNK: &str = "\r\n0\r\n\r\n";
const NO_CHANGE: &str = "ICAP/1.0 204 No Content\r\n\r\n";

/// Starts a service that offers `options`, and returns its function. `answer` is given each other
/// request's ICAP head.
async fn service<F: Future<Output = ()> + Send + 'static>(
    options: &'static str,
    answer: impl Fn(String, TcpStream) -> F + Clone + Send + Sync + 'static,
) -> String {
    let address = serve_tcp(move |mut socket| {
        let answer = answer.clone();
        async move {
            let head = read_head(&mut socket).await;
            if head.starts_with("OPTIONS") {
                let reply = format!("ICAP/1.0 200 OK\r\nMethods: {options}\r\n\r\n");
                _ = socket.write_all(reply.as_bytes()).await;
            } else {
                answer(head, socket).await;
            }
        }
    });
    format!("icap icap://{}/scan", address.await)
}

/// The start of a reply that carries `head`. The kinds are `req`, `res`, or for no body `null`.
fn encapsulate(head_kind: &str, body_kind: &str, head: &str) -> String {
    let sections = format!("{head_kind}-hdr=0, {body_kind}-body={}", head.len());
    format!("ICAP/1.0 200 OK\r\nEncapsulated: {sections}\r\n\r\n{head}")
}

/// A reply with a response whose head states `len`, whatever the length of `body`.
fn changed_response(len: usize, body: &str) -> String {
    let head = format!("HTTP/1.1 200 OK\r\nContent-Length: {len}\r\nVia: ICAP/1.0 lab\r\n\r\n");
    let start =
        encapsulate("res", "res", &head).replacen("\r\n", "\r\nX-Found: 1\r\n\tfolded\r\n", 1);
    format!("{start}{:x}\r\n{body}\r\n0\r\n\r\n", body.len())
}

#[tokio::test]
async fn a_preview_can_pass_a_body_of_any_size_and_is_never_short() {
    let rig = Rig::new().await;
    let port = rig.network.port;
    let previewer = async |head: String, mut socket: TcpStream| {
        let question = head + &read_until(&mut socket, LAST_CHUNK).await;
        let is_previewed =
            question.contains("Preview: 4\r\n") && question.ends_with("\r\n4\r\nxxxx\r\n0\r\n\r\n");
        let shown = question.replace("\r\n", "|");
        let reply = if is_previewed { NO_CHANGE.into() } else { changed_response(3, &shown) };
        _ = socket.write_all(reply.as_bytes()).await;
    };
    rig.set_function(&service(PREVIEW, previewer).await);
    assert_reply(rig.get("/large").await, 200, &"x".repeat(1 << 20));
    let shown = rig.get("/late").await.unwrap();
    assert!(shown.contains("|2|la|7|te body|0|"), "{shown}");
    assert!(!shown.contains("Preview"), "{shown}");
    assert!(!shown.contains("Allow"), "{shown}");
    assert!(shown.contains(&format!("GET https://localhost:{port}/late ")), "{shown}");
}

#[tokio::test]
async fn a_changed_body_gets_its_true_length() {
    let rig = Rig::new().await;
    let changer = async |_, mut socket: TcpStream| {
        read_until(&mut socket, LAST_CHUNK).await;
        _ = socket.write_all(b"ICAP/1.0 100 Continue\r\n\r\n").await;
        let rest = read_until(&mut socket, LAST_CHUNK).await;
        _ = socket.write_all(changed_response(3, &rest[4..12]).as_bytes()).await;
    };
    rig.set_function(&service(PREVIEW, changer).await);
    let reply = rig.get("/page").await.unwrap().to_lowercase();
    assert!(reply.contains("content-length: 8\r\n"), "{reply}");
    assert!(reply.ends_with("\r\nntegrity"), "{reply}");
    assert!(!reply.contains("via"), "{reply}");
}

#[tokio::test]
async fn a_failing_service_is_skipped_only_while_the_whole_body_is_at_hand() {
    let rig = Rig::new().await;
    for last_reply in [
        "ICAP/1.0 500 Error\r\n\r\n",
        "ICAP/1.0 200 OK\r\nEncapsulated: res-hdr=9, res-body=0\r\n\r\n",
        "",
    ] {
        let failing = move |_, mut socket: TcpStream| async move {
            read_until(&mut socket, LAST_CHUNK).await;
            _ = socket.write_all(b"ICAP/1.0 100 Continue\r\n\r\n").await;
            read_until(&mut socket, LAST_CHUNK).await;
            _ = socket.write_all(last_reply.as_bytes()).await;
        };
        let function = service(PREVIEW, failing).await;
        rig.set_function(&function);
        assert_reply(rig.get("/page").await, 503, "could not be checked");
        rig.set_function(&(function + " on_failure=skip"));
        // A message that was replaced never goes on, though its replacement cannot be read.
        let (status, text) =
            if last_reply.contains("200") { (503, "") } else { (200, "</SCRIPT>") };
        assert_reply(rig.get("/page").await, status, text);
        assert_reply(rig.get("/large").await, 503, "could not be checked");
    }
}

#[tokio::test]
async fn a_large_upload_that_is_echoed_keeps_its_length() {
    let mirror = async |mut stream: Box<dyn Transport>| {
        let head = read_head(&mut stream).await;
        read_until(&mut stream, "last").await;
        _ = stream.write_all(http::ok(&head).as_bytes()).await;
        _ = stream.flush().await;
    };
    let echo = async |_, mut socket: TcpStream| {
        let head = read_head(&mut socket).await;
        _ = socket.write_all(encapsulate("req", "req", &head).as_bytes()).await;
        let (mut reader, mut writer) = socket.split();
        _ = tokio::io::copy(&mut reader, &mut writer).await;
    };
    let rig = Rig::start(Lab::default(), mirror).await;
    let port = rig.network.port;
    rig.set_function(&service("REQMOD", echo).await);
    let head = format!("PUT / HTTP/1.1\r\nHost: localhost:{port}\r\nConnection: close\r\n");
    let upload = format!("{head}Content-Length: 400004\r\n\r\n{}last", "x".repeat(400_000));
    let reply = rig.send(&upload).await;
    let reply = reply.map(|reply| reply.to_lowercase().replacen("http", "HTTP", 1));
    assert_reply(reply, 200, "content-length: 400004");
}

/// A service for `method` that repeats each message's head, and returns only the first `kept` bytes of its
/// body. It reads the whole body first, as a scanner does.
async fn cutter(method: &'static str, kept: usize) -> String {
    let cut = move |_, mut socket: TcpStream| async move {
        let (mut head, mut kind) = (read_head(&mut socket).await, "req");
        if method == "RESPMOD" {
            (head, kind) = (read_head(&mut socket).await, "res");
        }
        read_until(&mut tokio::io::BufReader::new(&mut socket), LAST_CHUNK).await;
        let body = format!("{kept:x}\r\n{}\r\n0\r\n\r\n", "x".repeat(kept));
        let reply = encapsulate(kind, kind, &head) + &body;
        _ = socket.write_all(reply.as_bytes()).await;
    };
    service(method, cut).await
}

#[tokio::test]
async fn a_download_that_a_service_cuts_fails_and_is_logged_once() {
    let rig = Rig::new().await;
    // The first is held whole before it is passed on, and the second is not.
    for kept in [1000, 300_000] {
        let function = cutter("RESPMOD", kept).await;
        for (path, options, cause) in [
            ("/large", "", format!("after {kept} of the 1048576 bytes")),
            ("/large", " changes_content=yes on_failure=skip", format!("after {kept} of")),
            ("/unsized", "", format!("only the first {kept} bytes")),
        ] {
            rig.set_function(&format!("{function}{options}"));
            assert_not_whole(rig.get(path).await);
            let log = rig.lab.events.take_text();
            assert!(log.matches("function_failed.lone").count() == 1, "{log}");
            assert!(log.contains(&cause), "{log}");
        }
    }
    rig.set_function(&cutter("RESPMOD", 1 << 20).await);
    for path in ["/large", "/unsized"] {
        assert_reply(rig.get(path).await, 200, "xxx\r\n0\r\n\r\n");
    }
}

#[tokio::test]
async fn an_upload_that_a_service_cuts_never_arrives_looking_whole() {
    let rig = Rig::start(Lab::default(), upload_sink).await;
    for kept in [1000, 300_000] {
        rig.set_function(&cutter("REQMOD", kept).await);
        for is_chunked in [false, true] {
            assert_not_whole(rig.upload(is_chunked).await);
            rig.assert_logged(&["function_failed.lone", &format!(" {kept} ")]);
        }
    }
    rig.set_function(&cutter("REQMOD", UPLOAD_LEN).await);
    for is_chunked in [false, true] {
        assert_reply(rig.upload(is_chunked).await, 200, "");
    }
}

#[tokio::test]
async fn only_a_declared_rewriter_may_leave_the_old_length_on_a_shorter_body() {
    let rig = Rig::new().await;
    let shrinker = async |_, mut socket: TcpStream| {
        read_until(&mut socket, LAST_CHUNK).await;
        _ = socket.write_all(changed_response(1 << 20, "short").as_bytes()).await;
    };
    let function = service(PREVIEW, shrinker).await;
    rig.set_function(&function);
    assert_reply(rig.get("/large").await, 503, "could not be checked");
    rig.set_function(&(function + " changes_content=yes"));
    assert_reply(rig.get("/large").await, 200, "\r\n\r\nshort");
}

#[tokio::test]
async fn a_response_to_head_keeps_its_length_and_is_not_taken_for_a_cut() {
    let rig = Rig::new().await;
    let echo = async |_, mut socket: TcpStream| {
        read_head(&mut socket).await;
        let head = read_head(&mut socket).await;
        _ = socket.write_all(encapsulate("res", "null", &head).as_bytes()).await;
    };
    rig.set_function(&service("RESPMOD", echo).await);
    let request = "HEAD /large HTTP/1.1\r\nConnection: close\r\n\r\n";
    assert_reply(rig.send(request).await, 200, "ength: 1048576");
}

/// A service for `methods` that works as e2guardian does. It gives `value` for each request, and refuses a
/// response unless that is all that comes back.
async fn stateful(methods: &'static str, value: &'static str) -> String {
    let answer = move |head: String, mut socket: TcpStream| async move {
        let line = format!("X-ICAP-E2G: {value}\r\n");
        let reply = if head.starts_with("REQMOD") {
            read_head(&mut socket).await;
            format!("ICAP/1.0 204 No Content\r\n{line}\r\n")
        } else {
            let question = head.clone() + &read_until(&mut socket, LAST_CHUNK).await;
            let is_alone = question.to_lowercase().matches("x-icap-e2g").count() == 1;
            let is_known = head.contains(&line) && is_alone;
            if is_known { NO_CHANGE } else { "ICAP/1.0 418 Bad composition\r\n\r\n" }.into()
        };
        _ = socket.write_all(reply.as_bytes()).await;
    };
    service(methods, answer).await
}

#[tokio::test]
async fn a_response_service_gets_its_request_services_header_and_never_a_peers() {
    const FORGED: &str = "X-ICAP-E2G: -,E,1,0,0,\r\n";
    let site = async |mut stream: Box<dyn Transport>| {
        read_head(&mut stream).await;
        let reply = http::ok("clean").replacen("\r\n", &format!("\r\n{FORGED}"), 1);
        _ = stream.write_all(reply.as_bytes()).await;
        _ = stream.shutdown().await;
    };
    let rig = Rig::start(Lab::default(), site).await;
    let mut functions = String::new();
    for (name, methods, value) in [
        ("asks", "REQMOD", "-,G,0,0,0,"),
        ("answers", "RESPMOD", "-,G,0,0,0,"),
        ("first", "REQMOD, RESPMOD", "-,G,1,0,0,"),
        ("second", "REQMOD, RESPMOD", "-,G,2,0,0,"),
    ] {
        functions += &format!("function {name} {}\n", stateful(methods, value).await);
    }
    let request = format!("GET / HTTP/1.1\r\n{FORGED}Connection: close\r\n\r\n");
    for chain in ["first", "asks answers", "answers asks", "first second"] {
        rig.set_policy(&format!("{functions}chain web {chain}\nsplit chain=web"));
        assert_reply(rig.send(&request).await, 200, "clean");
    }
    rig.set_policy(&format!("{functions}chain web answers\nsplit chain=web"));
    assert_reply(rig.send(&request).await, 503, "could not be checked");
    rig.assert_logged(&["function_failed.answers", "put its request service"]);
}
