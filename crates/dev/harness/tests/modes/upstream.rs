//! A gateway that reaches its servers through an HTTP proxy.

use bb_gateway::{Policy, Resolver, UpstreamProxy};
use bb_https::{Mode, Reason};
use parking_lot::Mutex;

use super::*;

const OPEN: &str = "HTTP/1.1 100 Continue\r\n\r\nHTTP/1.0 200 Connection established\r\n\r\n";
const REQUEST: &str = "GET / HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n";

/// A proxy that gives one answer. If that is [`OPEN`], it leads to the port on loopback, whatever the host.
struct Mock {
    address: SocketAddr,
    heads: Arc<Mutex<Vec<String>>>,
}

impl Mock {
    async fn start(answer: &str) -> Self {
        let heads = Arc::<Mutex<Vec<String>>>::default();
        let shared = (heads.clone(), answer.to_owned());
        let address = serve_tcp(move |mut client| {
            let (heads, answer) = shared.clone();
            async move {
                let head = read_head(&mut client).await;
                heads.lock().push(head.clone());
                _ = client.write_all(answer.as_bytes()).await;
                if answer == OPEN {
                    let port = head.split(' ').nth(1).unwrap().rsplit(':').next().unwrap();
                    let mut server = TcpStream::connect(format!("127.0.0.1:{port}")).await.unwrap();
                    _ = tokio::io::copy_bidirectional(&mut client, &mut server).await;
                }
            }
        });
        Self { address: address.await, heads }
    }

    fn proxy(&self, resolver: Resolver) -> UpstreamProxy {
        UpstreamProxy::new(self.address.into(), resolver)
    }

    fn take_heads(&self) -> Vec<String> {
        std::mem::take(&mut self.heads.lock())
    }
}

impl Rig {
    fn set_upstream(&self, classifier: &str, policy: Policy, proxy: UpstreamProxy) {
        let deployment = self.deployment(classifier).with_policy(policy);
        self.network.gateway.replace(deployment.with_upstream_proxy(Some(proxy)));
    }

    /// Asks the gateway, as a proxy, for an `http://` address.
    async fn get_plain(&self, host: &str) -> io::Result<String> {
        let socket = TcpStream::connect(&self.network.middlebox).await?;
        round_trip(socket, &format!("GET http://{host}/ HTTP/1.1\r\nHost: {host}\r\n\r\n")).await
    }
}

#[tokio::test]
async fn links_go_through_it_to_the_checked_address_with_the_credentials() {
    let (lab, mock) = (Lab::default(), Mock::start(OPEN).await);
    for mode in [Mode::Solo, Mode::Paired, Mode::Cleartext] {
        let network = Loopback::start(&lab, mode, web).await;
        let policy = network.gateway.deployment().settings().policy.clone();
        let proxy = mock.proxy(Resolver::Auto).with_credentials("Aladdin", "open sesame");
        let deployment = lab.deployment().with_policy(policy).with_upstream_proxy(Some(proxy));
        network.gateway.replace(deployment);
        let stream = match mode {
            Mode::Cleartext => network.connect_cleartext().await,
            _ => network.connect().await,
        };
        let reply = round_trip(stream.unwrap(), REQUEST).await.unwrap();
        assert!(reply.starts_with("HTTP/1.1 200") && !reply.contains("Basic"), "{reply}");
        let [head] = &mock.take_heads()[..] else { panic!("{mode} made no tunnel, or several") };
        assert!(head.contains("Proxy-Authorization: Basic QWxhZGRpbjpvcGVuIHNlc2FtZQ==\r\n"));
        assert!(!head.contains("localhost"), "{head}");
    }
}

#[tokio::test]
async fn a_split_sites_further_connections_go_through_it_and_exceptions_do_not() {
    let (rig, mock) = (Rig::new().await, Mock::start(OPEN).await);
    let service = serve_tcp(async |mut socket| {
        let is_options = read_head(&mut socket).await.starts_with("OPTIONS");
        let status = if is_options { "200 OK\r\nMethods: REQMOD" } else { "204 No Content" };
        _ = socket.write_all(format!("ICAP/1.0 {status}\r\n\r\n").as_bytes()).await;
        _ = socket.read_to_end(&mut Vec::new()).await;
    });
    let classifier = format!("function f icap icap://{}/\nchain c f\nsplit chain=c", service.await);
    // The site closes its connection after each response.
    let requests = "GET / HTTP/1.1\r\n\r\nGET / HTTP/1.1\r\nConnection: close\r\n\r\n";
    for (exceptions, tunnels) in [("other.test", 2), ("localhost", 0), ("127.0.0.0/8 ::1", 0)] {
        let exceptions = exceptions.split(' ').map(|text| text.parse().unwrap()).collect();
        let proxy = mock.proxy(Resolver::Auto).with_exceptions(exceptions);
        rig.set_upstream(&classifier, Policy::default(), proxy);
        assert_eq!(rig.send(requests).await.unwrap().matches("HTTP/1.1 200").count(), 2);
        assert_eq!(mock.take_heads().len(), tunnels);
    }
}

#[tokio::test]
async fn a_name_is_left_to_it_only_if_the_policy_needs_no_address() {
    let (rig, mock) = (Rig::new().await, Mock::start("HTTP/1.1 403 No\r\n\r\n").await);
    rig.set_upstream("metadata", Policy::default(), mock.proxy(Resolver::Proxy));
    assert_reply(rig.get_plain("outside.test:81").await, 502, "forbids");
    assert!(mock.take_heads()[0].starts_with("CONNECT outside.test:81 HTTP/1.1\r\n"));

    let mut narrow = Policy::default();
    narrow.destinations = vec!["inside.test".parse().unwrap()];
    let own_listener = rig.network.middlebox.replace("127.0.0.1", "localhost");
    for (classifier, policy, host) in [
        ("metadata", narrow, "outside.test"),
        ("metadata", Policy::default(), &rig.network.middlebox),
        ("block server=127.0.0.0/8,::1\nmetadata", Policy::default(), &own_listener),
        ("block server=127.0.0.0/8,::1\nmetadata", Policy::default(), &rig.target()),
    ] {
        rig.set_upstream(classifier, policy, mock.proxy(Resolver::Proxy));
        let reply = rig.get_plain(host).await.unwrap_or_default();
        assert!(reply.is_empty() || reply.starts_with("HTTP/1.1 403"), "{reply}");
        assert!(mock.take_heads().is_empty(), "{host}");
    }
}

#[tokio::test]
async fn each_failure_names_its_cause_and_nothing_goes_directly() {
    let rig = Rig::new().await;
    let endless = format!("HTTP/1.1 200 OK\r\nLong: {}\r\n\r\n", "x".repeat(20_000));
    for (answer, reason) in [
        ("HTTP/1.1 407 Who\r\n\r\n", Reason::UpstreamCredentials),
        ("HTTP/1.1 403 No\r\n\r\n", Reason::UpstreamRefused),
        ("SSH-2.0-other\r\n\r\n", Reason::UpstreamUnreachable),
        (&endless, Reason::UpstreamUnreachable),
        ("", Reason::UpstreamUnreachable),
    ] {
        let proxy = Mock::start(answer).await.proxy(Resolver::Auto);
        rig.set_upstream("blind via=link\nsplit", Policy::default(), proxy);
        assert_eq!(rig.network.connect().await.unwrap_err().reason(), reason);
        assert_reply(rig.get("/").await, 502, &reason.to_string());
        assert_reply(rig.get_plain(&rig.target()).await, 502, &reason.to_string());
        rig.assert_logged(&[&format!("ended.{}", reason.name())]);
    }
    let proxy = Mock::start("HTTP/1.1 403 No\r\n\r\n").await.proxy(Resolver::Proxy);
    rig.set_upstream("metadata", Policy::default(), proxy);
    assert_reply(rig.get_plain("outside.test").await, 502, "all tunnels to port 80");
}
