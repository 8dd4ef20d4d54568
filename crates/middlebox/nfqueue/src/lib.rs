//! Runs the packet path of `bb-packets` on netfilter's queues, one thread for each. It works only on Linux.

#[cfg(target_os = "linux")]
mod forwarder;
mod layout;

#[cfg(target_os = "linux")]
pub use forwarder::{Forwarder, Queues};
pub use layout::Layout;
