//! Fixtures for tests, benchmarks and fuzzing. They panic where a set-up is wrong.
//!
//! A [`Lab`] is a deployment whose connections run in memory. [`Loopback`] runs the same deployment on
//! real sockets. A [`Workdir`] is a folder in which to run one of the programs.

pub mod fuzzing;
pub mod http;
mod lab;
mod loopback;
mod sample;
pub mod sharing;
mod workdir;

pub use lab::{
    Events, FLOW, KEYWORD, Lab, MODES, RULES, assert_contains, contains, frame_body, record,
    rule_set,
};
pub use loopback::{Loopback, listen, serve_tcp, wait_until};
pub use sample::{sample_keywords, sample_text};
pub use workdir::{Daemon, Workdir};
