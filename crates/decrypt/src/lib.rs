//! Recovers streams from packets, and plaintext from TLS, without taking part in their connections.

pub mod limits;
mod reassembler;
mod stream;
pub mod tls;

pub use reassembler::{Event, Reassembler, Segment};
