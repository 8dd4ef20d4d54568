//! Which of a middlebox's bundles a client uses, and when it prepares the next.

use bb_manifest::Timestamp;

use super::agreeing::{Party, agree};
use super::{Client, Record, RulesInForce, Setup};
use crate::wire::{self, Frame, receive};
use crate::{Error, LinkInfo, Port, lock};

/// What a client is prepared for.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Readiness {
    /// The rules that its solo connections use.
    pub rules: RulesInForce,
    /// When its preparation for them expires.
    pub prepared_until: Timestamp,
    /// When it should next prepare.
    pub next_due: Timestamp,
    /// Why it refuses the middlebox's newer rules, if it does. Its own stop with their grace period.
    pub refusal: Option<Error>,
}

/// The manifests that a middlebox has offered, and that a client accepts.
#[expect(clippy::large_enum_variant, reason = "it lives for one set-up")]
pub(super) enum Offers<'a> {
    Current(Setup<'a>),
    Both {
        earlier: Setup<'a>,
        current: Setup<'a>,
    },
    /// With why the current one is refused.
    Earlier(Setup<'a>, Error),
}

impl<'a> Offers<'a> {
    /// The current one, unless only the earlier would spare a wait.
    pub(super) fn choose(self) -> Setup<'a> {
        let (setup, is_earlier) = match self {
            Self::Both { earlier, current } if only_first_is_prepared(&earlier, &current) => {
                (earlier, true)
            }
            Self::Current(current) | Self::Both { current, .. } => (current, false),
            Self::Earlier(earlier, _) => (earlier, true),
        };
        if is_earlier {
            setup.port.send(Frame::UseEarlier);
        }
        *lock(&setup.settings.last_rules) = Some(setup.rules());
        setup
    }
}

fn only_first_is_prepared(first: &Setup<'_>, second: &Setup<'_>) -> bool {
    second.newest_solo().is_none() && first.newest_solo().is_some()
}

impl Client {
    pub(super) async fn hear_offers<'a>(
        &'a self,
        port: &'a Port,
        link: &'a LinkInfo,
        now: Timestamp,
    ) -> Result<Offers<'a>, Error> {
        let (earlier, current) = match port.recv().await? {
            Frame::Hello(current) => (None, current),
            Frame::Earlier(earlier) => (Some(earlier), receive!(port, Frame::Hello(next) => next)),
            _ => return Err(wire::UNEXPECTED),
        };
        let (newest, news) = &*self.settings.newest;
        let digest = current.digest();
        if lock(newest).replace(digest) != Some(digest) {
            news.notify_one();
        }
        // In this order, as it is the current one that ends the other's time.
        let accept = |signed| Setup::accept(&self.settings, port, link, &signed, now);
        match (accept(current), earlier.and_then(|earlier| accept(earlier).ok())) {
            (Ok(current), None) => Ok(Offers::Current(current)),
            (Ok(current), Some(earlier)) => Ok(Offers::Both { earlier, current }),
            (Err(refusal), Some(earlier)) => Ok(Offers::Earlier(earlier, refusal)),
            (Err(refusal), None) => Err(refusal),
        }
    }

    pub(crate) async fn rules_changed(&self) {
        self.settings.newest.1.notified().await;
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
            let mut offers = self.hear_offers(&port, &link, now).await?;
            let (mut party, mut put_off, mut refusal) = (Party::Solo, None, None);
            match offers {
                Offers::Both { earlier, current } if only_first_is_prepared(&earlier, &current) => {
                    let due = self.switch_due(&earlier, &current);
                    offers = if now < due {
                        put_off = Some(due);
                        Offers::Both { earlier, current }
                    } else {
                        party = Party::Ahead(None);
                        Offers::Current(current)
                    };
                }
                Offers::Earlier(_, ref error) => refusal = Some(error.clone()),
                _ => {}
            }
            let setup = offers.choose();
            let ageing =
                setup.newest_solo().filter(|record| self.renewal_due(&setup, record) <= now);
            if let Some(ageing) = ageing {
                party = Party::Ahead(Some(ageing.id));
            }
            port.send(Frame::OpenNothing);
            let (record, _) = agree(&setup, &setup.solo_keys(), party).await?;
            let newest = setup.newest_solo().unwrap_or_else(|| record.clone());
            let next_due = put_off.unwrap_or_else(|| self.renewal_due(&setup, &newest));
            Ok(Readiness {
                rules: setup.rules(),
                prepared_until: record.expires,
                next_due,
                refusal,
            })
        };
        super::close_on_error(&port, readiness.await)
    }

    /// In the first half of the grace period, and no later than the earlier one's renewal.
    fn switch_due(&self, earlier: &Setup<'_>, current: &Setup<'_>) -> Timestamp {
        let (issued, end) = (current.manifest.issued, current.manifest.grace_ends());
        let time = end.min(earlier.manifest.expires).after(issued);
        let renewal = earlier.newest_solo().map(|record| self.renewal_due(earlier, &record));
        (issued + time.mul_f64(self.lateness / 2.0)).min(renewal.unwrap_or(issued))
    }

    /// Between a quarter and an eighth of a lifetime before its end. One that lasts as long as its
    /// bundle can gain nothing.
    fn renewal_due(&self, setup: &Setup<'_>, record: &Record) -> Timestamp {
        let lead = self.settings.preparations.lifetime().mul_f64((2.0 - self.lateness) / 8.0);
        match record.expires < setup.manifest.expires {
            true => Timestamp(record.expires.0.saturating_sub(lead.as_secs())),
            false => record.expires,
        }
    }
}
