//! The packet path: the gateway forwards a connection's own packets, and holds back each until the
//! rules have seen what it completes.
//!
//! ```text
//! NFQUEUE ─► Path ─► flow ─► Decryptor ─► rules ─► verdict
//!             │  ▲
//!           asks keys ◄── in band, or on an agent's channel
//! ```
//!
//! A [`Path`] has no socket and no clock. `bb-nfqueue` runs one on each queue.

mod action;
mod asking;
mod flow;
mod key;
pub mod limits;
mod path;
mod quic;
mod routes;
mod table;
mod tcp;
mod tunnel;

pub use action::{Action, Ticket, Verdict};
pub use key::Key;
pub use path::{Arrival, Path};
