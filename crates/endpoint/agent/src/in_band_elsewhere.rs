//! In-band signalling needs Linux. This stub stands in on other systems.

use std::io;

use crate::Agent;

pub enum Injector {}

impl Injector {
    pub fn send(&self, _: &[u8]) {}
}

impl Agent {
    /// Always fails, because in-band signalling needs Linux.
    pub fn listen_in_band(&self) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }
}
