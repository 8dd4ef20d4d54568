//! Gets a manifest's public rules: from memory, from the store, or else from the middlebox.

use std::sync::{Arc, Weak};

use bb_manifest::PartId;
use bb_public::PublicRules;
use bb_public::part::PartError;
use parking_lot::Mutex;

use super::Setup;
use crate::wire::{Frame, receive};
use crate::{Error, StoreKey};

/// The public rules that an endpoint and its clones have indexed.
#[derive(Default)]
pub struct PublicParts(Mutex<Indexed>);

#[derive(Default)]
struct Indexed {
    /// The rules that were used last. They stay in memory while no connection is open.
    latest: Option<Arc<PublicRules>>,
    /// All rules that are still in memory, by their manifest's digest.
    all: Vec<([u8; 32], Weak<PublicRules>)>,
    /// The part that was last found in the store, or put there.
    stored: Option<PartId>,
}

impl PublicParts {
    pub fn latest(&self) -> Option<Arc<PublicRules>> {
        self.0.lock().latest.clone()
    }

    fn find(&self, manifest: &[u8; 32]) -> Option<Arc<PublicRules>> {
        let mut indexed = self.0.lock();
        let (_, rules) = indexed.all.iter().find(|(digest, _)| digest == manifest)?;
        let rules = rules.upgrade()?;
        Some(indexed.latest.insert(rules).clone())
    }
}

impl Setup<'_> {
    /// The manifest's public rules, if it has any.
    pub(super) async fn public_rules(&self) -> Result<Option<Arc<PublicRules>>, Error> {
        let parts = &self.settings.public_parts;
        let Some(id) = self.manifest.public_part else {
            parts.0.lock().latest = None;
            return Ok(None);
        };
        if let Some(rules) = parts.find(&self.digest) {
            return Ok(Some(rules));
        }
        // One connection fetches and indexes, and those that wait for it find its result.
        self.port.allow(super::transfer_time(id.len.into()));
        let _turn = self.settings.preparations.turn(&self.part_key(0)).await;
        if let Some(rules) = parts.find(&self.digest) {
            return Ok(Some(rules));
        }
        let bytes = self.part_bytes(id).await?;
        // Earlier rules go first, if no connection has them, so that both are not in memory at once.
        parts.0.lock().latest = None;
        let rules = Arc::new(PublicRules::open(&bytes, &self.manifest)?);
        let mut indexed = parts.0.lock();
        indexed.all.retain(|(_, rules)| rules.strong_count() > 0);
        indexed.all.push((self.digest, Arc::downgrade(&rules)));
        Ok(Some(indexed.latest.insert(rules).clone()))
    }

    /// Fails unless the endpoint has the manifest's public part, for a connection that does not run it.
    pub(super) async fn require_public_part(&self) -> Result<(), Error> {
        let is_stored = |id| self.settings.public_parts.0.lock().stored == Some(id);
        if let Some(id) = self.manifest.public_part.filter(|&id| !is_stored(id)) {
            self.port.allow(super::transfer_time(id.len.into()));
            let _turn = self.settings.preparations.turn(&self.part_key(0)).await;
            self.part_bytes(id).await?;
        }
        Ok(())
    }

    /// The bytes of the part that is called `id`. The store keeps a deployment's last two parts.
    async fn part_bytes(&self, id: PartId) -> Result<Vec<u8>, Error> {
        let store = &self.settings.preparations;
        let keys = [0, 1].map(|nth| self.part_key(nth));
        let mut stored = keys.iter().filter_map(|key| store.load_bytes(key));
        let bytes = match stored.find(|bytes| PartId::of(bytes) == id) {
            Some(bytes) => bytes,
            None => {
                let bytes = self.fetch_part(id).await?;
                store.shift::<serde_bytes::ByteBuf>(&keys);
                store.put(&keys[0], &serde_bytes::Bytes::new(&bytes), self.manifest.expires);
                bytes
            }
        };
        self.settings.public_parts.0.lock().stored = Some(id);
        Ok(bytes)
    }

    async fn fetch_part(&self, id: PartId) -> Result<Vec<u8>, Error> {
        self.port.send(Frame::WantPublicPart);
        let mut bytes = Vec::with_capacity(id.len as usize);
        while bytes.len() < id.len as usize {
            bytes.extend(receive!(self.port, Frame::PublicPart(chunk) => chunk));
        }
        if PartId::of(&bytes) == id { Ok(bytes) } else { Err(PartError::NotSigned.into()) }
    }

    fn part_key(&self, nth: usize) -> StoreKey {
        StoreKey::new("public part", &(&self.manifest.deployment, nth))
    }
}
