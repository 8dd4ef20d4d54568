//! The forward proxy's listener. It checks whose program has connected, reads where the program wants
//! to go, and then either serves its HTTP requests or splices the connection through unchanged.

mod own_pages;

use std::collections::HashSet;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use bb_address::Target;
use bb_https::{Client, Error};
use bb_net::edge_hyphens::Renaming;
use bb_net::{ConnectionLimiter, ReadAhead, Transport};
use bb_page::Page;
use bb_web::LocalSocket;
use futures_util::future::OptionFuture;
use http_body_util::Either;
use hyper::body::Incoming;
use hyper::service::service_fn;
use hyper::{Method, Request, Version};
use parking_lot::Mutex;
use rustls::server::Acceptor;
use tokio::io::AsyncWriteExt;
use tokio::net::{TcpListener, TcpStream};
use tokio::time::timeout;
use tokio_rustls::{LazyConfigAcceptor, StartHandshake};
use tokio_util::io::InspectReader;

use crate::caller::{Caller, Ends};
use crate::evidence::Recorder;
use crate::origin::Origin;
use crate::routing::{self, Router, Routing, Site};
use crate::tunnel::{self, Program, ProxyRequest};
use crate::{Authority, EvidenceStore, HANDSHAKE_TIMEOUT, Preparing, TransparencyLog, error_pages};

/// How long input is drained at close. A browser sends its whole upload before it reads the block page.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(30);

/// Bytes that go to a program in one system call.
const WRITE_LEN: usize = 256 * 1024;

/// A forward proxy on the user's own machine. It ends each program's TLS under a local
/// [`Authority`], and sends its requests on through the middlebox.
pub struct Proxy {
    client: Client,
    routing: Routing,
    authority: Authority,
    transparency: Option<TransparencyLog>,
    evidence: Option<EvidenceStore>,
    prepares_ahead: bool,
    allowed_users: AllowedUsers,
}

/// The other users of this machine whose programs may use a proxy. None of them is shown its page.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum AllowedUsers {
    /// Only the users with these ids.
    Only(Vec<u32>),
    /// Every user of this machine.
    Everyone,
}

/// What a proxy's connections share.
struct Running {
    router: Arc<Router>,
    preparing: Arc<Preparing>,
    transparency: Option<TransparencyLog>,
    evidence: Option<EvidenceStore>,
    is_on_loopback: bool,
    authority: Authority,
    allowed_users: AllowedUsers,
    /// The causes for which programs have been refused. Each is logged once.
    refusals: Mutex<HashSet<String>>,
}

/// What a program's connection turns out to hold.
enum Payload {
    /// HTTP requests, with their site if they come through a tunnel, and the records of any TLS hello.
    Requests(Box<dyn Transport>, Option<Site>, Vec<u8>),
    /// A tunnel to this machine's loopback, which is spliced directly.
    Local(Program, Target),
    PassThrough(Program, Target),
}

impl Proxy {
    /// Creates a proxy that reaches sites as `client`. It replaces the client's progress callback.
    pub fn new(client: Client, routing: Routing, authority: Authority) -> Self {
        Self {
            client: client.offloading_writes().reading_leniently().with_own_previews(),
            routing,
            authority,
            transparency: None,
            evidence: None,
            prepares_ahead: false,
            allowed_users: AllowedUsers::Only(Vec::new()),
        }
    }

    /// Lets other users use the proxy too. By default it serves only its own user, root, and any other
    /// machine that can reach its listener.
    pub fn with_allowed_users(self, allowed_users: AllowedUsers) -> Self {
        Self { allowed_users, ..self }
    }

    /// Records the middlebox's asks and the proxy's reports in `log`. If the proxy listens on loopback, it shows them to a
    /// browser that opens its address.
    pub fn with_transparency(self, log: TransparencyLog) -> Self {
        let transparency = Some(log.clone());
        let reports = log.clone();
        let client = (self.client.on_ask(move |asked| log.record(asked)))
            .on_report(move |reported| reports.record_report(reported));
        Self { client, transparency, ..self }
    }

    /// Keeps evidence in `store` of each block and each report on the traffic of the proxy's own user.
    pub fn with_evidence(self, store: EvidenceStore) -> Self {
        Self { evidence: Some(store), ..self }
    }

    /// Makes the proxy prepare at the start and before each expiry, rather than while a program waits.
    pub fn preparing_ahead(self) -> Self {
        Self { prepares_ahead: true, ..self }
    }

    /// Serves HTTP proxy requests and SOCKS5 until the future is dropped.
    pub async fn run(self, listener: TcpListener) {
        let preparing = Arc::new(Preparing::default());
        let reported = preparing.clone();
        let client = self.client.on_progress(move |progress| reported.report(progress));
        let ahead =
            self.routing.middlebox.addresses().into_iter().next().filter(|_| self.prepares_ahead);
        let proxy = Arc::new(Running {
            router: Arc::new(Router::new(&client, self.routing)),
            preparing,
            transparency: self.transparency,
            evidence: self.evidence.clone(),
            is_on_loopback: listener.local_addr().is_ok_and(|address| address.ip().is_loopback()),
            authority: self.authority,
            allowed_users: self.allowed_users,
            refusals: Mutex::default(),
        });
        let keep_prepared = async {
            if let Some(first) = ahead {
                proxy.keep_prepared(first).await;
            }
        };
        let serve = |socket: TcpStream, program| {
            let ends = Ends { program, proxy: socket.local_addr().unwrap_or(program) };
            proxy.clone().serve(Program::new(LocalSocket::new(socket, DRAIN_TIMEOUT)), ends)
        };
        let sweeping = OptionFuture::from(self.evidence.map(EvidenceStore::keep_sweeping));
        tokio::join!(keep_prepared, sweeping, ConnectionLimiter::default().run(listener, serve));
    }
}

impl Running {
    /// Prepares ahead with whichever middlebox is in use, or else at `first`.
    async fn keep_prepared(&self, first: String) {
        let report = |outcome: Result<_, Error>| {
            let all = self.router.middleboxes.clone().filter(|all| all.are_several());
            if let (Some(all), true) = (all, outcome.as_ref().is_err_and(Error::is_unreachable)) {
                tokio::spawn(async move { all.search().await });
            }
            self.router.note_link(outcome.as_ref().err());
            if outcome.is_ok() {
                let current = self.router.middleboxes.as_ref().map(|all| all.address());
                self.router.note_contact(current.as_ref().unwrap_or(&first));
            }
            self.preparing.report_ahead(outcome);
        };
        let client = self.router.client();
        let Some(all) = &self.router.middleboxes else {
            return client.keep_prepared(&first, report).await;
        };
        let mut current = all.current.subscribe();
        loop {
            let address = current.borrow_and_update().clone();
            tokio::select! {
                () = client.keep_prepared(&address, report) => {}
                _ = current.changed() => {}
            }
        }
    }

    async fn serve(self: Arc<Self>, mut program: Program, ends: Ends) {
        let Some(caller) = self.admit(ends).await else {
            _ = program.write_all(&error_pages::other_user().to_http()).await;
            _ = program.shutdown().await;
            return;
        };
        match timeout(HANDSHAKE_TIMEOUT, self.open(program, ends)).await {
            Ok(Ok(Some(Payload::Requests(io, tunnel, hello)))) => {
                self.answer(io, tunnel, hello, ends, caller).await
            }
            Ok(Ok(Some(Payload::Local(_, target) | Payload::PassThrough(_, target))))
                if self.would_act_as_owner(&target, ends, caller) => {}
            Ok(Ok(Some(Payload::Local(mut program, target)))) => {
                splice(&mut program, routing::dial(&target).await, &target).await;
            }
            Ok(Ok(Some(Payload::PassThrough(mut program, target)))) => {
                let site = Site { name: Some(target.host().into()), target, is_local: false };
                let (evidence, target) = (self.recorder(&site, ends, caller), &site.target);
                let failure =
                    splice(&mut program, self.router.pass_through(target).await, target).await;
                if let (Some(evidence), Some(Error::Blocked(block))) = (evidence, failure) {
                    evidence.add_block(block, None);
                }
            }
            _ => {}
        }
    }

    /// The program's user, if it may use the proxy.
    async fn admit(&self, ends: Ends) -> Option<Caller> {
        let refusal = match (Caller::of(ends).await, &self.allowed_users) {
            (Ok(Caller::User(user)), AllowedUsers::Only(allowed_users))
                if user.is_none_or(|user| !allowed_users.contains(&user)) =>
            {
                let (whose, value) = match user {
                    Some(user) => (format!("the user {user}"), user.to_string()),
                    None => ("another user".into(), "'*'".into()),
                };
                format!(
                    "a program of {whose} was refused; --allow-user {value} would let it use this proxy"
                )
            }
            (Ok(caller), _) => return Some(caller),
            (Err(error), _) if error.kind() == io::ErrorKind::NotConnected => return None,
            (Err(_), AllowedUsers::Everyone) => return Some(Caller::Remote),
            (Err(error), _) => format!(
                "a program was refused, as the system does not tell whose it is ({error}); \
                 --allow-user '*' would let every user of this machine use this proxy"
            ),
        };
        if self.refusals.lock().insert(refusal.clone()) {
            tracing::warn!("{refusal}");
        }
        None
    }

    /// Whether another user might have the proxy dial itself, and so be shown the owner's pages.
    fn would_act_as_owner(&self, target: &Target, ends: Ends, caller: Caller) -> bool {
        let Routing { when_unreachable, portal, .. } = &self.router.routing;
        caller != Caller::Owner
            && target.port() == ends.proxy.port()
            && (target.is_loopback() || when_unreachable.is_some() || portal.is_some())
    }

    /// Other users' addresses are not kept, as the owner could read them.
    fn recorder(&self, site: &Site, ends: Ends, caller: Caller) -> Option<Recorder> {
        let store = self
            .evidence
            .clone()
            .filter(|store| caller == Caller::Owner && !store.lifetime().is_zero());
        store.map(|store| Recorder::new(store, site, ends))
    }

    fn is_local(&self, target: &Target, ends: Ends) -> bool {
        self.router.is_local(target, ends.program.ip().to_canonical().is_loopback())
    }

    async fn answer(
        self: Arc<Self>,
        io: Box<dyn Transport>,
        tunnel: Option<Site>,
        hello: Vec<u8>,
        ends: Ends,
        caller: Caller,
    ) {
        let last = Mutex::new(None::<Arc<Origin>>);
        let hello = Mutex::new(hello);
        let service = service_fn(move |request: Request<Incoming>| {
            let own_page = (tunnel.is_none() && request.uri().host().is_none())
                .then(|| own_pages::respond(&self, ends, caller, &request));
            let origin = site_of(&request, tunnel.as_ref(), |target| self.is_local(target, ends))
                .and_then(|site| match self.would_act_as_owner(&site.target, ends, caller) {
                    true => Err(error_pages::not_a_site()),
                    false => Ok(site),
                })
                .map(|site| {
                    let mut last = last.lock();
                    last.take_if(|origin| *origin.site() != site);
                    let origin = || {
                        let hello = std::mem::take(&mut *hello.lock()).into();
                        let evidence = self.recorder(&site, ends, caller);
                        Origin::new(
                            self.router.clone(),
                            self.preparing.clone(),
                            site,
                            hello,
                            evidence,
                        )
                    };
                    last.get_or_insert_with(|| Arc::new(origin())).clone()
                });
            let may_use_http1 = request.version() == Version::HTTP_2 && request.method().is_safe();
            async move {
                let reply = match (own_page, origin) {
                    (Some(page), _) => page.map(Either::Right),
                    (_, Ok(origin)) => origin.respond(request).await,
                    (_, Err(page)) => page.to_response(false).map(Either::Right),
                };
                match may_use_http1 && bb_web::http::needs_http1(reply.headers()) {
                    true => Err(h2::Error::from(h2::Reason::HTTP_1_1_REQUIRED)),
                    false => Ok(reply),
                }
            }
        });
        _ = bb_web::http::server()
            .serve_connection_with_upgrades(bb_web::http::client_io(io), service)
            .await;
    }

    async fn open(&self, mut program: Program, ends: Ends) -> io::Result<Option<Payload>> {
        let requests =
            |io: Box<dyn Transport>, site| Ok(Some(Payload::Requests(io, site, Vec::new())));
        let target = match tunnel::negotiate(&mut program).await? {
            ProxyRequest::Refused => return Ok(None),
            ProxyRequest::Requests(start) => {
                return requests(Box::new(ReadAhead::rewound(start, program)), None);
            }
            ProxyRequest::Cleartext(target) | ProxyRequest::Tls(target)
                if self.is_local(&target, ends) =>
            {
                return Ok(Some(Payload::Local(program, target)));
            }
            ProxyRequest::Cleartext(target) => {
                return requests(
                    Box::new(program),
                    Some(Site { target, name: None, is_local: false }),
                );
            }
            ProxyRequest::Tls(target) if self.router.passes_through(&target) => {
                return Ok(Some(Payload::PassThrough(program, target)));
            }
            ProxyRequest::Tls(target) => target,
        };
        let mut records = Vec::new();
        let recorded = InspectReader::new(&mut program, |bytes| records.extend_from_slice(bytes));
        let accepted =
            LazyConfigAcceptor::new(Acceptor::default(), Renaming::new(recorded, &target))
                .await?
                .accepted;
        let start = StartHandshake::from_parts(accepted, Renaming::new(program, &target));
        // The origin is checked for the very name that the program is given a certificate for.
        let hello = start.client_hello();
        let other_name = hello.server_name().filter(|name| *name != target.tls_name().to_str());
        let name = Target::new(other_name.unwrap_or(target.host()), target.port())
            .map_err(bb_https::Error::from)?
            .host()
            .to_owned();
        let config = self.authority.server_for(&name).map_err(io::Error::other)?;
        let tls = start
            .into_stream_with(config, |tls| tls.set_buffer_limit(Some(WRITE_LEN)))
            .await
            .inspect_err(|error| {
                if error.kind() == io::ErrorKind::InvalidData {
                    let ca = self.authority.certificate_path().display();
                    tracing::warn!("a program gave up on {name} ({error}); does it trust {ca}, or does it pin certificates?");
                }
            })?;
        let site = Site { target, name: Some(name), is_local: false };
        Ok(Some(Payload::Requests(Box::new(tls), Some(site), records)))
    }
}

/// Copies bytes both ways. The proxy cannot put an error page in such a tunnel, so a failure is logged and returned.
async fn splice(
    program: &mut Program,
    site: Result<impl Transport, Error>,
    target: &Target,
) -> Option<Error> {
    let failure = match site {
        Ok(mut site) => tokio::io::copy_bidirectional(program, &mut site)
            .await
            .err()
            .and_then(|error| Error::find(&error).cloned()),
        Err(error) => Some(error),
    };
    failure.inspect(|error| {
        tracing::warn!("{target}: {}", error.to_string().replace(char::is_control, " "))
    })
}

/// The site that a request is for: the tunnel's, or else the one in the request's URL.
fn site_of(
    request: &Request<Incoming>,
    tunnel: Option<&Site>,
    is_local: impl Fn(&Target) -> bool,
) -> Result<Site, Page> {
    let uri = request.uri();
    match (tunnel, uri.scheme_str(), uri.host()) {
        _ if request.method() == Method::CONNECT => {
            Err(error_pages::bad_request("CONNECT must be a connection's first request."))
        }
        (Some(site), ..) => Ok(site.clone()),
        (None, Some("http"), Some(host)) => match Target::new(host, uri.port_u16().unwrap_or(80)) {
            Ok(target) => Ok(Site { is_local: is_local(&target), target, name: None }),
            Err(_) => Err(error_pages::bad_request("Its host is not a name or an IP address.")),
        },
        _ => Err(error_pages::not_a_site()),
    }
}
