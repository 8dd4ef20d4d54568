use std::net::SocketAddr;

/// The addresses of a program's connection.
#[derive(Clone, Copy)]
pub struct Ends {
    pub program: SocketAddr,
    pub proxy: SocketAddr,
}

/// The user of a program that has connected.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Caller {
    /// The proxy's own user, or on Linux root, who could read its files anyway.
    Owner,
    /// Another user of this machine. Only Linux tells which.
    User(Option<u32>),
    /// Someone on another machine.
    Remote,
}
