//! Only on Linux does an agent signal in band.

use std::io;

use crate::Agent;

pub enum Injector {}

impl Injector {
    pub fn send(&self, _: &[u8]) {}
}

impl Agent {
    /// Fails.
    pub fn listen_in_band(&self) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }
}
