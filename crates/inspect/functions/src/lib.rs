//! Network functions, composed as a graph in the manner of Click.
//!
//! ```
//! use bb_functions::{Direction, Function, Graph, Kinds, Output, Surroundings};
//!
//! /// Passes only short packets.
//! struct Short(usize);
//!
//! impl Function for Short {
//!     fn take(&mut self, direction: Direction, packet: Vec<u8>, out: &mut Output) {
//!         out.emit(usize::from(packet.len() > self.0), direction, packet);
//!     }
//! }
//!
//! let kinds = Kinds::standard().with("short", 2, |words, _| {
//!     let most = words.first().and_then(|word| word.parse().ok()).ok_or("give a length")?;
//!     Ok(Box::new(Short(most)))
//! });
//! let text = "function small short 4\n outbound -> small -> deliver\n inbound -> deliver";
//! let mut graph = Graph::read(text, &kinds, &Surroundings::default())?;
//! graph.take(Direction::ToServer, b"long one".into(), std::time::Instant::now());
//! graph.take(Direction::ToServer, b"ok".into(), std::time::Instant::now());
//! assert_eq!(graph.delivered, [(Direction::ToServer, b"ok".into())]);
//! # Ok::<(), String>(())
//! ```

mod balancer;
mod firewall;
mod graph;
mod ips;
mod limiter;
mod report;

use std::any::Any;
use std::collections::BTreeMap;
use std::time::Instant;

use bb_decrypt::{Keys, Subject};
pub use bb_files::EventLog;
pub use bb_manifest::Direction;
use bb_ruleset::{Bundle, BundleError};
use bb_tunnel::Publication;
pub use graph::Graph;
pub use report::Reporter;
use serde::{Deserialize, Serialize};

/// One node of a graph. [`Direction::ToServer`] is outbound.
#[allow(unused_variables, reason = "by default it does nothing")]
pub trait Function: Any + Send {
    /// Handles an IP packet. A packet that the function does not emit, at once or later, is dropped.
    fn take(&mut self, direction: Direction, packet: Vec<u8>, out: &mut Output);

    /// Runs the function's timers, about 20 times a second.
    fn tick(&mut self, out: &mut Output) {}

    /// Inherits the state of the function that had its name before an update.
    fn inherit(&mut self, earlier: Box<dyn Any>) {}

    /// Handles the news that an agent has a session's secrets or, with `keys`, the session's keys.
    fn hear(&mut self, subject: Subject, keys: Option<&Keys>, out: &mut Output) {}
}

/// Collects the packets that a function emits.
pub struct Output {
    /// The current time.
    pub now: Instant,
    packets: Vec<(usize, Direction, Vec<u8>)>,
    asks: Vec<(Subject, Vec<u8>)>,
}

/// What a function is built with, besides its own arguments.
pub struct Surroundings {
    /// The rules of the configuration, if it has any.
    pub bundle: Option<Bundle>,
    /// The log for the function's events, which go to the gateway's log.
    pub log: EventLog,
}

/// What an administrator publishes.
#[derive(Serialize, Deserialize)]
pub struct Configuration {
    /// The text of a graph.
    pub graph: String,
    /// The bytes of a bundle, for `ips`.
    #[serde(with = "serde_bytes")]
    pub bundle: Option<Vec<u8>>,
}

impl Configuration {
    /// Decrypts a publication. A bundle of an earlier release is refused here, so that a gateway never
    /// announces what its clients cannot run.
    pub fn open(publication: &Publication, key: &[u8; 32]) -> Result<Self, String> {
        let configuration: Self = publication.contents(key)?;
        if configuration.bundle.as_deref().is_some_and(Bundle::is_outdated) {
            return Err(BundleError::Outdated("its bundle".into()).to_string());
        }
        Ok(configuration)
    }

    /// Builds the configuration's graph. An error starts with the number of its line.
    pub fn build(&self, kinds: &Kinds, log: EventLog) -> Result<Graph, String> {
        let bundle = self.bundle.as_deref().map(|bytes| Bundle::open(bytes, &"its bundle"));
        let bundle = bundle.transpose().map_err(|cause| format!("0: {cause}"))?;
        Graph::read(&self.graph, kinds, &Surroundings { bundle, log })
    }
}

/// Builds a function from the words after its kind.
pub type Builder = fn(&[String], &Surroundings) -> Result<Box<dyn Function>, String>;

/// The kinds of function that a graph can name, each with the number of its outputs.
pub struct Kinds(BTreeMap<&'static str, (usize, Builder)>);

impl Output {
    /// Sends a packet on from one of the function's outputs, which count from 0.
    pub fn emit(&mut self, output: usize, direction: Direction, packet: Vec<u8>) {
        self.packets.push((output, direction, packet));
    }
}

impl Default for Surroundings {
    fn default() -> Self {
        Self { bundle: None, log: EventLog::new(std::io::sink()) }
    }
}

struct Forward;

impl Function for Forward {
    fn take(&mut self, direction: Direction, packet: Vec<u8>, out: &mut Output) {
        out.emit(0, direction, packet);
    }
}

impl Kinds {
    /// The built-in kinds: `forward`, `firewall`, `balance`, `ips` and `limit`.
    pub fn standard() -> Self {
        let forward: Builder = |words, _| {
            if words.is_empty() { Ok(Box::new(Forward)) } else { Err("it takes no words".into()) }
        };
        Self(BTreeMap::new())
            .with("forward", 1, forward)
            .with("firewall", 2, firewall::build)
            .with("balance", 1, balancer::build)
            .with("ips", 1, ips::build)
            .with("limit", 2, limiter::build)
    }

    /// Adds a kind of function with this many `outputs`.
    pub fn with(mut self, kind: &'static str, outputs: usize, build: Builder) -> Self {
        self.0.insert(kind, (outputs, build));
        self
    }
}
