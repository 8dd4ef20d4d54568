//! Runs a client, a middlebox and a server in memory, one step at a time, with no socket and no runtime.
//!
//! `bb-mbox scan` replays captures through it. Any frame between the parties can be read or replaced,
//! which is how a scan counts bytes and how tests make one party deviate.

mod connection;
mod party;
mod site;

pub use connection::{Actor, Connection, Hop, Parties};
pub use party::Party;
pub use site::Site;
