//! Connections to the store. Once it fails, nothing waits for it until it answers again.

use std::net::{SocketAddr, ToSocketAddrs};
use std::str::FromStr;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;
use std::{fmt, thread};

use redis::{Client, Connection, ConnectionAddr, FromRedisValue, Pipeline, RedisResult};
use tokio::runtime::{Handle, RuntimeFlavor};

/// For connecting, and for each read and write.
const TIMEOUT: Duration = Duration::from_millis(250);
const PING_PERIOD: Duration = Duration::from_secs(1);
const MAX_IDLE: usize = 16;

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
    is_up: AtomicBool,
}

impl Server {
    /// Asks it once now, and then every second for as long as it is in use.
    pub fn watch(address: Address) -> Arc<Self> {
        let server = Arc::new(Self { address, idle: Mutex::default(), is_up: true.into() });
        server.ping();
        let watched = Arc::downgrade(&server);
        thread::spawn(move || {
            while watched.upgrade().map(|server| server.ping()).is_some() {
                thread::sleep(PING_PERIOD);
            }
        });
        server
    }

    pub fn is_up(&self) -> bool {
        self.is_up.load(Ordering::Relaxed)
    }

    pub fn addresses(&self) -> Vec<SocketAddr> {
        match self.address.0.get_connection_info().addr() {
            ConnectionAddr::Tcp(host, port) => {
                (&**host, *port).to_socket_addrs().into_iter().flatten().collect()
            }
            _ => Vec::new(),
        }
    }

    /// The one reply of `commands` that is not ignored, if the store gives it.
    pub fn query<T: FromRedisValue>(&self, commands: &Pipeline) -> Option<T> {
        if !self.is_up() {
            return None;
        }
        let ask = || self.noting(self.ask::<(T,)>(commands)).map(|(reply,)| reply);
        // Rules are evaluated on the runtime's workers, whose other connections must go on.
        match Handle::try_current().map(|runtime| runtime.runtime_flavor()) {
            Ok(RuntimeFlavor::MultiThread) => tokio::task::block_in_place(ask),
            _ => ask(),
        }
    }

    fn ping(&self) {
        let answer = self.noting(self.ask::<()>(redis::pipe().cmd("PING")));
        if answer.is_some() && !self.is_up.swap(true, Ordering::Relaxed) {
            tracing::info!("the store at {} answers again", self.address);
        }
    }

    fn ask<T: FromRedisValue>(&self, commands: &Pipeline) -> RedisResult<T> {
        let waiting = self.idle().pop();
        let mut connection = waiting.map_or_else(|| self.connect(), Ok)?;
        let reply = commands.query(&mut connection)?;
        let mut idle = self.idle();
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

    fn noting<T>(&self, outcome: RedisResult<T>) -> Option<T> {
        if let Err(error) = &outcome {
            self.idle().clear();
            if self.is_up.swap(false, Ordering::Relaxed) {
                tracing::warn!(
                    "the store at {} has failed ({error}); this middlebox goes on with what it knows itself",
                    self.address
                );
            }
        }
        outcome.ok()
    }

    fn idle(&self) -> MutexGuard<'_, Vec<Connection>> {
        self.idle.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
