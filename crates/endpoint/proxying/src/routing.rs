//! Decides whether each connection goes through the middlebox or directly, and opens it.

use std::convert::Infallible;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use bb_address::{Destination, Target};
use bb_https::{Client, DirectRules, Error, INLINE_PORT, Monitor, Reason, Stream};
use bb_net::Transport;
use bb_net::edge_hyphens::Renaming;
use bb_web::Sites;
use futures_util::TryFutureExt;
use futures_util::future::OptionFuture;
use parking_lot::Mutex;
use rustls::ClientConfig;
use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsConnector;
use tokio_util::sync::CancellationToken;

use crate::check_in::CheckIns;
use crate::cuttable::Cuttable;
use crate::failover::Middleboxes;
use crate::{HANDSHAKE_TIMEOUT, Portal, tls};

/// How often a proxy that is off the network looks for its middlebox.
const PROBE_PERIOD: Duration = Duration::from_secs(3);

/// Where the middlebox is.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Location {
    /// Middleboxes listen at each `HOST:PORT`. The first is used until it fails.
    At(Vec<String>),
    /// The middlebox is on the path to every site. Any host beyond it serves for preparing ahead.
    Inline(Option<Target>),
}

/// Which connections go through the middlebox, and which may go directly.
#[derive(Clone)]
#[non_exhaustive]
pub struct Routing {
    /// Where the middlebox is.
    pub middlebox: Location,
    /// TLS settings for direct connections while the middlebox is unreachable. With `None`, they fail.
    pub when_unreachable: Option<ClientConfig>,
    /// Lets the user sign in to a captive portal while the middlebox is unreachable.
    pub portal: Option<Arc<Portal>>,
    /// Hosts that the PAC file tells browsers to reach with no proxy.
    pub pac_exceptions: Vec<Destination>,
    /// Whether this machine's programs reach its loopback directly.
    pub loopback_is_direct: bool,
    /// Hosts to which a program's own TLS is passed, if the middlebox allows it.
    pub pass_through: Vec<Destination>,
    /// What the client's TLS settings were made from. With it, missing issuers are fetched, and a site can get
    /// settings of its own.
    pub sites: Option<Sites>,
}

impl Routing {
    /// Routes every connection through `middlebox`.
    pub fn through(middlebox: Location) -> Self {
        Self {
            middlebox,
            when_unreachable: None,
            portal: None,
            pac_exceptions: Vec::new(),
            loopback_is_direct: false,
            pass_through: Vec::new(),
            sites: None,
        }
    }
}

impl Location {
    /// The addresses at which to make a link that leads to no site.
    pub fn addresses(&self) -> Vec<String> {
        match self {
            Self::At(addresses) => addresses.clone(),
            Self::Inline(via) => Vec::from_iter(via.as_ref().and_then(inline_address)),
        }
    }
}

fn inline_address(site: &Target) -> Option<String> {
    Some(Target::new(site.host(), INLINE_PORT).ok()?.to_string())
}

/// Where a program is going.
#[derive(Clone, PartialEq)]
pub struct Site {
    pub target: Target,
    /// The name that the site's certificate must have, or `None` for no TLS.
    pub name: Option<String>,
    /// Whether the site is on this machine, and is reached directly.
    pub is_local: bool,
}

pub struct Router {
    /// The first client offers sites only HTTP/1.1, and the second HTTP/2 too.
    clients: [Client; 2],
    pub routing: Routing,
    /// `None` for an inline gateway.
    pub middleboxes: Option<Arc<Middleboxes>>,
    /// Set while the middlebox is unreachable, so that connections go directly without waiting for it.
    is_away: Arc<AtomicBool>,
    /// Why the last link carried nothing, if the cause was not its site.
    link_failure: Arc<Mutex<Option<Error>>>,
    /// `None` if no connection may go round the middlebox.
    check_ins: Option<Arc<CheckIns>>,
}

/// Changes the client for one connection.
pub type Adjust<'a> = &'a (dyn Fn(Client) -> Client + Send + Sync);

/// A connection to a site.
pub struct Channel {
    pub io: Box<dyn Transport>,
    pub is_http2: bool,
    /// `None` if no rule runs on the connection.
    pub monitor: Option<Monitor>,
    /// The version of the connection's rules, unless it is direct.
    pub rules_version: Option<u64>,
    /// `Some` if there is another way to the site, should the connection's middlebox fall silent.
    pub route: Option<Route>,
}

/// The middlebox that a connection goes through, and the token that cuts the connection.
pub struct Route {
    middlebox: String,
    cut: CancellationToken,
}

impl Route {
    pub fn is_cut(&self) -> bool {
        self.cut.is_cancelled()
    }
}

/// How a connection is to go.
enum Way {
    /// Through the middlebox at this address.
    Inspected(Box<Stream>, String),
    /// Directly, until any token is cancelled.
    Direct(Option<CancellationToken>),
}

impl Router {
    pub fn new(client: &Client, routing: Routing) -> Self {
        let both = [false, true].map(tls::protocols);
        let middleboxes = match &routing.middlebox {
            Location::At(addresses) => Middleboxes::new(addresses, client).map(Arc::new),
            Location::Inline(_) => None,
        };
        let may_go_directly = routing.when_unreachable.is_some() || routing.portal.is_some();
        Self {
            middleboxes,
            check_ins: may_go_directly.then(|| CheckIns::new(client.clone()).into()),
            clients: both.map(|protocols| client.clone().with_protocols(protocols)),
            routing,
            is_away: Arc::default(),
            link_failure: Arc::default(),
        }
    }

    pub fn client(&self) -> &Client {
        &self.clients[0]
    }

    fn is_away(&self) -> bool {
        self.is_away.load(Ordering::Relaxed)
    }

    /// Whether connections go directly at present.
    pub fn is_direct(&self) -> bool {
        (self.routing.when_unreachable.is_some() || self.portal_end().is_some())
            && (self.is_away() || self.was_unreachable())
    }

    /// Whether the last try at a link found no middlebox.
    fn was_unreachable(&self) -> bool {
        self.link_failure.lock().as_ref().is_some_and(Error::is_unreachable)
    }

    pub fn link_failure(&self) -> Option<Error> {
        self.link_failure.lock().clone()
    }

    /// Notes how a link to the middlebox has ended its set-up.
    pub fn note_link(&self, failure: Option<&Error>) {
        let is_general = |error: &&Error| match error {
            Error::Ended(reason) | Error::Aborted(reason) => {
                reason.is_about_enrolment() || *reason == Reason::OldMiddlebox
            }
            _ => {
                error.is_unreachable()
                    || matches!(error, Error::Manifest(_) | Error::PublicRules(_) | Error::Store(_))
            }
        };
        *self.link_failure.lock() = failure.filter(is_general).cloned();
        if !failure.is_some_and(Error::is_unreachable) {
            self.routing.portal.iter().for_each(|portal| portal.close());
        }
    }

    /// Notes that the middlebox at `address` has accepted a link.
    pub fn note_contact(&self, address: &str) {
        self.check_ins.iter().for_each(|check_ins| check_ins.note_contact(address));
    }

    /// The portal, if the user may now open a window.
    pub fn portal_on_offer(&self) -> Option<&Portal> {
        self.routing.portal.as_deref().filter(|portal| self.was_unreachable() && portal.may_open())
    }

    /// Opens a window for a captive portal, if one is on offer. The next connection still tries the middlebox first.
    pub fn open_portal(&self) {
        if let Some(portal) = self.portal_on_offer() {
            portal.open();
        }
    }

    /// The token that ends the window for a captive portal, if one is open.
    pub fn portal_end(&self) -> Option<CancellationToken> {
        self.routing.portal.as_ref()?.end()
    }

    /// Whether a connection with this `route` is through a middlebox that has been left for another.
    pub fn has_left(&self, route: &Route) -> bool {
        self.middleboxes.as_ref().is_some_and(|all| all.address() != route.middlebox)
    }

    /// Cuts a connection if its middlebox falls silent before it has judged what is being sent.
    pub async fn cut_if_silent(
        &self,
        route: Option<&Route>,
        monitor: Option<&Monitor>,
    ) -> Infallible {
        const SENDING_TIME: Duration = Duration::from_millis(100);
        if let (Some(route), Some(monitor), Some(all)) = (route, monitor, &self.middleboxes) {
            sleep(SENDING_TIME).await;
            tokio::select! {
                biased;
                _ = monitor.verdict() => {}
                _ = all.loss_of(&route.middlebox) => route.cut.cancel(),
            }
        }
        std::future::pending().await
    }

    /// Whether a program reaches `target` with no middlebox, wherever this machine is.
    pub fn is_local(&self, target: &Target, program_is_local: bool) -> bool {
        self.routing.loopback_is_direct
            && program_is_local
            && target.is_loopback()
            && !self.client().is_pinned(target)
    }

    pub fn passes_through(&self, target: &Target) -> bool {
        self.routing.pass_through.iter().any(|destination| destination.matches(target))
    }

    /// Opens a connection to `site`.
    pub async fn connect(
        &self,
        site: &Site,
        wants_http2: bool,
        adjust: Adjust<'_>,
    ) -> Result<Channel, Error> {
        let named =
            Target::new(site.name.as_deref().unwrap_or(site.target.host()), site.target.port())?;
        let mut fetches = 0..Sites::MAX_FETCHES;
        loop {
            let outcome = self.connect_once(site, &named, wants_http2, adjust).await;
            let (Err(Error::Tls(error)), Some(sites), Some(_)) =
                (&outcome, &self.routing.sites, fetches.next())
            else {
                return outcome;
            };
            if !sites.fetch_issuer(error, &named, |target| self.connect_to_issuer(target)).await {
                return outcome;
            }
        }
    }

    /// Connects to where a certificate says that its issuer is. The site has chosen that address, so if no
    /// middlebox checks it, it must not be this machine's or a link-local one.
    async fn connect_to_issuer(&self, target: Target) -> Option<Box<dyn Transport>> {
        let target = &target;
        let inspected = |middlebox: String| async move {
            self.clients[0].connect_cleartext(&middlebox, target.clone()).await
        };
        if let Way::Inspected(stream, _) = self.through_middlebox(target, inspected).await.ok()? {
            return Some(stream);
        }
        let socket = bb_net::dial(&target.to_string()).await.ok()?;
        let peer = socket.peer_addr().ok()?.ip().to_canonical();
        let is_link_local = match peer {
            IpAddr::V4(address) => address.is_link_local(),
            IpAddr::V6(address) => address.is_unicast_link_local(),
        };
        let is_own = peer.is_loopback() || peer == socket.local_addr().ok()?.ip().to_canonical();
        (!is_own && !is_link_local).then(|| Box::new(socket) as _)
    }

    async fn connect_once(
        &self,
        site: &Site,
        named: &Target,
        wants_http2: bool,
        adjust: Adjust<'_>,
    ) -> Result<Channel, Error> {
        let Site { target, name, is_local } = site;
        let special = self.routing.sites.as_ref().and_then(|sites| sites.special_config(named));
        let client = adjust(self.clients[usize::from(wants_http2)].clone());
        let client = &special.clone().into_iter().fold(client, Client::with_tls);
        let inspected = |middlebox: String| async move {
            match name {
                Some(name) => client.connect_as(&middlebox, target.clone(), name).await,
                None => client.connect_cleartext(&middlebox, target.clone()).await,
            }
        };
        let is_http2 = |alpn: Option<&[u8]>| {
            if name.is_some() { alpn == Some(tls::HTTP2) } else { wants_http2 }
        };
        let way = match is_local {
            true => Way::Direct(None),
            false => self.through_middlebox(target, inspected).await?,
        };
        let end = match way {
            Way::Inspected(stream, middlebox) => {
                let has_other_way = self.middleboxes.as_ref().is_some_and(|all| {
                    all.are_several() || self.routing.when_unreachable.is_some()
                });
                let cut = has_other_way.then(CancellationToken::new);
                return Ok(Channel {
                    is_http2: is_http2(stream.details().alpn.as_deref()),
                    monitor: Some(stream.monitor()),
                    rules_version: Some(stream.details().rules_version),
                    io: Cuttable::wrap(stream, cut.clone()),
                    route: cut.map(|cut| Route { middlebox, cut }),
                });
            }
            Way::Direct(end) => end,
        };
        let direct = |io, is_http2, monitor| {
            let io = Cuttable::wrap(io, end);
            Channel { io, is_http2, monitor, rules_version: None, route: None }
        };
        let socket = dial(target).await?;
        if let Some(rules) =
            OptionFuture::from((!is_local).then(|| self.direct_rules())).await.flatten()
        {
            let stream =
                client.connect_directly(rules, socket, target.clone(), name.as_deref()).await?;
            let (is_http2, monitor) =
                (is_http2(stream.details().alpn.as_deref()), stream.monitor());
            return Ok(direct(Box::new(stream), is_http2, Some(monitor)));
        } else if name.is_none() {
            return Ok(direct(Box::new(socket), wants_http2, None));
        }
        let Routing { when_unreachable, portal, .. } = &self.routing;
        let usual = when_unreachable.as_ref().or(portal.as_ref().map(|portal| &portal.tls));
        let mut config = special.or(usual.cloned()).ok_or(Reason::DestinationRefused)?;
        config.alpn_protocols = tls::protocols(wants_http2);
        let connecting = TlsConnector::from(Arc::new(config))
            .connect(named.tls_name(), Renaming::new(socket, named));
        let tls = timeout(HANDSHAKE_TIMEOUT, connecting).await;
        let tls = tls
            .map_err(|_| Reason::TimedOut)?
            .map_err(|error| error.downcast::<rustls::Error>().map_or(Error::Cut, Error::Tls))?;
        let is_http2 = is_http2(tls.get_ref().1.alpn_protocol());
        Ok(direct(Box::new(tls), is_http2, None))
    }

    /// The rules for a connection that goes round the middlebox. With none, it is counted as uninspected.
    async fn direct_rules(&self) -> Option<DirectRules> {
        let rules = self.client().direct_rules().await.unwrap_or_else(|error| {
            tracing::warn!("the stored public rules cannot be used, so none runs: {error}");
            None
        });
        if rules.is_none() {
            self.client().note_uninspected();
        }
        rules
    }

    /// Opens a connection that carries a program's own TLS.
    pub async fn pass_through(&self, target: &Target) -> Result<Box<dyn Transport>, Error> {
        let passed = |middlebox: String| async move {
            self.client().connect_pass_through(&middlebox, target.clone()).await
        };
        Ok(match self.through_middlebox(target, passed).await? {
            Way::Inspected(stream, _) => stream,
            Way::Direct(end) => {
                let socket = dial(target).await?;
                self.client().note_uninspected();
                Cuttable::wrap(Box::new(socket), end)
            }
        })
    }

    /// Connects through the middlebox, unless the connection is to go directly. Only an unreachable
    /// middlebox allows that, never one that blocks or whose rules are refused.
    async fn through_middlebox<F: Future<Output = Result<Stream, Error>>>(
        &self,
        target: &Target,
        connect: impl Fn(String) -> F,
    ) -> Result<Way, Error> {
        let end = self.portal_end();
        let may_go_directly = (self.routing.when_unreachable.is_some() || end.is_some())
            && !self.client().is_pinned(target);
        if may_go_directly && self.is_away() {
            return Ok(Way::Direct(end));
        }
        let attempt = |address: String| {
            connect(address.clone()).map_ok(|stream| Way::Inspected(stream.into(), address))
        };
        let outcome = match &self.middleboxes {
            Some(middleboxes) => middleboxes.try_each(attempt).await,
            None => attempt(inline_address(target).ok_or(Reason::NameNotFound)?).await,
        };
        self.note_link(outcome.as_ref().err());
        if let Ok(Way::Inspected(_, address)) = &outcome {
            self.note_contact(address);
        }
        match outcome {
            Err(error) if may_go_directly && error.is_unreachable() => {
                // One site that is down says nothing of an inline gateway, so each connection tries.
                if self.middleboxes.is_none() {
                    tracing::info!(
                        "no gateway is on the way to {target}, so it is reached directly"
                    );
                } else if !self.is_away() {
                    tracing::warn!("{error}; connections go directly until it is back");
                }
                self.await_return();
                Ok(Way::Direct(end))
            }
            outcome => outcome,
        }
    }

    /// Marks the proxy as away until a middlebox answers.
    fn await_return(&self) {
        let Some(middleboxes) = self.middleboxes.clone() else { return };
        if self.is_away.swap(true, Ordering::Relaxed) {
            return;
        }
        let (is_away, link_failure) = (Arc::downgrade(&self.is_away), self.link_failure.clone());
        let (portal, check_ins) = (self.routing.portal.clone(), self.check_ins.clone());
        tokio::spawn(async move {
            while is_away.strong_count() > 0 {
                sleep(PROBE_PERIOD).await;
                if middleboxes.search().await.is_ok() {
                    *link_failure.lock() = None;
                    portal.inspect(|portal| portal.close());
                    is_away.upgrade().inspect(|is_away| is_away.store(false, Ordering::Relaxed));
                    check_ins.inspect(|check_ins| check_ins.note_contact(&middleboxes.address()));
                    return tracing::info!("the middlebox is back");
                }
            }
        });
    }
}

/// Connects with no middlebox. A name under `localhost` leads only to this machine, whatever the resolver says.
pub async fn dial(target: &Target) -> Result<TcpStream, Error> {
    let unreachable = Reason::ServerUnreachable.into();
    if !target.is_loopback() {
        return bb_net::dial(&target.to_string()).await.or(Err(unreachable));
    }
    let resolved = bb_net::resolve(target).await.into_iter().flatten().map(|address| address.ip());
    for address in loopback_addresses(resolved) {
        if let Ok(socket) = bb_net::dial(&SocketAddr::new(address, target.port()).to_string()).await
        {
            return Ok(socket);
        }
    }
    Err(unreachable)
}

/// The loopback addresses in `resolved`, or else 127.0.0.1 and ::1 (RFC 6761, section 6.3).
fn loopback_addresses(resolved: impl Iterator<Item = IpAddr>) -> Vec<IpAddr> {
    let local = Vec::from_iter(resolved.filter(|address| address.to_canonical().is_loopback()));
    if local.is_empty() {
        vec![Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()]
    } else {
        local
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_under_localhost_never_leads_to_another_machine() {
        let addresses = |texts: &[&str]| {
            Vec::from_iter(texts.iter().map(|text| text.parse::<IpAddr>().unwrap()))
        };
        let dialled = |resolved| loopback_addresses(addresses(resolved).into_iter());
        assert_eq!(dialled(&["192.0.2.7", "127.0.0.2"]), addresses(&["127.0.0.2"]));
        assert_eq!(dialled(&["192.0.2.7", "::ffff:10.0.0.1"]), addresses(&["127.0.0.1", "::1"]));
    }
}
