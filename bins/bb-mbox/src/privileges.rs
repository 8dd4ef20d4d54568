//! Binds the sockets that need privileges, and then drops those privileges.

use std::net::SocketAddr;

use anyhow::{Context, Result};
use nix::unistd::User;
use rustix::process::{Gid, Uid, geteuid};
use rustix::thread::{self, CapabilitySet, CapabilitySets};
use socket2::Socket;

pub fn bind_inline(address: SocketAddr) -> Result<Socket> {
    bb_gateway::transparent_socket(address).with_context(|| {
        format!("cannot take diverted connections on {address}; that needs root or CAP_NET_RAW, and a free --inline-listen")
    })
}

pub fn check_user(name: &str) -> Result<()> {
    find(name).map(drop)
}

fn find(name: &str) -> Result<User> {
    User::from_name(name)?.with_context(|| format!("there is no user called {name:?}"))
}

/// Becomes `user`. An inline gateway keeps `CAP_NET_RAW`, to connect from its clients' addresses,
/// and one with queues `CAP_NET_ADMIN`, to give verdicts.
/// The system calls change only one thread, so no other thread may exist yet.
pub fn drop_privileges(user: Option<&str>, is_inline: bool, has_queues: bool) -> Result<()> {
    let found = user.map(find).transpose()?;
    if let Some(user) = found.filter(|user| user.uid.as_raw() != geteuid().as_raw()) {
        let (uid, gid) = (Uid::from_raw(user.uid.as_raw()), Gid::from_raw(user.gid.as_raw()));
        thread::set_keep_capabilities(true)
            .and_then(|()| thread::set_thread_groups(&[]))
            .and_then(|()| thread::set_thread_res_gid(gid, gid, gid))
            .and_then(|()| thread::set_thread_res_uid(uid, uid, uid))
            .and_then(|()| thread::set_keep_capabilities(false))
            .with_context(|| format!("cannot become the user {}; that needs root", user.name))?;
    }
    if geteuid().is_root() {
        tracing::warn!("it runs as root; name another user with --user");
    }
    if user.is_some() || is_inline || !geteuid().is_root() {
        let mut kept = CapabilitySet::empty();
        kept.set(CapabilitySet::NET_RAW, is_inline);
        kept.set(CapabilitySet::NET_ADMIN, has_queues);
        let inheritable = CapabilitySet::empty();
        let sets = CapabilitySets { effective: kept, permitted: kept, inheritable };
        thread::set_capabilities(None, sets).context("cannot give up its capabilities")?;
    }
    Ok(thread::set_no_new_privs(true)?)
}
