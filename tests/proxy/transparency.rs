//! The log of asks, and its page.

use bb_proxying::TransparencyLog;
use blindbox::Privacy;

use super::*;

const RULE: &str =
    r#"alert http any any -> any any (http.uri; content:"/zq-anchor/"; pcre:"/\d{9}/"; sid:1;)"#;

#[tokio::test]
async fn the_page_names_sites_and_fields_to_the_user_alone_and_keeps_no_text() {
    let (lab, dir) = (Lab::screened(RULE, Privacy::ProbableCause), tempfile::tempdir().unwrap());
    let network = Loopback::start(&lab, Mode::Solo, origin).await;
    let log = TransparencyLog::open(dir.path()).unwrap();
    let fixture =
        Fixture::custom(network, |_| (), |proxy| proxy.with_transparency(log.clone())).await;
    let page = |headers: &str| fixture.send_plain(format!("GET / HTTP/1.1\r\n{headers}\r\n\r\n"));
    let own = format!("Host: {}", fixture.proxy);
    assert_reply(page(&own).await, 200, "Nothing has been asked");

    // A line that another program wrote, and one that a crash cut short.
    let foreign = r#"{"time":"","site":"<script>","ask":"scan","field":"<img>","refused":false,"manifest":""}"#;
    std::fs::write(log.path(), format!("{foreign}\n{{\"time\":")).unwrap();
    fixture.get("/zq-anchor/private-words").await.unwrap();
    let (shown, logged) = (page(&own).await.unwrap(), std::fs::read_to_string(log.path()).unwrap());
    let row =
        format!("localhost:{}<td class=opened>sent http.uri<td><td>sent http.uri", fixture.port);
    assert!(shown.contains(&row), "{shown}");
    assert!(shown.contains("&lt;script&gt;"), "{shown}");
    assert!(!shown.contains("<img"), "{shown}");
    assert!(shown.contains("frame-ancestors 'none'"));
    assert!(!shown.to_lowercase().contains("access-control"));
    for text in [shown, logged] {
        assert!(!text.contains("private-words") && !text.contains("zq-anchor"));
    }

    assert_reply(page("Host: rebound.example").await, 400, "not a site");
    assert_reply(page(&format!("{own}\r\nSec-Fetch-Site: cross-site")).await, 400, "Other sites");
}
