//! The server front.

use std::net::SocketAddr;
use std::path::PathBuf;

use anyhow::Result;
use bb_address::Target;
use bb_https::Server;
use bb_manifest::Trust;
use bb_proxying::{Backend, Front, Preparing, TransparencyLog, tls};
use clap::Args;

use crate::settings::{self, Endpoint};

const ROLE: &str = "serve";

#[derive(Args)]
pub struct Arguments {
    #[command(flatten)]
    endpoint: Endpoint,

    /// The server behind this front
    #[arg(long, value_name = "HOST:PORT")]
    backend: Target,

    /// The site's certificate chain, in PEM
    #[arg(long, value_name = "FILE")]
    cert: PathBuf,

    /// The site's private key, in PEM
    #[arg(long, value_name = "FILE")]
    key: PathBuf,

    /// Where middleboxes connect
    #[arg(long, value_name = "IP:PORT", default_value = "127.0.0.1:8443")]
    listen: SocketAddr,

    /// The port that clients dial, if it is forwarded to another [default: the port of --listen]
    #[arg(long, value_name = "PORT")]
    public_port: Option<u16>,

    /// Offer clients HTTP/2, which the backend speaks too (by prior knowledge, if it has no TLS)
    #[arg(long)]
    backend_http2: bool,

    /// Speak TLS to the backend, rather than plaintext
    #[arg(long)]
    backend_tls: bool,

    /// Trust the authorities in this PEM file for the backend, beside the system's. May be repeated
    #[arg(long, value_name = "FILE", requires = "backend_tls")]
    backend_ca: Vec<PathBuf>,
}

impl Arguments {
    /// Reads the files that the settings name.
    pub fn check(&self) -> Result<Trust> {
        tls::server(&self.cert, &self.key, self.backend_http2)?;
        self.backend()?;
        self.endpoint.trust()
    }

    fn backend(&self) -> Result<Backend> {
        let tls =
            self.backend_tls.then(|| bb_proxying::client_config(&self.backend_ca)).transpose()?;
        Ok(Backend { target: self.backend.clone(), tls: tls.map(Into::into) })
    }
}

pub async fn run(arguments: Arguments) -> Result<()> {
    let (endpoint, preparing) = (&arguments.endpoint, Preparing::default());
    let trust = endpoint.trust()?;
    let site = tls::server(&arguments.cert, &arguments.key, arguments.backend_http2)?;
    let _lock = endpoint.state.folder.lock(ROLE)?;
    let (preparations, backend) = (endpoint.preparations(ROLE)?, arguments.backend()?);
    let log = TransparencyLog::open(&endpoint.state.folder.of(ROLE)?)?;
    let listener =
        bb_daemon::listen(bb_daemon::bind(arguments.listen, "--listen")?, "paired server")?;
    let public_port = arguments.public_port.unwrap_or(listener.local_addr()?.port());
    tokio::spawn(settings::keep_warning(trust.clone()));
    let reports = log.clone();
    let server = Server::new(trust, site, public_port)
        .with_preparations(preparations)
        .on_ask(move |asked| log.record(asked))
        .on_report(move |reported| reports.record_report(reported))
        .on_progress(move |progress| preparing.report(progress));
    Front::new(server, backend).run(listener).await;
    Ok(())
}
