//! Generates the nftables rules and the routes that an inline or tunnel gateway needs.
//!
//! TPROXY diverts TCP to the gateway's listeners, and a guard chain rejects it while the gateway is
//! down. Flows for the packet path get a connection mark instead, which sends them to netfilter queues.

use std::collections::BTreeSet;
use std::net::SocketAddr;

use anyhow::{Result, ensure};
use bb_address::Addresses;
use bb_classifier::{Classifier, Line, Selector, Treatment, Value};
use bb_decrypt::esp::UDP_PORT as ESP_PORT;
use bb_https::INLINE_PORT;
use bb_nfqueue::Layout;

use crate::settings::Settings;

/// The text that the packet path adds to the table: new chains, and rules for `divert` and `guard`.
#[derive(Default)]
struct QueueRules {
    chains: String,
    picking: String,
    guarding: String,
}

pub fn rules(settings: &Settings) -> Result<String> {
    let tunnel_only = &settings.attested.tunnel_only;
    let has_tunnels = !tunnel_only.is_empty();
    if let Some(both) = settings.fixed.inline.iter().find(|name| tunnel_only.contains(name)) {
        anyhow::bail!(
            "{both} is in both inline and tunnel_only, so its clients could go round their tunnels"
        );
    }
    let is_tunnels_only = has_tunnels && settings.fixed.inline.is_empty();
    let inline = if is_tunnels_only { String::new() } else { inline_rules(settings)? };
    Ok(if has_tunnels { inline + &tunnel_rules(settings) } else { inline })
}

fn tunnel_rules(settings: &Settings) -> String {
    let attested = &settings.attested;
    let closed = |own: &SocketAddr| format!("        tcp dport {} reject\n", own.port());
    let interfaces = quoted(&attested.tunnel_only);
    let exempt = |network: &Addresses| {
        let ip = family(network.is_ipv4());
        format!(
            "        {ip} daddr {network} accept\n        {ip} saddr {network} ct direction reply accept\n"
        )
    };
    let spoofed = |own: &ipnet::IpNet| {
        let ip = family(own.addr().is_ipv4());
        format!("        iifname {{ {interfaces} }} {ip} saddr {} drop\n", own.trunc())
    };
    format!(
        "table inet blindbox_tunnels
delete table inet blindbox_tunnels
table inet blindbox_tunnels {{
    chain early {{
        type filter hook prerouting priority raw; policy accept;
{}    }}
    chain guard {{
        type filter hook forward priority filter - 1; policy accept;
        iifname {{ {interfaces} }} goto outside
        oifname {{ {interfaces} }} goto outside
    }}
    chain own {{
        type filter hook input priority filter - 1; policy accept;
        iifname != {{ {interfaces} }} accept
{}    }}
    chain outside {{
{}        counter reject with icmpx admin-prohibited
    }}
}}
",
        String::from_iter(attested.tunnel_address.iter().map(spoofed)),
        String::from_iter(settings.fixed.explicit_listeners().iter().map(closed)),
        String::from_iter(attested.tunnel_exempt.iter().map(exempt)),
    )
}

fn inline_rules(settings: &Settings) -> Result<String> {
    let (fixed, listeners) = (&settings.fixed, listeners(settings)?);
    let mark = fixed.inline_mark;
    let interfaces = quoted(&fixed.inline);
    let ports =
        BTreeSet::from_iter(fixed.inline_ports.iter().map(|port| port.get()).chain([INLINE_PORT]));
    let ports = Vec::from_iter(ports.iter().map(u16::to_string)).join(", ");
    let divert = |(interface, address): &(&str, SocketAddr)| {
        let family = family(address.is_ipv4());
        format!(
            "        iifname \"{interface}\" tcp dport {{ {ports} }} tproxy {family} to {address} meta mark set {mark} accept\n"
        )
    };
    let diversions: String = listeners.iter().map(divert).collect();
    let quic = Vec::from_iter(fixed.quic_ports.iter().map(u16::to_string)).join(", ");
    let queued = |layout| QueueRules::new(settings, &layout, &interfaces, &quic);
    let queued = settings.layout().map(queued).transpose()?;
    let QueueRules { chains, picking, guarding } = queued.unwrap_or_default();
    Ok(format!(
        "# Loading this again replaces it in one step.
table inet blindbox
delete table inet blindbox
table inet blindbox {{
{chains}    chain divert {{
        type filter hook prerouting priority mangle; policy accept;
        # Packets of the gateway's own connections, which bear other hosts' addresses.
        meta l4proto {{ tcp, icmp, ipv6-icmp }} socket transparent 1 meta mark set {mark} accept
        iifname != {{ {interfaces} }} accept
        fib daddr type local accept
{picking}{diversions}    }}
    chain guard {{
        type filter hook forward priority filter - 1; policy accept;
{guarding}        # Nothing passes while bb-mbox is down.
        iifname {{ {interfaces} }} tcp dport {{ {ports} }} reject with tcp reset
        # Browsers fall back from QUIC to TCP.
        iifname {{ {interfaces} }} udp dport {{ {quic} }} reject
    }}
}}
"
    ))
}

/// The names of the tables that [`rules`] makes.
pub fn tables(settings: &Settings) -> impl Iterator<Item = &'static str> {
    let inline = (!settings.fixed.inline.is_empty()).then_some("blindbox");
    let tunnels = (!settings.attested.tunnel_only.is_empty()).then_some("blindbox_tunnels");
    inline.into_iter().chain(tunnels)
}

/// What an inline gateway needs outside nftables, as two shell scripts.
#[derive(Default)]
pub struct Routes {
    /// The script that adds the routes and queue rules.
    pub load: String,
    /// The script that fails, under `sh -e`, if any of them is missing.
    pub check: String,
}

pub fn routes(settings: &Settings) -> Result<Routes> {
    let (mark, mut routes) = (settings.fixed.inline_mark, Routes::default());
    let program = |(_, address): (_, SocketAddr)| if address.is_ipv4() { "ip -4" } else { "ip -6" };
    for ip in BTreeSet::from_iter(listeners(settings)?.into_iter().map(program)) {
        // A rule that is there stays, or diverted connections would be reset until it is back.
        // systemd-networkd removes every rule that is not its own or the kernel's.
        routes.load += &format!(
            "test -n \"$({ip} rule list fwmark {mark} lookup {mark})\" || {ip} rule add fwmark {mark} lookup {mark} protocol kernel\n\
             {ip} route replace local default dev lo table {mark}\n"
        );
        routes.check += &format!(
            "test -n \"$({ip} rule list fwmark {mark} lookup {mark})\"\n\
             test -n \"$({ip} route list table {mark} type local)\"\n"
        );
    }
    if let Some(layout) = settings.layout() {
        routes.add_queues("iptables", &layout);
        routes.add_queues("ip6tables", &layout);
    }
    Ok(routes)
}

impl Routes {
    /// Adds the queue rules with iptables, because some kernels' nftables has no `queue` statement.
    fn add_queues(&mut self, program: &str, Layout { streams, datagrams, judged, .. }: &Layout) {
        let (table, chain) = (format!("{program} -t mangle"), "BLINDBOX");
        self.load += &format!("{table} -N {chain} 2>/dev/null || {table} -F {chain}\n");
        for (protocol, queues) in [("-p tcp", streams), ("! -p tcp", datagrams)] {
            let target = match queues.len() {
                1 => format!("--queue-num {}", queues.start),
                _ => format!("--queue-balance {}:{}", queues.start, queues.end - 1),
            };
            let rule =
                format!("{chain} -m connmark --mark {judged} {protocol} -j NFQUEUE {target}");
            self.load += &format!("{table} -A {rule}\n");
            self.check += &format!("{table} -C {rule}\n");
        }
        let jump = format!("FORWARD -j {chain}");
        self.load += &format!("{table} -C {jump} 2>/dev/null || {table} -A {jump}\n");
        self.check += &format!("{table} -C {jump}\n");
    }
}

impl QueueRules {
    fn new(settings: &Settings, layout: &Layout, interfaces: &str, quic: &str) -> Result<Self> {
        let Layout { judged, offloaded, injected, .. } = layout;
        let path = settings.modes.classifier.as_deref();
        let classifier = path.map(Classifier::load).transpose()?.unwrap_or_default();
        let forks = String::from_iter(classifier.forks().map(|line| line_rules(line, *judged)));
        Ok(Self {
            chains: format!(
                "    chain pick {{
        meta l4proto tcp ct direction original goto forks
        udp dport {{ {quic} }} ct mark set {judged} return
        meta l4proto esp goto forks
        udp dport {ESP_PORT} goto forks
        udp sport {ESP_PORT} goto forks
    }}
    chain forks {{
{forks}    }}
    chain own {{
        type filter hook output priority raw; policy accept;
        meta mark {injected} notrack
    }}
    chain untranslated {{
        type filter hook input priority filter; policy accept;
        # bb-mbox's own acknowledgements let a server send beyond the window that is tracked. If this
        # machine is a NAT, such a segment ends here, and the kernel's reset would end its connection.
        iif != lo meta l4proto tcp ct state invalid drop
    }}
"
            ),
            picking: format!(
                "        # A new connection can take over the entry of an old one.
        tcp flags & (syn | ack) == syn ct mark {offloaded} ct mark set 0
        ct mark != {offloaded} jump pick
        ct mark {{ {judged}, {offloaded} }} accept
        # Such as the acknowledgement of a block page. The proxy would answer it with a reset.
        ct state invalid drop
"
            ),
            guarding: format!(
                "        # A queued flow's packet passes only with bb-mbox's mark.
        meta mark {offloaded} ct mark set {offloaded}
        ct mark {offloaded} accept
        ct mark {judged} meta mark {judged} accept
        ct mark {judged} drop
        iifname {{ {interfaces} }} ct state invalid drop
        oifname {{ {interfaces} }} ct state invalid drop
        # Or a forgotten connection would come back as one from outside.
        oifname {{ {interfaces} }} ct state new tcp flags & (syn | ack) != syn drop
        oifname {{ {interfaces} }} ct state new udp sport {{ {quic} }} drop
"
            ),
        })
    }
}

/// The rules that send a classifier line's connections to the queues, or leave them to the proxy.
fn line_rules(line: &Line, mark: u32) -> String {
    let is_queued = line.treatment == Treatment::SharedKeys;
    let action = if is_queued { format!("ct mark set {mark} return") } else { "return".into() };
    let rule = |(version, start): (&str, &str)| {
        let tests = line.selectors().map(|selector| {
            match_expression(&selector, version == "ip", start.ends_with("!= esp"))
        });
        Some(format!("        {start} {}{action}\n", tests.collect::<Option<String>>()?))
    };
    let kinds = [
        ("ip", "meta nfproto ipv4 meta l4proto != esp"),
        ("ip", "meta nfproto ipv4 meta l4proto esp"),
        ("ip6", "meta nfproto ipv6 meta l4proto != esp"),
        ("ip6", "meta nfproto ipv6 meta l4proto esp"),
    ];
    kinds.into_iter().filter_map(rule).collect()
}

/// The nftables expression for a selector: `None` if it never matches, empty if always. ESP has port 0.
fn match_expression(selector: &Selector<'_>, is_ipv4: bool, has_ports: bool) -> Option<String> {
    let family = family(is_ipv4);
    let mut subject = String::new();
    let mut items = Vec::new();
    for value in &selector.values {
        let item;
        (subject, item) = match value {
            Value::Client(network) if network.is_ipv4() == is_ipv4 => {
                (format!("{family} saddr"), network.to_string())
            }
            Value::Server(network) if network.is_ipv4() == is_ipv4 => {
                (format!("{family} daddr"), network.to_string())
            }
            Value::Port(ports) if !has_ports && ports.contains(&0) => {
                return (!selector.is_negated).then(String::new);
            }
            Value::Port(ports) if has_ports && ports.len() == 1 => {
                ("th dport".into(), ports.start().to_string())
            }
            Value::Port(ports) if has_ports => {
                ("th dport".into(), format!("{}-{}", ports.start(), ports.end()))
            }
            Value::Interface(name) => ("iifname".into(), format!("\"{}\"", name.escape_default())),
            _ => continue,
        };
        items.push(item);
    }
    match (items.is_empty(), selector.is_negated) {
        (true, is_negated) => is_negated.then(String::new),
        (false, false) => Some(format!("{subject} {{ {} }} ", items.join(", "))),
        (false, true) => {
            // nft 1.0 joins two negated single addresses into one test that either can meet. So each set
            // gets one more, which no host has.
            if subject.ends_with("addr") {
                items.push(if is_ipv4 { "255.255.255.255" } else { "ff00::" }.into());
            }
            Some(format!("{subject} != {{ {} }} ", items.join(", ")))
        }
    }
}

fn family(is_ipv4: bool) -> &'static str {
    if is_ipv4 { "ip" } else { "ip6" }
}

fn quoted(names: &[String]) -> String {
    Vec::from_iter(names.iter().map(|name| format!("\"{name}\""))).join(", ")
}

fn listeners(settings: &Settings) -> Result<Vec<(&str, SocketAddr)>> {
    ensure!(!settings.fixed.inline.is_empty(), "name the clients' network interface with --inline");
    settings.fixed.inline_listeners()
}
