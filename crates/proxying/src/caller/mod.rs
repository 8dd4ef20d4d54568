//! Whose program has connected. The proxy's page is a browsing history, and its connections are made in
//! its user's name, so other users of the machine get neither.

#[cfg(target_os = "linux")]
mod linux;

use std::io;

use crate::proxy::Ends;

/// The user of a program that has connected.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(not(target_os = "linux"), expect(dead_code, reason = "only Linux tells"))]
pub enum Caller {
    /// The proxy's own user, or root, who could read its files anyway.
    Owner,
    /// Another user of this machine.
    User(u32),
    /// Someone on another machine.
    Remote,
}

impl Caller {
    /// Asks the system. It fails if the program has closed its connection already.
    #[cfg(target_os = "linux")]
    pub fn of(ends: Ends) -> io::Result<Self> {
        let program = ends.program.ip().to_canonical();
        match linux::socket_owner(ends)? {
            Some(user) if user == 0 || user == nix::unistd::geteuid().as_raw() => Ok(Self::Owner),
            Some(user) => Ok(Self::User(user)),
            None if program.is_loopback() || program == ends.proxy.ip().to_canonical() => {
                Err(io::ErrorKind::NotConnected.into())
            }
            None => Ok(Self::Remote),
        }
    }

    /// Other systems are not asked.
    #[cfg(not(target_os = "linux"))]
    pub fn of(ends: Ends) -> io::Result<Self> {
        Ok(if ends.program.ip().to_canonical().is_loopback() { Self::Owner } else { Self::Remote })
    }
}
