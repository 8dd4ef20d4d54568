//! Fixtures for tests, benchmarks and fuzzing. They panic where a set-up is wrong.
//!
//! A [`Lab`] is a deployment whose connections run in memory. [`Loopback`] runs the same deployment on
//! real sockets.

pub mod fuzzing;
mod lab;
mod loopback;
mod sample;
pub mod sharing;

pub use lab::{Events, FLOW, Lab};
pub use loopback::{Loopback, listen};
pub use sample::{sample_keywords, sample_text};
