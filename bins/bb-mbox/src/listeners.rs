//! Binds the TCP listeners, or takes them from a predecessor.

use std::io;
use std::net::SocketAddr;

use anyhow::{Context, Result, ensure};
use bb_gateway::Entrance;
use socket2::Socket;

use crate::handover::Predecessor;
use crate::loading::ROLE;
use crate::privileges;
use crate::settings::{Fixed, Settings};

/// The sockets that a successor can take over.
pub struct Listeners {
    pub clients: Vec<(Socket, Entrance)>,
    pub admin: Option<Socket>,
    pub returns: Option<Socket>,
    /// The middlebox that still serves them, under `--take-over`.
    pub predecessor: Option<Predecessor>,
}

impl Listeners {
    /// Opens the listeners. This must come before privileges are given up.
    pub fn open(settings: &Settings) -> Result<Self> {
        let fixed = &settings.fixed;
        let predecessor = match fixed.take_over {
            true => Predecessor::find(&fixed.state.folder.of(ROLE)?)?,
            false => None,
        };
        ensure!(
            predecessor.is_none()
                || (settings.layout().is_none() && settings.attested.tunnel_listen.is_none()),
            "queues and tunnels cannot be taken over; stop the running middlebox first"
        );
        match Self::bind(fixed, predecessor) {
            Err(error) if is_in_use(&error) => Err(error).context(
                "a port is taken; to replace a running middlebox, give --take-over and the same --state",
            ),
            bound => bound,
        }
    }

    fn bind(fixed: &Fixed, mut predecessor: Option<Predecessor>) -> Result<Self> {
        let mut inherit =
            |address, is_inline| predecessor.as_mut()?.take_listener(address, is_inline);
        let mut clients = Vec::new();
        for (interface, address) in fixed.inline_listeners()? {
            let socket =
                inherit(address, true).map_or_else(|| privileges::bind_inline(address), Ok);
            clients.push((socket?, Entrance::Inline(interface.into())));
        }
        let mut bind = |address: SocketAddr, flag| {
            inherit(address, false).map_or_else(|| bb_daemon::bind(address, flag), Ok)
        };
        for address in fixed.explicit_listeners() {
            clients.push((bind(address, "--listen")?, Entrance::Explicit));
        }
        let admin = fixed.admin.map(|address| bind(address, "--admin")).transpose()?;
        let returns =
            fixed.chain_return.map(|address| bind(address, "--chain-return")).transpose()?;
        Ok(Self { clients, admin, returns, predecessor })
    }

    /// Copies of the admin and return ports, which stay open during a drain.
    pub fn copy_services(&self) -> io::Result<Vec<Socket>> {
        self.admin.iter().chain(&self.returns).map(Socket::try_clone).collect()
    }

    /// Copies of all the listeners.
    pub fn copy_all(&self) -> io::Result<Vec<Socket>> {
        let clients = self.clients.iter().map(|(socket, _)| socket.try_clone());
        clients.chain(self.copy_services()?.into_iter().map(Ok)).collect()
    }
}

fn is_in_use(error: &anyhow::Error) -> bool {
    error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::AddrInUse)
}
