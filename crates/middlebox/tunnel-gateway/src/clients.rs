//! The admitted clients, and what may pass for each.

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

/// One kind of refusal is logged no more often, for each device and for all others.
const NOTE_PERIOD: Duration = Duration::from_secs(1);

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
    noted: HashMap<(Option<String>, &'static str), Instant>,
}

struct Client {
    tunnel: Tunn,
    key: TunnelKey,
    attested: Attested,
    since: Timestamp,
    endpoint: Option<SocketAddr>,
    version: u64,
    /// Whether its version is refused, as of the last tick.
    is_late: bool,
    events: Option<u64>,
    event_allowance: u32,
}

impl Clients {
    pub fn new(key: &SecretKey<Middlebox>, terms: Terms, log: EventLog) -> Self {
        let secret = StaticSecret::from(*key.derive("blindbox v1 tunnel key"));
        let (public, (all, by_address, by_key, noted)) =
            (PublicKey::from(&secret), Default::default());
        let limiter = RateLimiter::new(&public, limits::MAX_HANDSHAKES).into();
        Self { terms: terms.into(), secret, public, limiter, all, by_address, by_key, log, noted }
    }

    pub fn replace(&mut self, terms: Terms) {
        self.terms = terms.into();
        let terms = self.terms.clone();
        self.dismiss(|client| {
            terms.appraisal.check(&client.attested).err().map(|cause| cause.to_string())
        });
        self.all.values_mut().for_each(|client| client.date(&terms));
    }

    /// A device has one tunnel at a time.
    pub fn admit(&mut self, key: TunnelKey, attested: Attested) -> Result<Admission, String> {
        self.terms.appraisal.check(&attested).map_err(|cause| cause.to_string())?;
        let (addresses, since) = (attested.device.addresses.clone(), Timestamp::now());
        let first = addresses.first().ok_or("its device's line has no address")?;
        match self.by_address.get(first).and_then(|index| self.all.get_mut(index)) {
            Some(client) if client.key == key => {
                (client.attested, client.since) = (attested, since)
            }
            _ if self.by_key.contains_key(&key) => return Err("another device has its key".into()),
            _ => {
                self.dismiss(|client| {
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
                let tunnel = Tunn::new(
                    self.secret.clone(),
                    key.into(),
                    None,
                    None,
                    index,
                    Some(self.limiter.clone()),
                );
                let event_allowance = limits::MAX_EVENTS_PER_SECOND;
                self.all.insert(
                    index,
                    Client {
                        tunnel,
                        key,
                        attested,
                        since,
                        endpoint: None,
                        version: 0,
                        is_late: true,
                        events: None,
                        event_allowance,
                    },
                );
            }
        }
        Ok(Admission::Admitted(self.public.to_bytes(), addresses))
    }

    pub fn receive(
        &mut self,
        (datagram, sender): (&[u8], SocketAddr),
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
                        return self.note(
                            sender,
                            None,
                            "tunnel_refused",
                            "its key is not attested",
                        );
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
            return reply.into_iter().for_each(|reply| client.send(&reply.to_packet(), socket));
        } else if client.is_late {
            (
                "old_configuration",
                format!(
                    "it runs the version {}, and must have {}",
                    client.version, self.terms.notice.version
                ),
            )
        } else if client.attested.device.addresses.contains(&source) {
            return deliver(packet);
        } else {
            ("spoofed_address", format!("it has sent a packet from {source}"))
        };
        let device = Some(client.attested.device.name.clone());
        self.note(sender, device, name, &cause);
    }

    /// Encrypts a packet for the client that it is addressed to, and gives its length and where it goes.
    pub fn seal(&mut self, packet: &[u8], scratch: &mut [u8]) -> Option<(usize, SocketAddr)> {
        let client = self
            .all
            .get_mut(self.by_address.get(&IpPacket::hosts(packet)?[1])?)
            .filter(|client| !client.is_late)?;
        let TunnResult::WriteToNetwork(datagram) = client.tunnel.encapsulate(packet, scratch)
        else {
            return None;
        };
        Some((datagram.len(), client.endpoint?))
    }

    pub fn tick(&mut self, socket: &UdpSocket) {
        let (terms, mut scratch) = (self.terms.clone(), [0; 256]);
        self.limiter.reset_count();
        self.noted.retain(|_, last| last.elapsed() < NOTE_PERIOD);
        self.dismiss(|client| {
            (client.since + 2 * terms.period < Timestamp::now())
                .then(|| "it has not been attested again in time".into())
        });
        for client in self.all.values_mut() {
            client.date(&terms);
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
                "attested_at": client.since.to_string(),
                "version": client.version,
                "passes": !client.is_late,
                "root_of_trust": device.root_of_trust(),
                "protection": if device.is_enclave() { "an enclave" } else { bb_tunnel::PROTECTION },
            })
        };
        clients.into_iter().map(describe).collect()
    }

    pub fn note(
        &mut self,
        client: SocketAddr,
        device: Option<String>,
        name: &'static str,
        cause: &str,
    ) {
        if self.noted.contains_key(&(device.clone(), name)) {
            return;
        }
        let mut eve = FlowLogContext {
            carrier: Some("udp"),
            ..FlowLogContext::new(0, Flow::new(client, (Ipv4Addr::UNSPECIFIED, 0).into()))
        };
        eve.labels.extend(
            device
                .clone()
                .map(|device| ("blindbox_device", device))
                .into_iter()
                .chain([("blindbox_reason", cause.into())]),
        );
        // Nothing passes in either case.
        _ = self.log.write(eve.anomaly(SystemTime::now(), Direction::ToServer, name, true));
        self.noted.insert((device, name), Instant::now());
    }

    fn dismiss(&mut self, cause: impl Fn(&Client) -> Option<String>) {
        for (index, cause) in Vec::from_iter(
            self.all.iter().filter_map(|(&index, client)| Some((index, cause(client)?))),
        ) {
            let Some(Client { key, attested: Attested { device, .. }, endpoint, .. }) =
                self.all.remove(&index)
            else {
                continue;
            };
            self.by_key.remove(&key);
            device.addresses.iter().for_each(|address| _ = self.by_address.remove(address));
            self.note(
                endpoint.unwrap_or((Ipv4Addr::UNSPECIFIED, 0).into()),
                Some(device.name),
                "tunnel_ended",
                &cause,
            );
        }
    }
}

impl Client {
    fn date(&mut self, terms: &Terms) {
        let has_missed =
            |&(version, end): &(u64, Timestamp)| self.version < version && end <= Timestamp::now();
        self.is_late = self.version == 0 || terms.deadlines.iter().any(has_missed);
    }

    fn answer(&mut self, message: Control, terms: &Terms, log: &EventLog) -> Option<Control> {
        match message {
            Control::Ping(version) => {
                self.version = self.version.max(version);
                self.date(terms);
                Some(Control::Pong(terms.notice.clone()))
            }
            Control::Event(oldest, number, line) => {
                // After a restart of the gateway, a client is in mid-course.
                let next = self.events.get_or_insert(oldest);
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

/// Whether it is dealt with. It is written anew, so that it stays one line under its device's name.
fn write_event(line: &str, device: &str, log: &EventLog) -> bool {
    let Ok(Value::Object(mut event)) = serde_json::from_str(line) else { return true };
    event.insert("host".into(), device.into());
    log.write(format!("{}\n", Value::Object(event))).is_ok()
}
