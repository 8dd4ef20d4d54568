//! Connections that go to their servers directly, under the public rules alone.

use std::future::pending;

use bb_address::Target;
use bb_manifest::{Direction, Timestamp};
use bb_public::{AwayMatch, AwayRules, FlowLogContext};
use tokio::net::TcpStream;

use super::endpoints::open;
use super::offload::set_up;
use super::{Stream, middlebox, pump};
use crate::away::AwayJudge;
use crate::endpoint::direct::Loaded;
use crate::memory::MemoryBudget;
use crate::{Client, Dialled, Error, Port, Relay, limits};

/// The public rules that a client runs by itself, on one [direct connection](Client::connect_directly).
pub struct DirectRules(Loaded);

impl Client {
    /// Tells the middlebox at `middlebox` of the client's direct connections since the last check-in, and
    /// stores how it is to run the public rules on the next ones.
    pub async fn check_in(&self, middlebox: &str) -> Result<(), Error> {
        let (port, link) = open(middlebox.into()).await?;
        set_up(port.wire(), self.clone().start_check_in(port, link, Timestamp::now())).await
    }

    /// Whether the next [check-in](Self::check_in) has anything to report, or newer rules to store.
    pub fn is_check_in_due(&self) -> bool {
        self.journal().is_due(self.rules_in_force().map(|rules| rules.version))
    }

    /// Whether the last check-in has left rules for direct connections, and they have not expired.
    pub fn has_direct_rules(&self) -> bool {
        self.journal().instructions(Timestamp::now()).is_some()
    }

    /// The rules for a direct connection, if the client [has any](Self::has_direct_rules).
    pub async fn direct_rules(&self) -> Result<Option<DirectRules>, Error> {
        let (port, wire) = Port::new();
        wire.end(Error::Cut);
        Ok(set_up(wire, self.clone().load_direct(port, Timestamp::now())).await?.map(DirectRules))
    }

    /// Counts a direct connection on which no rule runs, for the next check-in.
    pub fn note_uninspected(&self) {
        self.journal().add_connection(false, Timestamp::now());
    }

    /// Runs `rules` on a connection to `target` that no middlebox sees. With a `name`, it has TLS for that
    /// server. The matches are kept for the next check-in.
    pub async fn connect_directly(
        &self,
        DirectRules(mut loaded): DirectRules,
        socket: TcpStream,
        target: Target,
        name: Option<&str>,
    ) -> Result<Stream, Error> {
        let named = name.map(|name| Target::new(name, target.port())).transpose()?;
        let ends = socket.local_addr().ok().zip(socket.peer_addr().ok());
        let (client, server) = ends.ok_or(Error::Cut)?;
        (loaded.terms.reports.client, loaded.terms.reports.server) = (client, server.ip());
        let reference = FlowLogContext::new_flow_id();
        let blank = AwayMatch {
            time: Timestamp::now(),
            reference,
            site: target.clone(),
            server,
            direction: Direction::ToServer,
            rule: None,
            gap: None,
            is_blocked: false,
            count: 1,
        };
        self.journal().add_connection(true, blank.time);
        let rules = AwayRules::new(
            loaded.rules.clone(),
            &loaded.terms.reports,
            loaded.terms.blocks_unopened,
        );
        let judge = AwayJudge::new(rules, loaded.terms.clone(), self.journal().clone(), blank);

        let port = relay_to(Dialled {
            port: pump::bare(socket, None),
            link: None,
            judge: Box::new(judge),
        });
        let wire = port.wire();
        let setup = self.clone().start_direct(port, (loaded, reference), target, named);
        Ok(Stream::new(set_up(wire, setup).await?))
    }
}

/// Starts a relay to `server` in this process, and returns its client's port.
fn relay_to(server: Dialled) -> Port {
    let (near, far) = tokio::io::duplex(limits::MAX_TLS_LEN);
    let [own, relays] = [near, far].map(|io| {
        let (port, wire) = Port::new();
        pump::framed(io, wire, None);
        port
    });
    let account = MemoryBudget::default().open([0; 16]);
    [&relays, &server.port].into_iter().for_each(|port| port.charge_to(&account));
    tokio::spawn(middlebox::run(Relay::new(relays, server, None, &account), pending(), |_| None));
    own
}
