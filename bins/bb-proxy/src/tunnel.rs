//! The `tunnel` command: starts the attested tunnel's trusted half, and runs as the untrusted half.

use std::io;
use std::net::{IpAddr, ToSocketAddrs};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use bb_address::Target;
use bb_manifest::{PublicKey, Signing};
use bb_tunnel_client::Settings;
use nix::unistd::{self, User};

/// The routing table that leads into the tunnel, and the first of the rules' priorities.
const TABLE: u32 = 8445;

#[derive(clap::Args)]
pub struct Arguments {
    /// A TOML file with any of these flags as keys. A flag replaces its key
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,

    /// The address at which the gateway ends tunnels (its --tunnel-listen)
    #[arg(long, value_name = "HOST:PORT")]
    gateway: Target,

    /// The gateway's public key
    #[arg(long, value_name = "FILE", default_value = "middlebox.pub")]
    gateway_key: PathBuf,

    /// The key that signs the functions. The trusted half runs no others
    #[arg(long, value_name = "FILE", default_value = "signing.pub")]
    trust: PathBuf,

    /// The name of the TUN device
    #[arg(long, value_name = "NAME", default_value = "blindbox")]
    interface: String,

    /// Trust the authorities in this PEM file for the configuration's server, beside the system's. May be repeated
    #[arg(long, value_name = "FILE")]
    origin_ca: Vec<PathBuf>,

    /// The user that the untrusted half runs as. That user's own traffic stays out of the tunnel
    #[arg(long, value_name = "NAME", default_value = "nobody")]
    user: String,

    /// The user that the trusted half runs as
    #[arg(long, value_name = "NAME", default_value = "blindbox-trusted")]
    trusted_user: String,

    /// The trusted half's program [default: bb-trusted, beside this program]
    #[arg(long, value_name = "FILE")]
    trusted: Option<PathBuf>,

    /// The TPM's device, or the socket of a simulator
    #[arg(long, value_name = "FILE", default_value = "/dev/tpmrm0")]
    tpm: PathBuf,

    /// The PCR to measure into. Nothing else may use it
    #[arg(long, value_name = "N", default_value = "15")]
    pcr: u8,

    /// The folder for the agents' socket, tunnel.sock, and for the list of what has been measured
    #[arg(long, value_name = "FOLDER", default_value = "/run/blindbox")]
    runtime: PathBuf,
}

pub async fn run(given: Arguments) -> Result<()> {
    ensure!(
        unistd::geteuid().is_root(),
        "start it as root; it gives that up once it has its device"
    );
    ensure!(given.user != given.trusted_user, "the two halves need a user each");
    let user = User::from_name(&given.user)?
        .with_context(|| format!("there is no user called {:?}", given.user))?;
    let gateway =
        given.gateway.to_string().to_socket_addrs().ok().and_then(|mut found| found.next());
    let settings = Settings {
        gateway: gateway.with_context(|| format!("cannot find {}", given.gateway))?,
        key: PublicKey::load(&given.gateway_key)?,
        interface: given.interface.clone(),
        tls: bb_proxying::client_config(&given.origin_ca)?,
    };
    let trusted = launch(&given)?;
    tracing::info!("{}", bb_tunnel::PROTECTION);
    let on_admitted = |addresses: &[IpAddr]| {
        addresses.iter().try_for_each(|address| route(address, &given.interface, &user))?;
        unistd::setgroups(&[])
            .and_then(|()| unistd::setgid(user.gid))
            .and_then(|()| unistd::setuid(user.uid))?;
        tracing::info!("admitted, with the addresses {addresses:?}");
        Ok(())
    };
    let Err(error) = bb_tunnel_client::run(settings, trusted, on_admitted).await;
    Err(error).context("the tunnel has failed")
}

/// Starts the trusted half through `bb-launch`, and returns a socket to it. Both end with this process.
fn launch(given: &Arguments) -> Result<UnixStream> {
    let (own, others) = UnixStream::pair()?;
    let beside = |name| std::env::current_exe().map(|own| own.with_file_name(name));
    let mut launcher = Command::new(beside("bb-launch")?);
    launcher.args(["run", "--user", &given.trusted_user, "--pcr", &given.pcr.to_string()]);
    launcher.arg("--tpm").arg(&given.tpm).arg("--runtime").arg(&given.runtime);
    launcher.arg("--socket").arg(given.runtime.join("tunnel.sock"));
    launcher.arg(given.trusted.clone().map_or_else(|| beside("bb-trusted"), Ok)?);
    let signer = PublicKey::<Signing>::load(&given.trust)?;
    launcher.arg(hex::encode(bb_tunnel::wire::encode(&signer)));
    let mut child = launcher
        .stdin(Stdio::null())
        .stdout(OwnedFd::from(others))
        .spawn()
        .context("cannot start bb-launch; install bb-trusted beside this program")?;
    std::thread::spawn(move || child.wait());
    Ok(own)
}

/// Sends all but the local networks' traffic into the tunnel. Without its device, the rules lead nowhere.
fn route(address: &IpAddr, interface: &str, user: &User) -> io::Result<()> {
    let ip = |words: &str| {
        let output = Command::new("ip")
            .arg(if address.is_ipv4() { "-4" } else { "-6" })
            .args(words.split(' '))
            .output();
        let output = output
            .map_err(|cause| io::Error::other(format!("cannot run ip, of iproute2: {cause}")))?;
        match output.status.success() {
            true => Ok(()),
            false => Err(io::Error::other(String::from_utf8_lossy(&output.stderr).into_owned())),
        }
    };
    let own = format!("uidrange {0}-{0} lookup main", user.uid);
    for (priority, rule) in
        (TABLE..).zip([&own, "lookup main suppress_prefixlength 0", &format!("lookup {TABLE}")])
    {
        _ = ip(&format!("rule del priority {priority}"));
        ip(&format!("rule add priority {priority} {rule}"))?;
    }
    ip(&format!("route replace default dev {interface} table {TABLE}"))
}
