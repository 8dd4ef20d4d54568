//! The middlebox's set-up of a connection: it offers its manifests, finds or runs a preparation,
//! checks the endpoints' canaries against its keys, and dials the server.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::Poll;

use bb_address::{ClientId, EnrolledDevice, Target};
use bb_dpienc::canary_tag;
use bb_manifest::{Coverage, Direction, PerDirection, Previewing, Reading, Timestamp};
use bb_rule_prep::Plan;

use super::exchanges::Exchanges;
use super::keys::Keys;
use super::observer::Observer;
use super::preparing::{self, Endpoints};
use super::relay::TagReader;
use super::unlocker::Unlocker;
use super::{Dialled, Generation, Judge, Middlebox, Network};
use crate::budget::Peer;
use crate::digest::{self, RunningDigest};
use crate::memory::Account;
use crate::store::Blocks;
use crate::wire::{self, Frame, Introduction, PreparationId, Start, receive};
use crate::{Error, LinkInfo, Mode, Port, Reason, StoreKey, limits};

/// One connection's set-up.
pub struct Setup<'a, N> {
    pub middlebox: &'a Middlebox,
    pub generation: Generation,
    pub network: &'a N,
    pub client: &'a Port,
    pub link: &'a LinkInfo,
    pub peer: Peer,
    pub account: Account,
    pub device: Option<EnrolledDevice>,
    pub now: Timestamp,
    /// How the client has said that it reads responses.
    pub reading: Reading,
}

/// A preparation's keys, and what they are stored as.
type Prepared = (StoreKey, Arc<Keys>);

impl<N: Network> Setup<'_, N> {
    /// Runs the set-up, and leaves the server's connection in `server` to be told of a failure.
    pub async fn run(&mut self, server: &mut Option<Dialled>) -> Result<Option<TagReader>, Error> {
        let mut opening = self.greet().await?;
        if opening == Frame::Lenient {
            self.reading = Reading::Lenient;
            opening = self.client.recv().await?;
        }
        let mut endpoints = Endpoints { client: (self.client, self.link), server: None };
        let (target, held) = match opening {
            Frame::Open(target) => (target, None),
            Frame::Reopen(target, id, starts) => (target, Some((id, starts))),
            Frame::OpenCleartext(target) => {
                return self.open_bare(&target, Mode::Cleartext, server).await;
            }
            Frame::OpenPassThrough(target) => {
                return self.open_bare(&target, Mode::PassThrough, server).await;
            }
            Frame::Enrol => {
                self.client
                    .send(Frame::Enrolled(self.device.take().ok_or(Reason::NotEnrolled)?.into()));
                return Ok(None);
            }
            Frame::CheckIn(absence) => {
                let terms = self.network.check_in(absence.as_deref(), self.generation)?;
                self.client.send(Frame::CheckedIn(terms.map(Box::new)));
                return Ok(None);
            }
            Frame::OpenNothing if !self.middlebox.manifest.is_tagged => return Ok(None),
            Frame::OpenNothing => return self.agree(endpoints).await.map(|_| None),
            _ => return Err(wire::UNEXPECTED),
        };

        let mode = self.network.mode(&target);
        if mode == Mode::Solo {
            let resumed = held.and_then(|(id, starts)| Some((self.load(endpoints, id)?, starts)));
            let tag_reader = match resumed {
                Some((prepared, starts)) => {
                    let unlocker = self.unlocker(&prepared.1);
                    Some(self.tag_reader(endpoints, &target, prepared, unlocker, starts)?)
                }
                None => {
                    self.client.send(Frame::Mode(mode));
                    self.negotiate(endpoints, &target).await?
                }
            };
            // The server is dialled last, as it would not wait out a preparation.
            let dialled = server.insert(self.dial(&target, mode).await?);
            ready(endpoints, &mut *dialled.judge, mode);
            return Ok(tag_reader);
        }

        let Dialled { port, link, judge } = server.insert(self.dial(&target, mode).await?);
        endpoints.server = Some((port, link.as_ref().ok_or(Reason::ServerHasNoLink)?));
        port.send(self.middlebox.hello());
        port.send(Frame::Incoming(self.peer));
        if self.serve_public_part(port, port.recv().await?).await? != Frame::Accept {
            return Err(wire::UNEXPECTED);
        }
        self.client.send(Frame::Mode(mode));
        relay_handshake(self.client, port, (target.port(), self.reading), &mut **judge).await?;
        let tag_reader = self.negotiate(endpoints, &target).await?;
        ready(endpoints, &mut **judge, mode);
        Ok(tag_reader)
    }

    /// Offers the bundles that are in force, takes up the client's choice, admits it, and returns its opening.
    async fn greet(&mut self) -> Result<Frame, Error> {
        let (current, key, now) = (self.middlebox, &self.link.middlebox, self.now);
        let earlier = current.earlier.as_deref().filter(|earlier| {
            now < current.manifest.grace_ends() && earlier.manifest.check_use(key, now).is_ok()
        });
        if let Some(welcome) = self.network.welcome() {
            self.client.send(Frame::Welcome(welcome.into()));
        }
        if let Some(earlier) = earlier {
            self.client.send(Frame::Earlier((*earlier.signed).clone(), current.is_urgent));
        }
        self.client.send(current.hello());
        // Checked after the manifest is sent, so that the client too can name the cause.
        current.manifest.check_use(key, now)?;
        let mut opening = self.client.recv().await?;
        // The link may have waited as a spare.
        self.client.allow(limits::SETUP_TIMEOUT);
        self.network.check_offer()?;
        let mut introduction = Box::default();
        if let Frame::Introduction(given) = opening {
            (introduction, opening) = (given, self.client.recv().await?);
        }
        if opening == Frame::UseEarlier {
            self.middlebox = earlier.ok_or(wire::UNEXPECTED)?;
            self.generation = Generation::Earlier;
            opening = self.client.recv().await?;
        }
        self.admit(&introduction)?;
        self.serve_public_part(self.client, opening).await
    }

    /// Admits the client. The budgets of an enrolled device are its own, whatever its address.
    fn admit(&mut self, introduction: &Introduction) -> Result<(), Error> {
        if introduction.device.as_ref().is_some_and(|proof| !proof.holds_on(&self.link.binding())) {
            return Err(Error::Protocol("a device's signature is not for this link"));
        }
        self.device = self.network.admit(introduction, self.middlebox.manifest.version)?;
        if let Some(device) = &self.device {
            self.peer = self.middlebox.peer(ClientId::Device(device.id));
            self.account = self.middlebox.memory.open(self.peer);
            self.client.charge_to(&self.account);
        }
        Ok(())
    }

    /// Sends the public part if an endpoint's `frame` asks for it. Returns the endpoint's first other frame.
    async fn serve_public_part(&self, endpoint: &Port, frame: Frame) -> Result<Frame, Error> {
        if frame != Frame::WantPublicPart {
            return Ok(frame);
        }
        let part = &self.middlebox.public_part;
        self.client.allow(crate::endpoint::transfer_time(part.len() as u64));
        for chunk in part.chunks(limits::MAX_TLS_LEN) {
            endpoint.send_bulk(Frame::PublicPart(chunk.to_vec())).await?;
        }
        endpoint.recv().await
    }

    async fn dial(&self, target: &Target, mode: Mode) -> Result<Dialled, Error> {
        let mut dialled = self.network.dial(target, mode, self.generation).await?;
        dialled.judge.set_reading(self.reading);
        dialled.port.charge_to(&self.account);
        Ok(dialled)
    }

    /// Opens a connection that has no tags.
    async fn open_bare(
        &self,
        target: &Target,
        mode: Mode,
        server: &mut Option<Dialled>,
    ) -> Result<Option<TagReader>, Error> {
        if self.network.mode(target) == Mode::Paired {
            return Err(Reason::OnlyPaired.into());
        }
        let previewing = server.insert(self.dial(target, mode).await?).judge.previewing();
        if previewing != Previewing::Never {
            self.client.send(Frame::Previewing(previewing));
        }
        self.client.send(Frame::Ready);
        Ok(None)
    }

    /// Gets the keys, and each direction's start, unless the bundle has no tags.
    async fn negotiate(
        &self,
        endpoints: Endpoints<'_>,
        target: &Target,
    ) -> Result<Option<TagReader>, Error> {
        let manifest = &self.middlebox.manifest;
        if !manifest.is_tagged {
            return Ok(None);
        }
        let prepared = self.agree(endpoints).await?;
        self.client.allow(limits::SETUP_TIMEOUT);
        let mut unlocker = self.unlocker(&prepared.1);
        if let Some((server, _)) = endpoints.server.filter(|_| manifest.escrows_keys()) {
            // One honest endpoint is then enough for the keys to be the true ones.
            let sealed = receive!(self.client, Frame::Escrow(sealed) => sealed);
            if sealed != receive!(server, Frame::Escrow(sealed) => sealed) {
                return Err(Reason::PreparationMismatch.into());
            }
            unlocker.receive_escrow(sealed)?;
        }

        let to_client_tagger = endpoints.server.unwrap_or(endpoints.client).0;
        let to_server = receive!(self.client, Frame::Start(start) => start);
        let to_client = receive!(to_client_tagger, Frame::Start(start) => start);
        self.tag_reader(endpoints, target, prepared, unlocker, [to_server, to_client]).map(Some)
    }

    fn unlocker(&self, keys: &Keys) -> Unlocker {
        Unlocker::new(self.middlebox.kernel, keys.all.clone(), self.middlebox.twins.clone())
    }

    /// Checks each direction's canary against the keys.
    fn tag_reader(
        &self,
        endpoints: Endpoints<'_>,
        target: &Target,
        (stored_as, keys): Prepared,
        unlocker: Unlocker,
        starts: [Start; 2],
    ) -> Result<TagReader, Error> {
        let Middlebox { manifest, signed, kernel, preparations, coverages, .. } = self.middlebox;
        if starts.map(|start| start.direction) != Direction::BOTH {
            return Err(wire::UNEXPECTED);
        }
        let agrees = |Start { nonce, canary, .. }: &Start| {
            keys.all
                .0
                .first()
                .is_some_and(|&key| digest::equal(&canary_tag(*kernel, key, *nonce), canary))
        };
        if !starts.iter().all(agrees) {
            preparations.forget(&stored_as);
            return Err(Reason::KeysMismatch.into());
        }
        let nonces = PerDirection::from(starts.map(|start| start.nonce));

        let cover = || Some(Coverage::new(manifest, target.port()));
        let coverage = coverages.get_or_make(target.port(), cover).expect("it is always made");
        let observer = |direction| {
            Observer::new(coverage.clone(), *kernel, keys.clone(), direction, nonces[direction])
        };
        let digest = |direction| {
            RunningDigest::new(
                &signed.digest(),
                direction,
                nonces[direction],
                target.port(),
                self.reading,
            )
        };
        Ok(TagReader {
            observers: PerDirection::new(observer),
            digests: endpoints.server.map(|_| PerDirection::new(digest)),
            unlocker,
            exchanges: Exchanges::default(),
        })
    }

    /// The store key of a preparation, which depends on the mode. A solo client's circuits are
    /// unchecked, so they must never serve a paired connection.
    fn stored_as(&self, endpoints: Endpoints<'_>, id: PreparationId) -> StoreKey {
        StoreKey::new(
            "middlebox",
            &(self.middlebox.signed.digest(), endpoints.server.is_some(), id),
        )
    }

    fn load(&self, endpoints: Endpoints<'_>, id: PreparationId) -> Option<Prepared> {
        let key = self.stored_as(endpoints, id);
        let ready = |keys, _| self.ready(key, keys);
        Some((key, self.middlebox.preparations.load(&key, self.now, ready)?))
    }

    fn ready(&self, key: StoreKey, keys: Blocks) -> Option<Arc<Keys>> {
        let Middlebox { lanes, in_use, .. } = self.middlebox;
        in_use.get_or_make(key, || Keys::new(keys, lanes))
    }

    /// Settles on a preparation that every party has stored, or runs a new one.
    async fn agree(&self, endpoints: Endpoints<'_>) -> Result<Prepared, Error> {
        let Middlebox { manifest, signed, input, kernel, preparations, ledger, .. } =
            self.middlebox;
        let (client, server) = (self.client, endpoints.server.map(|(port, _)| port));
        let plan = Plan::new(manifest, signed.digest());
        client.allow(crate::endpoint::transfer_time(plan.bytes()));

        let mut offers = 0..limits::MAX_OFFERS;
        while let Some((id, proof)) = receive!(client, Frame::Offer(offer) => offer) {
            offers.next().ok_or(wire::UNEXPECTED)?;
            let Some(prepared) = self.load(endpoints, id) else {
                client.send(Frame::Unknown);
                continue;
            };
            let mut servers_proof = None;
            if let Some(server) = server {
                server.send(Frame::Offer(Some((id, proof))));
                match receive!(server, Frame::Offer(offer) => offer) {
                    Some((held, proof)) if held == id => servers_proof = proof,
                    _ => {
                        client.send(Frame::Unknown);
                        continue;
                    }
                }
                server.send(Frame::Reuse(None));
            }
            client.send(Frame::Reuse(servers_proof));
            return Ok(prepared);
        }

        let permit = ledger.admit(self.peer, self.now)?;
        client.allow(limits::SETUP_TIMEOUT);
        if let Some(server) = server {
            server.send(Frame::Offer(None));
            receive!(server, Frame::Offer(None) => ());
        }
        endpoints.tell(&Frame::Prepare);
        let keys = preparing::prepare(endpoints, *kernel, plan, input).await;
        // A paired client's shares are checked against the server's, so a failure may be the server's.
        if server.is_none() && matches!(keys, Err(Error::Aborted(Reason::Unauthorised))) {
            permit.fail();
        }
        let keys = Blocks(keys?);
        // The middlebox names it, or an endpoint could replace checked keys with unchecked ones.
        let id = bb_manifest::random();
        let key = self.stored_as(endpoints, id);
        preparations.save(&key, &keys, manifest, self.now);
        // The server stores it first, as the client's other connections will offer it at once.
        if let Some(server) = server {
            server.send(Frame::Prepared(id));
            receive!(server, Frame::Accept => ());
        }
        self.network.prepared();
        client.send(Frame::Prepared(id));
        Ok((key, self.ready(key, keys).ok_or(Reason::Storage)?))
    }
}

/// Ends the set-up of a connection with TLS of its own.
fn ready(endpoints: Endpoints<'_>, judge: &mut dyn Judge, mode: Mode) {
    if judge.previewing() != Previewing::Never {
        endpoints.tell(&Frame::Previewing(judge.previewing()));
    }
    let terms = judge.report_judge().map(|judge| judge.start(mode == Mode::Paired));
    endpoints.tell(&terms.map_or(Frame::Ready, Frame::ReadyWith));
}

/// Passes the end-to-end handshake along, up to each endpoint's statement of the port.
async fn relay_handshake(
    client: &Port,
    server: &Port,
    (dialled, reading): (u16, Reading),
    judge: &mut dyn Judge,
) -> Result<(), Error> {
    let mut open =
        vec![(client, server, Direction::ToServer), (server, client, Direction::ToClient)];
    let mut budget = limits::MAX_HANDSHAKE_LEN;
    while !open.is_empty() {
        let (index, frame) = poll_fn(|cx| {
            let mut polls = open.iter().map(|(from, ..)| from.poll_recv(cx)).enumerate();
            polls
                .find(|(_, poll)| poll.is_ready())
                .map_or(Poll::Pending, |(index, poll)| poll.map(|frame| (index, frame)))
        })
        .await;
        let (frame, (_, to, direction)) = (frame?, open[index]);
        match &frame {
            Frame::Tls(bytes) => {
                budget = budget.checked_sub(wire::cost(bytes)).ok_or(Reason::Limit)?;
                judge.handle_bytes(direction, bytes, false)?;
            }
            Frame::Statement(_, stated, _) if *stated != reading => return Err(wire::UNEXPECTED),
            Frame::Statement(port, ..) if *port == dialled => _ = open.remove(index),
            Frame::Statement(..) => return Err(Reason::WrongPort.into()),
            _ => return Err(wire::UNEXPECTED),
        }
        to.send(frame);
    }
    Ok(())
}
