//! The library as its users meet it: tokio streams over real links.

use std::io;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use bb_harness::{FLOW, Lab, Loopback, MODES, RULES, listen, sample_text, wait_until};
use bb_https::{Dialled, Network};
use blindbox::{
    DirStore, Error, MemoryStore, Mode, Preparations, Reason, Store, StoreKey, Target, Timestamp,
    Transport,
};
use parking_lot::Mutex;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

fn lab() -> Lab {
    Lab::classic(RULES)
}

async fn echo(stream: impl Transport) {
    let (mut input, mut output) = tokio::io::split(stream);
    if tokio::io::copy(&mut input, &mut output).await.is_ok() {
        _ = output.shutdown().await;
    }
}

/// Writes and reads at once, then shuts down and reads to the end.
async fn exchange(stream: impl Transport, text: &[u8]) -> io::Result<Vec<u8>> {
    let (mut input, mut output) = tokio::io::split(stream);
    let mut echoed = Vec::new();
    let write = async {
        output.write_all(text).await?;
        output.shutdown().await
    };
    tokio::try_join!(write, input.read_to_end(&mut echoed))?;
    Ok(echoed)
}

#[tokio::test(flavor = "multi_thread")]
async fn several_windows_of_data_cross_in_full_duplex() {
    let text = sample_text(5_000_000);
    for mode in MODES {
        let stream = Loopback::start(&lab(), mode, echo).await.connect().await.unwrap();
        assert_eq!(stream.details().mode, mode);
        assert!(exchange(stream, &text).await.unwrap() == text);
    }
}

#[tokio::test]
async fn links_with_tiny_buffers_work() {
    struct Pipes(Lab, Mode, usize);
    impl Network for Pipes {
        fn mode(&self, _: &Target) -> Mode {
            self.1
        }

        async fn dial(
            &self,
            _: &Target,
            mode: Mode,
            _: bb_https::Generation,
        ) -> Result<Dialled, Error> {
            let (near, far) = tokio::io::duplex(self.2);
            let server = self.0.server.clone();
            let plain = tokio_rustls::TlsAcceptor::from(Arc::new(self.0.site.server.clone()));
            tokio::spawn(async move {
                match mode {
                    Mode::Paired => echo(server.accept(far).await.unwrap()).await,
                    _ => echo(plain.accept(far).await.unwrap()).await,
                }
            });
            self.0.middlebox.attach(near, mode, self.0.judge()).await
        }
    }

    for mode in MODES {
        let network = Arc::new(Pipes(lab(), mode, 7));
        // The first prepares, which would take long at a few bytes a time. Under 6 bytes, the
        // handshake of rustls itself stalls.
        for (buffer_len, text_len) in [(4096, 0), (61, 40_000), (7, 300)] {
            let ((near, far), serving) = (tokio::io::duplex(buffer_len), network.clone());
            tokio::spawn(async move {
                serving.0.middlebox.serve(far, FLOW.client.ip(), serving.clone()).await
            });
            let target = "localhost:443".parse().unwrap();
            let stream = network.0.client.connect_over(near, target, "localhost").await;
            let text = sample_text(text_len);
            assert!(exchange(stream.unwrap(), &text).await.unwrap() == text);
        }
    }
}

#[tokio::test]
async fn a_block_is_a_typed_error_that_names_the_logs_flow() {
    for mode in MODES {
        let lab = lab();
        let stream = Loopback::start(&lab, mode, echo).await.connect().await.unwrap();
        let monitor = stream.monitor();
        let error = exchange(stream, b"a forbidden-word").await.unwrap_err();
        let Some(Error::Blocked(block)) = Error::find(&error) else { panic!("{error}") };
        assert_eq!(error.kind(), io::ErrorKind::PermissionDenied);
        assert_eq!(lab.events.take()[0]["flow_id"], block.reference);
        assert!(matches!(monitor.error(), Some(Error::Blocked(_))));
    }
}

#[tokio::test]
async fn a_reply_survives_its_servers_leaving_but_ends_cleanly_only_after_a_shutdown() {
    for (mode, shuts_down) in MODES.into_iter().flat_map(|mode| [(mode, true), (mode, false)]) {
        let reply = move |mut stream: Box<dyn Transport>| async move {
            stream.write_all(&sample_text(200_000)).await.unwrap();
            if shuts_down { stream.shutdown().await } else { stream.flush().await }.unwrap();
        };
        let mut stream = Loopback::start(&lab(), mode, reply).await.connect().await.unwrap();
        let mut received = Vec::new();
        assert_eq!(stream.read_to_end(&mut received).await.is_ok(), shuts_down);
        assert!(received == sample_text(200_000));
        assert!(!shuts_down || stream.shutdown().await.is_ok());
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn concurrent_connections_share_one_preparation_which_reports_progress() {
    for mode in MODES {
        let (mut lab, reports) = (lab(), Arc::new(Mutex::new(Vec::new())));
        let noted = reports.clone();
        lab.client = lab.client.on_progress(move |progress| noted.lock().push(progress));
        let network = Arc::new(Loopback::start(&lab, mode, echo).await);
        let connect = |network: Arc<Loopback>| async move {
            network.connect().await.unwrap().details().prepared
        };
        let connections: tokio::task::JoinSet<_> =
            (0..12).map(|_| connect(network.clone())).collect();
        assert_eq!(connections.join_all().await.iter().filter(|&&prepared| prepared).count(), 1);

        let reports = reports.lock();
        assert!(reports.len() > 2 && reports.is_sorted_by_key(|progress| progress.done));
        assert_eq!((reports[0].done, reports[reports.len() - 1].done), (0, reports[0].total));
    }
}

/// The runtime has one thread. If preparing ran on it, the task that lets it go on never would.
#[tokio::test]
async fn preparing_does_not_block_the_runtime() {
    let (mut lab, runtime) = (lab(), tokio::runtime::Handle::current());
    lab.client = lab.client.on_progress(move |_| {
        let (sender, receiver) = mpsc::channel();
        runtime.spawn(async move { sender.send(()) });
        receiver.recv_timeout(Duration::from_secs(20)).expect("the runtime is blocked");
    });
    assert!(
        Loopback::start(&lab, Mode::Solo, echo).await.connect().await.unwrap().details().prepared
    );
}

#[tokio::test]
async fn a_caller_may_bring_its_own_store() {
    #[derive(Default)]
    struct Counting(MemoryStore, AtomicUsize);
    impl Store for Counting {
        fn get(&self, key: &StoreKey) -> io::Result<Option<Vec<u8>>> {
            self.0.get(key)
        }
        fn put(&self, key: &StoreKey, value: &[u8], expires: Timestamp) -> io::Result<()> {
            self.1.fetch_add(1, Ordering::Relaxed);
            self.0.put(key, value, expires)
        }
        fn remove(&self, key: &StoreKey) -> io::Result<()> {
            self.0.remove(key)
        }
        fn erase_expired(&self, now: Timestamp) -> io::Result<()> {
            self.0.erase_expired(now)
        }
    }

    let mut network = Loopback::start(&lab(), Mode::Solo, echo).await;
    let store = Arc::new(Counting::default());
    for is_first in [true, false] {
        let preparations = Preparations::new(store.clone(), Preparations::DEFAULT_LIFETIME);
        network.client = network.client.with_preparations(preparations);
        assert_eq!(network.connect().await.unwrap().details().prepared, is_first);
    }
    // The rules' version, and the preparation.
    assert_eq!(store.1.load(Ordering::Relaxed), 2);
}

#[tokio::test]
async fn an_expired_preparation_is_erased_with_no_further_connection() {
    let (mut lab, dir) = (lab(), tempfile::tempdir().unwrap());
    let store = DirStore::open(dir.path()).unwrap();
    lab.middlebox =
        lab.middlebox.with_preparations(Preparations::new(store, Duration::from_secs(4)));
    Loopback::start(&lab, Mode::Solo, echo).await.connect().await.unwrap();
    let files = || std::fs::read_dir(dir.path()).unwrap().count();
    assert_eq!(files(), 1);
    wait_until(|| files() == 0).await;
}

#[tokio::test]
async fn each_failure_to_connect_names_its_cause() {
    let lab = lab();
    let solo = Loopback::start(&lab, Mode::Solo, echo).await;
    let paired = Loopback::start(&lab, Mode::Paired, echo).await;
    let closed = listen().await.1;
    let own_port = solo.middlebox.parse::<Target>().unwrap().port();
    let fail = async |middlebox: &str, host, port| {
        lab.client.connect(middlebox, host, port).await.unwrap_err()
    };

    let error = fail(&closed.to_string(), "localhost", solo.port).await;
    assert!(error.to_string().contains("`bb-mbox run`"));
    let error = fail(&format!("127.0.0.1:{}", solo.port), "localhost", 1).await;
    assert!(matches!(error, Error::NoLink(_)));
    for (middlebox, host, port, reason) in [
        (&solo.middlebox, "localhost", closed.port(), Reason::ServerUnreachable),
        (&solo.middlebox, "127.0.0.1", own_port, Reason::DestinationRefused),
        (&paired.middlebox, "localhost", solo.port, Reason::ServerHasNoLink),
    ] {
        assert_eq!(fail(middlebox, host, port).await.reason(), reason);
    }
    // A paired server accepts only over a link.
    let error = fail(&solo.middlebox, "localhost", paired.port).await;
    assert!(matches!(error, Error::Tls(_) | Error::Cut));
}

#[tokio::test]
async fn a_spare_link_is_used_and_one_that_has_died_is_replaced() {
    let mut network = Loopback::start(&lab(), Mode::Solo, echo).await;
    let (listener, address) = listen().await;
    let middlebox = std::mem::replace(&mut network.middlebox, address.to_string());
    network.client = network.client.with_spare_link();
    // Each link goes through here, so that the test can watch it and cut it.
    let (report, mut links) = tokio::sync::mpsc::unbounded_channel();
    tokio::spawn(async move {
        loop {
            let (mut near, _) = listener.accept().await.unwrap();
            let mut far = tokio::net::TcpStream::connect(&middlebox).await.unwrap();
            let relay = async move { tokio::io::copy_bidirectional(&mut near, &mut far).await };
            report.send(tokio::spawn(relay)).unwrap();
        }
    });
    let works = async || exchange(network.connect().await.unwrap(), b"hi").await.unwrap() == b"hi";
    let mut next_link = async || {
        let link = tokio::time::timeout(Duration::from_secs(20), links.recv()).await;
        tokio::time::sleep(Duration::from_millis(500)).await;
        link.expect("no link was opened")
    };

    assert!(works().await);
    let (_first, spare) = (next_link().await, next_link().await.unwrap());
    assert!(!spare.is_finished() && works().await);
    let carried = tokio::time::timeout(Duration::from_secs(10), spare).await;
    assert!(carried.is_ok(), "the second connection did not take the spare link");

    next_link().await.unwrap().abort();
    assert!(works().await);
}
