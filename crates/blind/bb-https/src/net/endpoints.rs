use std::sync::Arc;
use std::time::Duration;

use bb_address::Target;
use bb_manifest::Timestamp;
use bb_net::Transport;

use super::Stream;
use super::link::{self, Side};
use super::offload::set_up;
use crate::{Client, Error, LinkInfo, Mode, Port, Reason, Server};

/// How long the earlier rules stay in use, when the middlebox is too busy to prepare urgent ones.
const BUSY_PAUSE: Duration = Duration::from_secs(60);

impl Client {
    /// Connects to `host` and `port` through the middlebox at `middlebox` (`HOST:PORT`). The first
    /// connection prepares the rules; others that start meanwhile wait for it.
    pub async fn connect(&self, middlebox: &str, host: &str, port: u16) -> Result<Stream, Error> {
        self.connect_as(middlebox, Target::new(host, port)?, host).await
    }

    /// Like [`connect`](Self::connect), for a server whose certificate is for `name` rather than
    /// for the target's host.
    pub async fn connect_as(
        &self,
        middlebox: &str,
        target: Target,
        name: &str,
    ) -> Result<Stream, Error> {
        let connect = |link| self.connect_on(link, target.clone(), name);
        let on_spare = match self.spare.as_ref().and_then(|spare| spare.take(middlebox)) {
            Some(link) => connect(link).await,
            None => Err(Error::Cut),
        };
        let mut outcome = match on_spare {
            // A spare link may have died while it waited, or been offered rules that are now refused.
            Err(Error::Cut | Error::Aborted(Reason::TimedOut) | Error::Manifest(_)) => {
                connect(open(middlebox.into()).await?).await
            }
            outcome => outcome,
        };
        if matches!(outcome, Err(Error::Ended(Reason::RulesChanged))) {
            outcome = connect(open(middlebox.into()).await?).await;
        }
        let now = Timestamp::now();
        if matches!(outcome, Err(Error::Ended(Reason::Busy)))
            && self.rules_in_force().is_some()
            && self.rules_waiting().is_some()
            && self.versions.connection_prepares(now)
        {
            self.versions.postpone(now + BUSY_PAUSE);
            outcome = connect(open(middlebox.into()).await?).await;
        }
        if let Some(spare) = &self.spare {
            spare.replace(middlebox.into(), open(middlebox.into()));
        }
        outcome
    }

    /// Connects to `target` for HTTP with no TLS. The middlebox reads it, as anyone on its path can.
    pub async fn connect_cleartext(
        &self,
        middlebox: &str,
        target: Target,
    ) -> Result<Stream, Error> {
        self.connect_bare(middlebox, target, Mode::Cleartext).await
    }

    /// Connects to `target` for a program's own TLS, which passes uninspected but for its handshake.
    /// The middlebox refuses unless its policy names the host, and logs the bypass.
    pub async fn connect_pass_through(
        &self,
        middlebox: &str,
        target: Target,
    ) -> Result<Stream, Error> {
        self.connect_bare(middlebox, target, Mode::PassThrough).await
    }

    async fn connect_bare(
        &self,
        middlebox: &str,
        target: Target,
        mode: Mode,
    ) -> Result<Stream, Error> {
        let connect = || async {
            let (port, link) = open(middlebox.into()).await?;
            let wire = port.wire();
            let setup = self.clone().start_bare(port, link, target.clone(), mode, Timestamp::now());
            Ok(Stream::new(set_up(wire, setup).await?))
        };
        match connect().await {
            Err(Error::Ended(Reason::RulesChanged)) => connect().await,
            outcome => outcome,
        }
    }

    /// Like [`connect_as`](Self::connect_as), over a connection to the middlebox that is open.
    pub async fn connect_over(
        &self,
        io: impl Transport,
        target: Target,
        name: &str,
    ) -> Result<Stream, Error> {
        self.connect_on(open_over(io).await?, target, name).await
    }

    async fn connect_on(
        &self,
        (port, link): (Port, LinkInfo),
        target: Target,
        name: &str,
    ) -> Result<Stream, Error> {
        let wire = port.wire();
        let setup = self.clone().start(port, link, target, name.to_owned(), Timestamp::now());
        Ok(Stream::new(set_up(wire, setup).await?))
    }
}

impl Server {
    /// Accepts a connection that a middlebox has opened. It can take as long as a preparation, so
    /// give each its own task.
    pub async fn accept(&self, io: impl Transport) -> Result<Stream, Error> {
        let (port, link) = link::open(io, Side::Accept(self.link_tls.clone()), None).await?;
        let wire = port.wire();
        Ok(Stream::new(set_up(wire, self.clone().start(port, link, Timestamp::now())).await?))
    }
}

pub async fn open(middlebox: String) -> Result<(Port, LinkInfo), Error> {
    match bb_net::dial(&middlebox).await {
        Ok(socket) => open_over(socket).await,
        Err(cause) => Err(Error::Unreachable { address: middlebox, cause: Arc::new(cause) }),
    }
}

async fn open_over(io: impl Transport) -> Result<(Port, LinkInfo), Error> {
    link::open(io, Side::Connect(link::client_toward_middlebox()), None).await
}
