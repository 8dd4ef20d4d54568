//! A client's set-ups for the times when it cannot reach its middlebox.

use std::sync::Arc;

use bb_address::Target;
use bb_manifest::{HostReports, Manifest, Previewing, Timestamp};
use bb_public::PublicRules;

use super::established::Established;
use super::reporting::{Accepted, Reporting};
use super::tagging::Tagging;
use super::tls::{Carrier, Tls};
use super::{Client, EndpointConnection, Setup};
use crate::away::{Instructions, Journal};
use crate::wire::{AwayTerms, Digest, Frame, receive};
use crate::{Error, LinkInfo, Mode, Port};

/// The public rules of a client's last check-in, indexed.
pub struct Loaded {
    pub rules: Arc<PublicRules>,
    pub terms: AwayTerms,
    manifest: Manifest,
    digest: Digest,
}

impl Client {
    pub(crate) fn journal(&self) -> &Arc<Journal> {
        let open = || Journal::open(self.settings.preparations.clone(), self.trust()).into();
        self.journal.get_or_init(open)
    }

    /// The set-up of a link that only [checks in](Self::check_in). Polling it may block on the store.
    pub async fn start_check_in(
        self,
        port: Port,
        link: LinkInfo,
        now: Timestamp,
    ) -> Result<(), Error> {
        let checked_in = async {
            let setup = self.receive_offers(&port, &link, now).await?.choose(false);
            setup.require_public_part().await?;
            let absence = self.journal().end_absence(now);
            port.send(Frame::CheckIn(absence.clone().map(Box::new)));
            let terms = receive!(port, Frame::CheckedIn(terms) => terms);
            let instructions = Instructions {
                version: setup.manifest.version,
                expires: setup.manifest.expires,
                middlebox: link.middlebox,
                welcome: self.last_welcome().map(Arc::unwrap_or_clone),
                terms: terms.filter(|_| setup.manifest.public_part.is_some()).map(|terms| *terms),
                manifest: setup.signed,
            };
            self.journal().note_check_in(absence.as_ref(), instructions);
            Ok(())
        };
        super::close_on_error(&port, checked_in.await)
    }

    /// Checks the stored manifest as if a middlebox had sent it, and indexes its rules. `port` leads nowhere.
    pub(crate) async fn load_direct(
        self,
        port: Port,
        now: Timestamp,
    ) -> Result<Option<Loaded>, Error> {
        let Some(instructions) = self.journal().instructions(now) else { return Ok(None) };
        let Instructions { manifest, middlebox, welcome, terms, .. } =
            Arc::unwrap_or_clone(instructions);
        let link = LinkInfo { exporter: [0; 32], middlebox };
        let setup = Setup::accept(&self.settings, &port, &link, manifest, now)?;
        let rules = setup.public_rules().await?;
        if self.versions.in_use().is_none() {
            self.versions.note_use(setup.rules());
            *self.welcome.lock() = welcome.map(Arc::new);
        }
        let Setup { manifest, digest, .. } = setup;
        let manifest = Manifest { is_tagged: false, host_reports: HostReports::Never, ..manifest };
        Ok(rules.zip(terms).map(|(rules, terms)| Loaded { rules, terms, manifest, digest }))
    }

    /// The set-up of a direct connection to `target`, with TLS if that is `named`. `port` leads to the
    /// client's own relay, which has the same `loaded` terms.
    pub(crate) async fn start_direct(
        self,
        port: Port,
        (loaded, reference): (Loaded, u64),
        target: Target,
        named: Option<Target>,
    ) -> Result<EndpointConnection, Error> {
        let Loaded { rules, terms, manifest, digest } = loaded;
        let tls =
            named.map(|named| Tls::client(self.solo_tls.clone(), &named, false)).transpose()?;
        let site = (target.to_string(), target.port());
        let accepted = Accepted { manifest: &manifest, digest, reference: Some(reference) };
        let reporting =
            Reporting::new(&self.settings, accepted, (rules, terms.reports), site, None, None);
        let previewing =
            if reporting.reads_previews() { terms.previewing } else { Previewing::Never };
        let keeps_uploads = self.settings.keeps_uploads(previewing);
        let bare = Established::bare(Mode::Solo, manifest.version, previewing);
        let established = Established {
            tls: tls.map_or(bare.tls, |tls| Carrier::Tls(tls.into())),
            tagging: Tagging::new(&manifest, self.reading, None, Some(reporting), keeps_uploads),
            offloads_writes: self.settings.offloads_writes,
            ..bare
        };
        self.finish_handshake(EndpointConnection::new(port, established)).await
    }
}
