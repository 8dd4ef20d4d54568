//! Which of a middlebox's bundles a client uses, and when it prepares the next.

use std::sync::Arc;
use std::time::Duration;

use bb_manifest::Timestamp;

use super::agreeing::{Party, agree};
use super::{Client, Record, RulesInForce, Setup};
use crate::wire::{self, Frame, Introduction, receive};
use crate::{Error, LinkInfo, Port};

/// Clients start to prepare urgent rules at a random moment within this time of seeing them.
const URGENT_SPREAD: Duration = Duration::from_secs(90);

/// What a client is prepared for.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Readiness {
    /// The rules that the client's solo connections use.
    pub rules: RulesInForce,
    /// When the preparation for `rules` expires.
    pub prepared_until: Timestamp,
    /// When the client should next prepare.
    pub next_due: Timestamp,
    /// Why the client refuses the middlebox's newer rules, if it does. Its own rules then stop
    /// working when their grace period ends.
    pub refusal: Option<Error>,
}

/// The manifests that a middlebox has offered, and that a client accepts.
#[expect(clippy::large_enum_variant, reason = "it lives for one set-up")]
pub(super) enum Offers<'a> {
    Current(Setup<'a>),
    Both {
        earlier: Setup<'a>,
        current: Setup<'a>,
        /// Whether the current rules differ from the earlier ones in what they block.
        is_urgent: bool,
    },
    /// Only the earlier manifest, with the reason that the current one is refused.
    Earlier(Setup<'a>, Error),
}

impl<'a> Offers<'a> {
    /// Chooses the current manifest, unless only the earlier one is prepared. Urgent rules are
    /// chosen even so, if the connection `may_wait`.
    pub(super) fn choose(self, may_wait: bool) -> Setup<'a> {
        match self {
            Self::Both { earlier, current, is_urgent }
                if only_first_is_prepared(&earlier, &current) && !(is_urgent && may_wait) =>
            {
                use_earlier(earlier)
            }
            offers => offers.newest(),
        }
    }

    /// Chooses the newest manifest that is accepted.
    pub(super) fn newest(self) -> Setup<'a> {
        match self {
            Self::Current(current) | Self::Both { current, .. } => current,
            Self::Earlier(earlier, _) => use_earlier(earlier),
        }
    }
}

fn use_earlier(earlier: Setup<'_>) -> Setup<'_> {
    earlier.port.send(Frame::UseEarlier);
    earlier
}

fn only_first_is_prepared(first: &Setup<'_>, second: &Setup<'_>) -> bool {
    let is_prepared =
        |setup: &Setup<'_>| !setup.manifest.is_tagged || setup.newest_solo().is_some();
    !is_prepared(second) && is_prepared(first)
}

impl Client {
    pub(super) async fn receive_offers<'a>(
        &'a self,
        port: &'a Port,
        link: &'a LinkInfo,
        now: Timestamp,
    ) -> Result<Offers<'a>, Error> {
        let (welcome, offer) = match port.recv().await? {
            Frame::Welcome(welcome) => (Some(welcome), port.recv().await?),
            offer => (None, offer),
        };
        let (earlier, is_urgent, current) = match offer {
            Frame::Hello(current) => (None, false, current),
            Frame::Earlier(earlier, is_urgent) => {
                (Some(earlier), is_urgent, receive!(port, Frame::Hello(next) => next))
            }
            _ => return Err(wire::UNEXPECTED),
        };
        // The current manifest goes first, as it sets the end of the earlier one's grace period.
        let reference = welcome.as_ref().map(|welcome| welcome.reference);
        let accept = |signed| {
            Setup::accept(&self.settings, port, link, signed, now)
                .map(|setup| Setup { reference, ..setup })
        };
        let digest = current.digest();
        let current = accept(current);
        self.versions.note_offer(digest, current.as_ref().ok().map(Setup::rules), now);
        let offers = match (current, earlier.and_then(|earlier| accept(earlier).ok())) {
            (Ok(current), None) => Offers::Current(current),
            (Ok(current), Some(earlier)) => Offers::Both { earlier, current, is_urgent },
            (Err(refusal), Some(earlier)) => Offers::Earlier(earlier, refusal),
            (Err(refusal), None) => return Err(refusal),
        };
        // Only a middlebox that a signed manifest names may speak to the user, or learn who that is.
        *self.welcome.lock() = welcome.map(Arc::from);
        port.send(Frame::Introduction(Box::new(Introduction {
            release: env!("CARGO_PKG_VERSION").into(),
            device: self.device.as_ref().map(|device| device.prove(&link.binding())),
        })));
        Ok(offers)
    }

    /// The set-up of a link that only [prepares](Self::prepare). Polling it computes, and may block
    /// on the store.
    pub async fn start_ahead(
        self,
        port: Port,
        link: LinkInfo,
        now: Timestamp,
    ) -> Result<Readiness, Error> {
        let readiness = async {
            let mut offers = self.receive_offers(&port, &link, now).await?;
            let (mut party, mut postponed, mut refusal) = (Party::Solo, None, None);
            match offers {
                Offers::Both { earlier, current, is_urgent }
                    if only_first_is_prepared(&earlier, &current) =>
                {
                    self.versions.note_use(earlier.rules());
                    let mut due = self.switch_due(&earlier, &current);
                    if let Some(seen) = self.versions.first_seen().filter(|_| is_urgent) {
                        due = due.min(seen + URGENT_SPREAD.mul_f64(self.jitter));
                    }
                    offers = if now < due {
                        postponed = Some(due);
                        Offers::Both { earlier, current, is_urgent }
                    } else {
                        party = Party::Ahead(None);
                        Offers::Current(current)
                    };
                }
                Offers::Earlier(_, ref error) => refusal = Some(error.clone()),
                _ => {}
            }
            let setup = offers.choose(false);
            let ageing =
                setup.newest_solo().filter(|record| self.renewal_due(&setup, record) <= now);
            if let Some(ageing) = ageing {
                party = Party::Ahead(Some(ageing.id));
            }
            setup.public_rules().await?;
            port.send(Frame::OpenNothing);
            if !setup.manifest.is_tagged {
                self.versions.note_use(setup.rules());
                let prepared_until = setup.manifest.expires;
                let next_due = postponed.unwrap_or(prepared_until);
                return Ok(Readiness { rules: setup.rules(), prepared_until, next_due, refusal });
            }
            let (record, _) = agree(&setup, &setup.solo_keys(), party).await?;
            self.versions.note_use(setup.rules());
            let newest = setup.newest_solo().unwrap_or_else(|| record.clone());
            let next_due = postponed.unwrap_or_else(|| self.renewal_due(&setup, &newest));
            Ok(Readiness {
                rules: setup.rules(),
                prepared_until: record.expires,
                next_due,
                refusal,
            })
        };
        super::close_on_error(&port, readiness.await)
    }

    /// When to prepare the current rules: in the first half of the grace period, and no later than
    /// the earlier preparation's renewal.
    fn switch_due(&self, earlier: &Setup<'_>, current: &Setup<'_>) -> Timestamp {
        let (issued, end) = (current.manifest.issued, current.manifest.grace_ends());
        let time = end.min(earlier.manifest.expires).after(issued);
        let renewal = earlier.newest_solo().map(|record| self.renewal_due(earlier, &record));
        (issued + time.mul_f64(self.jitter / 2.0)).min(renewal.unwrap_or(end))
    }

    /// When to renew a preparation: between a quarter and an eighth of a lifetime before it
    /// expires. Renewal gains nothing if it already lasts as long as its bundle.
    fn renewal_due(&self, setup: &Setup<'_>, record: &Record) -> Timestamp {
        let lead = self.settings.preparations.lifetime().mul_f64((2.0 - self.jitter) / 8.0);
        match record.expires < setup.manifest.expires {
            true => Timestamp(record.expires.0.saturating_sub(lead.as_secs())),
            false => record.expires,
        }
    }
}
