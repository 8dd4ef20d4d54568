//! The tokio adapters: links on sockets, and the machines on tasks.

mod ahead;
mod direct;
mod endpoints;
mod enrolling;
pub(crate) mod link;
mod metered;
mod middlebox;
mod monitor;
mod offload;
mod pump;
mod spare;
mod stream;

pub use direct::DirectRules;
pub use monitor::Monitor;
pub(crate) use spare::Spare;
pub use stream::Stream;
