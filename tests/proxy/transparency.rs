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
    let (authority, log) =
        (Authority::open(dir.path()).unwrap(), TransparencyLog::open(dir.path()).unwrap());
    let tls = bb_proxying::tls::client(&[authority.certificate_path().into()]).unwrap();
    let (listener, proxy) = listen().await;
    tokio::spawn(
        Proxy::new(network.client, Routing::through(Location::At(network.middlebox)), authority)
            .with_transparency(log.clone())
            .run(listener),
    );
    let page = async |headers: &str| {
        ask(
            TcpStream::connect(proxy).await.unwrap(),
            &format!("GET / HTTP/1.1\r\n{headers}\r\n\r\n"),
        )
        .await
    };
    let own = format!("Host: {proxy}");
    assert_page(page(&own).await, 200, "Nothing has been asked");

    // A line that another program wrote, and one that a crash cut short.
    let foreign = r#"{"time":"","site":"<script>","ask":"scan","field":"<img>","refused":false,"manifest":""}"#;
    std::fs::write(log.path(), format!("{foreign}\n{{\"time\":")).unwrap();
    let fixture = Fixture { proxy, port: network.port, tls, events: None };
    fixture.get("/zq-anchor/private-words").await.unwrap();
    let (shown, logged) = (page(&own).await.unwrap(), std::fs::read_to_string(log.path()).unwrap());
    let row =
        format!("localhost:{}<td class=opened>sent http.uri<td><td>sent http.uri", network.port);
    assert!(
        shown.contains(&row) && shown.contains("&lt;script&gt;") && !shown.contains("<img"),
        "{shown}"
    );
    assert!(
        shown.contains("frame-ancestors 'none'")
            && !shown.to_lowercase().contains("access-control")
    );
    assert!(
        ![shown, logged]
            .iter()
            .any(|text| text.contains("private-words") || text.contains("zq-anchor"))
    );

    assert_page(page("Host: rebound.example").await, 400, "not a site");
    assert_page(page(&format!("{own}\r\nSec-Fetch-Site: cross-site")).await, 400, "Other sites");
}
