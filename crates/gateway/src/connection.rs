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
    target: OnceLock<Target>,
    server: OnceLock<(SocketAddr, Mode)>,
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
        let (target, dialled) = (self.target.get(), self.server.get().copied());
        let unknown = (Ipv4Addr::UNSPECIFIED, target.map_or(0, Target::port)).into();
        let host = target.map(|target| ("blindbox_host", target.host().to_owned()));
        Eve {
            flow_id: self.flow_id,
            flow: Flow {
                client: self.client,
                server: dialled.map_or(unknown, |(address, _)| address),
            },
            carrier: dialled.map(|(_, mode)| if mode == Mode::Cleartext { "http" } else { "tls" }),
            labels: host
                .into_iter()
                .chain(dialled.map(|(_, mode)| ("blindbox_mode", mode.to_string())))
                .collect(),
        }
    }

    fn log_failure(&self, error: &Error) {
        let target = self.target.get().map_or("no server yet".into(), Target::to_string);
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
        self.target.get_or_init(|| target.clone());
        if is_paired { Mode::Paired } else { Mode::Solo }
    }

    async fn dial(&self, target: &Target, mode: Mode) -> Result<Dialled, Error> {
        let (socket, address) = self.connect(target).await?;
        bb_https::tune(&socket);
        self.server.get_or_init(|| (address, mode));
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
