//! Proxies that deviate, one way at a time.

use parking_lot::Mutex;

use super::*;

/// Hands a request back as HTTP/1.0, and passes on what comes, always with a clean end.
async fn hand_back(returns: SocketAddr, head: &str) -> String {
    let head = head.replacen("HTTP/1.1\r\n", "HTTP/1.0\r\nVia: 1.0 lab\r\n", 1);
    let (mut socket, mut reply) = (TcpStream::connect(returns).await.unwrap(), Vec::new());
    socket.write_all(head.as_bytes()).await.unwrap();
    _ = socket.read_to_end(&mut reply).await;
    String::from_utf8(reply).unwrap()
}

/// Starts a proxy, and returns its function. `handle` is given each head but the health check's.
async fn proxy<F: Future<Output = String> + Send + 'static>(
    rig: &Rig,
    handle: impl Fn(SocketAddr, String) -> F + Clone + Send + 'static,
) -> String {
    let returns = rig.returns;
    let address = serve_tcp(move |mut socket| {
        let handle = handle.clone();
        async move {
            let head = read_head(&mut socket).await;
            let reply = match head.contains(".invalid") {
                true => hand_back(returns, &head).await,
                false => handle(returns, head).await,
            };
            _ = socket.write_all(reply.as_bytes()).await;
        }
    });
    format!("proxy {}", address.await)
}

async fn honest(returns: SocketAddr, head: String) -> String {
    hand_back(returns, &head).await
}

#[tokio::test]
async fn a_token_is_good_once_and_only_until_its_proxy_answers() {
    let rig = Rig::new().await;
    let port = rig.network.port;
    let twice = async |returns, head: String| {
        let at = head.to_lowercase().find("blindbox-token: ").unwrap() + 16;
        let forged = format!("{}{}{}", &head[..at], "0".repeat(32), &head[at + 32..]);
        assert!(hand_back(returns, &forged).await.contains(" 403 "));
        let first = hand_back(returns, &head).await;
        assert!(hand_back(returns, &head).await.contains(" 403 "));
        first
    };
    rig.set_function(&proxy(&rig, twice).await);
    let reply = rig.get("/a?b").await.unwrap().to_lowercase();
    assert!(reply.contains(&format!("get /a?b http/1.1\r\nhost: localhost:{port}\r\n")), "{reply}");
    assert!(["token", "via", "forwarded"].iter().all(|mark| !reply.contains(mark)), "{reply}");

    let kept = Arc::new(Mutex::new(String::new()));
    let keeper = kept.clone();
    let cache = move |_, head: String| {
        let token =
            head.lines().find(|line| line.to_lowercase().contains("token")).unwrap().to_owned();
        *keeper.lock() = head;
        async move { format!("HTTP/1.0 200 OK\r\n{token}\r\n\r\nstored") }
    };
    rig.set_function(&proxy(&rig, cache).await);
    let reply = rig.get("/").await.unwrap().to_lowercase();
    assert!(reply.contains("stored") && !reply.contains("token"), "{reply}");
    let head = kept.lock().clone();
    assert!(hand_back(rig.returns, &head).await.contains(" 403 "));
}

#[tokio::test]
async fn neither_a_proxy_nor_a_client_takes_a_request_to_another_host_or_scheme() {
    let rig = Rig::new().await;
    let port = rig.network.port;
    let astray = async |returns, head: String| {
        hand_back(returns, &head.replace("//localhost", "//other.example")).await
    };
    rig.set_function(&proxy(&rig, astray).await);
    assert_reply(rig.get("/").await, 502, "");
    rig.assert_logged(&["changed the request's host"]);

    rig.set_function(&proxy(&rig, honest).await);
    assert_reply(rig.get("/?blindbox-other-scheme").await, 400, "gateway's own");
    for start in [
        "GET / HTTP/1.1\r\nHost: other.example".into(),
        format!("GET https://other.example/ HTTP/1.1\r\nHost: localhost:{port}"),
    ] {
        assert_reply(rig.send(&format!("{start}\r\n\r\n")).await, 421, "another host");
    }
}

#[tokio::test]
async fn a_cut_body_stays_cut_through_a_proxy_that_hides_it() {
    let rig = Rig::new().await;
    rig.set_function(&proxy(&rig, honest).await);
    assert_reply(rig.get("/zipped").await, 200, "998]");
    for path in ["/cut", "/half-zipped", "/bomb"] {
        let reply = rig.get(path).await;
        assert!(reply.map_or(true, |reply| reply.starts_with("HTTP/1.1 502")), "{path}");
    }
    assert_reply(rig.get("/odd").await, 502, "cannot undo");
    rig.assert_logged(&["blindbox.request_failed", "cannot undo"]);
}

#[tokio::test]
async fn a_request_that_may_have_reached_the_site_is_not_sent_again() {
    let rig = Rig::new().await;
    let dying = async |returns, head: String| {
        hand_back(returns, &head).await;
        String::new()
    };
    rig.set_function(&(proxy(&rig, dying).await + " on_failure=skip"));
    assert_reply(rig.get("/").await, 200, "GET / ");
    let post = "POST / HTTP/1.1\r\nContent-Length: 0\r\nConnection: close\r\n\r\n";
    assert_reply(rig.send(post).await, 503, "could not be checked");
}

#[tokio::test]
async fn a_reload_changes_the_chain_of_an_open_connection_and_only_some_lose_integrity() {
    let rig = Rig::new().await;
    let function = proxy(&rig, honest).await;
    rig.set_function(&function);
    let mut stream = rig.split().await.unwrap();
    let mut page = async || {
        stream.write_all(b"GET /page HTTP/1.1\r\n\r\n").await.unwrap();
        read_until(&mut stream, "</SCRIPT>").await
    };
    assert!(page().await.contains("INTEGRITY='c'"));
    rig.set_function(&(function + " changes_content=yes"));
    assert!(page().await.contains("<p>integrity=a<SCRIPT src=b></SCRIPT>"));
}

#[tokio::test]
async fn a_site_gets_nothing_of_a_client_that_a_cache_did_not_see() {
    let rig = Rig::new().await;
    let port = rig.network.port;
    rig.set_function(&proxy(&rig, honest).await);
    let request = format!(
        "GET / HTTP/1.1\r\nHost: localhost.:0{port}\r\nX-Forwarded-Host: evil\r\nConnection: close\r\n\r\n"
    );
    let reply = rig.send(&request).await.unwrap();
    assert!(reply.contains(&format!("Host: localhost:{port}\r\n")), "{reply}");
    assert!(!reply.contains("evil"), "{reply}");
}

#[tokio::test]
async fn a_download_that_a_proxy_cuts_fails_whether_or_not_it_stated_a_length() {
    let rig = Rig::new().await;
    let cutting = async |returns, head: String| hand_back(returns, &head).await[..9000].to_owned();
    rig.set_function(&proxy(&rig, cutting).await);
    for path in ["/large", "/unsized"] {
        assert_not_whole(rig.get(path).await);
        rig.assert_logged(&["function_failed.lone"]);
    }
}

#[tokio::test]
async fn an_upload_that_a_proxy_cuts_never_arrives_looking_whole() {
    let rig = Rig::start(Lab::default(), upload_sink).await;
    let returns = rig.returns;
    let cutting = move |mut socket: TcpStream| async move {
        let head = read_head(&mut socket).await;
        if head.contains(".invalid") {
            _ = socket.write_all(hand_back(returns, &head).await.as_bytes()).await;
            return;
        }
        socket.read_exact(&mut vec![0; UPLOAD_LEN]).await.unwrap();
        let start = "x".repeat(0x1000);
        let body =
            if head.contains("chunked") { format!("1000\r\n{start}\r\n0\r\n\r\n") } else { start };
        let mut parent = TcpStream::connect(returns).await.unwrap();
        parent.write_all((head + &body).as_bytes()).await.unwrap();
        // The gateway drops a request whose sender has closed, so give it time to begin this one.
        tokio::time::sleep(bb_chain::limits::MAX_HOLD / 5).await;
        _ = parent.shutdown().await;
        _ = tokio::io::copy(&mut parent, &mut socket).await;
    };
    rig.set_function(&format!("proxy {}", serve_tcp(cutting).await));
    for is_chunked in [false, true] {
        assert_not_whole(rig.upload(is_chunked).await);
        rig.assert_logged(&["function_failed.lone"]);
    }
}
