//! Many connections through a middlebox that has the least memory for them.

use std::io;
use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use bb_harness::{KEYWORD, Lab, MODES, RULES, sample_text, wait_until};
use bb_https::limits::{MAX_OVERDRAFT, MIN_CONNECTION_MEMORY, WINDOW};
use bb_https::{Dialled, Generation, Network};
use blindbox::{Error, Mode, Stream, Target, Transport};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::watch;
use tokio::task::JoinSet;

/// Unlike sockets, pipes hold almost nothing themselves.
const PIPE_LEN: usize = 8 * 1024;

/// The port whose server reads nothing until it is told to.
const STALLED: u16 = 8443;

/// A middlebox, and servers that echo.
struct Echoes {
    lab: Lab,
    mode: Mode,
    is_released: watch::Sender<bool>,
}

impl Echoes {
    fn new(lab: Lab, mode: Mode) -> Arc<Self> {
        lab.middlebox.set_connection_memory(MIN_CONNECTION_MEMORY);
        Arc::new(Self { lab, mode, is_released: watch::Sender::new(false) })
    }

    async fn connect(self: &Arc<Self>, client: u8, port: u16) -> Stream {
        let ((near, far), own) = (tokio::io::duplex(PIPE_LEN), self.clone());
        let address = IpAddr::from([10, 0, 0, client]);
        tokio::spawn(async move { own.lab.middlebox.serve(far, address, own.clone()).await });
        let target = Target::new("localhost", port).unwrap();
        self.lab.client.connect_over(near, target, "localhost").await.unwrap()
    }
}

impl Network for Echoes {
    fn mode(&self, _: &Target) -> Mode {
        self.mode
    }

    async fn dial(&self, target: &Target, mode: Mode, _: Generation) -> Result<Dialled, Error> {
        let (near, far) = tokio::io::duplex(PIPE_LEN);
        let server = self.lab.server.clone();
        let plain = tokio_rustls::TlsAcceptor::from(Arc::new(self.lab.site.server.clone()));
        let (mut release, stalls) = (self.is_released.subscribe(), target.port() == STALLED);
        tokio::spawn(async move {
            let stream: Box<dyn Transport> = match mode {
                Mode::Paired => Box::new(server.accept(far).await.unwrap()),
                _ => Box::new(plain.accept(far).await.unwrap()),
            };
            release.wait_for(|&is_released| is_released || !stalls).await.unwrap();
            let (mut input, mut output) = tokio::io::split(stream);
            if tokio::io::copy(&mut input, &mut output).await.is_ok() {
                _ = output.shutdown().await;
            }
        });
        self.lab.middlebox.attach(near, mode, self.lab.judge()).await
    }
}

/// Writes and reads at once, and says whether the same text came back.
async fn is_echoed(stream: Stream, text: Arc<Vec<u8>>) -> io::Result<bool> {
    let (mut input, mut output) = tokio::io::split(stream);
    let mut echoed = Vec::new();
    let write = async {
        output.write_all(&text).await?;
        output.shutdown().await
    };
    tokio::try_join!(write, input.read_to_end(&mut echoed))?;
    Ok(echoed == *text)
}

#[tokio::test(flavor = "multi_thread")]
async fn uploads_to_a_stalled_server_wait_within_the_budget_and_leave_room_for_another_client() {
    const UPLOADS: usize = 40;
    // With only public rules there are no tags, so the middlebox must hold all that it has received.
    let (mut lab, received) = (Lab::public(RULES, ""), Arc::new(AtomicUsize::new(0)));
    let counted = received.clone();
    let count = move |bytes: &[u8]| _ = counted.fetch_add(bytes.len(), Ordering::Relaxed);
    lab.middlebox = lab.middlebox.danger_record_input(count);
    let (echoes, text) = (Echoes::new(lab, Mode::Solo), Arc::new(sample_text(2 * WINDOW)));
    let mut uploads = JoinSet::new();
    for _ in 0..UPLOADS {
        uploads.spawn(is_echoed(echoes.connect(1, STALLED).await, text.clone()));
    }
    wait_until(|| received.load(Ordering::Relaxed) > WINDOW).await;

    assert!(is_echoed(echoes.connect(2, 443).await, text.clone()).await.unwrap());
    // Any upload that could go on has this long to do so.
    tokio::time::sleep(Duration::from_millis(500)).await;
    let held = received.load(Ordering::Relaxed) - 2 * text.len();
    assert!(
        held < MIN_CONNECTION_MEMORY - MAX_OVERDRAFT && uploads.try_join_next().is_none(),
        "{held}"
    );

    echoes.is_released.send_replace(true);
    assert!(uploads.join_all().await.into_iter().all(|echoed| echoed.unwrap()));
    wait_until(|| echoes.lab.middlebox.connection_memory_used() == 0).await;
}

/// The near misses make the middlebox hold batches for answers, which come behind later batches.
#[tokio::test(flavor = "multi_thread")]
async fn with_asks_in_both_directions_harmless_text_passes_and_a_match_is_blocked() {
    let rules =
        format!(r#"drop tcp any any -> any any (content:"{KEYWORD}"; content:"zq-xj"; sid:1;)"#);
    let parts = sample_text(WINDOW / 2);
    let harmless = parts.chunks(20_000).flat_map(|part| [part, KEYWORD.as_bytes()].concat());
    let harmless = Arc::new(Vec::from_iter(harmless));
    let attack = Arc::new([&harmless[..], b"zq-xj"].concat());
    for mode in MODES {
        let echoes = Echoes::new(Lab::screened(&rules, blindbox::Privacy::ExactMatch), mode);
        let mut exchanges = JoinSet::new();
        let mut streams = Vec::new();
        for nth in 0..24 {
            streams.push(echoes.connect(nth % 3, 443).await);
        }
        let blocked = tokio::spawn(is_echoed(streams.remove(0), attack.clone()));
        exchanges.extend(streams.into_iter().map(|stream| is_echoed(stream, harmless.clone())));
        assert!(exchanges.join_all().await.into_iter().all(|echoed| echoed.unwrap()));
        let error = blocked.await.unwrap().unwrap_err();
        assert!(matches!(Error::find(&error), Some(Error::Blocked(_))), "{error}");
    }
}
