//! A program that speaks HTTP/2, to sites that do and that don't.

use super::site::{Browser, text};
use super::*;

#[tokio::test]
async fn a_site_gets_http2_if_it_can_and_otherwise_a_sound_http1_head() {
    for mode in MODES {
        for (has_http2, head) in
            [(true, "HTTP/2.0"), (false, r#"HTTP/1.1 {"host": "localhost", "cookie": "a=1; b=2"}"#)]
        {
            let mut lab = Lab::classic(RULES);
            let browser = Browser::start(&mut lab, mode, has_http2).await;
            for _ in 0..2 {
                let reply = text(browser.get("/head").await).await.unwrap();
                assert!(reply.starts_with(head), "{reply}");
                // The keyword is in Huffman codes.
                assert_eq!(browser.get("/forbidden-word").await.status(), 403);
                assert_eq!(lab.events.take().len(), 1);
            }
        }
    }
}

#[tokio::test]
async fn a_request_that_the_site_resets_is_tried_once_more_and_its_failure_is_logged() {
    let log = bb_harness::Events::default();
    let writer = log.clone();
    tracing_subscriber::fmt().with_writer(move || writer.clone()).init();
    let browser = Browser::start(&mut Lab::classic(RULES), Mode::Solo, true).await;
    text(browser.get("/head").await).await.unwrap();
    assert_eq!(browser.get("/reset").await.status(), 502);
    assert_eq!(browser.site.arrivals("/reset"), 2);
    let log = log.take_text();
    let is_failure = |line: &str| line.contains("502 Bad Gateway") && line.contains("stream error");
    assert!(log.lines().any(is_failure), "{log}");
}

#[tokio::test(flavor = "multi_thread")]
async fn an_upload_of_several_windows_arrives_whole() {
    let lab = &mut Lab::default();
    let browser = Browser::start(lab, Mode::Solo, true).await;
    let reply = text(browser.send("POST", "/upload", "x ".repeat(1_500_000)).await).await;
    assert_eq!(reply.unwrap(), "3000000 bytes");
}
