//! Finds the process at the other end of a local TCP connection, on Windows and macOS.

use std::io;
use std::net::{IpAddr, SocketAddr};

use listeners::{Process, Protocol};
use sysinfo::{Pid, ProcessRefreshKind, ProcessesToUpdate, System, UpdateKind};

use super::identity::{Caller, Ends};

/// The user of a program's socket, if that is found. It reads the system's whole table of sockets.
pub async fn caller_of(ends: Ends) -> io::Result<Option<Caller>> {
    let caller = move || {
        let holders = holders(ends.program)?;
        let caller = || if are_own(&holders) { Caller::Owner } else { Caller::User(None) };
        Ok((!holders.is_empty()).then(caller))
    };
    tokio::task::spawn_blocking(caller).await?
}

/// A local socket that is not found may be another user's, as macOS hides those.
pub fn hidden_caller() -> io::Result<Caller> {
    Ok(Caller::User(None))
}

/// The name of the program that has made a connection which is still open, if the system tells.
pub fn program_of(ends: Ends) -> Option<String> {
    Some(holders(ends.program).ok()?.pop()?.name)
}

/// The processes that have a TCP socket at `address`.
fn holders(address: SocketAddr) -> io::Result<Vec<Process>> {
    // A socket for both families has its IPv4 address inside an IPv6 one.
    let plain = |address: SocketAddr| match address.ip() {
        IpAddr::V6(ip) => (ip.to_ipv4().map_or(ip.into(), IpAddr::V4), address.port()),
        ip => (ip, address.port()),
    };
    let sockets = listeners::get_all().map_err(|error| io::Error::other(error.to_string()))?;
    let found = (sockets.into_iter())
        .filter(|own| own.protocol == Protocol::TCP && plain(own.socket) == plain(address));
    // Windows gives closed sockets to the process 0.
    Ok(found.map(|own| own.process).filter(|process| process.pid != 0).collect())
}

/// Whether all `processes` are known to run as this one's user.
fn are_own(processes: &[Process]) -> bool {
    let ids = processes.iter().map(|process| process.pid).chain([std::process::id()]);
    let mut ids = Vec::from_iter(ids.map(Pid::from_u32));
    ids.dedup();
    let Ok(mut system) = System::new() else { return false };
    let users = ProcessRefreshKind::nothing().with_user(UpdateKind::Always);
    system.refresh_processes_specifics(ProcessesToUpdate::Some(&ids), false, users);
    let user = |id: &Pid| system.process(*id)?.user_id();
    let own = user(&Pid::from_u32(std::process::id()));
    own.is_some() && ids.iter().all(|id| user(id) == own)
}
