//! Identifies the user whose program has connected. The proxy's page is a browsing history, and its
//! connections are made in its owner's name, so other users of the machine get neither by default.

#[cfg(target_os = "linux")]
mod linux;

use std::io;
use std::net::SocketAddr;

/// The addresses of a program's connection.
#[derive(Clone, Copy)]
pub struct Ends {
    pub program: SocketAddr,
    pub proxy: SocketAddr,
}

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
    /// Asks the kernel who owns the connection. Fails if the program has already closed it.
    #[cfg(target_os = "linux")]
    pub fn of(ends: Ends) -> io::Result<Self> {
        match linux::find_socket(ends)?.map(|socket| socket.user) {
            Some(user) if user == 0 || user == nix::unistd::geteuid().as_raw() => Ok(Self::Owner),
            Some(user) => Ok(Self::User(user)),
            // The kernel does not find a socket that is bound to a device, so "not found" alone proves nothing.
            None if is_local(ends) => Err(io::ErrorKind::NotConnected.into()),
            None => Ok(Self::Remote),
        }
    }

    /// Outside Linux the user is unknown, so every local program counts as the owner's.
    #[cfg(not(target_os = "linux"))]
    pub fn of(ends: Ends) -> io::Result<Self> {
        Ok(if is_local(ends) { Self::Owner } else { Self::Remote })
    }
}

/// The name of the program that has made a connection which is still open, if the system tells.
#[cfg(target_os = "linux")]
pub fn program_of(ends: Ends) -> Option<String> {
    linux::holder_of(linux::find_socket(ends).ok()??.inode)
}

#[cfg(not(target_os = "linux"))]
pub fn program_of(_: Ends) -> Option<String> {
    None
}

/// Whether the addresses show that the program is on this machine.
fn is_local(ends: Ends) -> bool {
    let [program, proxy] = [ends.program, ends.proxy].map(|end| end.ip().to_canonical());
    proxy.is_loopback() || program.is_loopback() || program == proxy
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use super::*;

    #[test]
    fn no_caller_of_a_loopback_address_is_taken_for_another_machine() {
        let caller = |proxy: &str| {
            Caller::of(Ends {
                program: "192.0.2.7:1".parse().unwrap(),
                proxy: proxy.parse().unwrap(),
            })
        };
        assert!(caller("127.0.0.1:2").is_err());
        assert_eq!(caller("192.0.2.1:2").unwrap(), Caller::Remote);
    }
}
