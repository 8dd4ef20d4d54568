//! What the router must do for an inline gateway.

use std::collections::BTreeSet;
use std::net::SocketAddr;

use anyhow::{Result, ensure};
use bb_https::INLINE_PORT;

use crate::settings::Settings;

pub fn rules(settings: &Settings) -> Result<String> {
    let (fixed, listeners) = (&settings.fixed, listeners(settings)?);
    let mark = fixed.inline_mark;
    let interfaces =
        Vec::from_iter(fixed.inline.iter().map(|name| format!("\"{name}\""))).join(", ");
    let ports =
        BTreeSet::from_iter(fixed.inline_ports.iter().map(|port| port.get()).chain([INLINE_PORT]));
    let ports = Vec::from_iter(ports.iter().map(u16::to_string)).join(", ");
    let divert = |(interface, address): &(&str, SocketAddr)| {
        let family = if address.is_ipv4() { "ip" } else { "ip6" };
        format!(
            "        iifname \"{interface}\" tcp dport {{ {ports} }} tproxy {family} to {address} meta mark set {mark} accept\n"
        )
    };
    let diversions: String = listeners.iter().map(divert).collect();
    Ok(format!(
        "# Loading this again replaces it in one step.
table inet blindbox
delete table inet blindbox
table inet blindbox {{
    chain divert {{
        type filter hook prerouting priority mangle; policy accept;
        # Packets of the gateway's own connections, which bear other hosts' addresses.
        meta l4proto {{ tcp, icmp, ipv6-icmp }} socket transparent 1 meta mark set {mark} accept
        iifname != {{ {interfaces} }} accept
        fib daddr type local accept
{diversions}    }}
    chain guard {{
        type filter hook forward priority filter - 1; policy accept;
        # Nothing passes while bb-mbox is down.
        iifname {{ {interfaces} }} tcp dport {{ {ports} }} reject with tcp reset
        # Browsers fall back from QUIC to TCP.
        iifname {{ {interfaces} }} udp dport 443 reject
    }}
}}
"
    ))
}

pub fn routes(settings: &Settings) -> Result<String> {
    let mark = settings.fixed.inline_mark;
    let commands = |ip| {
        format!(
            "{ip} rule del fwmark {mark} lookup {mark} 2>/dev/null || true\n\
             {ip} rule add fwmark {mark} lookup {mark}\n\
             {ip} route replace local default dev lo table {mark}\n"
        )
    };
    let program = |(_, address): (_, SocketAddr)| if address.is_ipv4() { "ip -4" } else { "ip -6" };
    Ok(BTreeSet::from_iter(listeners(settings)?.into_iter().map(program))
        .into_iter()
        .map(commands)
        .collect())
}

fn listeners(settings: &Settings) -> Result<Vec<(&str, SocketAddr)>> {
    ensure!(!settings.fixed.inline.is_empty(), "name the clients' network interface with --inline");
    settings.fixed.inline_listeners()
}
