//! Agrees with the middlebox on a stored preparation, or runs a new one.

use std::sync::Arc;

use bb_manifest::random;
use bb_rule_prep::Seed;

use super::pairing::Pairing;
use super::preparing::{self, Role};
use super::{Record, Setup, Stored};
use crate::wire::{self, Frame, PreparationId, receive};
use crate::{Error, Reason, StoreKey, limits};

/// Which kind of client a preparation is for.
pub enum Party<'a> {
    Solo,
    /// A solo client that has a usable preparation, and wants a newer one than this, in advance.
    Ahead(Option<PreparationId>),
    Paired(&'a mut Pairing),
}

impl Setup<'_> {
    /// The store keys of the client's solo preparations, the newest first.
    pub(super) fn solo_keys(&self) -> [StoreKey; limits::KEPT_PREPARATIONS] {
        std::array::from_fn(|nth| self.solo_key(nth))
    }

    pub(super) fn newest_solo(&self) -> Option<Arc<Record>> {
        self.load(&self.solo_key(0))
    }

    fn solo_key(&self, nth: usize) -> StoreKey {
        StoreKey::new("solo client", &(self.digest, self.link.middlebox, nth))
    }
}

/// Settles on a preparation under one of `keys`, or runs a new one. Returns it, and whether it is new.
pub(super) async fn agree(
    setup: &Setup<'_>,
    keys: &[StoreKey],
    party: Party<'_>,
) -> Result<(Arc<Record>, bool), Error> {
    let (port, preparations) = (setup.port, &setup.settings.preparations);
    let (pairing, mut refused, offered) = match &party {
        Party::Solo => (None, Vec::new(), keys),
        Party::Ahead(ageing) => (None, Vec::from_iter(*ageing), &keys[..1]),
        Party::Paired(pairing) => (Some(&**pairing), Vec::new(), keys),
    };
    let _turn = loop {
        let stored = || {
            let mut records = offered.iter().filter_map(|key| setup.load(key));
            records
                .find(|record| refused.len() < limits::MAX_OFFERS && !refused.contains(&record.id))
        };
        let record = match stored() {
            Some(record) => record,
            None => {
                // One connection prepares, and those that wait for it find its result.
                port.allow(super::transfer_time(setup.plan().bytes()));
                let turn = preparations.turn(&keys[0]).await;
                match stored() {
                    Some(record) => record,
                    None => break turn,
                }
            }
        };
        port.send(Frame::Offer(Some((record.id, pairing.map(|pairing| pairing.proof(&record))))));
        match port.recv().await? {
            Frame::Unknown => {
                refused.push(record.id);
                // A solo client may get this on every connection, and loading is slow.
                if offered.iter().skip(1).all(|key| setup.load(key).is_none()) {
                    preparations.refresh(&keys[0]);
                }
            }
            Frame::Reuse(proof) if pairing.is_none_or(|p| p.is_proven(&record, proof)) => {
                return Ok((record, false));
            }
            Frame::Reuse(_) => return Err(Reason::EndpointsDisagree.into()),
            _ => return Err(wire::UNEXPECTED),
        }
    };

    port.send(Frame::Offer(None));
    receive!(port, Frame::Prepare => ());
    let (role, seed) = match party {
        Party::Solo => (Role::Solo, Seed::new(random())),
        Party::Ahead(_) => (Role::SoloAhead, Seed::new(random())),
        Party::Paired(pairing) => {
            let seed = pairing.take_fresh_seed()?;
            (Role::PairedClient(pairing), seed)
        }
    };
    let record = preparing::prepare(setup, role, seed).await?;
    preparations.shift::<Stored>(keys);
    Ok((setup.save(&keys[0], record)?, true))
}
