//! The untrusted half of a client's attested tunnel. It holds no key.
//!
//! Three threads move packets between the TUN device, the trusted half and the gateway's UDP port.
//! Async tasks relay the gateway's attestation challenges, and download configurations for the trusted
//! half.

#![cfg(target_os = "linux")]

use std::convert::Infallible;
use std::io::{self, Read, Write};
use std::net::{IpAddr, Ipv6Addr, SocketAddr};
use std::os::unix::net::UnixStream;
use std::sync::{Arc, OnceLock};

use bb_address::Target;
use bb_files::frames;
use bb_manifest::{Middlebox, PublicKey, Timestamp};
use bb_net::channel;
use bytes::Bytes;
use http_body_util::{BodyExt, Empty, Limited};
use hyper::header::HOST;
use hyper::{Request, Uri};
use parking_lot::Mutex;
use rustls::ClientConfig;
use tokio::sync::mpsc::{self, Receiver, Sender};
use tokio::time::{sleep, timeout};

use bb_tun::{Batch, Device};
use bb_tunnel::limits;
use bb_tunnel::wire::{self, Admission, Frame};

/// The settings of a client's tunnel.
pub struct Settings {
    /// The gateway's address, for both UDP and TCP.
    pub gateway: SocketAddr,
    /// The public key that the gateway must authenticate with.
    pub key: PublicKey<Middlebox>,
    /// The TUN device's name.
    pub interface: String,
    /// The TLS settings for downloading the configuration over HTTPS.
    pub tls: ClientConfig,
}

struct Shared {
    trusted: Mutex<UnixStream>,
    socket: std::net::UdpSocket,
    device: OnceLock<Device>,
}

/// Moves packets for the trusted half at the far end of `trusted`, until something fails. When first
/// admitted, it opens the TUN device and gives its addresses to `on_admitted`, which may drop root.
pub async fn run(
    settings: Settings,
    trusted: UnixStream,
    on_admitted: impl FnOnce(&[IpAddr]) -> io::Result<()>,
) -> io::Result<Infallible> {
    let any: IpAddr =
        if settings.gateway.is_ipv4() { [0; 4].into() } else { Ipv6Addr::UNSPECIFIED.into() };
    let shared = Arc::new(Shared {
        trusted: trusted.try_clone()?.into(),
        socket: bb_tun::bind((any, 0).into())?,
        device: OnceLock::new(),
    });
    let (answers, mut admissions) = mpsc::channel(4);
    let (fetch_sender, fetch_urls) = mpsc::channel(1);
    let (failures, mut failure) = mpsc::channel(4);
    let gateway = settings.gateway;
    let spawn = |work: Box<dyn FnOnce(&Shared) -> io::Error + Send>| {
        let (shared, failures) = (shared.clone(), failures.clone());
        std::thread::spawn(move || failures.blocking_send(work(&shared)));
    };
    spawn(Box::new(move |shared| {
        let Err(_) = shared.read_trusted(trusted, gateway, &answers, &fetch_sender);
        io::Error::other("the trusted half has ended")
    }));
    spawn(Box::new(move |shared| shared.read_gateway(gateway)));
    let mut on_admitted = Some(on_admitted);
    let mut admitted = |addresses: &[IpAddr]| {
        let Some(on_admitted) = on_admitted.take() else { return Ok(()) };
        let networks = Vec::from_iter(addresses.iter().map(|&own| own.into()));
        _ = shared.device.set(Device::open(limits::MTU, &settings.interface, &networks)?);
        on_admitted(addresses).map(|()| spawn(Box::new(Shared::read_device)))
    };
    let admitting = async {
        let hello = wire::encode(&admissions.recv().await.ok_or(io::ErrorKind::BrokenPipe)?);
        let mut last = None;
        loop {
            let admission = shared.stay_admitted(&settings, &hello, &mut admissions, &mut admitted);
            let cause = admission.await?.to_string();
            if last.replace(cause.clone()).as_ref() != Some(&cause) {
                tracing::warn!(
                    "the gateway does not admit this client: {}; it is tried again",
                    cause.escape_debug()
                );
            }
            sleep(2 * limits::PING_PERIOD).await;
        }
    };
    tokio::select! {
        biased;
        Some(error) = failure.recv() => Err(error),
        failed = admitting => failed,
        failed = shared.keep_fetching(fetch_urls, &settings.tls) => failed,
    }
}

impl Shared {
    fn send_to_trusted(&self, frame: &Frame) -> io::Result<()> {
        frames::write(&*self.trusted.lock(), frame)
    }

    fn read_trusted(
        &self,
        mut trusted: UnixStream,
        gateway: SocketAddr,
        answers: &Sender<Admission>,
        fetch_sender: &Sender<String>,
    ) -> io::Result<Infallible> {
        let mut input = frames::Reader::new(limits::MAX_ADMISSION_LEN);
        let mut batch = Batch::default();
        loop {
            input.fill(|chunk| trusted.read(chunk))?;
            while let Some(frame) = input.next_value()? {
                match (frame, self.device.get()) {
                    (Frame::Packet(packet), Some(device)) => batch.push(&packet, device),
                    (Frame::Datagram(datagram), _) => _ = self.socket.send_to(&datagram, gateway),
                    (Frame::Admission(message), _) => _ = answers.try_send(message),
                    (Frame::Fetch(url), _) => _ = fetch_sender.try_send(url),
                    _ => {}
                }
            }
            if let Some(device) = self.device.get() {
                batch.flush(device);
            }
        }
    }

    fn read_gateway(&self, gateway: SocketAddr) -> io::Error {
        let (mut buffer, mut bytes) = (vec![0; limits::MAX_DATAGRAM_LEN], Vec::new());
        loop {
            bytes.clear();
            bb_tun::receive(&self.socket, &mut buffer, |datagram, sender| {
                if sender == gateway {
                    frames::push(&mut bytes, &Frame::Datagram(datagram.into()));
                }
            });
            if let Err(error) = self.trusted.lock().write_all(&bytes) {
                return error;
            }
        }
    }

    fn read_device(&self) -> io::Error {
        let (Some(device), mut bytes) = (self.device.get(), Vec::new()) else {
            return io::ErrorKind::NotFound.into();
        };
        device.read(|packets| {
            bytes.clear();
            packets.for_each(|packet| frames::push(&mut bytes, &Frame::Packet(packet.into())));
            self.trusted.lock().write_all(&bytes)
        })
    }

    /// Answers the gateway's challenges. Returns why the channel ended, and fails only on a local
    /// error.
    async fn stay_admitted(
        &self,
        settings: &Settings,
        hello: &[u8],
        answers: &mut Receiver<Admission>,
        admitted: &mut impl FnMut(&[IpAddr]) -> io::Result<()>,
    ) -> io::Result<io::Error> {
        let mut outcome = Ok(());
        let Err::<Infallible, _>(end) = async {
            settings.key.check_date(Timestamp::now()).map_err(io::Error::other)?;
            let (stream, key) = channel::connect(&settings.gateway.to_string(), wire::ALPN).await?;
            if key != settings.key {
                return Err(io::Error::other("it has another key than middlebox.pub"));
            }
            let mut stream = channel::framed(stream, limits::MAX_ADMISSION_LEN);
            channel::send(stream.get_mut(), hello).await?;
            loop {
                match wire::decode(&channel::receive(&mut stream).await?) {
                    Some(Admission::Refused(cause)) => return Err(io::Error::other(cause)),
                    Some(Admission::Admitted(key, addresses)) => {
                        let message = Frame::Admission(Admission::Admitted(key, addresses.clone()));
                        outcome =
                            admitted(&addresses).and_then(|()| self.send_to_trusted(&message));
                        outcome.as_ref().map_err(io::Error::kind)?;
                    }
                    Some(challenge) => {
                        while answers.try_recv().is_ok() {}
                        self.send_to_trusted(&Frame::Admission(challenge))?;
                        match timeout(limits::CLIENT_TIMEOUT, answers.recv())
                            .await?
                            .ok_or(io::ErrorKind::BrokenPipe)?
                        {
                            Admission::Refused(cause) => return Err(io::Error::other(cause)),
                            quote => channel::send(stream.get_mut(), &wire::encode(&quote)).await?,
                        }
                    }
                    None => {
                        let cause = "it does not speak this version of the protocol";
                        return Err(io::Error::other(cause));
                    }
                }
            }
        }
        .await;
        outcome.map(|()| end)
    }

    async fn keep_fetching(
        &self,
        mut fetch_urls: Receiver<String>,
        tls: &ClientConfig,
    ) -> io::Result<Infallible> {
        loop {
            let url = fetch_urls.recv().await.ok_or(io::ErrorKind::BrokenPipe)?;
            match timeout(10 * limits::CLIENT_TIMEOUT, fetch(&url, tls))
                .await
                .unwrap_or_else(|late| Err(late.into()))
            {
                Ok(bytes) => self.send_to_trusted(&Frame::Fetched(bytes))?,
                Err(cause) => {
                    // The URL's user, password and query may be secret.
                    let place = url.split('?').next().and_then(|start| start.rsplit('@').next());
                    tracing::warn!("cannot fetch {:?}: {cause}", place.unwrap_or_default());
                }
            }
            while fetch_urls.try_recv().is_ok() {}
        }
    }
}

async fn fetch(
    url: &str,
    tls: &ClientConfig,
) -> Result<Vec<u8>, Box<dyn std::error::Error + Send + Sync>> {
    let url: Uri = url.parse()?;
    let is_tls = url.scheme_str() == Some("https");
    let authority = url.authority().ok_or("it names no host")?;
    let target =
        Target::new(authority.host(), url.port_u16().unwrap_or(if is_tls { 443 } else { 80 }))?;
    let socket = bb_net::dial(&target.to_string()).await?;
    let tls = tokio_rustls::TlsConnector::from(Arc::new(tls.clone()));
    let io: Box<dyn bb_net::Transport> = if is_tls {
        let name = target.host().to_owned().try_into()?;
        Box::new(tls.with_alpn(Vec::new()).connect(name, socket).await?)
    } else {
        Box::new(socket)
    };
    let (mut sender, connection) =
        hyper::client::conn::http1::handshake(hyper_util::rt::TokioIo::new(io)).await?;
    tokio::spawn(connection);
    let request = Request::get(url.path_and_query().map_or("/", |path| path.as_str()))
        .header(HOST, authority.as_str());
    let response = sender
        .send_request(request.header("cache-control", "no-cache").body(Empty::<Bytes>::new())?)
        .await?;
    if !response.status().is_success() {
        return Err(format!("its server answers {}", response.status()).into());
    }
    let body = Limited::new(response.into_body(), limits::MAX_PUBLICATION_LEN);
    Ok(body.collect().await?.to_bytes().into())
}
