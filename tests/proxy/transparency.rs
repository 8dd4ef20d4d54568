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

#[tokio::test]
async fn the_pages_list_the_public_rules_and_the_reports_as_text() {
    let rules = r#"
        alert http any any -> any any (msg:"<b>Prying</b>"; http.uri; content:"<token>"; pcre:"/\d{9}/"; sid:1;)
        drop http any any -> any any (msg:"Other"; http.uri; content:"/other"; sid:2;)"#;
    let dir = tempfile::tempdir().unwrap();
    let network = Loopback::start(&Lab::public(rules, ""), Mode::Solo, origin).await;
    let log = TransparencyLog::open(dir.path()).unwrap();
    let fixture = Fixture::custom(network, |_| (), |proxy| proxy.with_transparency(log)).await;
    let page = async |path: &str, host: &str| {
        fixture.send_plain(format!("GET {path} HTTP/1.1\r\nHost: {host}\r\n\r\n")).await
    };
    assert_reply(fixture.get("/private/%3Ctoken%3E123456789").await, 200, "");

    let found = page("/rules?q=%3CTOKEN+%7B9%7D", "localhost").await.unwrap();
    assert_contains(&found, &["1 found", "&lt;b&gt;Prying", "http.uri &quot;&lt;token&gt;&quot;"]);
    assert!(!found.contains("Other") && !found.contains("<b>"), "{found}");
    assert_reply(
        page("/rules?q=%22%3E%3Cb%3E", "localhost").await,
        200,
        r#"value="&quot;&gt;&lt;b&gt;""#,
    );
    assert_reply(page("/rules?from=99999999999", "localhost").await, 200, "2 found");

    let reports = page("/reports", "localhost").await.unwrap();
    assert_contains(&reports, &["1 found", "1:1</a> &lt;b&gt;Prying"]);
    assert!(!reports.contains("private") && !reports.contains("123456789"), "{reports}");
    for path in ["/rules", "/reports"] {
        assert_reply(page(path, "rebound.example").await, 400, "not a site");
    }
}
