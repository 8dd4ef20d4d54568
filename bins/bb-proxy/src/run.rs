//! The forward proxy.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use bb_https::Client;
use bb_manifest::Trust;
use bb_proxying::{
    AllowedUsers, Authority, EvidenceStore, Identity, Location, Portal, Proxy, Routing, Sites,
    TransparencyLog,
};
use clap::Args;

use crate::settings::{self, DEFAULT_LISTEN, Endpoint, ROLE, RouteFlags, WhenUnreachable};
use crate::{allowed_users, device, status};

#[derive(Args)]
pub struct Arguments {
    #[command(flatten)]
    endpoint: Endpoint,

    #[command(flatten)]
    route: RouteFlags,

    /// Where programs connect
    #[arg(long, value_name = "IP:PORT", default_value = DEFAULT_LISTEN)]
    listen: SocketAddr,

    /// Let another user of this machine use the proxy: a name, an id, or * for all. They cannot see its
    /// transparency page. May be repeated
    #[arg(long, value_name = "USER", value_parser = allowed_users::parse)]
    allow_user: Vec<AllowedUsers>,

    /// Trust the authorities and self-signed certificates in this PEM file for sites, beside the system's. May be repeated
    #[arg(long, value_name = "FILE")]
    origin_ca: Vec<PathBuf>,

    /// Refuse the sites' certificates that this revocation list names, even once it has expired. PEM or DER. May be repeated
    #[arg(long, value_name = "FILE")]
    origin_crl: Vec<PathBuf>,

    /// Show HOST this PEM certificate when it asks for one. The key is in the same file, or in KEY. May be repeated
    #[arg(long, value_name = "HOST=FILE[,KEY]")]
    client_certificate: Vec<Identity>,

    /// Send connections for localhost through the middlebox too, as for a trial on one machine
    #[arg(long)]
    inspect_loopback: bool,

    /// Prepare only when a request needs it, and not in the background
    #[arg(long)]
    prepare_on_demand: bool,

    /// How long the evidence of a block or a match is kept on this machine. With 0s, none is
    #[arg(long, value_name = "TIME", default_value = "7days", value_parser = humantime::parse_duration)]
    keep_evidence: Duration,
}

impl Arguments {
    /// Reads the files that the settings name.
    pub fn check(&self) -> Result<Trust> {
        self.sites()?;
        self.endpoint.trust()
    }

    fn sites(&self) -> Result<Sites> {
        Ok(Sites::load(&self.origin_ca, &self.origin_crl, &self.client_certificate)?)
    }
}

pub async fn run(arguments: Arguments) -> Result<()> {
    let Arguments { endpoint, route, listen, .. } = &arguments;
    let (trust, sites) = (endpoint.trust()?, arguments.sites()?);
    let _lock = endpoint.state.folder.lock(ROLE)?;
    let mut routing = Routing::through(route.middlebox());
    routing.when_unreachable =
        (route.when_unreachable == WhenUnreachable::Direct).then(|| sites.config().clone());
    let window = route
        .roaming
        .portal_window
        .filter(|length| !length.is_zero() && routing.when_unreachable.is_none());
    routing.portal = window.map(|length| Portal::new(length, sites.config().clone()).into());
    routing.pac_exceptions.clone_from(&route.roaming.pac_except);
    routing.sites = Some(sites.clone());
    routing.loopback_is_direct = !arguments.inspect_loopback;
    routing.pass_through.clone_from(&route.pass_through);

    let mut client = Client::new(trust.clone(), sites.config().clone())
        .with_preparations(endpoint.preparations(ROLE)?);
    client = route.pin_paired.iter().cloned().fold(client, Client::pin_paired);
    // Through an inline gateway, a link leads to one site only.
    if matches!(routing.middlebox, Location::At(_)) {
        client = client.with_spare_link();
    }
    let folder = endpoint.state.folder.of(ROLE)?;
    if let Some(invitation) = &route.invitation {
        client = client.with_device(device::open(&folder, invitation)?);
    }
    let authority = Authority::open(&folder)?;
    tracing::info!(
        "programs that use this proxy must trust {}",
        authority.certificate_path().display()
    );
    if !listen.ip().is_loopback() {
        tracing::warn!("any other machine that can reach {listen} can use this proxy");
    }
    let log = TransparencyLog::open(&folder)?;
    let socket = bb_daemon::bind(*listen, "--listen")?;
    let address = socket.local_addr()?.as_socket().unwrap_or(*listen);
    status::record_address(&folder, address)?;
    let listener = bb_daemon::listen(socket, "proxy")?;
    let place = match address.ip().is_loopback() {
        true => format!("http://{address}/"),
        false => log.path().display().to_string(),
    };
    tracing::info!("what the middlebox asks is shown at {place}");

    tokio::spawn(settings::keep_warning(trust));
    let proxy = Proxy::new(client, routing, authority)
        .with_transparency(log)
        .with_evidence(EvidenceStore::new(&folder, arguments.keep_evidence))
        .with_allowed_users(allowed_users::join(&arguments.allow_user));
    let proxy = if arguments.prepare_on_demand { proxy } else { proxy.preparing_ahead() };
    proxy.run(listener).await;
    Ok(())
}
