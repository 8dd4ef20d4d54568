//! Runs the path on netfilter's queues.

mod channels;
mod queue;

use std::collections::HashMap;
use std::io;
use std::sync::Arc;
use std::time::Instant;

use bb_inspector::{Error, LiveSettings, NameProof};
use bb_key_sharing::Injector;
use bb_manifest::Direction;
use bb_packets::{Action, Arrival, Path, Verdict, limits};
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::mpsc;

use crate::Layout;
use channels::Claims;
use queue::Queue;

/// Packets that are judged before their verdicts are sent.
const BATCH: usize = 32;

/// Bytes of verdicts in one message to the kernel, which takes no more than a socket's buffer.
const MAX_VERDICTS_LEN: usize = 32 << 10;

/// The queue and raw sockets. Opening them needs `CAP_NET_RAW`, and using them `CAP_NET_ADMIN`.
pub struct Queues {
    layout: Layout,
    queues: Vec<Queue>,
    to_server: Injector,
    to_client: Injector,
}

/// The running packet path. Clones share it.
#[derive(Clone)]
pub struct Forwarder(Arc<Shared>);

struct Shared {
    live: LiveSettings,
    sockets: Queues,
    /// A path for each queue.
    paths: Vec<Mutex<Path>>,
    interfaces: Vec<String>,
    claims: Mutex<Claims>,
    runtime: Handle,
}

impl Queues {
    /// Binds the queues.
    pub fn open(layout: Layout) -> io::Result<Self> {
        let numbers = layout.streams.clone().chain(layout.datagrams.clone());
        let queues = numbers.map(|number| Queue::bind(number, layout.streams.contains(&number)));
        Ok(Self {
            queues: queues.collect::<io::Result<_>>()?,
            to_server: Injector::open(None)?,
            to_client: Injector::open(Some(layout.injected))?,
            layout,
        })
    }
}

impl Forwarder {
    /// A forwarder for the clients behind `interfaces`. It must be made within a runtime.
    pub fn new(live: LiveSettings, sockets: Queues, interfaces: Vec<String>) -> Self {
        let new_path = |_| Mutex::new(Path::new(live.clone(), Instant::now()));
        let paths = sockets.queues.iter().map(new_path).collect();
        Self(Arc::new(Shared {
            live,
            sockets,
            paths,
            interfaces,
            claims: Mutex::default(),
            runtime: Handle::current(),
        }))
    }

    /// Judges packets, on a thread for each queue, until a thread fails.
    pub async fn run(self) -> io::Error {
        let (failures, mut failure) = mpsc::unbounded_channel();
        for nth in 0..self.0.paths.len() {
            let (forwarder, failures) = (self.clone(), failures.clone());
            std::thread::spawn(move || {
                let outcome =
                    std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| forwarder.serve(nth)));
                let Err(error) =
                    outcome.unwrap_or_else(|_| Err(io::Error::other("its thread has panicked")));
                _ = failures.send(error);
            });
        }
        let mut ticks = tokio::time::interval(limits::TICK);
        ticks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        loop {
            tokio::select! {
                Some(error) = failure.recv() => return error,
                _ = ticks.tick() => self.with_each(|path| path.tick(Instant::now())),
            }
        }
    }

    /// Ends every flow, so that each is in the log.
    pub fn stop(&self) {
        self.with_each(Path::clear);
    }

    fn serve(&self, nth: usize) -> io::Result<std::convert::Infallible> {
        let (queue, mut buffer, mut names) =
            (&self.0.sockets.queues[nth], vec![0; queue::BUFFER_LEN], HashMap::new());
        let mut name = |index| {
            let is_inline = |name: &String| self.0.interfaces.contains(name);
            let look_up = || queue.interface_name(index).filter(is_inline).map(Arc::from);
            names.entry(index).or_insert_with(look_up).clone()
        };
        let takes_datagrams = self.0.sockets.layout.datagrams.contains(&queue.number);
        let mut strays = Vec::new();
        loop {
            let mut next = queue.receive(&mut buffer, true)?;
            let (mut path, now) = (self.0.paths[nth].lock(), Instant::now());
            for left in (0..BATCH).rev() {
                let Some(message) = next else { break };
                if let Some(queued) = queue.packet(message) {
                    let interfaces = queued.interfaces.map(&mut name);
                    let arrival =
                        Arrival { ticket: queued.ticket, bytes: queued.bytes, interfaces };
                    match takes_datagrams && path.is_stray(&arrival) {
                        true => {
                            let Arrival { ticket, bytes, interfaces } = arrival;
                            strays.push((ticket, bytes.to_vec(), interfaces))
                        }
                        false => path.handle_packet(arrival, now),
                    }
                }
                next = if left > 0 { queue.receive(&mut buffer, false)? } else { None };
            }
            self.act(&mut path, nth);
            drop(path);
            for (ticket, bytes, interfaces) in strays.drain(..) {
                let arrival = Arrival { ticket, bytes: &bytes, interfaces };
                let mut others = self.0.sockets.layout.streams.len()..self.0.paths.len();
                let home = others.find(|&other| !self.0.paths[other].lock().is_stray(&arrival));
                self.with(home.unwrap_or(nth), |path| path.handle_packet(arrival, now));
            }
        }
    }

    fn with_each(&self, mut work: impl FnMut(&mut Path)) {
        (0..self.0.paths.len()).for_each(|nth| self.with(nth, &mut work));
    }

    fn with(&self, nth: usize, work: impl FnOnce(&mut Path)) {
        let mut path = self.0.paths[nth].lock();
        work(&mut path);
        self.act(&mut path, nth);
    }

    /// Carries out a path's actions. The path stays locked, so that a flow's packets leave in order.
    fn act(&self, path: &mut Path, nth: usize) {
        let (Queues { layout, queues, to_server, to_client }, mut verdicts) =
            (&self.0.sockets, Vec::new());
        let mut number = queues[nth].number;
        let flush = |verdicts: &mut Vec<u8>, number: u16| {
            if !verdicts.is_empty() {
                _ = queues[usize::from(number - layout.streams.start)]
                    .send(verdicts)
                    .inspect_err(|error| tracing::error!("cannot give a verdict: {error}"));
                verdicts.clear();
            }
        };
        for action in path.actions() {
            if !matches!(&action, Action::Judge(ticket, _) if ticket.queue == number)
                || verdicts.len() > MAX_VERDICTS_LEN
            {
                flush(&mut verdicts, number);
            }
            match action {
                Action::Judge(ticket, verdict) => {
                    let (mark, replacement) = match &verdict {
                        Verdict::Accept => (Some(layout.judged), None),
                        Verdict::Offload => (Some(layout.offloaded), None),
                        Verdict::Replace(packet) => (Some(layout.judged), Some(&packet[..])),
                        Verdict::Drop => (None, None),
                    };
                    number = ticket.queue;
                    queue::verdict(&mut verdicts, &ticket, mark, replacement);
                }
                Action::Send(Direction::ToServer, packet) => to_server.send(&packet),
                Action::Send(Direction::ToClient, packet) => to_client.send(&packet),
                Action::Tell(subject, message) => self.0.claims.lock().tell(subject, &message),
                Action::Prove(key, proof) => {
                    let forwarder = self.clone();
                    self.0.runtime.spawn(async move {
                        let result = look_up(proof).await;
                        forwarder.with(nth, |path| path.prove(key, result, Instant::now()));
                    });
                }
            }
        }
        flush(&mut verdicts, number);
    }
}

async fn look_up(NameProof { target, address }: NameProof) -> Result<(), Error> {
    let mut found = bb_net::resolve(&target).await.ok_or(Error::NameNotFound)?;
    if found.any(|found| found == address) { Ok(()) } else { Err(Error::WrongName) }
}
