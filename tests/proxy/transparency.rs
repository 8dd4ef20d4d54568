//! The log of asks, and its page.

use bb_proxying::{EvidenceStore, TransparencyLog};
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
    let site = format!("<b>localhost:{}</b>", fixture.port);
    assert_contains(&shown, &[&site, "May have read</mark> the address of a page."]);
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

#[tokio::test]
async fn evidence_has_the_logs_reference_and_neither_a_leak_nor_a_secret_rules_place() {
    let public = r#"
        alert http any any -> any any (http.uri; content:"<probe>"; sid:1;)
        drop http any any -> any any (http.user_agent; content:"card"; pcre:"/\d{16}/"; classtype:sdf; sid:2;)"#;
    let secret =
        r#"drop http any any -> any any (http.user_agent; content:"zq-hidden-word"; sid:3;)"#;
    let (lab, dir) = (Lab::public(public, secret), tempfile::tempdir().unwrap());
    let store = EvidenceStore::new(dir.path(), std::time::Duration::from_secs(600));
    let network = Loopback::start(&lab, Mode::Solo, origin).await;
    let log = TransparencyLog::open(dir.path()).unwrap();
    let finish = |proxy: Proxy| proxy.with_transparency(log).with_evidence(store.clone());
    let fixture = Fixture::custom(network, |_| (), finish).await;
    let evidence = async |target: &str, agent: &str, count: usize| {
        let head =
            format!("GET {target} HTTP/1.1\r\nUser-Agent: {agent}\r\nConnection: close\r\n\r\n");
        fixture.send(&head).await.unwrap();
        let reference = lab.events.take()[0]["flow_id"].as_u64();
        bb_harness::wait_until(|| store.records(reference).len() == count).await;
        let path = format!("/evidence.json?reference={}", reference.unwrap());
        fixture.send_plain(format!("GET {path} HTTP/1.1\r\nHost: localhost\r\n\r\n")).await.unwrap()
    };

    let report = evidence("/a/%3Cprobe%3E?x=1", "curl", 1).await;
    assert_contains(
        &report,
        &["/a/%3Cprobe%3E?x=1", "\"GET\"", "\"1:1\"", "\"excerpt\": \"/a/<probe>?x=1"],
    );

    let leak = evidence("/pay?card=4111111111111234", "card 4111111111111234", 2).await;
    assert!(leak.contains("************1234") && !leak.contains("4111111111"), "{leak}");

    let block = evidence("/plans", "a zq-hidden-word", 1).await;
    assert_contains(&block, &["/plans", "\"block\""]);
    assert!(
        !block.contains("zq-hidden") && !block.contains("\"rule\":") && !block.contains("excerpt"),
        "{block}"
    );

    let page = fixture.send_plain("GET /evidence HTTP/1.1\r\nHost: localhost\r\n\r\n".into());
    let page = page.await.unwrap();
    assert!(page.contains("&lt;probe&gt;") && !page.contains("<probe"), "{page}");
}
