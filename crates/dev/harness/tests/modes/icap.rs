//! An ICAP service that answers in each way that RFC 3507 allows, and some that it doesn't.

use super::*;

const NO_CHANGE: &str = "ICAP/1.0 204 No Content\r\n\r\n";

/// It wants 4 bytes of each response. `answer` is given the question, up to the end of its first chunks.
async fn service<F: Future<Output = ()> + Send + 'static>(
    answer: impl Fn(String, TcpStream) -> F + Clone + Send + Sync + 'static,
) -> String {
    let address = server(move |mut socket| {
        let answer = answer.clone();
        async move {
            let head = until(&mut socket, "\r\n\r\n").await;
            if head.starts_with("OPTIONS") {
                _ = socket
                    .write_all(b"ICAP/1.0 200 OK\r\nMethods: RESPMOD\r\nPreview: 4\r\n\r\n")
                    .await;
            } else {
                answer(head + &until(&mut socket, "\r\n0\r\n\r\n").await, socket).await;
            }
        }
    });
    format!("icap icap://{}/scan", address.await)
}

fn changed(body: &str) -> String {
    stating(3, body)
}

/// A reply with a response whose head states `len`, whatever the length of `body`.
fn stating(len: usize, body: &str) -> String {
    let head = format!("HTTP/1.1 200 OK\r\nContent-Length: {len}\r\nVia: ICAP/1.0 lab\r\n\r\n");
    let sections = format!("Encapsulated: res-hdr=0, res-body={}", head.len());
    format!(
        "ICAP/1.0 200 OK\r\nX-Found: 1\r\n\tfolded\r\n{sections}\r\n\r\n{head}{:x}\r\n{body}\r\n0\r\n\r\n",
        body.len()
    )
}

#[tokio::test]
async fn a_preview_can_pass_a_body_of_any_size_and_is_never_short() {
    let rig = Rig::new().await;
    let port = rig.site(web).await;
    let previewer = async |question: String, mut socket: TcpStream| {
        let is_previewed =
            question.contains("Preview: 4\r\n") && question.ends_with("\r\n4\r\nxxxx\r\n0\r\n\r\n");
        let reply =
            if is_previewed { NO_CHANGE.into() } else { changed(&question.replace("\r\n", "|")) };
        _ = socket.write_all(reply.as_bytes()).await;
    };
    rig.through(&service(previewer).await);
    assert_reply(rig.get(port, "/large").await, 200, &"x".repeat(1 << 20));
    let shown = rig.get(port, "/late").await.unwrap();
    assert!(
        shown.contains("|2|la|7|te body|0|")
            && !shown.contains("Preview")
            && !shown.contains("Allow"),
        "{shown}"
    );
    assert!(shown.contains(&format!("GET https://localhost:{port}/late ")), "{shown}");
}

#[tokio::test]
async fn a_changed_body_gets_its_true_length() {
    let rig = Rig::new().await;
    let port = rig.site(web).await;
    let changer = async |_, mut socket: TcpStream| {
        _ = socket.write_all(b"ICAP/1.0 100 Continue\r\n\r\n").await;
        let rest = until(&mut socket, "\r\n0\r\n\r\n").await;
        _ = socket.write_all(changed(&rest[4..12]).as_bytes()).await;
    };
    rig.through(&service(changer).await);
    let reply = rig.get(port, "/page").await.unwrap().to_lowercase();
    assert!(
        reply.contains("content-length: 8\r\n")
            && reply.ends_with("\r\nntegrity")
            && !reply.contains("via"),
        "{reply}"
    );
}

#[tokio::test]
async fn a_failing_service_is_skipped_only_while_the_whole_body_is_at_hand() {
    let rig = Rig::new().await;
    let port = rig.site(web).await;
    for last_words in [
        "ICAP/1.0 500 Error\r\n\r\n",
        "ICAP/1.0 200 OK\r\nEncapsulated: res-hdr=9, res-body=0\r\n\r\n",
        "",
    ] {
        let failing = move |_, mut socket: TcpStream| async move {
            _ = socket.write_all(b"ICAP/1.0 100 Continue\r\n\r\n").await;
            until(&mut socket, "\r\n0\r\n\r\n").await;
            _ = socket.write_all(last_words.as_bytes()).await;
        };
        let function = service(failing).await;
        rig.through(&function);
        assert_reply(rig.get(port, "/page").await, 503, "could not be checked");
        rig.through(&(function + " on_failure=skip"));
        // A message that was replaced never goes on, though its replacement cannot be read.
        let (status, text) =
            if last_words.contains("200") { (503, "") } else { (200, "</SCRIPT>") };
        assert_reply(rig.get(port, "/page").await, status, text);
        assert_reply(rig.get(port, "/large").await, 503, "could not be checked");
    }
}

#[tokio::test]
async fn a_large_upload_that_is_echoed_keeps_its_length() {
    let rig = Rig::new().await;
    let mirror = async |mut stream: Box<dyn Transport>| {
        let head = until(&mut stream, "\r\n\r\n").await;
        until(&mut stream, "last").await;
        let reply = format!("HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n{head}", head.len());
        _ = stream.write_all(reply.as_bytes()).await;
        _ = stream.flush().await;
    };
    let echo = async |mut socket: TcpStream| {
        if until(&mut socket, "\r\n\r\n").await.starts_with("OPTIONS") {
            _ = socket.write_all(b"ICAP/1.0 200 OK\r\nMethods: REQMOD\r\n\r\n").await;
            return;
        }
        let head = until(&mut socket, "\r\n\r\n").await;
        let sections = format!("Encapsulated: req-hdr=0, req-body={}", head.len());
        _ = socket
            .write_all(format!("ICAP/1.0 200 OK\r\n{sections}\r\n\r\n{head}").as_bytes())
            .await;
        let (mut reader, mut writer) = socket.split();
        _ = tokio::io::copy(&mut reader, &mut writer).await;
    };
    let port = rig.site(mirror).await;
    rig.through(&format!("icap icap://{}/scan", server(echo).await));
    let head = format!("PUT / HTTP/1.1\r\nHost: localhost:{port}\r\nConnection: close\r\n");
    let upload = format!("{head}Content-Length: 400004\r\n\r\n{}last", "x".repeat(400_000));
    let reply = ask(rig.split(port).await.unwrap(), &upload).await;
    assert_reply(
        reply.map(|reply| reply.to_lowercase().replacen("http", "HTTP", 1)),
        200,
        "content-length: 400004",
    );
}

/// A service for `method` that repeats each message's head, and returns only the first `kept` bytes of its
/// body. It reads the whole body first, as a scanner does.
async fn cutter(method: &'static str, kept: usize) -> String {
    let cut = move |mut socket: TcpStream| async move {
        if until(&mut socket, "\r\n\r\n").await.starts_with("OPTIONS") {
            let options = format!("ICAP/1.0 200 OK\r\nMethods: {method}\r\n\r\n");
            _ = socket.write_all(options.as_bytes()).await;
            return;
        }
        let (mut head, mut kind) = (until(&mut socket, "\r\n\r\n").await, "req");
        if method == "RESPMOD" {
            (head, kind) = (until(&mut socket, "\r\n\r\n").await, "res");
        }
        until(&mut tokio::io::BufReader::new(&mut socket), "\r\n0\r\n\r\n").await;
        let sections = format!("Encapsulated: {kind}-hdr=0, {kind}-body={}", head.len());
        let body = format!("{kept:x}\r\n{}\r\n0\r\n\r\n", "x".repeat(kept));
        let reply = format!("ICAP/1.0 200 OK\r\n{sections}\r\n\r\n{head}{body}");
        _ = socket.write_all(reply.as_bytes()).await;
    };
    format!("icap icap://{}/scan", server(cut).await)
}

#[tokio::test]
async fn a_download_that_a_service_cuts_fails_and_is_logged_once() {
    let rig = Rig::new().await;
    let port = rig.site(web).await;
    // The first is held whole before it is passed on, and the second is not.
    for kept in [1000, 300_000] {
        let function = cutter("RESPMOD", kept).await;
        for (path, options, cause) in [
            ("/large", "", format!("after {kept} of the 1048576 bytes")),
            ("/large", " changes_content=yes on_failure=skip", format!("after {kept} of")),
            ("/unsized", "", format!("only the first {kept} bytes")),
        ] {
            rig.through(&format!("{function}{options}"));
            assert_not_whole(rig.get(port, path).await);
            let log = rig.lab.events.take_text();
            assert!(
                log.matches("function_failed.lone").count() == 1 && log.contains(&cause),
                "{log}"
            );
        }
    }
    rig.through(&cutter("RESPMOD", 1 << 20).await);
    for path in ["/large", "/unsized"] {
        assert_reply(rig.get(port, path).await, 200, "xxx\r\n0\r\n\r\n");
    }
}

#[tokio::test]
async fn an_upload_that_a_service_cuts_never_arrives_looking_whole() {
    let rig = Rig::new().await;
    let port = rig.site(upload_sink).await;
    for kept in [1000, 300_000] {
        rig.through(&cutter("REQMOD", kept).await);
        for is_chunked in [false, true] {
            assert_not_whole(rig.upload(port, is_chunked).await);
            rig.assert_logged(&["function_failed.lone", &format!(" {kept} ")]);
        }
    }
    rig.through(&cutter("REQMOD", UPLOAD_LEN).await);
    for is_chunked in [false, true] {
        assert_reply(rig.upload(port, is_chunked).await, 200, "");
    }
}

#[tokio::test]
async fn only_a_declared_rewriter_may_leave_the_old_length_on_a_shorter_body() {
    let rig = Rig::new().await;
    let port = rig.site(web).await;
    let shrinker = async |_, mut socket: TcpStream| {
        _ = socket.write_all(stating(1 << 20, "short").as_bytes()).await;
    };
    let function = service(shrinker).await;
    rig.through(&function);
    assert_reply(rig.get(port, "/large").await, 503, "could not be checked");
    rig.through(&(function + " changes_content=yes"));
    assert_reply(rig.get(port, "/large").await, 200, "\r\n\r\nshort");
}

#[tokio::test]
async fn a_response_to_head_keeps_its_length_and_is_not_taken_for_a_cut() {
    let rig = Rig::new().await;
    let port = rig.site(web).await;
    let echo = async |mut socket: TcpStream| {
        if until(&mut socket, "\r\n\r\n").await.starts_with("OPTIONS") {
            _ = socket.write_all(b"ICAP/1.0 200 OK\r\nMethods: RESPMOD\r\n\r\n").await;
            return;
        }
        until(&mut socket, "\r\n\r\n").await;
        let head = until(&mut socket, "\r\n\r\n").await;
        let sections = format!("Encapsulated: res-hdr=0, null-body={}", head.len());
        let reply = format!("ICAP/1.0 200 OK\r\n{sections}\r\n\r\n{head}");
        _ = socket.write_all(reply.as_bytes()).await;
    };
    rig.through(&format!("icap icap://{}/scan", server(echo).await));
    let request = "HEAD /large HTTP/1.1\r\nConnection: close\r\n\r\n";
    assert_reply(ask(rig.split(port).await.unwrap(), request).await, 200, "ength: 1048576");
}
