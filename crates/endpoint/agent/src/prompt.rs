//! Asks the user about a middlebox that no permission covers.

use std::io::{self, BufRead, Write};
use std::net::{IpAddr, UdpSocket};
use std::sync::mpsc;
use std::time::Duration;

use bb_key_sharing::{Permission, Request};
use bb_manifest::Timestamp;

use crate::Agent;

/// Questions that wait their turn. More are answered with no.
const BACKLOG: usize = 16;

/// Noes that are remembered. Past this they are forgotten.
const MAX_DECLINED: usize = 1024;

impl Agent {
    /// Puts questions to the user, on a thread of its own. A yes adds a permission to read for `lifetime`.
    pub fn prompt(
        &self,
        mut input: impl BufRead + Send + 'static,
        mut output: impl Write + Send + 'static,
        lifetime: Duration,
    ) {
        let ((sender, questions), agent) = (mpsc::sync_channel::<Request>(BACKLOG), self.clone());
        self.with(|state, _| (state.prompter, state.granter.prompts) = (Some(sender), true));
        std::thread::spawn(move || {
            let mut declined = Vec::new();
            for request in questions {
                if !declined.contains(&request)
                    && !agent.with(|state, (_, now)| state.granter.permits(&request, now))
                {
                    match ask(&request, &mut input, &mut output, lifetime) {
                        Ok(Some(permission)) => agent.with(|state, _| {
                            _ = state
                                .permissions
                                .add(&permission)
                                .inspect_err(|cause| tracing::error!("{cause}"));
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

/// One end of a tunnel is this machine, which is an end of all its other tunnels too.
fn is_own(host: &str) -> bool {
    host.parse::<IpAddr>().is_ok_and(|address| UdpSocket::bind((address, 0)).is_ok())
}

fn ask(
    request: &Request,
    input: &mut impl BufRead,
    output: &mut impl Write,
    lifetime: Duration,
) -> io::Result<Option<Permission>> {
    let (Request { middlebox, protocol, hosts, is_aead, .. }, until) =
        (request, Timestamp::now() + lifetime);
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
