//! The trusted half's state machine. Packets pass through the graph of functions and a WireGuard
//! tunnel. Everything arrives in frames from the untrusted half, and none of it is trusted.

use std::io;
use std::time::{Duration, Instant};

use bb_decrypt::{Keys, Subject};
use bb_files::{EventLog, frames};
use bb_functions::{Configuration, Direction, Graph, Kinds};
use bb_key_sharing::attestation::Attester;
use bb_tunnel::wire::{self, Admission, Control, Frame, Notice, TunnelKey};
use bb_tunnel::{Publication, limits};
use boringtun::noise::{Tunn, TunnResult};
use boringtun::x25519::{PublicKey, StaticSecret};

use crate::events::Events;

/// The least time between two requests for a configuration.
const FETCH_PAUSE: Duration = Duration::from_secs(3);

/// With no pong for this long, a new handshake is made, as the gateway may have restarted.
const PONG_TIMEOUT: Duration = Duration::from_secs(3);

type Signer = bb_manifest::PublicKey<bb_manifest::Signing>;

pub struct Half<'a> {
    /// Frames for the untrusted half.
    pub output: Vec<u8>,
    attester: Box<dyn Attester>,
    kinds: &'a Kinds,
    /// Root names the signer. Otherwise a false gateway's own rules could search the plaintext.
    signer: Signer,
    secret: StaticSecret,
    /// The tunnel to the first gateway that admits this half. No other gateway can replace it.
    tunnel: Option<(TunnelKey, Tunn)>,
    notice: Option<Notice>,
    /// The functions in force. No packet passes until there are some.
    graph: Option<Graph>,
    version: u64,
    events: Events,
    scratch: Vec<u8>,
    next_ping: Instant,
    next_fetch: Instant,
    last_pong: Instant,
}

impl<'a> Half<'a> {
    pub fn new(
        mut attester: Box<dyn Attester>,
        kinds: &'a Kinds,
        signer: Signer,
    ) -> io::Result<Self> {
        let secret = StaticSecret::from(bb_manifest::random::<32>());
        let mut output = Vec::new();
        let now = Instant::now();
        let hello = Admission::Hello(attester.identity()?, PublicKey::from(&secret).to_bytes());
        frames::push(&mut output, &Frame::Admission(hello));
        let (events, scratch) = (Events::default(), vec![0; 1 << 17]);
        Ok(Self {
            output,
            attester,
            kinds,
            signer,
            secret,
            tunnel: None,
            notice: None,
            graph: None,
            version: 0,
            events,
            scratch,
            next_ping: now,
            next_fetch: now,
            last_pong: now,
        })
    }

    pub fn handle_frame(&mut self, frame: Frame, now: Instant) {
        match frame {
            Frame::Packet(packet) if packet.len() <= limits::MAX_DATAGRAM_LEN => {
                self.run(|graph| graph.take(Direction::ToServer, packet, now))
            }
            Frame::Datagram(datagram) if datagram.len() <= limits::MAX_DATAGRAM_LEN => {
                self.receive(&datagram, now)
            }
            Frame::Admission(Admission::Challenge(challenge)) => {
                let quote = self
                    .attester
                    .quote(&challenge, &wire::binding(PublicKey::from(&self.secret).as_bytes()));
                let refuse = |cause| Admission::Refused(format!("no quote can be made: {cause}"));
                let answer = quote.map_or_else(refuse, Admission::Quote);
                frames::push(&mut self.output, &Frame::Admission(answer));
            }
            Frame::Admission(Admission::Admitted(key, _)) => {
                let (gateway, _) = self.tunnel.get_or_insert_with(|| {
                    (key, Tunn::new(self.secret.clone(), key.into(), None, None, 0, None))
                });
                if *gateway != key {
                    eprintln!("the gateway has another key now; start the tunnel again");
                }
                self.next_ping = now;
            }
            Frame::Fetched(bytes) => match self.apply(&bytes) {
                Ok(()) => {
                    eprintln!("the configuration {} is in force", self.version);
                    self.next_ping = now;
                }
                Err(cause) => eprintln!("a configuration is refused: {cause}"),
            },
            _ => {}
        }
    }

    pub fn handle_session(&mut self, subject: Subject, keys: Option<&Keys>, now: Instant) {
        self.run(|graph| graph.hear(subject, keys, now));
    }

    pub fn asks(&mut self) -> Vec<(Subject, Vec<u8>)> {
        self.graph.as_mut().map(|graph| std::mem::take(&mut graph.asks)).unwrap_or_default()
    }

    pub fn tick(&mut self, now: Instant) {
        self.run(|graph| graph.tick(now));
        let Some((_, tunnel)) = &mut self.tunnel else { return };
        let is_due = now >= self.next_ping;
        let is_silent = now - self.last_pong >= PONG_TIMEOUT;
        let step = if is_due && is_silent {
            tunnel.format_handshake_initiation(&mut self.scratch, true)
        } else {
            tunnel.update_timers(&mut self.scratch)
        };
        if let TunnResult::WriteToNetwork(datagram) = step {
            frames::push(&mut self.output, &Frame::Datagram(datagram.into()));
        }
        if is_due {
            self.next_ping = now + limits::PING_PERIOD;
            self.send(&Control::Ping(self.version).to_packet());
        }
        self.events.due(is_due).iter().for_each(|event| self.send(&event.to_packet()));
    }

    fn run(&mut self, work: impl FnOnce(&mut Graph)) {
        let Some(graph) = &mut self.graph else { return };
        work(graph);
        for (direction, packet) in std::mem::take(&mut graph.delivered) {
            match direction {
                // A local program must not be able to forge control messages.
                Direction::ToServer if Control::is_in(&packet) => {}
                Direction::ToServer => self.send(&packet),
                Direction::ToClient => frames::push(&mut self.output, &Frame::Packet(packet)),
            }
        }
    }

    fn send(&mut self, packet: &[u8]) {
        if let Some(TunnResult::WriteToNetwork(datagram)) =
            self.tunnel.as_mut().map(|(_, tunnel)| tunnel.encapsulate(packet, &mut self.scratch))
        {
            frames::push(&mut self.output, &Frame::Datagram(datagram.into()));
        }
    }

    fn receive(&mut self, mut datagram: &[u8], now: Instant) {
        let Some((_, tunnel)) = &mut self.tunnel else { return };
        let packet = loop {
            match tunnel.decapsulate(None, std::mem::take(&mut datagram), &mut self.scratch) {
                // Packets that were queued during a handshake follow, so the loop goes on.
                TunnResult::WriteToNetwork(reply) => {
                    frames::push(&mut self.output, &Frame::Datagram(reply.into()))
                }
                TunnResult::WriteToTunnelV4(packet, _) | TunnResult::WriteToTunnelV6(packet, _) => {
                    break packet.to_vec();
                }
                TunnResult::Done | TunnResult::Err(_) => return,
            }
        };
        match Control::is_in(&packet).then(|| Control::from_packet(&packet)) {
            None => self.run(|graph| graph.take(Direction::ToClient, packet, now)),
            Some(Some(Control::Logged(next))) => self.events.acknowledge(next),
            Some(Some(Control::Pong(notice))) => {
                if notice.version > self.version && now >= self.next_fetch {
                    self.next_fetch = now + FETCH_PAUSE;
                    frames::push(&mut self.output, &Frame::Fetch(notice.url.clone()));
                }
                (self.notice, self.last_pong) = (Some(notice), now);
            }
            Some(_) => {}
        }
    }

    fn apply(&mut self, bytes: &[u8]) -> Result<(), String> {
        let notice = self.notice.as_ref().ok_or("the gateway has named none")?;
        let publication = Publication::open(bytes, &self.signer)?;
        let (version, least) = (publication.version, notice.version.max(self.version + 1));
        if version < least {
            return Err(format!("its version {version} would be a rollback, as {least} is due"));
        }
        let configuration = Configuration::open(&publication, &notice.key)?;
        let mut graph = configuration
            .build(self.kinds, EventLog::new(self.events.clone()))
            .map_err(|cause| format!("at line {cause}"))?;
        if let Some(earlier) = self.graph.take() {
            graph.inherit(earlier);
        }
        (self.graph, self.version, self.next_fetch) = (Some(graph), version, Instant::now());
        Ok(())
    }
}
