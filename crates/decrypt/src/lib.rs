//! Recovers streams from packets, without taking part in their connections.

pub mod limits;
mod reassembler;
mod stream;

pub use reassembler::{Event, Reassembler, Segment};
