//! When a connection goes round the middlebox, and what a browser sees while it waits.

use bb_harness::{serve_tcp, wait_until};
use blindbox::Trust;

use super::*;

/// An address at which a link is never made.
async fn no_middlebox() -> String {
    serve_tcp(async |_| ()).await.to_string()
}

async fn direct_when_unreachable(change: impl AsyncFnOnce(&Lab, &mut Loopback)) -> Fixture {
    let lab = Lab::default();
    let mut network = Loopback::start(&lab, Mode::Solo, origin).await;
    change(&lab, &mut network).await;
    Fixture::routed(network, |routing| routing.when_unreachable = Some(lab.site.client.clone()))
        .await
}

#[tokio::test]
async fn only_a_middlebox_that_is_not_there_is_gone_round() {
    let present = direct_when_unreachable(async |_, _| ()).await;
    assert_reply(present.get("/bad").await, 403, "Blocked");

    let away = direct_when_unreachable(async |_, network| network.middlebox = no_middlebox().await);
    assert_reply(away.await.get("/bad").await, 200, "forbidden-word");

    let refused = direct_when_unreachable(async |lab, network| {
        network.client =
            Client::new(Trust::new(lab.signing_key.public(), "other"), lab.site.client.clone());
    });
    assert_reply(refused.await.get("/bad").await, 502, "rules were refused");

    let pinned = direct_when_unreachable(async |_, network| {
        network.middlebox = no_middlebox().await;
        network.client = network.client.clone().pin_paired("localhost".parse().unwrap());
    });
    assert_reply(pinned.await.get("/bad").await, 502, "cannot be reached");
}

#[tokio::test]
async fn a_direct_connection_checks_the_sites_certificate() {
    let lab = Lab::default();
    let mut network = Loopback::start(&lab, Mode::Solo, origin).await;
    network.middlebox = no_middlebox().await;
    let fixture =
        Fixture::routed(network, |routing| routing.when_unreachable = Some(Site::default().client))
            .await;
    assert_reply(fixture.get("/whole").await, 502, "certificate is not valid");
}

#[tokio::test]
async fn loopback_goes_directly_with_the_programs_own_tls() {
    let lab = Lab::default();
    let network = Loopback::start(&lab, Mode::Solo, origin).await;
    let mut fixture = Fixture::routed(network, |routing| routing.loopback_is_direct = true).await;
    fixture.tls = lab.site.client.clone();
    assert_reply(fixture.get("/bad").await, 200, "forbidden-word");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_browser_sees_the_progress_and_the_preparation_goes_on_without_it() {
    let lab = Lab::classic(RULES);
    let mut network = Loopback::start(&lab, Mode::Solo, origin).await;
    let (listener, address) = listen().await;
    let middlebox = std::mem::replace(&mut network.middlebox, address.to_string());
    let (release, released) = tokio::sync::watch::channel(false);
    // It holds each link up in the middle of a preparation.
    tokio::spawn(bb_net::ConnectionLimiter::default().run(listener, move |client, _| {
        let (middlebox, mut released) = (middlebox.clone(), released.clone());
        async move {
            let (mut from_box, mut to_box) =
                TcpStream::connect(middlebox).await.unwrap().into_split();
            let (mut from_client, mut to_client) = client.into_split();
            tokio::spawn(async move { tokio::io::copy(&mut from_box, &mut to_client).await });
            _ = tokio::io::copy(&mut (&mut from_client).take(50_000), &mut to_box).await;
            _ = released.wait_for(|&is_released| is_released).await;
            _ = tokio::io::copy(&mut from_client, &mut to_box).await;
        }
    }));
    let fixture = Fixture::new(network).await;
    let request = "GET /whole HTTP/1.1\r\nAccept: text/html\r\nConnection: close\r\n\r\n";
    let page = fixture.send(request).await.unwrap();
    assert!(page.starts_with("HTTP/1.1 503"), "{page}");
    assert!(page.contains("refresh: 1"), "{page}");
    assert!(page.contains("% of"), "{page}");

    release.send_replace(true);
    let metrics = &lab.inspector.logs.metrics;
    wait_until(|| metrics.to_text().contains("preparations_total 1")).await;
    assert_reply(fixture.send(request).await, 200, "the start");
}
