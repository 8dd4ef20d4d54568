//! Copies events to syslog. A collector that is slow or down loses events there, and holds up no traffic.

use std::io::{self, Write};
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpStream, ToSocketAddrs, UdpSocket};
use std::path::PathBuf;
use std::str::FromStr;
use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, SystemTime};

use bb_address::Target;
use bb_inspector::Metrics;

const DEFAULT_PORT: u16 = 514;

/// The facility `local5` and the severity `info`, as Suricata has by default.
const PRIORITY: u8 = 21 * 8 + 6;

/// The events that wait for the collector.
const QUEUE_LEN: usize = 10_000;

const TIMEOUT: Duration = Duration::from_secs(5);
const RETRY_DELAY: Duration = Duration::from_secs(1);

/// Where events go.
#[derive(Clone, Debug, PartialEq)]
pub enum Syslog {
    Udp(Target),
    Tcp(Target),
    Socket(PathBuf),
}

/// Sends one message.
type Sender = Box<dyn FnMut(&[u8]) -> io::Result<()>>;

impl FromStr for Syslog {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let target =
            |text: &str| text.parse().ok().or_else(|| Target::new(text, DEFAULT_PORT).ok());
        match text.split_once("://") {
            Some(("udp", address)) => target(address).map(Self::Udp),
            Some(("tcp", address)) => target(address).map(Self::Tcp),
            None if text.starts_with('/') => Some(Self::Socket(text.into())),
            _ => None,
        }
        .ok_or("write it like udp://logs.example.com:514, tcp://logs.example.com or /dev/log")
    }
}

impl Syslog {
    /// The collector's addresses. A client that reached them could forge events.
    pub fn addresses(&self) -> Vec<SocketAddr> {
        match self {
            Self::Udp(target) | Self::Tcp(target) => {
                (target.host(), target.port()).to_socket_addrs().into_iter().flatten().collect()
            }
            Self::Socket(_) => Vec::new(),
        }
    }

    /// Starts a thread that sends, and returns the function that gives it an event.
    pub fn start(self, metrics: Metrics) -> impl Fn(&[u8]) + Send + Sync {
        let (queue, waiting) = mpsc::sync_channel(QUEUE_LEN);
        let (is_local, counted) = (matches!(self, Self::Socket(_)), metrics.clone());
        std::thread::spawn(move || self.send_all(waiting, &counted));
        move |event| {
            // The local socket takes the BSD form, and a collector RFC 5424's.
            let header = match is_local {
                true => format!("<{PRIORITY}>bb-mbox: "),
                false => format!(
                    "<{PRIORITY}>1 {} - bb-mbox - - - ",
                    humantime::format_rfc3339_millis(SystemTime::now())
                ),
            };
            if queue.try_send([header.as_bytes(), event].concat()).is_err() {
                metrics.count_syslog_loss();
            }
        }
    }

    fn send_all(&self, messages: Receiver<Vec<u8>>, metrics: &Metrics) {
        let (mut sender, mut has_failed) = (None, false);
        for message in messages {
            let mut send = |mut own: Sender| own(&message).map(|()| own);
            // A connection that was made earlier may have been closed since, so that failure costs no event.
            let mut outcome =
                sender.take().map_or(Err(io::ErrorKind::NotConnected.into()), &mut send);
            while outcome.is_err() {
                match self.connect() {
                    Ok(connected) => {
                        outcome = send(connected);
                        break;
                    }
                    Err(error) if !std::mem::replace(&mut has_failed, true) => {
                        tracing::warn!(
                            "cannot reach syslog: {error}; up to {QUEUE_LEN} events wait for it"
                        );
                    }
                    Err(_) => std::thread::sleep(RETRY_DELAY),
                }
            }
            has_failed = false;
            sender = outcome.inspect_err(|_| metrics.count_syslog_loss()).ok();
        }
    }

    fn connect(&self) -> io::Result<Sender> {
        let addresses = self.addresses();
        let unknown = || io::Error::other("its name is not found");
        match self {
            Self::Udp(_) => {
                let address = *addresses.first().ok_or_else(unknown)?;
                let socket = match address {
                    SocketAddr::V4(_) => UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0))?,
                    SocketAddr::V6(_) => UdpSocket::bind((Ipv6Addr::UNSPECIFIED, 0))?,
                };
                Ok(Box::new(move |message| {
                    socket.send_to(message.trim_ascii_end(), address).map(drop)
                }))
            }
            Self::Tcp(_) => {
                let attempts =
                    addresses.iter().map(|address| TcpStream::connect_timeout(address, TIMEOUT));
                let mut socket = attempts.reduce(Result::or).ok_or_else(unknown)??;
                socket.set_write_timeout(Some(TIMEOUT))?;
                Ok(Box::new(move |message| {
                    check_open(&socket).and_then(|()| socket.write_all(message))
                }))
            }
            #[cfg(unix)]
            Self::Socket(path) => {
                let socket = std::os::unix::net::UnixDatagram::unbound()?;
                socket.connect(path)?;
                Ok(Box::new(move |message| socket.send(message.trim_ascii_end()).map(drop)))
            }
            #[cfg(not(unix))]
            Self::Socket(_) => Err(io::ErrorKind::Unsupported.into()),
        }
    }
}

/// Fails if the collector has closed the connection. The next write would seem to work, and be lost.
fn check_open(socket: &TcpStream) -> io::Result<()> {
    socket.set_nonblocking(true)?;
    let is_closed = matches!(socket.peek(&mut [0]), Ok(0));
    socket.set_nonblocking(false)?;
    if is_closed { Err(io::ErrorKind::ConnectionReset.into()) } else { Ok(()) }
}
