use std::collections::VecDeque;
use std::net::IpAddr;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use bb_address::Target;
use bb_https::wire::{Batch, BatchPayload, Forward, Frame};
use bb_https::{
    Client, Dialled, Error, Generation, Judge, LinkInfo, Middlebox, Mode, Network, Port, Relay,
    Server, Wire,
};
use bb_manifest::{PublicKey, Timestamp, Trust, random};
use parking_lot::Mutex;
use rustls::ServerConnection;

use crate::party::Starting;
use crate::{Party, Site};

/// One direction of one link.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "each is seen from the middlebox")]
pub enum Hop {
    FromClient,
    ToClient,
    FromServer,
    ToServer,
}

/// Something that can take a step.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "each is named for its party")]
pub enum Actor {
    Client,
    Middlebox,
    Server,
    /// Moves one frame.
    Network(Hop),
}

impl Actor {
    /// Every actor, in the order that data flows.
    pub const ALL: [Self; 7] = [
        Self::Client,
        Self::Network(Hop::FromClient),
        Self::Middlebox,
        Self::Network(Hop::ToServer),
        Self::Server,
        Self::Network(Hop::FromServer),
        Self::Network(Hop::ToClient),
    ];
}

type Tamper = Box<dyn FnMut(Hop, Frame) -> Vec<Frame>>;

/// One connection through all three parties.
pub struct Connection {
    /// The client.
    pub client: Party,
    /// The server.
    pub server: Party,
    /// How the middlebox's part ended, if it has.
    pub relayed: Option<Result<(), Error>>,
    /// The encoded bytes on each [`Hop`].
    pub bytes: [usize; 4],
    /// The end-to-end TLS bytes on each hop.
    pub tls_bytes: [usize; 4],
    /// The bytes of preparation frames, and of the public part, on each hop.
    pub preparation_bytes: [usize; 4],
    middlebox: Stage,
    /// Where each hop's frames come from. A plain server has no wire.
    sources: [Option<Wire>; 4],
    has_ended: [bool; 4],
    /// What a plain server has not yet taken.
    plain_input: VecDeque<u8>,
    is_plain_input_cut: bool,
    tamper: Tamper,
}

enum Stage {
    Starting(Starting<Relay>),
    Relaying(Box<Relay>),
    Gone,
}

struct Route(Mode, Mutex<Option<Dialled>>);

impl Network for Route {
    fn mode(&self, _: &Target) -> Mode {
        self.0
    }

    async fn dial(&self, _: &Target, _: Mode, _: Generation) -> Result<Dialled, Error> {
        Ok(self.1.lock().take().expect("a connection dials once"))
    }
}

/// The three parties to a connection.
pub struct Parties {
    /// The client.
    pub client: Client,
    /// The middlebox.
    pub middlebox: Middlebox,
    /// The key that the middlebox shows on its links.
    pub middlebox_key: PublicKey<bb_manifest::Middlebox>,
    /// The server, in paired mode.
    pub server: Server,
    /// The server's TLS configuration, in solo mode.
    pub site: Site,
    /// The time that all three are given.
    pub now: Timestamp,
}

impl Parties {
    /// Puts `middlebox` between two new endpoints that have `trust`. The server answers for port 443.
    pub fn new(
        trust: &Trust,
        middlebox: Middlebox,
        middlebox_key: PublicKey<bb_manifest::Middlebox>,
        now: Timestamp,
    ) -> Self {
        let site = Site::default();
        let client = Client::new(trust.clone(), site.client.clone());
        let server = Server::new(trust.clone(), site.server.clone(), 443);
        Self { client, middlebox, middlebox_key, server, site, now }
    }

    /// A connection from `address` to `port` of `localhost` that has not yet taken a step.
    pub fn connect(
        &self,
        mode: Mode,
        judge: Box<dyn Judge>,
        address: IpAddr,
        port: u16,
    ) -> Connection {
        let link = || LinkInfo { exporter: random(), middlebox: self.middlebox_key };
        let (client_link, server_link) = (link(), (mode == Mode::Paired).then(link));
        let [
            (client_port, from_client),
            (near, to_client),
            (server_port, from_server),
            (far, to_server),
        ] = std::array::from_fn(|_| Port::new());

        let (mut client, mut server) = (Party::default(), Party::default());
        let target = Target::new("localhost", port).unwrap();
        let name = target.host().to_owned();
        client.start(Box::pin(self.client.clone().start(
            client_port,
            client_link.clone(),
            target,
            name,
            self.now,
        )));
        match server_link.clone() {
            Some(link) => {
                server.start(Box::pin(self.server.clone().start(server_port, link, self.now)))
            }
            None => {
                server.start_plain(ServerConnection::new(self.site.server.clone().into()).unwrap())
            }
        }
        let from_server = server_link.is_some().then_some(from_server);
        let route = Arc::new(Route(
            mode,
            Mutex::new(Some(Dialled { port: far, link: server_link, judge })),
        ));
        let setup = self.middlebox.clone().start(near, client_link, address, route, self.now);
        Connection {
            client,
            server,
            relayed: None,
            bytes: [0; 4],
            tls_bytes: [0; 4],
            preparation_bytes: [0; 4],
            middlebox: Stage::Starting(Box::pin(setup)),
            sources: [Some(from_client), Some(to_client), from_server, Some(to_server)],
            has_ended: [false; 4],
            plain_input: VecDeque::new(),
            is_plain_input_cut: false,
            tamper: Box::new(|_, frame| vec![frame]),
        }
    }
}

impl Connection {
    /// Replaces each frame that follows by the frames that `tamper` returns.
    pub fn tamper(&mut self, tamper: impl FnMut(Hop, Frame) -> Vec<Frame> + 'static) -> &mut Self {
        self.tamper = Box::new(tamper);
        self
    }

    /// Lets `change` alter each frame on `hop` from now on.
    pub fn alter(&mut self, hop: Hop, mut change: impl FnMut(&mut Frame) + 'static) -> &mut Self {
        self.tamper(move |on, mut frame| {
            if on == hop {
                change(&mut frame);
            }
            vec![frame]
        })
    }

    /// Steps until nothing more can happen.
    pub fn run(&mut self) -> &mut Self {
        while self.round() || self.round() {}
        self
    }

    /// Gives every actor one step, and says whether anything happened.
    pub fn round(&mut self) -> bool {
        Actor::ALL.into_iter().filter(|&actor| self.step(actor)).count() > 0
    }

    /// Gives one actor one step, and says whether anything is known to have happened.
    pub fn step(&mut self, actor: Actor) -> bool {
        match actor {
            Actor::Client => self.client.step(),
            Actor::Server => self.feed_plain_server() | self.server.step(),
            Actor::Middlebox => self.step_middlebox(),
            Actor::Network(hop) => self.move_frame(hop),
        }
    }

    /// Makes each party free the memory that only speeds up a busy connection.
    pub fn rest(&mut self) {
        self.client.rest();
        self.server.rest();
        self.plain_input.shrink_to_fit();
        if let Stage::Relaying(relay) = &mut self.middlebox {
            relay.rest();
        }
    }

    /// About how many bytes the parties hold for their counters and open messages.
    pub fn memory(&self) -> usize {
        let relay = if let Stage::Relaying(relay) = &self.middlebox { relay.memory() } else { 0 };
        self.client.memory() + relay + self.server.memory()
    }

    /// Lets the middlebox's wait for the endpoints' last reports run out.
    pub fn time_out(&mut self) -> &mut Self {
        if let Stage::Relaying(relay) = &mut self.middlebox {
            relay.stop_waiting();
        }
        self.run()
    }

    /// Puts a frame on a hop, as if its sender had.
    pub fn inject(&mut self, hop: Hop, frame: Frame) {
        let mut bytes = Vec::new();
        frame.encode(&mut bytes);
        self.bytes[hop as usize] += bytes.len();
        match &frame {
            Frame::Tls(tls)
            | Frame::Batch(Batch { payload: BatchPayload { tls, .. }, .. })
            | Frame::Forward(Forward { payload: BatchPayload { tls, .. }, .. }) => {
                self.tls_bytes[hop as usize] += tls.len()
            }
            Frame::Preparation(_) | Frame::PublicPart(_) => {
                self.preparation_bytes[hop as usize] += bytes.len()
            }
            _ => {}
        }
        match (self.sink(hop), Frame::decode(&bytes[4..])) {
            (Some(sink), Ok(frame)) => sink.deliver(frame),
            (Some(sink), Err(error)) => sink.end(error),
            (None, Ok(Frame::Tls(bytes))) => self.plain_input.extend(bytes),
            (None, _) => self.is_plain_input_cut = true,
        }
    }

    /// The wire at a hop's far end, which is the source of the opposite hop.
    fn sink(&self, hop: Hop) -> Option<Wire> {
        self.sources[hop as usize ^ 1].clone()
    }

    fn move_frame(&mut self, hop: Hop) -> bool {
        let cx = &mut Context::from_waker(Waker::noop());
        let sink = self.sink(hop);
        let has_room =
            sink.as_ref().map_or(self.plain_input.is_empty(), |sink| sink.poll_room(cx).is_ready());
        if self.has_ended[hop as usize] || !has_room {
            return false;
        }
        let frame = match &self.sources[hop as usize] {
            Some(source) => {
                let Poll::Ready(frame) = source.poll_take(cx) else { return false };
                source.confirm_written();
                frame
            }
            None => {
                let Some(frame) = self.server.plain_output() else { return false };
                self.has_ended[hop as usize] = matches!(frame, Frame::Cut(_));
                Some(frame)
            }
        };
        match frame {
            Some(frame) => {
                (self.tamper)(hop, frame).into_iter().for_each(|frame| self.inject(hop, frame))
            }
            None => {
                self.has_ended[hop as usize] = true;
                self.is_plain_input_cut |= sink.is_none();
                if let Some(sink) = &sink {
                    sink.end(Error::Cut);
                }
            }
        }
        true
    }

    fn feed_plain_server(&mut self) -> bool {
        let Some(tls) = self.server.plain_with_room() else { return false };
        if self.plain_input.is_empty() && !std::mem::take(&mut self.is_plain_input_cut) {
            return false;
        }
        // With no input, this tells rustls that the TCP stream has ended.
        tls.read_tls(&mut self.plain_input).unwrap();
        if let Err(error) = tls.process_new_packets() {
            self.server.outcome = Some(Err(error.into()));
            self.server.crash();
        }
        true
    }

    fn step_middlebox(&mut self) -> bool {
        let cx = &mut Context::from_waker(Waker::noop());
        let outcome = match &mut self.middlebox {
            Stage::Starting(setup) => match setup.as_mut().poll(cx) {
                Poll::Ready(Ok(relay)) => {
                    self.middlebox = Stage::Relaying(Box::new(relay));
                    return true;
                }
                other => other.map_ok(drop),
            },
            Stage::Relaying(relay) => relay.poll(cx),
            Stage::Gone => Poll::Pending,
        };
        let Poll::Ready(outcome) = outcome else { return false };
        (self.middlebox, self.relayed) = (Stage::Gone, Some(outcome));
        true
    }
}
