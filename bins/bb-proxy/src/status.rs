//! The `status` command: finds the running proxy through its state folder, and queries it.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::path::Path;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use bb_daemon::Folder;
use bb_files::Access;
use bb_proxying::{Rules, Status};
use clap::Args;

use crate::settings::{ENROLMENT_FILE, ROLE};

pub const ADDRESS_FILE: &str = "address";

const TIMEOUT: Duration = Duration::from_secs(3);
const MAX_LEN: u64 = 64 << 10;

#[derive(Args)]
pub struct Arguments {
    #[command(flatten)]
    folder: Folder,

    /// Print the status as JSON
    #[arg(long)]
    json: bool,
}

pub fn record_address(folder: &Path, address: SocketAddr) -> Result<()> {
    let path = folder.join(ADDRESS_FILE);
    Ok(bb_files::replace(&path, address.to_string().as_bytes(), Access::Private)?)
}

/// Returns the address on which the proxy of `folder` last listened.
pub fn recorded_address(folder: &Path) -> Option<SocketAddr> {
    bb_files::read_text(&folder.join(ADDRESS_FILE), MAX_LEN).ok()?.parse().ok()
}

/// Returns the address of the proxy of `folder`, if it is running, and its status if it serves that.
pub fn query(folder: &Path) -> Option<(SocketAddr, Option<Status>)> {
    let address = recorded_address(folder)?;
    let mut socket = TcpStream::connect_timeout(&address, TIMEOUT).ok()?;
    socket.set_read_timeout(Some(TIMEOUT)).ok()?;
    socket
        .write_all(b"GET /status.json HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n")
        .ok()?;
    let mut response = String::new();
    socket.take(MAX_LEN).read_to_string(&mut response).ok()?;
    let body = response.split_once("\r\n\r\n")?.1;
    let status = serde_json::from_str(body).ok();
    (status.is_some() || body.starts_with("BlindBox")).then_some((address, status))
}

pub fn print(arguments: &Arguments) -> Result<()> {
    let folder = arguments.folder.of(ROLE)?;
    let (address, status) = match query(&folder) {
        Some((address, Some(status))) => (address, status),
        Some((address, None)) => {
            bail!("the proxy runs on {address}, and shows its status only if that is loopback")
        }
        None if folder.join(ENROLMENT_FILE).exists() => {
            bail!("the proxy is not running; start it with `bb-proxy run`")
        }
        None => bail!("the proxy is not running, and there is no enrolment; see `bb-proxy enrol`"),
    };
    let is_cut_off = status.is_cut_off();
    match arguments.json {
        true => println!("{}", serde_json::to_string_pretty(&status)?),
        false => print_lines(address, status),
    }
    ensure!(!is_cut_off, "traffic is not reaching the middlebox");
    Ok(())
}

fn print_lines(address: SocketAddr, status: Status) {
    let away =
        if status.is_direct { ", which cannot be reached; connections go directly" } else { "" };
    let describe = |Rules { deployment, version, privacy, expires, .. }| {
        format!("{deployment}, version {version}, at {privacy}, until {expires}")
    };
    let rules = status.rules.map_or("none yet".into(), describe);
    let waiting = status.waiting_rules.map(|rules| ("Waiting", describe(rules)));
    let prepared = match (status.preparing, status.prepared_until) {
        (Some(percent), _) => format!("under way, at {percent}%"),
        (None, Some(until)) => format!("ready, until {until}"),
        (None, None) => "none made ahead; a request makes one if it needs it".into(),
    };
    let lines = [
        ("Proxy", format!("running on {address}, version {}", status.version)),
        ("State", status.summary),
        ("Middlebox", format!("{}{away}", status.middlebox)),
        ("You allow", status.privacy),
        ("Rules", rules),
    ];
    let warnings = status.warnings.into_iter().map(|text| ("Warning", text));
    for (name, value) in
        lines.into_iter().chain(waiting).chain([("Preparation", prepared)]).chain(warnings)
    {
        println!("{:13}{}", format!("{name}:"), value.replace(char::is_control, " "));
    }
}
