use std::net::{Ipv4Addr, SocketAddr};
use std::sync::{Arc, OnceLock};

use bb_engine::{Eve, Flow};
use bb_https::{Dialled, Error, Mode, Network, Reason, Target};
use bb_manifest::Direction;
use tokio::net::{TcpStream, lookup_host};
use tokio::time::timeout;

use crate::{DIAL_TIMEOUT, Gateway, destination};

/// Addresses of one name that are tried.
const MAX_ADDRESSES: usize = 8;

struct Connection {
    gateway: Arc<Gateway>,
    client: SocketAddr,
    flow_id: u64,
    target: OnceLock<(Target, Mode)>,
    server: OnceLock<SocketAddr>,
}

/// Serves one client, and logs any failure that is more than a peer going away.
pub async fn serve(gateway: Arc<Gateway>, socket: TcpStream, client: SocketAddr) {
    let connection = Arc::new(Connection {
        gateway: gateway.clone(),
        client,
        flow_id: Eve::new_flow_id(),
        target: OnceLock::new(),
        server: OnceLock::new(),
    });
    match gateway.middlebox.serve(socket, client.ip(), connection.clone()).await {
        Ok(()) | Err(Error::Blocked(_) | Error::Cut | Error::Ended(Reason::PeerLost)) => {}
        Err(Error::NoLink(cause)) => {
            tracing::info!("{client} made no link ({cause}); clients connect through bb-proxy")
        }
        Err(error) => connection.log_failure(&error),
    }
}

impl Connection {
    fn eve(&self) -> Eve {
        let port = self.target.get().map_or(0, |(target, _)| target.port());
        let server = self.server.get().copied().unwrap_or((Ipv4Addr::UNSPECIFIED, port).into());
        let labels = self.target.get().into_iter().flat_map(|(target, mode)| {
            [("blindbox_host", target.host().to_owned()), ("blindbox_mode", mode.to_string())]
        });
        Eve {
            flow_id: self.flow_id,
            flow: Flow { client: self.client, server },
            carrier: self
                .target
                .get()
                .map(|(_, mode)| if *mode == Mode::Cleartext { "http" } else { "tls" }),
            labels: labels.collect(),
        }
    }

    fn log_failure(&self, error: &Error) {
        let target =
            self.target.get().map_or("no server yet".into(), |(target, _)| target.to_string());
        tracing::warn!("{} to {target}: {error}", self.client);
        let name = format!("ended.{}", snake_case(&format!("{:?}", error.reason())));
        self.gateway.inspector.logs.note(&self.eve(), Direction::ToServer, &name, true);
    }

    async fn connect(&self, target: &Target) -> Result<(TcpStream, SocketAddr), Reason> {
        let resolved = timeout(DIAL_TIMEOUT, lookup_host((target.host(), target.port()))).await;
        let addresses = resolved.ok().and_then(Result::ok).ok_or(Reason::NameNotFound)?;
        let mut failure = Reason::DestinationRefused;
        for address in addresses.take(MAX_ADDRESSES) {
            let listening = &self.gateway.listening;
            if let Some(why) = destination::refusal(
                self.client.ip(),
                address,
                listening,
                destination::is_own_address,
            ) {
                tracing::warn!("{} may not reach {address}: {why}", self.client);
                continue;
            }
            match timeout(DIAL_TIMEOUT, TcpStream::connect(address)).await {
                Ok(Ok(socket)) => return Ok((socket, address)),
                _ => failure = Reason::ServerUnreachable,
            }
        }
        Err(failure)
    }
}

impl Network for Connection {
    fn mode(&self, target: &Target) -> Mode {
        let is_paired = self.gateway.paired.iter().any(|destination| destination.matches(target));
        self.target
            .get_or_init(|| (target.clone(), if is_paired { Mode::Paired } else { Mode::Solo }))
            .1
    }

    async fn dial(&self, target: &Target, mode: Mode) -> Result<Dialled, Error> {
        self.target.get_or_init(|| (target.clone(), mode));
        let (socket, address) = self.connect(target).await?;
        bb_https::tune(&socket);
        self.server.get_or_init(|| address);
        let Gateway { middlebox, inspector, .. } = &*self.gateway;
        // A set-up is polled on the blocking pool, so it may take the time to index the rules.
        let judge = match mode {
            Mode::Cleartext => inspector.cleartext_judge(self.eve()).map_err(|_| Reason::Limit)?,
            _ => inspector.judge(self.eve()),
        };
        middlebox.attach(socket, mode, judge).await
    }
}

fn snake_case(name: &str) -> String {
    let letters = name.char_indices().flat_map(|(at, letter)| {
        (at > 0 && letter.is_uppercase()).then_some('_').into_iter().chain(letter.to_lowercase())
    });
    letters.collect()
}
