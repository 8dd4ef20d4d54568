//! Outside Linux there is no inline gateway, and the user cannot be changed.

use std::net::SocketAddr;

use anyhow::{Result, bail};
use socket2::Socket;

pub fn bind_inline(_: SocketAddr) -> Result<Socket> {
    bail!("an inline gateway needs Linux")
}

pub fn check_user(_: &str) -> Result<()> {
    bail!("--user needs Linux; start the program as that user")
}

pub fn drop_privileges(user: Option<&str>, _is_inline: bool, _: bool) -> Result<()> {
    user.map_or(Ok(()), check_user)
}
