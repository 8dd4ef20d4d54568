//! The two ends of split TLS.

use super::*;

async fn greeter(mut stream: Box<dyn Transport>) {
    _ = stream.write_all(b"* OK\n").await;
    _ = stream.flush().await;
    let mut all = Vec::new();
    if stream.read_to_end(&mut all).await.is_ok() {
        _ = stream.write_all(&all).await;
        _ = stream.shutdown().await;
    }
}

#[tokio::test]
async fn another_protocol_passes_with_its_half_close_and_under_the_rules() {
    let rig = Rig::start(Lab::default(), greeter).await;
    let talk = async |text: &str| {
        let mut stream = rig.split().await?;
        let greeting = read_until(&mut stream, "\n").await;
        stream.write_all(text.as_bytes()).await?;
        stream.shutdown().await?;
        io::Result::Ok(greeting + &round_trip(stream, "").await?)
    };
    rig.set_policy("split");
    assert_eq!(talk("a LOGIN\n").await.unwrap(), "* OK\na LOGIN\n");
    assert!(talk("a forbidden-word\n").await.is_err());

    rig.set_function("proxy 127.0.0.1:1");
    assert!(talk("a LOGIN\n").await.is_err());
    rig.set_function("proxy 127.0.0.1:1 on_failure=skip");
    assert!(talk("a LOGIN\n").await.is_ok());
    let alert = "\"signature_id\":1";
    rig.assert_logged(&[alert, "function_failed.lone", "function_skipped.lone", "only HTTP"]);
}

#[tokio::test]
async fn a_site_that_is_cut_is_not_given_a_clean_end() {
    let site = async |mut stream: Box<dyn Transport>| {
        _ = stream.write_all(b"the start").await;
        _ = stream.flush().await;
    };
    let rig = Rig::start(Lab::default(), site).await;
    rig.set_policy("split");
    let (mut stream, mut got) = (rig.split().await.unwrap(), Vec::new());
    assert!(stream.read_to_end(&mut got).await.is_err());
    assert_eq!(got, b"the start");
}

#[tokio::test]
async fn a_site_that_is_not_trusted_gets_no_certificate_that_is() {
    let mut rig = Rig::new().await;
    rig.lab.site.client = bb_driver::Site::default().client;
    rig.set_policy("split");
    let error = rig.get("/").await.unwrap_err().to_string();
    assert!(error.contains("UnknownIssuer"), "{error}");
    rig.assert_logged(&["ended.server_refused"]);
}

#[tokio::test]
async fn a_tap_that_cannot_be_written_follows_its_policy() {
    let rig = Rig::new().await;
    let made = std::process::Command::new("mkfifo").arg(rig.folder.path().join("unread")).status();
    assert!(made.unwrap().success());
    rig.set_function("tap unread");
    assert!(rig.get("/").await.is_err());
    rig.set_function("tap unread on_failure=skip");
    assert_reply(rig.get("/").await, 200, "GET / ");
    rig.assert_logged(&["function_failed.lone", "function_skipped.lone", "nothing reads"]);
}

#[tokio::test]
async fn rules_on_the_handshake_see_the_sites_own_certificate() {
    // The subject that rcgen gives a certificate.
    for test in
        [r#"tls.cert_subject; content:"rcgen self signed""#, r#"content:"rcgen self signed""#]
    {
        let rule = format!("drop tls any any -> any any (flow:to_client; {test}; sid:7;)");
        let rig = Rig::start(Lab::screened(&rule, Privacy::ExactMatch), greeter).await;
        rig.set_policy("split");
        assert_reply(rig.get("/").await, 403, "Blocked by this network");
        rig.assert_logged(&["\"signature_id\":7"]);
    }
}

#[tokio::test]
#[cfg(target_os = "linux")]
async fn a_listed_domain_is_blocked_in_a_protocol_that_names_no_host() {
    for (listed, greeting) in [("other.example", "* OK\n"), ("127.0.0.7", "")] {
        let mut set = bb_compiler::RuleSet::default();
        set.add_rules("domains", &format!("casino.example\n{listed}\n"));
        let lab = Lab::under(&set, bb_engine::Enforcement::Exact, Default::default());
        let rig = Rig::start(lab, greeter).await;
        let listener = tokio::net::TcpListener::bind("127.0.0.7:0").await.unwrap();
        let target = listener.local_addr().unwrap().to_string();
        tokio::spawn(async move { greeter(Box::new(listener.accept().await.unwrap().0)).await });
        rig.set_policy("metadata");
        let mut socket = rig.tunnel(&target).await;
        socket.write_all(b"\0").await.unwrap();
        socket.shutdown().await.unwrap();
        let got = round_trip(socket, "").await.unwrap_or_default();
        assert_eq!(got.trim_end_matches('\0'), greeting);
    }
}
