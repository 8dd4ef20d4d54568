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
    let rig = Rig::new().await;
    let port = rig.site(greeter).await;
    let talk = async |text: &str| {
        let mut stream = rig.split(port).await?;
        let greeting = until(&mut stream, "\n").await;
        stream.write_all(text.as_bytes()).await?;
        stream.shutdown().await?;
        io::Result::Ok(greeting + &ask(stream, "").await?)
    };
    rig.steer("split");
    assert_eq!(talk("a LOGIN\n").await.unwrap(), "* OK\na LOGIN\n");
    assert!(talk("a forbidden-word\n").await.is_err());

    rig.through("proxy 127.0.0.1:1");
    assert!(talk("a LOGIN\n").await.is_err());
    rig.through("proxy 127.0.0.1:1 on_failure=skip");
    assert!(talk("a LOGIN\n").await.is_ok());
    rig.assert_logged(&[
        "\"signature_id\":1",
        "function_failed.lone",
        "function_skipped.lone",
        "only HTTP",
    ]);
}

#[tokio::test]
async fn a_site_that_is_cut_is_not_given_a_clean_end() {
    let rig = Rig::new().await;
    let port = rig
        .site(|mut stream| async move {
            _ = stream.write_all(b"the start").await;
            _ = stream.flush().await;
        })
        .await;
    rig.steer("split");
    let (mut stream, mut got) = (rig.split(port).await.unwrap(), Vec::new());
    assert!(stream.read_to_end(&mut got).await.is_err());
    assert_eq!(got, b"the start");
}

#[tokio::test]
async fn a_site_that_is_not_trusted_gets_no_certificate_that_is() {
    let mut rig = Rig::new().await;
    let port = rig.site(web).await;
    rig.lab.site.client = bb_driver::Site::default().client;
    rig.steer("split");
    let error = rig.get(port, "/").await.unwrap_err().to_string();
    assert!(error.contains("UnknownIssuer"), "{error}");
    rig.assert_logged(&["ended.server_refused"]);
}

#[tokio::test]
async fn a_tap_that_cannot_be_written_follows_its_policy() {
    let rig = Rig::new().await;
    let port = rig.site(web).await;
    let made = std::process::Command::new("mkfifo").arg(rig.folder.path().join("unread")).status();
    assert!(made.unwrap().success());
    rig.through("tap unread");
    assert!(rig.get(port, "/").await.is_err());
    rig.through("tap unread on_failure=skip");
    assert_reply(rig.get(port, "/").await, 200, "GET / ");
    rig.assert_logged(&["function_failed.lone", "function_skipped.lone", "nothing reads"]);
}

#[tokio::test]
async fn rules_on_the_handshake_see_the_sites_own_certificate() {
    // The subject that rcgen gives a certificate.
    for test in
        [r#"tls.cert_subject; content:"rcgen self signed""#, r#"content:"rcgen self signed""#]
    {
        let rule = format!("drop tls any any -> any any (flow:to_client; {test}; sid:7;)");
        let rig = Rig::of(Lab::screened(&rule, Privacy::ExactMatch)).await;
        rig.steer("split");
        assert!(rig.split(rig.site(greeter).await).await.is_err(), "{test}");
        rig.assert_logged(&["\"signature_id\":7"]);
    }
}
