//! The keeper's own process. It loads the rules, and loads them again when they have been changed.

use std::io::{self, Read, Seek, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::process::{Command, Stdio};
use std::thread::sleep;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use nix::sys::signal::{SigSet, Signal};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{MemfdFlags, memfd_create};
use rustix::io::Errno;
use rustix::net::netlink::{self, SocketAddrNetlink};
use rustix::net::{self, AddressFamily, SocketFlags, SocketType};

use super::{DONE, MISSING, PRESENT};
use crate::firewall;
use crate::settings::Settings;

/// The longest time between two checks. A change to nftables triggers a check at once.
const CHECK_PERIOD: Timespec = Timespec { tv_sec: 2, tv_nsec: 0 };

/// The shortest time between two checks, so that a firewall that changes all the time costs little.
const MIN_CHECK_GAP: Duration = Duration::from_millis(100);

/// The netlink group that reports changes to nftables, `NFNLGRP_NFTABLES`, as a mask.
const NFTABLES_CHANGES: u32 = 1 << (7 - 1);

/// A part of the firewall set-up. `loader` loads it from `input`, and the script `lister` prints it.
struct Part {
    name: &'static str,
    loader: &'static [&'static str],
    input: String,
    lister: String,
    /// What `lister` printed just after the last load that worked.
    expected: Option<Vec<u8>>,
    /// Why the last load failed, so that the same cause is not logged at every check.
    failure: Option<String>,
}

const SHELL: &[&str] = &["sh", "-e"];

/// Runs until the gateway closes the channel, which is this process's standard input.
pub fn run(settings: &Settings) -> Result<()> {
    bb_daemon::start()?;
    // These signals are meant for the gateway, and may be sent to its whole process group.
    SigSet::from_iter([Signal::SIGHUP, Signal::SIGINT, Signal::SIGTERM]).thread_block()?;
    let mut channel = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    // The gateway asks only once it is running, so a gateway that fails to start changes nothing.
    if channel.read(&mut [0])? == 0 {
        return Ok(());
    }
    let changes = subscribe().context(
        "cannot watch the firewall; that needs root or CAP_NET_ADMIN, or else --external-firewall",
    )?;
    let mut parts = parts_of(settings)?;
    let mut is_asked = true;
    loop {
        let mut is_present = true;
        for part in &mut parts {
            if !part.is_intact() {
                _ = channel.write_all(&[MISSING]);
                is_present &= part.load();
            }
        }
        _ = channel.write_all(&[if is_present { PRESENT } else { MISSING }]);
        if is_asked {
            _ = channel.write_all(&[DONE]);
        }
        sleep(MIN_CHECK_GAP);
        is_asked = wait(&channel, &changes)?;
        if is_asked {
            if !matches!(channel.read(&mut [0]), Ok(1)) {
                return Ok(());
            }
            match read_again(settings) {
                Ok(new) => parts = carry_over(parts, new),
                Err(error) => tracing::error!("the firewall rules stay as they were: {error:#}"),
            }
        }
    }
}

fn subscribe() -> io::Result<OwnedFd> {
    let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
    let socket =
        net::socket_with(AddressFamily::NETLINK, SocketType::RAW, flags, Some(netlink::NETFILTER))?;
    net::bind(&socket, &SocketAddrNetlink::new(0, NFTABLES_CHANGES))?;
    Ok(socket)
}

/// Waits until the next check is due. Returns whether the channel has something to read.
fn wait(channel: &UnixStream, changes: &OwnedFd) -> io::Result<bool> {
    let mut sources = [PollFd::new(channel, PollFlags::IN), PollFd::new(changes, PollFlags::IN)];
    rustix::io::retry_on_intr(|| poll(&mut sources, Some(&CHECK_PERIOD)))?;
    // What has changed does not matter, and nor do messages that were lost.
    while let Ok(_) | Err(Errno::NOBUFS) = rustix::io::read(changes, &mut [0; 64]) {}
    Ok(!sources[0].revents().is_empty())
}

/// Reads the settings again, but for those that a reload cannot change: listeners, queues and the tunnels' device.
fn read_again(first: &Settings) -> Result<Vec<Part>> {
    let crate::Command::KeepFirewall(mut settings) = crate::command()? else {
        bail!("the command has changed")
    };
    settings.fixed = first.fixed.clone();
    settings.attested.tunnel_listen = first.attested.tunnel_listen;
    settings.attested.tunnel_address = first.attested.tunnel_address.clone();
    settings.attested.tunnel_interface = first.attested.tunnel_interface.clone();
    parts_of(&settings)
}

fn parts_of(settings: &Settings) -> Result<Vec<Part>> {
    let mut parts = Vec::new();
    let list = |table| format!("nft --stateless list table inet {table}\n");
    let lister = String::from_iter(firewall::tables(settings).map(list));
    // The tables come first, as they keep traffic from passing while the rest is missing.
    if !lister.is_empty() {
        let rules = firewall::rules(settings)?;
        parts.push(Part::new("nftables rules", &["nft", "-f", "-"], rules, lister));
    }
    if !settings.fixed.inline.is_empty() {
        let routes = firewall::routes(settings)?;
        parts.push(Part::new("routes", SHELL, routes.load, routes.check));
    }
    Ok(parts)
}

/// Keeps each old part that has not changed, so that it is not loaded again.
fn carry_over(mut old: Vec<Part>, new: Vec<Part>) -> Vec<Part> {
    let keep = |new: Part| match old.iter().position(|old| old.input == new.input) {
        Some(at) => old.swap_remove(at),
        None => new,
    };
    new.into_iter().map(keep).collect()
}

impl Part {
    fn new(name: &'static str, loader: &'static [&str], input: String, lister: String) -> Self {
        Self { name, loader, input, lister, expected: None, failure: None }
    }

    fn is_intact(&self) -> bool {
        self.expected.is_some() && execute(SHELL, &self.lister).ok() == self.expected
    }

    /// Loads this part, and returns whether that worked.
    fn load(&mut self) -> bool {
        let name = self.name;
        let outcome = execute(self.loader, &self.input).and_then(|_| execute(SHELL, &self.lister));
        let failure = outcome.as_ref().err().map(|error| format!("{error:#}"));
        match &failure {
            None if self.expected.is_some() => {
                tracing::warn!("the gateway's {name} were removed or changed, and are restored");
            }
            None => tracing::info!("loaded the gateway's {name}"),
            Some(_) if failure == self.failure => {}
            Some(cause) => tracing::error!("cannot load the gateway's {name}: {cause}"),
        }
        self.expected = outcome.ok();
        self.failure = failure;
        self.expected.is_some()
    }
}

/// Runs `command` with `input` as its standard input, and returns what it prints.
fn execute(command: &[&str], input: &str) -> Result<Vec<u8>> {
    // A file, because a pipe could fill up while the command's own output waits to be read.
    let mut file = std::fs::File::from(memfd_create("input", MemfdFlags::CLOEXEC)?);
    file.write_all(input.as_bytes())?;
    file.rewind()?;
    // `bb-launch` leaves no PATH, and a user's may lack the system's programs.
    let mut path = std::env::var_os("PATH").unwrap_or_else(|| "/usr/bin:/bin".into());
    path.push(":/usr/sbin:/sbin");
    let output = Command::new(command[0])
        .args(&command[1..])
        .env("PATH", path)
        .stdin(Stdio::from(file))
        .output()
        .with_context(|| format!("cannot run {}", command[0]))?;
    let stderr = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "{} ({})", stderr.trim(), output.status);
    Ok(output.stdout)
}
