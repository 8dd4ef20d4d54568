//! The middlebox as a network service: it accepts connections, decides how each is seen and where it
//! may go, and joins what it sees to the rule engine and the log.

mod analysis;
mod balancer;
mod connection;
mod deadline;
mod decision;
mod deployment;
mod destination;
mod dialling;
mod forwarded;
mod gateway;
mod inspector;
mod interfaces;
mod judge;
mod link;
mod log;
mod metrics;
mod opening;
mod pass_through;
mod plaintext;
mod policy;
mod relay;
mod split;
mod stages;
mod steering;
mod unlinked;

pub use bb_classifier::Addresses;
pub use bb_files::EventLog;
pub use deployment::Deployment;
pub use forwarded::{Classified, Forwarded, NameProof};
pub use gateway::{Entrance, Gateway};
pub use inspector::{Inspector, Watcher, middlebox};
pub use log::Logs;
pub use metrics::Metrics;
pub use opening::{Head, Opening, SILENCE, Sniffed, Sniffer};
pub use policy::{Allowed, Bypass, Policy};
pub use split::Splitter;
pub use steering::Steering;

#[cfg(target_os = "linux")]
pub use dialling::transparent_socket;
