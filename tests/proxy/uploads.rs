//! The proxy holds an upload until its text has passed.

use std::time::Duration;

use bb_compiler::RuleSet;
use bb_engine::Enforcement;
use bb_ruleset::Choices;
use tokio::sync::mpsc;

use super::site::{Browser, text};
use super::*;

fn labs() -> [Lab; 2] {
    [RuleSet::add_keywords, RuleSet::add_public_keywords].map(|add| {
        let mut set = RuleSet::default();
        add(&mut set, "marks", "Company Confidential");
        Lab::under(&set, Enforcement::Exact, Choices::default())
    })
}

fn upload_label(lab: &Lab) -> String {
    let events = lab.events.take();
    assert_eq!(events.len(), 1, "{events:?}");
    events[0]["alert"]["metadata"]["blindbox_upload"][0].as_str().unwrap().into()
}

#[tokio::test(flavor = "multi_thread")]
async fn not_even_the_head_of_a_marked_upload_arrives_and_its_neighbours_go_on() {
    let body = |last: &str| format!("{}{last}", "A line of text.\n".repeat(60_000));
    for mut lab in labs() {
        for (mode, site_has_http2) in
            [(Mode::Solo, true), (Mode::Solo, false), (Mode::Paired, true)]
        {
            let browser = Browser::start(&mut lab, mode, site_has_http2).await;
            let waiting = browser.send("POST", "/wait", "a=1".into());
            browser.site.arrival("/wait").await;
            assert_eq!(
                browser.send("PUT", "/marked", body("Company\nConfidential")).await.status(),
                403
            );
            assert_eq!((browser.site.arrivals("/marked"), upload_label(&lab)), (0, "held".into()));
            browser.site.release();
            assert_eq!(text(waiting.await).await.unwrap(), "waited");
            assert_eq!(
                text(browser.send("PUT", "/twin", body("")).await).await.unwrap(),
                "960000 bytes"
            );
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_stream_is_let_go_after_a_pause_and_then_only_its_end_is_kept_back() {
    for lab in labs() {
        let (arrive, mut arrivals) = mpsc::unbounded_channel();
        let site = move |mut stream: Box<dyn Transport>| {
            let arrive = arrive.clone();
            async move {
                let mut buffer = [0; 4096];
                while let Ok(len @ 1..) = stream.read(&mut buffer).await {
                    _ = arrive.send(String::from_utf8_lossy(&buffer[..len]).into_owned());
                }
            }
        };
        let fixture = Fixture::new(Loopback::start(&lab, Mode::Solo, site).await).await;
        let mut stream = fixture.open().await;
        let start = "POST / HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n9\r\na=Company\r\n";
        stream.write_all(start.as_bytes()).await.unwrap();
        while !arrivals.recv().await.unwrap().contains("a=Company") {}
        stream.write_all(b"d\r\n+Confidential\r\n0\r\n\r\n").await.unwrap();
        assert!(read_head(&mut stream).await.contains(" 403 "));
        assert_eq!(upload_label(&lab), "not_held");
        while let Ok(Some(more)) =
            tokio::time::timeout(Duration::from_millis(200), arrivals.recv()).await
        {
            assert!(!more.ends_with("0\r\n\r\n"));
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn an_upload_with_no_tls_is_held_too() {
    let [lab, _] = labs();
    let fixture = Fixture::new(Loopback::start(&lab, Mode::Solo, origin).await).await;
    let (listener, address) = listen().await;
    let body = format!("a={}Company+Confidential", "word+".repeat(50_000));
    let request = format!(
        "POST http://{address}/ HTTP/1.1\r\nConnection: close\r\nContent-Length: {}\r\n\r\n{body}",
        body.len()
    );
    assert_reply(fixture.send_plain(request).await, 403, "Blocked");
    assert_eq!(upload_label(&lab), "held");
    let mut site = listener.accept().await.unwrap().0;
    assert_eq!(site.read(&mut [0]).await.unwrap_or_default(), 0);
}
