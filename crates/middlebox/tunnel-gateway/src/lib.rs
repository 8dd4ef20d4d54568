//! The gateway's end of the tunnels.

#![cfg(target_os = "linux")]

mod admission;
mod clients;

use std::io;
use std::net::{SocketAddr, UdpSocket};
use std::sync::Arc;

use bb_files::EventLog;
use bb_manifest::{Middlebox, SecretKey};
use ipnet::IpNet;
use parking_lot::Mutex;

use bb_tun::{Batch, Device};
use bb_tunnel::{Terms, limits};
use clients::Clients;

/// The gateway's TUN device and UDP socket. Opening them needs `CAP_NET_ADMIN`.
pub struct Sockets {
    device: Device,
    socket: UdpSocket,
}

/// The running tunnels. Clones share them.
#[derive(Clone)]
pub struct Tunnels(Arc<Shared>);

struct Shared {
    sockets: Sockets,
    key: SecretKey<Middlebox>,
    clients: Mutex<Clients>,
}

impl Sockets {
    /// Makes the device with the gateway's own addresses, and binds WireGuard's port.
    pub fn open(interface: &str, addresses: &[IpNet], listen: SocketAddr) -> io::Result<Self> {
        Ok(Self {
            socket: bb_tun::bind(listen)?,
            device: Device::open(limits::MTU, interface, addresses)?,
        })
    }
}

impl Tunnels {
    /// Starts the threads that forward packets and run timers.
    pub fn start(sockets: Sockets, key: SecretKey<Middlebox>, terms: Terms, log: EventLog) -> Self {
        let clients = Clients::new(&key, terms, log).into();
        let tunnels = Self(Arc::new(Shared { sockets, key, clients }));
        for work in [Shared::forward_from_clients, Shared::forward_to_clients, Shared::run_timers] {
            let shared = tunnels.0.clone();
            std::thread::spawn(move || work(&shared));
        }
        tunnels
    }

    /// The version of the current configuration.
    pub fn version(&self) -> u64 {
        self.0.clients.lock().terms.notice.version
    }

    /// Applies new terms, and disconnects the clients that their appraisal rejects.
    pub fn replace(&self, terms: Terms) {
        self.0.clients.lock().replace(terms);
    }

    /// Lists the admitted clients as JSON, each with its measurement and its version.
    pub fn list(&self) -> serde_json::Value {
        self.0.clients.lock().list()
    }
}

impl Shared {
    fn forward_from_clients(&self) {
        let (Sockets { device, socket }, mut batch) = (&self.sockets, Batch::default());
        let mut buffers = [(); 2].map(|()| vec![0; limits::MAX_DATAGRAM_LEN]);
        loop {
            let [input, scratch] = &mut buffers;
            bb_tun::receive(socket, input, |datagram, sender| {
                self.clients.lock().receive(datagram, sender, scratch, socket, |packet| {
                    batch.push(packet, device)
                });
            });
            batch.flush(device);
        }
    }

    fn forward_to_clients(&self) {
        let mut scratch = vec![0; 2 * limits::MAX_DATAGRAM_LEN];
        let error = self.sockets.device.read(|packets| {
            for packet in packets {
                // Sending takes longer than encrypting, and needs no lock.
                let sealed = self.clients.lock().seal(packet, &mut scratch);
                if let Some((len, client)) = sealed {
                    _ = self.sockets.socket.send_to(&scratch[..len], client);
                }
            }
            Ok(())
        });
        tracing::error!("the tunnels' device has failed: {error}");
    }

    fn run_timers(&self) {
        loop {
            std::thread::sleep(5 * limits::TICK);
            self.clients.lock().tick(&self.sockets.socket);
        }
    }
}
