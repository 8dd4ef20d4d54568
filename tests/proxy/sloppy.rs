//! Sites that break HTTP's grammar, and targets that hyper refuses.

use super::*;

/// Each way to send a text that a browser reads, for a text of 14 bytes.
const SLOPPY: [&str; 9] = [
    "HTTP/1.1 200 OK\r\nA : 1\r\nstray\r\nTransfer-Encoding : chunked\r\n\r\n{chunks}",
    "HTTP/1.1 200 OK\r\nTransfer-Encoding:\r\n chunked\r\n\r\n{chunks}",
    "HTTP/1.1 200 OK\r\nA: 1\rTransfer-Encoding: chunked\r\r\n\r\r\n{chunks}",
    "HTTP/1.0 200 OK\r\nContent-Length: 1\r\nTransfer-Encoding: x, chunked\r\n\r\n{chunks}",
    "\r\nxxhttp/1.1 200\nTransfer-Encoding: chunked\n\n{bare chunks}",
    "HTTP/1.1 200 OK\r\nContent-Length: 1\r\nContent-Length: 14\r\n\r\n{text}, and what is not delivered",
    "ICY 200 OK\r\nContent-Length: none\r\n\r\n{text}",
    "HTTP/1.1 200 OK\r\nContent-Encoding: gzip, UTF-16\r\nTransfer-Encoding: chunked\r\n\r\n{chunks}",
    "HTTP/1.1 200 OK\r\n{many lines}Transfer-Encoding: chunked\r\n\r\n{chunks}",
];

fn with_keyword(keyword: &str) -> Lab {
    let mut set = bb_compiler::RuleSet::default();
    set.add_keywords("marks", keyword);
    Lab::with(&set, bb_engine::Enforcement::Exact, |_| ())
}

/// Answers `/NTH/TEXT` in that way, `/folded` with a keyword over two lines, and any other target with itself.
async fn site(stream: Box<dyn Transport>) {
    let mut stream = BufReader::new(stream);
    let head = read_head(&mut stream).await;
    let Some(target) = head.split(' ').nth(1) else { return };
    let asked = target[1..]
        .split_once('/')
        .and_then(|(nth, text)| Some((nth.parse::<usize>().ok()?, text)));
    let reply = match asked {
        Some((nth, text)) => {
            let text = &text.to_lowercase().replace('_', "-");
            let (start, end) = text.split_at(7);
            let chunks = format!("7\r\n{start}\r\n7\r\n{end}\r\n0\r\n\r\n");
            (SLOPPY[nth].replace("{chunks}", &chunks).replace("{text}", text))
                .replace("{bare chunks}", &chunks.replace('\r', ""))
                .replace("{many lines}", &"Set-Cookie: name=some-value\r\n".repeat(5000))
        }
        None if target == "/folded" => "HTTP/1.1 200 OK\r\nA: two secret\r\n\twords\r\n\r\n".into(),
        None if target == "/banner" => "SSH-2.0-server\r\n".into(),
        None => http::ok(&target.escape_default().to_string()),
    };
    _ = stream.write_all(reply.as_bytes()).await;
    _ = stream.shutdown().await;
}

#[tokio::test]
async fn each_leniency_delivers_harmless_text_and_hides_no_keyword() {
    let on_body =
        r#"drop http any any -> any any (http.response_body; content:"forbidden-word"; sid:1;)"#;
    for lab in [with_keyword("forbidden-word"), Lab::public(on_body, "")] {
        for mode in [Mode::Solo, Mode::Paired, Mode::Cleartext] {
            let fixture = Fixture::new(Loopback::start(&lab, mode, site).await).await;
            let get = async |path: String| match mode {
                Mode::Cleartext => {
                    fixture
                        .send_plain(format!(
                            "GET http://localhost:{}{path} HTTP/1.0\r\n\r\n",
                            fixture.port
                        ))
                        .await
                }
                _ => fixture.send(&format!("GET {path} HTTP/1.0\r\n\r\n")).await,
            };
            for nth in 0..SLOPPY.len() {
                let reply = get(format!("/{nth}/harmless-words")).await.unwrap();
                assert!(
                    reply.contains(" 200 ") && reply.ends_with("\r\n\r\nharmless-words"),
                    "{mode} {nth} {reply:.999}"
                );
                assert!(!lab.events.take_text().contains("undecided"), "{mode} {nth}");
                // The site turns this into the keyword, so that the request passes.
                let reply = get(format!("/{nth}/FORBIDDEN_word")).await.unwrap_or_default();
                assert!(!reply.contains("forbidden-word"), "{mode} {nth}");
                assert_contains(&lab.events.take_text(), &["\"signature_id\":1"]);
            }
        }
    }
}

#[tokio::test]
async fn a_keyword_that_only_the_clean_head_has_is_caught() {
    let lab = with_keyword("two secret words");
    for mode in MODES {
        let fixture = Fixture::new(Loopback::start(&lab, mode, site).await).await;
        assert_reply(fixture.get("/folded").await, 403, "against this network's rules");
    }
}

#[tokio::test]
async fn a_response_with_no_reading_gets_a_page_with_the_cause_and_the_library_still_blocks() {
    let lab = with_keyword("forbidden-word");
    for mode in MODES {
        let network = Loopback::start(&lab, mode, site).await;
        let strict =
            round_trip(network.connect().await.unwrap(), "GET /0/harmless-words HTTP/1.1\r\n\r\n")
                .await;
        assert!(matches!(Error::find(&strict.unwrap_err()), Some(Error::Blocked(_))));
        assert_reply(
            Fixture::new(network).await.get("/banner").await,
            502,
            "does not start with a status line",
        );
    }
}

#[tokio::test]
async fn a_target_arrives_byte_for_byte_from_either_version() {
    let fixture = &mut Fixture::new(Loopback::start(&Lab::default(), Mode::Solo, site).await).await;
    let targets = ["/?q={\"a\":\"<b>\"}", "/`a`?\u{e9}", "/\u{f722}\u{f70a}", "/plain"];
    let echo = |target: &str| {
        String::from_iter(target.bytes().map(char::from)).escape_default().to_string()
    };
    for target in targets {
        assert_reply(fixture.get(target).await, 200, &echo(target));
    }

    let mut stream = fixture.open().await;
    stream.write_all(b"GET /caf\xe9?\xff").await.unwrap();
    let reply = round_trip(stream, " HTTP/1.1\r\nConnection: close\r\n\r\n").await;
    assert_reply(reply, 200, r"/caf\u{e9}?\u{ff}");

    use bb_fields::http2_frame::{END_HEADERS, END_STREAM, HEADERS, SETTINGS, frame};
    fixture.tls.alpn_protocols = vec![b"h2".into()];
    let mut stream = fixture.open().await;
    stream
        .write_all(&[b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n", &frame(SETTINGS, 0, 0, &[])[..]].concat())
        .await
        .unwrap();
    // This encoder puts each path in its table, and refers to it in the second round.
    let mut hpack = loona_hpack::Encoder::new();
    for (number, target) in (1..).step_by(2).zip(targets.repeat(2)) {
        let lines = [
            (":method", "GET"),
            (":scheme", "https"),
            (":authority", "localhost"),
            (":path", target),
        ];
        let block = hpack.encode(lines.map(|(name, value)| (name.as_bytes(), value.as_bytes())));
        stream.write_all(&frame(HEADERS, END_HEADERS | END_STREAM, number, &block)).await.unwrap();
        stream.flush().await.unwrap();
        let echo = echo(target);
        let read = tokio::time::timeout(
            std::time::Duration::from_secs(30),
            http::read_until(&mut stream, &echo),
        );
        assert!(read.await.unwrap().ends_with(&echo));
    }
}
