//! The middlebox as a network service: it accepts connections, dials their servers, and relays what
//! `bb-inspector` lets pass.
//!
//! A [`Gateway`] serves listeners under a [`Deployment`]. A client is either a *link*, which speaks
//! BlindBox's protocol, or unlinked: a program that was diverted here, or has the gateway as its HTTP proxy.

mod accepted;
mod balancer;
mod caller;
mod deployment;
mod destination;
mod dialling;
mod gateway;
mod interfaces;
mod link;
mod listener;
mod plaintext;
mod refusing;
mod relay;
mod site_tls;
mod split;
mod splitter;
mod unlinked;
mod upstream_proxy;

pub use bb_files::EventLog;
pub use bb_inspector::{Allowed, Bypass, Inspector, Policy, middlebox};
pub use deployment::{Deployment, Steering};
#[cfg(target_os = "linux")]
pub use dialling::transparent_socket;
pub use gateway::Gateway;
pub use listener::Entrance;
pub use splitter::Splitter;
pub use upstream_proxy::{Resolver, UpstreamProxy};
