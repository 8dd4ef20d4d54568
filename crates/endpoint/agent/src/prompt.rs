//! Asks the user about a middlebox that no permission covers.

use std::io::{self, BufRead, Write};
use std::net::{IpAddr, UdpSocket};
use std::sync::mpsc;
use std::time::Duration;

use bb_key_sharing::{Permission, Request};
use bb_manifest::Timestamp;

use crate::Agent;

/// How many questions may be queued. Further requests are declined.
const BACKLOG: usize = 16;

/// How many declined requests are remembered, so that the user is not asked twice.
const MAX_DECLINED: usize = 1024;

impl Agent {
    /// Prompts the user on a new thread. A yes adds a read permission that lasts for `lifetime`.
    pub fn prompt(
        &self,
        mut input: impl BufRead + Send + 'static,
        mut output: impl Write + Send + 'static,
        lifetime: Duration,
    ) {
        let (sender, questions) = mpsc::sync_channel::<Request>(BACKLOG);
        let agent = self.clone();
        self.with(|state, _| (state.prompter, state.granter.prompts) = (Some(sender), true));
        std::thread::spawn(move || {
            let mut declined = Vec::new();
            for request in questions {
                if !declined.contains(&request)
                    && !agent.with(|state, (_, now)| state.granter.permits(&request, now))
                {
                    match ask_user(&request, &mut input, &mut output, lifetime) {
                        Ok(Some(permission)) => agent.with(|state, _| {
                            if let Err(cause) = state.permissions.add(&permission) {
                                tracing::error!("{cause}");
                            }
                        }),
                        _ => declined.insert(0, request.clone()),
                    }
                    declined.truncate(MAX_DECLINED);
                }
                agent.with(|state, now| state.granter.reconsider(&request, now));
            }
        });
    }
}

/// Whether `host` is this machine. A permission that named it would cover all of its ESP tunnels.
fn is_own(host: &str) -> bool {
    host.parse::<IpAddr>().is_ok_and(|address| UdpSocket::bind((address, 0)).is_ok())
}

fn ask_user(
    request: &Request,
    input: &mut impl BufRead,
    output: &mut impl Write,
    lifetime: Duration,
) -> io::Result<Option<Permission>> {
    let Request { middlebox, protocol, hosts, is_aead, .. } = request;
    let until = Timestamp::now() + lifetime;
    let names = Vec::from_iter(hosts.iter().map(|host| host.host()).filter(|host| !is_own(host)));
    let (server, yes) = match names.is_empty() {
        true => ("a server whose name is not known".into(), ""),
        false => (names.join(" and "), "y: with this server; "),
    };
    writeln!(
        output,
        "\nThe middlebox {middlebox} asks to read your {protocol} session with {server}."
    )?;
    if *is_aead {
        writeln!(output, "Note that {}.", Permission::PROMISE)?;
    }
    write!(output, "Let it read {protocol} until {until}? [{yes}a: with all servers; N: no] ")?;
    output.flush()?;
    let mut answer = String::new();
    input.read_line(&mut answer)?;
    let Some(name) = middlebox.attributes().first().and_then(|name| name.parse().ok()) else {
        return Ok(None);
    };
    let mut permission = Permission::new(name, until);
    (permission.protocols, permission.covers_aead) = (vec![*protocol], *is_aead);
    match &*answer.trim().to_lowercase() {
        "y" | "yes" if !names.is_empty() => {
            permission.destinations = names.iter().flat_map(|name| name.parse()).collect()
        }
        "a" | "all" => {}
        _ => return Ok(None),
    }
    Ok(Some(permission))
}
