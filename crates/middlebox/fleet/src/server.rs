//! Connections to the store. Once it fails, nothing waits for it until it answers again.

use std::net::{SocketAddr, ToSocketAddrs};
use std::str::FromStr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;
use std::{fmt, thread};

use parking_lot::Mutex;
use redis::{Client, Connection, ConnectionAddr, FromRedisValue, Pipeline, RedisResult};
use tokio::runtime::{Handle, RuntimeFlavor};

/// The time limit for connecting, and for each read and write.
const TIMEOUT: Duration = Duration::from_millis(250);
const PING_PERIOD: Duration = Duration::from_secs(1);
const MAX_IDLE: usize = 16;

/// The name that is written, and deleted at once, to see whether the store takes writes.
const PROBE_NAME: &str = "blindbox:1:probe";

/// A store's URL. It is shown without its password.
#[derive(Clone)]
pub struct Address(Client);

impl FromStr for Address {
    type Err = &'static str;

    fn from_str(url: &str) -> Result<Self, Self::Err> {
        Client::open(url).map(Self).map_err(|_| {
            match url.starts_with("rediss:") || url.starts_with("valkeys:") {
                true => "TLS to the store is not supported; use a private network or a tunnel",
                false => "write it like redis://HOST:6379, redis://:PASSWORD@HOST or unix:///PATH",
            }
        })
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.get_connection_info().addr().fmt(f)
    }
}

pub struct Server {
    address: Address,
    idle: Mutex<Vec<Connection>>,
    is_reachable: AtomicBool,
    /// The length of the longest value that the store has refused, until it accepts one as long.
    refused_len: Mutex<Option<usize>>,
}

impl Server {
    /// Pings the store at once, and then every second for as long as it is in use.
    pub fn watch(address: Address) -> Arc<Self> {
        let server = Arc::new(Self {
            address,
            idle: Mutex::default(),
            is_reachable: true.into(),
            refused_len: Mutex::default(),
        });
        server.ping();
        let watched = Arc::downgrade(&server);
        thread::spawn(move || {
            while watched.upgrade().map(|server| server.ping()).is_some() {
                thread::sleep(PING_PERIOD);
            }
        });
        server
    }

    /// Whether the store answers, and accepts writes.
    pub fn is_up(&self) -> bool {
        self.is_reachable.load(Ordering::Relaxed) && self.refused_len.lock().is_none()
    }

    pub fn addresses(&self) -> Vec<SocketAddr> {
        match self.address.0.get_connection_info().addr() {
            ConnectionAddr::Tcp(host, port) => {
                (&**host, *port).to_socket_addrs().into_iter().flatten().collect()
            }
            _ => Vec::new(),
        }
    }

    /// Runs `commands`, and returns their one reply that is not ignored, unless the store fails.
    pub fn read<T: FromRedisValue>(&self, commands: &Pipeline) -> Option<T> {
        self.if_reachable(|| self.track_failure(self.query::<(T,)>(commands))).map(|(reply,)| reply)
    }

    /// Runs `commands` that write `len` bytes. A store that refuses writes is still read.
    pub fn write<T: FromRedisValue>(&self, commands: &Pipeline, len: usize) -> Option<T> {
        self.if_reachable(|| self.query_write::<(T,)>(commands, len)).map(|(reply,)| reply)
    }

    fn if_reachable<T>(&self, query: impl FnOnce() -> Option<T>) -> Option<T> {
        if !self.is_reachable.load(Ordering::Relaxed) {
            return None;
        }
        // Rules are evaluated on the runtime's workers, whose other connections must go on.
        match Handle::try_current().map(|runtime| runtime.runtime_flavor()) {
            Ok(RuntimeFlavor::MultiThread) => tokio::task::block_in_place(query),
            _ => query(),
        }
    }

    fn ping(&self) {
        if self.track_failure(self.query::<()>(redis::pipe().cmd("PING"))).is_none() {
            return;
        }
        if !self.is_reachable.swap(true, Ordering::Relaxed) {
            tracing::info!("the store at {} answers again", self.address);
        }
        self.probe_writing();
    }

    /// A store that is nearly full takes short values and refuses long ones. So this writes as much
    /// as it has refused.
    fn probe_writing(&self) {
        let len = self.refused_len.lock().unwrap_or(0);
        let mut probe = redis::pipe();
        probe.atomic().cmd("SET").arg(PROBE_NAME).arg(vec![0u8; len]).cmd("DEL").arg(PROBE_NAME);
        if self.query_write::<()>(&probe, len).is_some()
            && self.refused_len.lock().take_if(|refused| *refused <= len).is_some()
        {
            tracing::info!("the store at {} takes writes again", self.address);
        }
    }

    fn query_write<T: FromRedisValue>(&self, commands: &Pipeline, len: usize) -> Option<T> {
        match self.query(commands) {
            Err(error) if !error.is_io_error() => {
                let mut refused_len = self.refused_len.lock();
                if refused_len.is_none() {
                    tracing::warn!(
                        "the store at {} takes no writes ({error}); what this middlebox learns is not shared",
                        self.address
                    );
                }
                *refused_len = Some(refused_len.unwrap_or(0).max(len));
                None
            }
            outcome => self.track_failure(outcome),
        }
    }

    fn query<T: FromRedisValue>(&self, commands: &Pipeline) -> RedisResult<T> {
        let waiting = self.idle.lock().pop();
        let mut connection = waiting.map_or_else(|| self.connect(), Ok)?;
        let reply = commands.query(&mut connection)?;
        let mut idle = self.idle.lock();
        if idle.len() < MAX_IDLE {
            idle.push(connection);
        }
        Ok(reply)
    }

    fn connect(&self) -> RedisResult<Connection> {
        let connection = self.address.0.get_connection_with_timeout(TIMEOUT)?;
        connection.set_read_timeout(Some(TIMEOUT))?;
        connection.set_write_timeout(Some(TIMEOUT))?;
        Ok(connection)
    }

    fn track_failure<T>(&self, outcome: RedisResult<T>) -> Option<T> {
        if let Err(error) = &outcome {
            self.idle.lock().clear();
            if self.is_reachable.swap(false, Ordering::Relaxed) {
                tracing::warn!(
                    "the store at {} has failed ({error}); this middlebox goes on with what it knows itself",
                    self.address
                );
            }
        }
        outcome.ok()
    }
}
