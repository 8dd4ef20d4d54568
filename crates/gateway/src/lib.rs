//! The middlebox as a network service: it accepts links, decides where they may go, and joins the
//! protocol's hits to the rule engine and the log.

mod balancer;
mod connection;
mod deployment;
mod destination;
mod dialling;
mod event_log;
mod gateway;
mod inline;
mod inspector;
mod judge;
mod log;
mod metrics;
mod pass_through;
mod policy;

pub use deployment::Deployment;
pub use event_log::EventLog;
pub use gateway::{Entrance, Gateway};
pub use inspector::{Inspector, Watcher, middlebox};
pub use log::Logs;
pub use metrics::Metrics;
pub use policy::{Addresses, Allowed, Bypass, Policy};

#[cfg(target_os = "linux")]
pub use dialling::transparent_socket;
