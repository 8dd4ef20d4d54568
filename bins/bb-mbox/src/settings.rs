//! The flags of `run`, which are also the keys of its file.

use std::net::SocketAddr;
use std::num::{NonZeroU16, NonZeroU32, NonZeroUsize};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use bb_address::{Addresses, Destination};
use bb_engine::{Enforcement, Override, Overrides};
use bb_gateway::{Allowed, Bypass, Policy};
use bb_https::Budget;
use bb_manifest::{Category, Operator};
use bb_net::ConnectionLimiter;
use bb_nfqueue::Layout;
use bb_rule::RuleId;
use clap::{Args, ValueEnum};
use ipnet::IpNet;

use crate::syslog::Syslog;
use crate::upstream::Upstream;

const DEFAULT_LISTEN: &str = "127.0.0.1:8440";

const DEFAULT_MEBIBYTES: u32 = (bb_https::limits::CONNECTION_MEMORY >> 20) as u32;
const MIN_MEBIBYTES: i64 = (bb_https::limits::MIN_CONNECTION_MEMORY >> 20) as i64;

#[derive(Args)]
pub struct Settings {
    /// A TOML file with any of these flags as keys. A flag replaces its key
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,

    /// The signed rules, from `bb-rules compile`
    #[arg(long, value_name = "FILE", default_value = "rules.bundle")]
    pub bundle: PathBuf,

    /// This middlebox's secret key, from `bb-rules keygen`
    #[arg(long, value_name = "FILE", default_value = "middlebox.key")]
    pub key: PathBuf,

    /// What a match of a `drop` rule does
    #[arg(long, value_enum, default_value = "enforce")]
    policy: OnMatch,

    /// Block an upload that cannot be opened, such as an encrypted archive, rather than only log it
    #[arg(long)]
    pub block_unopened: bool,

    /// A rule that neither alerts nor blocks: SID, GID:SID or category:NAME. May be repeated
    #[arg(long, value_name = "RULE")]
    silence: Vec<RuleId>,

    /// A rule that alerts, whatever its action. May be repeated
    #[arg(long, value_name = "RULE")]
    alert_only: Vec<RuleId>,

    /// A rule that is treated as a `drop` rule. May be repeated
    #[arg(long, value_name = "RULE")]
    drop: Vec<RuleId>,

    /// A server that runs BlindBox too: HOST or *.DOMAIN, with an optional :PORT. May be repeated.
    /// All others are solo
    #[arg(long, value_name = "DESTINATION")]
    paired: Vec<Destination>,

    /// Who may connect with no identity: an address or a network. May be repeated
    #[arg(long, value_name = "NETWORK", default_values = Policy::LOCAL_NETWORKS)]
    allow_clients: Vec<Addresses>,

    /// Serve only enrolled devices, whatever their address
    #[arg(long)]
    require_enrolment: bool,

    /// Log a `tls` and a `flow` event for each blind connection, with its site and its user. Users are told
    #[arg(long)]
    log_connections: bool,

    /// Where clients may go: *, a network, or HOST or *.DOMAIN with an optional :PORT. * leaves out
    /// this machine's own addresses and, on an inline gateway, other private networks. May be repeated
    #[arg(long, value_name = "DESTINATION", default_value = "*")]
    allow_destinations: Vec<Allowed>,

    /// A host to which programs that pin certificates may send their own TLS, with only its handshake
    /// inspected. May be repeated
    #[arg(long, value_name = "DESTINATION")]
    pass_through: Vec<Destination>,

    /// What to do with other TLS that is classified as blind, but does not use BlindBox
    #[arg(long, value_enum, default_value = "block")]
    bypass: OnBypass,

    /// A load balancer's address or network. It must name each client by the PROXY protocol. May be
    /// repeated
    #[arg(long, value_name = "NETWORK")]
    balancers: Vec<Addresses>,

    #[command(flatten)]
    pub lists: Lists,

    #[command(flatten)]
    block_page: BlockPage,

    #[command(flatten)]
    pub upstream: Upstream,

    #[command(flatten)]
    pub modes: Modes,

    #[command(flatten)]
    pub attested: Attested,

    #[command(flatten)]
    pub limits: Limits,

    #[command(flatten)]
    pub fixed: Fixed,
}

#[derive(Args)]
#[command(next_help_heading = "The middlebox's own lists of domains, which need no signature")]
pub struct Lists {
    /// Domains to block: files, folders or .tar.gz. May be repeated
    #[arg(long, value_name = "PATH")]
    pub block_lists: Vec<PathBuf>,

    /// Take only these categories from the folders and archives of --block-lists
    #[arg(long, value_name = "NAMES", value_delimiter = ',', requires = "block_lists")]
    pub categories: Vec<Category>,

    /// Domains that no list of domains blocks. All other rules still apply to them. May be repeated
    #[arg(long, value_name = "PATH")]
    pub allow_lists: Vec<PathBuf>,
}

#[derive(Args)]
#[command(next_help_heading = "The block page")]
struct BlockPage {
    /// The name of your firm or school
    #[arg(long, value_name = "TEXT", value_parser = up_to(Operator::MAX_NAME_LEN))]
    operator_name: Option<String>,

    /// Whom users ask about a block
    #[arg(long, value_name = "TEXT", value_parser = up_to(Operator::MAX_NAME_LEN))]
    operator_contact: Option<String>,

    /// Your own words about blocks, as plain text
    #[arg(long, value_name = "TEXT", value_parser = up_to(Operator::MAX_MESSAGE_LEN))]
    block_message: Option<String>,
}

#[derive(Args)]
#[command(next_help_heading = "Modes other than blind")]
pub struct Modes {
    /// The ordered policy that picks each connection's mode [default: all are blind]
    #[arg(long, value_name = "FILE")]
    pub classifier: Option<PathBuf>,

    /// The CA certificate for `split` to issue site certificates, then any chain up to its root
    #[arg(long, value_name = "FILE", default_value = "split-ca.pem")]
    pub split_ca: PathBuf,

    /// The secret key of --split-ca
    #[arg(long, value_name = "FILE", default_value = "split-ca.key")]
    pub split_key: PathBuf,

    /// Authorities and self-signed certificates that `split` trusts for sites, besides the system's. May be repeated
    #[arg(long, value_name = "FILE")]
    pub origin_ca: Vec<PathBuf>,

    /// Make `split` refuse the sites' certificates that this revocation list names, even once it has expired. PEM or DER. May be repeated
    #[arg(long, value_name = "FILE")]
    pub origin_crl: Vec<PathBuf>,

    /// The credential with which `shared-keys` asks for keys, from `bb-rules issue`
    #[arg(long, value_name = "FILE")]
    pub credential: Option<PathBuf>,

    /// Another middlebox follows on the way to servers, so signals for keys are passed on. They can
    /// carry up to 128 kB for each session past the rules
    #[arg(long)]
    next_middlebox: bool,

    /// No other middlebox follows, so signals for keys go no further. This is the default
    #[arg(long, conflicts_with = "next_middlebox")]
    sole_middlebox: bool,
}

#[derive(Args)]
#[command(next_help_heading = "Attested clients")]
pub struct Attested {
    /// End tunnels here, over UDP and TCP. Read only at the start, as are the next two flags
    #[arg(long, value_name = "IP:PORT", requires = "functions_url")]
    pub tunnel_listen: Option<SocketAddr>,

    /// The gateway's own address in the tunnels, with their network's length. May be repeated
    #[arg(long, value_name = "IP/LENGTH", default_value = "10.200.0.1/16")]
    pub tunnel_address: Vec<IpNet>,

    /// The name of the tunnels' TUN device
    #[arg(long, value_name = "INTERFACE", default_value = "bb-tunnels", value_parser = interface)]
    pub tunnel_interface: String,

    /// Forward nothing for this interface but what comes through a tunnel. May be repeated
    #[arg(long, value_name = "INTERFACE", value_parser = interface)]
    pub tunnel_only: Vec<String>,

    /// What --tunnel-only still allows, such as the configuration's file server. May be repeated
    #[arg(long, value_name = "NETWORK")]
    pub tunnel_exempt: Vec<Addresses>,

    /// The enrolled devices, and the allowed measurements
    #[arg(long, value_name = "FILE", default_value = "attestation.conf")]
    pub attestation: PathBuf,

    /// How often each client is attested again
    #[arg(long, value_name = "TIME", default_value = "5m", value_parser = humantime::parse_duration)]
    pub attest_every: Duration,

    /// The clients' configuration, from `bb-rules publish`
    #[arg(long, value_name = "FILE", default_value = "functions.published")]
    pub functions: PathBuf,

    /// The key that decrypts --functions
    #[arg(long, value_name = "FILE", default_value = "functions.key")]
    pub functions_key: PathBuf,

    /// Where clients download the --functions file
    #[arg(long, value_name = "URL")]
    pub functions_url: Option<String>,
}

#[derive(Args)]
#[command(next_help_heading = "Limits")]
pub struct Limits {
    /// The most connections at one time; more are closed, or replace a stalled one
    #[arg(long, value_name = "N", default_value_t = ConnectionLimiter::DEFAULT_CONNECTIONS)]
    pub max_connections: NonZeroUsize,

    /// The most connections at one time from one device, or else one IPv4 address or IPv6 /64; more are closed
    #[arg(long, value_name = "N", default_value = "1024")]
    max_connections_per_client: NonZeroUsize,

    /// The memory that all connections from `bb-proxy` and the library may hold for their traffic. Past
    /// it they are slowed
    #[arg(long, value_name = "MiB", default_value_t = DEFAULT_MEBIBYTES, value_parser = clap::value_parser!(u32).range(MIN_MEBIBYTES..))]
    connection_memory: u32,

    /// The most preparations at one time
    #[arg(long, value_name = "N", default_value_t = Budget::default().running)]
    max_preparations: usize,

    /// The most preparations that may start in an hour
    #[arg(long, value_name = "N", default_value_t = Budget::default().hourly)]
    max_preparations_per_hour: usize,

    /// The most preparations that one device, or else one IPv4 address or IPv6 /64, may start in an hour
    #[arg(long, value_name = "N", default_value_t = Budget::default().hourly_per_peer)]
    max_preparations_per_client_hour: usize,

    /// How long a connection may be idle before it is closed
    #[arg(long, value_name = "TIME", default_value = "1h", value_parser = humantime::parse_duration)]
    idle_timeout: Duration,

    /// How long a connection is held for its keys
    #[arg(long, value_name = "TIME", default_value = "3s", value_parser = humantime::parse_duration)]
    key_timeout: Duration,

    /// How long busy connections may go on after SIGTERM or --take-over, or once their bundle's time is over
    #[arg(long, value_name = "TIME", default_value = "30s", value_parser = humantime::parse_duration)]
    pub drain_timeout: Duration,
}

#[derive(Args, Clone, PartialEq)]
#[command(next_help_heading = "Read only at the start")]
pub struct Fixed {
    /// Where clients connect. May be repeated [default: 127.0.0.1:8440, unless it is inline]
    #[arg(long, value_name = "IP:PORT")]
    listen: Vec<SocketAddr>,

    /// If a middlebox is running with this state folder, take its listeners and make it drain, so that no
    /// connection is refused
    #[arg(long)]
    pub take_over: bool,

    /// Be an inline gateway for the clients behind this network interface. May be repeated
    #[arg(long, value_name = "INTERFACE", value_parser = interface)]
    pub inline: Vec<String>,

    /// A TCP port that is diverted, besides 443. On 8080 and 8443, what is neither HTTP nor TLS passes
    /// and is logged. May be repeated
    #[arg(long, value_name = "PORT", default_values = ["80", "8080", "8443"])]
    pub inline_ports: Vec<NonZeroU16>,

    /// Neither load nor check the firewall rules and routes that `nft` and `routes` print, because
    /// something else manages them
    #[arg(long)]
    pub external_firewall: bool,

    /// Where the kernel hands over diverted connections, for each IP version. Each further interface
    /// takes the next port
    #[arg(long, value_name = "IP:PORT", default_values = ["127.0.0.1:8441", "[::1]:8441"])]
    inline_listen: Vec<SocketAddr>,

    /// Netfilter queues and threads for forwarded TCP, and as many for UDP and ESP [default: 2 with
    /// --credential, or else 0]
    #[arg(long, value_name = "N", requires = "inline", value_parser = clap::value_parser!(u16).range(..=64))]
    queues: Option<u16>,

    /// A UDP port that is QUIC. It is inspected if there are queues, and else refused. May be repeated
    #[arg(long, value_name = "PORT", default_value = "443")]
    pub quic_ports: Vec<u16>,

    /// The number of the first netfilter queue
    #[arg(long, value_name = "N", default_value = "8440", value_parser = clap::value_parser!(u16).range(..=65_000))]
    first_queue: u16,

    /// Prove to agents that ask that `bb-launch run` started this gateway
    #[arg(long, requires = "credential")]
    pub launched: bool,

    /// Where agents with no raw sockets connect, to give keys
    #[arg(long, value_name = "IP:PORT", requires = "credential")]
    pub agent_listen: Option<SocketAddr>,

    /// The firewall mark and the routing table of diverted packets. Queued packets take the next three marks
    #[arg(long, value_name = "N", default_value = "8441")]
    pub inline_mark: NonZeroU32,

    /// Where a chain's proxies hand requests back. They must use this address as their parent proxy
    #[arg(long, value_name = "IP:PORT")]
    pub chain_return: Option<SocketAddr>,

    /// Serve /metrics, /clients, /healthz and /readyz here, with no authentication
    #[arg(long, value_name = "IP:PORT")]
    pub admin: Option<SocketAddr>,

    /// Become this user once the listeners are bound, and before any other file is opened
    #[arg(long, value_name = "NAME")]
    pub user: Option<String>,

    /// Append EVE JSON to this file [default: standard output]
    #[arg(long, value_name = "FILE")]
    pub eve: Option<PathBuf>,

    /// Also append each alert to this file, as a line of Suricata's fast.log
    #[arg(long, value_name = "FILE")]
    pub fast_log: Option<PathBuf>,

    /// Also send each event to syslog: udp://HOST:PORT, tcp://HOST:PORT, or a socket such as /dev/log
    #[arg(long, value_name = "ADDRESS")]
    pub syslog: Option<Syslog>,

    /// The Redis or Valkey that a fleet shares, such as redis://:PASSWORD@HOST:6379
    #[arg(long, value_name = "URL")]
    store: Option<String>,

    #[command(flatten)]
    pub state: bb_daemon::State,

    /// For audits: append all that the middlebox receives, after each link's decryption, to this file.
    /// Together with an endpoint's stolen preparation, the file reveals the plaintext
    #[arg(long, value_name = "FILE")]
    pub danger_record_input: Option<PathBuf>,
}

#[derive(Clone, Copy, ValueEnum)]
enum OnMatch {
    /// Log the match, and block nothing
    Alert,
    /// Block if the rule is exact; a weakened rule only alerts
    Enforce,
    /// Block even if the rule is weakened, and so may match harmless traffic
    EnforceWeakened,
}

#[derive(Clone, Copy, ValueEnum)]
enum OnBypass {
    /// Log the connection, and close it
    Block,
    /// Log the connection, and inspect only its handshake
    Log,
}

/// Whether `path` is in a folder that exists, and is not a folder itself.
pub fn can_be_file(path: &Path) -> bool {
    path.with_file_name(".").is_dir() && !path.is_dir()
}

fn up_to(most: usize) -> impl Fn(&str) -> Result<String, String> + Clone {
    move |text| match text.chars().count() <= most {
        true => Ok(text.into()),
        false => Err(format!("it can have {most} characters")),
    }
}

/// Validates an interface's name, which is written into nftables rules.
fn interface(name: &str) -> Result<String, &'static str> {
    let is_plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte));
    (is_plain && (1..16).contains(&name.len()))
        .then(|| name.into())
        .ok_or("write an interface's name, such as eth1")
}

impl Settings {
    pub fn enforcement(&self) -> Enforcement {
        match self.policy {
            OnMatch::Alert => Enforcement::Alert,
            OnMatch::Enforce => Enforcement::Exact,
            OnMatch::EnforceWeakened => Enforcement::Weakened,
        }
    }

    pub fn overrides(&self) -> Result<Overrides> {
        let mut overrides = Overrides::default();
        for (rules, change) in [
            (&self.silence, Override::Silence),
            (&self.alert_only, Override::Alert),
            (&self.drop, Override::Drop),
        ] {
            for &rule in rules {
                if overrides.0.insert(rule, change).is_some_and(|other| other != change) {
                    bail!("the rule {rule} is in more than one of silence, alert_only and drop");
                }
            }
        }
        Ok(overrides)
    }

    pub fn access(&self) -> Policy {
        let mut policy = Policy::default();
        policy.drain_timeout = self.limits.drain_timeout;
        policy.requires_enrolment = self.require_enrolment;
        policy.logs_connections = self.log_connections;
        let BlockPage { operator_name, operator_contact, block_message } = &self.block_page;
        let [name, contact, message] = [operator_name, operator_contact, block_message]
            .map(|text| text.clone().unwrap_or_default());
        policy.operator = Operator { name, contact, message };
        policy.paired.clone_from(&self.paired);
        policy.clients.clone_from(&self.allow_clients);
        policy.destinations.clone_from(&self.allow_destinations);
        policy.is_inline = !self.fixed.inline.is_empty();
        policy.pass_through.clone_from(&self.pass_through);
        policy.balancers.clone_from(&self.balancers);
        policy.bypass = match self.bypass {
            OnBypass::Block => Bypass::Block,
            OnBypass::Log => Bypass::Log,
        };
        policy.idle_timeout = self.limits.idle_timeout;
        policy.key_timeout = self.limits.key_timeout;
        policy.relays_signals = self.modes.next_middlebox;
        policy.quic_ports.clone_from(&self.fixed.quic_ports);
        policy.max_connections = self.limits.max_connections;
        policy.max_connections_per_client = self.limits.max_connections_per_client;
        policy
    }

    /// The numbers and marks of the netfilter queues, if there are any.
    pub fn layout(&self) -> Option<Layout> {
        let (fixed, first) = (&self.fixed, self.fixed.first_queue);
        let by_default =
            if self.modes.credential.is_some() && !fixed.inline.is_empty() { 2 } else { 0 };
        let count = Some(fixed.queues.unwrap_or(by_default)).filter(|&count| count > 0)?;
        let [judged, offloaded, injected] =
            [1, 2, 3].map(|nth| fixed.inline_mark.get().wrapping_add(nth));
        let streams = first..first + count;
        let datagrams = streams.end..streams.end + count;
        Some(Layout { streams, datagrams, judged, offloaded, injected })
    }

    /// The bytes that linked connections may hold.
    pub fn connection_memory(&self) -> usize {
        (self.limits.connection_memory as usize).saturating_mul(1 << 20)
    }

    pub fn budget(&self) -> Budget {
        let mut budget = Budget::default();
        budget.running = self.limits.max_preparations;
        budget.hourly = self.limits.max_preparations_per_hour;
        budget.hourly_per_peer = self.limits.max_preparations_per_client_hour;
        budget
    }
}

impl Fixed {
    pub fn explicit_listeners(&self) -> Vec<SocketAddr> {
        match self.listen.is_empty() && self.inline.is_empty() {
            true => Vec::from_iter(DEFAULT_LISTEN.parse()),
            false => self.listen.clone(),
        }
    }

    /// A connection does not show its interface, so each inline interface has listeners of its own.
    pub fn inline_listeners(&self) -> Result<Vec<(&str, SocketAddr)>> {
        let listeners = &self.inline_listen;
        let of_version =
            |is_ipv4| listeners.iter().filter(|address| address.is_ipv4() == is_ipv4).count();
        let is_local = |address: &SocketAddr| address.ip().is_loopback() && address.port() != 0;
        ensure!(
            of_version(true) <= 1 && of_version(false) <= 1 && listeners.iter().all(is_local),
            "inline_listen takes one loopback address and port for each IP version"
        );
        let mut all = Vec::new();
        for (nth, interface) in (0..).zip(&self.inline) {
            for first in listeners {
                let port =
                    first.port().checked_add(nth).context("inline_listen leaves too few ports")?;
                all.push((&**interface, SocketAddr::new(first.ip(), port)));
            }
        }
        Ok(all)
    }

    /// Parses the store's URL. This is not left to clap, whose error would show the password.
    pub fn store(&self) -> Result<Option<bb_fleet::Address>> {
        let address = self.store.as_deref().map(str::parse).transpose();
        address.map_err(|cause| anyhow!("the store's URL is not valid: {cause}"))
    }
}
