//! Decides which packets pass through the tunnels. Only an admitted key completes a WireGuard
//! handshake. Its packets then pass while its attestation is fresh and its configuration is recent
//! enough, and only from its device's addresses.

use std::net::{IpAddr, Ipv4Addr, SocketAddr, UdpSocket};
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use bb_decrypt::Packet as IpPacket;
use bb_engine::{Flow, FlowLogContext};
use bb_files::EventLog;
use bb_key_sharing::attestation::Attested;
use bb_manifest::{Direction, Middlebox, SecretKey, Timestamp};
use bb_tunnel::wire::{Admission, Control, TunnelKey};
use bb_tunnel::{Terms, limits};
use boringtun::noise::handshake::parse_handshake_anon;
use boringtun::noise::rate_limiter::RateLimiter;
use boringtun::noise::{Packet, Tunn, TunnResult};
use boringtun::x25519::{PublicKey, StaticSecret};
use foldhash::HashMap;
use serde_json::{Value, json};

/// Each kind of refusal is logged once in this time per device, and once for all unknown peers.
const LOG_PERIOD: Duration = Duration::from_secs(1);

/// The admitted clients, with a WireGuard session for each.
pub struct Clients {
    pub terms: Arc<Terms>,
    secret: StaticSecret,
    public: PublicKey,
    limiter: Arc<RateLimiter>,
    /// By the 24 bits that WireGuard's indexes start with.
    all: HashMap<u32, Client>,
    by_address: HashMap<IpAddr, u32>,
    by_key: HashMap<TunnelKey, u32>,
    log: EventLog,
    last_logged: HashMap<(Option<String>, &'static str), Instant>,
}

struct Client {
    tunnel: Tunn,
    key: TunnelKey,
    attested: Attested,
    attested_at: Timestamp,
    endpoint: Option<SocketAddr>,
    version: u64,
    /// Whether the client's configuration is too old, as of the last tick or ping.
    is_outdated: bool,
    next_event: Option<u64>,
    event_allowance: u32,
}

impl Clients {
    pub fn new(key: &SecretKey<Middlebox>, terms: Terms, log: EventLog) -> Self {
        let secret = StaticSecret::from(*key.derive("blindbox v1 tunnel key"));
        let public = PublicKey::from(&secret);
        let (all, by_address, by_key, last_logged) = Default::default();
        let limiter = RateLimiter::new(&public, limits::MAX_HANDSHAKES).into();
        Self {
            terms: terms.into(),
            secret,
            public,
            limiter,
            all,
            by_address,
            by_key,
            log,
            last_logged,
        }
    }

    pub fn replace(&mut self, terms: Terms) {
        self.terms = terms.into();
        let terms = self.terms.clone();
        self.disconnect(|client| {
            terms.appraisal.check(&client.attested).err().map(|cause| cause.to_string())
        });
        self.all.values_mut().for_each(|client| client.check_version(&terms));
    }

    /// Admits `key`, or renews its attestation. Any other tunnel of the same device is ended.
    pub fn admit(&mut self, key: TunnelKey, attested: Attested) -> Result<Admission, String> {
        self.terms.appraisal.check(&attested).map_err(|cause| cause.to_string())?;
        let (addresses, attested_at) = (attested.device.addresses.clone(), Timestamp::now());
        let first = addresses.first().ok_or("its device's line has no address")?;
        match self.by_address.get(first).and_then(|index| self.all.get_mut(index)) {
            Some(client) if client.key == key => {
                (client.attested, client.attested_at) = (attested, attested_at)
            }
            _ if self.by_key.contains_key(&key) => return Err("another device has its key".into()),
            _ => {
                self.disconnect(|client| {
                    (client.attested.device == attested.device)
                        .then(|| "it has started again".into())
                });
                let random = || u32::from_le_bytes(bb_manifest::random()) >> 8;
                let index = std::iter::repeat_with(random)
                    .find(|index| !self.all.contains_key(index))
                    .unwrap_or_default();
                tracing::info!("{} is admitted", attested.device.name);
                self.by_address.extend(addresses.iter().map(|&address| (address, index)));
                self.by_key.insert(key, index);
                let limiter = Some(self.limiter.clone());
                let tunnel = Tunn::new(self.secret.clone(), key.into(), None, None, index, limiter);
                let client = Client {
                    tunnel,
                    key,
                    attested,
                    attested_at,
                    endpoint: None,
                    version: 0,
                    is_outdated: true,
                    next_event: None,
                    event_allowance: limits::MAX_EVENTS_PER_SECOND,
                };
                self.all.insert(index, client);
            }
        }
        Ok(Admission::Admitted(self.public.to_bytes(), addresses))
    }

    pub fn receive(
        &mut self,
        datagram: &[u8],
        sender: SocketAddr,
        scratch: &mut [u8],
        socket: &UdpSocket,
        mut deliver: impl FnMut(&[u8]),
    ) {
        let index = match self.limiter.verify_packet(Some(sender.ip()), datagram, scratch) {
            Ok(Packet::HandshakeInit(first)) => {
                let key = parse_handshake_anon(&self.secret, &self.public, &first)
                    .map(|half| half.peer_static_public);
                match key.map(|key| self.by_key.get(&key)) {
                    Ok(Some(&index)) => index,
                    Ok(None) => {
                        let cause = "its key is not attested";
                        return self.log_refusal(sender, None, "tunnel_refused", cause);
                    }
                    Err(_) => return,
                }
            }
            Ok(Packet::HandshakeResponse(packet)) => packet.receiver_idx >> 8,
            Ok(Packet::PacketCookieReply(packet)) => packet.receiver_idx >> 8,
            Ok(Packet::PacketData(packet)) => packet.receiver_idx >> 8,
            Err(TunnResult::WriteToNetwork(cookie)) => return drop(socket.send_to(cookie, sender)),
            Err(_) => return,
        };
        let Some(client) = self.all.get_mut(&index) else { return };
        let (packet, source) = match client.tunnel.decapsulate(Some(sender.ip()), datagram, scratch)
        {
            TunnResult::WriteToTunnelV4(packet, source) => (packet, IpAddr::from(source)),
            TunnResult::WriteToTunnelV6(packet, source) => (packet, source.into()),
            TunnResult::WriteToNetwork(reply) => return drop(socket.send_to(reply, sender)),
            TunnResult::Done | TunnResult::Err(_) => return,
        };
        client.endpoint = Some(sender);
        let (name, cause) = if Control::is_in(packet) {
            let reply = Control::from_packet(packet)
                .and_then(|message| client.answer(message, &self.terms, &self.log));
            if let Some(reply) = reply {
                client.send(&reply.to_packet(), socket);
            }
            return;
        } else if client.is_outdated {
            let needed = self.terms.notice.version;
            let cause = format!("it runs the version {}, and must have {needed}", client.version);
            ("old_configuration", cause)
        } else if client.attested.device.addresses.contains(&source) {
            return deliver(packet);
        } else {
            ("spoofed_address", format!("it has sent a packet from {source}"))
        };
        let device = Some(client.attested.device.name.clone());
        self.log_refusal(sender, device, name, &cause);
    }

    /// Encrypts a packet into `scratch`, and returns the length and the client's endpoint.
    pub fn seal(&mut self, packet: &[u8], scratch: &mut [u8]) -> Option<(usize, SocketAddr)> {
        let key = self.by_address.get(&IpPacket::hosts(packet)?[1])?;
        let client = self.all.get_mut(key).filter(|client| !client.is_outdated)?;
        let TunnResult::WriteToNetwork(datagram) = client.tunnel.encapsulate(packet, scratch)
        else {
            return None;
        };
        Some((datagram.len(), client.endpoint?))
    }

    pub fn tick(&mut self, socket: &UdpSocket) {
        let (terms, mut scratch) = (self.terms.clone(), [0; 256]);
        self.limiter.reset_count();
        self.last_logged.retain(|_, last| last.elapsed() < LOG_PERIOD);
        self.disconnect(|client| {
            (client.attested_at + 2 * terms.period < Timestamp::now())
                .then(|| "it has not been attested again in time".into())
        });
        for client in self.all.values_mut() {
            client.check_version(&terms);
            client.event_allowance = limits::MAX_EVENTS_PER_SECOND / 4;
            if let (TunnResult::WriteToNetwork(datagram), Some(endpoint)) =
                (client.tunnel.update_timers(&mut scratch), client.endpoint)
            {
                _ = socket.send_to(datagram, endpoint);
            }
        }
    }

    pub fn list(&self) -> Value {
        let mut clients = Vec::from_iter(self.all.values());
        clients.sort_by_key(|client| &client.attested.device.name);
        let describe = |client: &Client| {
            let device = &client.attested.device;
            json!({
                "device": device.name,
                "addresses": device.addresses,
                "endpoint": client.endpoint,
                "measurement": client.attested.measurements.last().map(hex::encode),
                "attested_at": client.attested_at.to_string(),
                "version": client.version,
                "passes": !client.is_outdated,
                "root_of_trust": device.root_of_trust(),
                "protection": if device.is_enclave() { "an enclave" } else { bb_tunnel::PROTECTION },
            })
        };
        clients.into_iter().map(describe).collect()
    }

    pub fn log_refusal(
        &mut self,
        client: SocketAddr,
        device: Option<String>,
        name: &'static str,
        cause: &str,
    ) {
        if self.last_logged.contains_key(&(device.clone(), name)) {
            return;
        }
        let mut context = FlowLogContext {
            carrier: Some("udp"),
            ..FlowLogContext::new(0, Flow::new(client, (Ipv4Addr::UNSPECIFIED, 0).into()))
        };
        context.labels.extend(device.clone().map(|device| ("blindbox_device", device)));
        context.labels.push(("blindbox_reason", cause.into()));
        // The traffic is refused whether or not this can be logged.
        _ = self.log.write(context.anomaly(SystemTime::now(), Direction::ToServer, name, true));
        self.last_logged.insert((device, name), Instant::now());
    }

    fn disconnect(&mut self, cause: impl Fn(&Client) -> Option<String>) {
        let ended = self.all.iter().filter_map(|(&index, client)| Some((index, cause(client)?)));
        for (index, cause) in Vec::from_iter(ended) {
            let Some(client) = self.all.remove(&index) else { continue };
            let device = client.attested.device;
            self.by_key.remove(&client.key);
            device.addresses.iter().for_each(|address| _ = self.by_address.remove(address));
            let endpoint = client.endpoint.unwrap_or((Ipv4Addr::UNSPECIFIED, 0).into());
            self.log_refusal(endpoint, Some(device.name), "tunnel_ended", &cause);
        }
    }
}

impl Client {
    fn check_version(&mut self, terms: &Terms) {
        let has_missed =
            |&(version, end): &(u64, Timestamp)| self.version < version && end <= Timestamp::now();
        self.is_outdated = self.version == 0 || terms.deadlines.iter().any(has_missed);
    }

    fn answer(&mut self, message: Control, terms: &Terms, log: &EventLog) -> Option<Control> {
        match message {
            Control::Ping(version) => {
                self.version = self.version.max(version);
                self.check_version(terms);
                Some(Control::Pong(terms.notice.clone()))
            }
            Control::Event(oldest, number, line) => {
                // After a restart of the gateway, a client's numbers do not start at 0.
                let next = self.next_event.get_or_insert(oldest);
                if number == *next
                    && self.event_allowance > 0
                    && write_event(&line, &self.attested.device.name, log)
                {
                    (*next, self.event_allowance) =
                        (number.wrapping_add(1), self.event_allowance - 1);
                }
                Some(Control::Logged(*next))
            }
            _ => None,
        }
    }

    fn send(&mut self, packet: &[u8], socket: &UdpSocket) {
        if let (TunnResult::WriteToNetwork(datagram), Some(endpoint)) =
            (self.tunnel.encapsulate(packet, &mut vec![0; packet.len() + 256]), self.endpoint)
        {
            _ = socket.send_to(datagram, endpoint);
        }
    }
}

/// Logs a client's event, encoded again so that it is one line under its device's name. Returns
/// whether to acknowledge it: a malformed event is dropped and acknowledged.
fn write_event(line: &str, device: &str, log: &EventLog) -> bool {
    let Ok(Value::Object(mut event)) = serde_json::from_str(line) else { return true };
    event.insert("host".into(), device.into());
    log.write(format!("{}\n", Value::Object(event))).is_ok()
}

#[cfg(test)]
mod tests;
