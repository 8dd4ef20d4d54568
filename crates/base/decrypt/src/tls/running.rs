//! Finds the keys and the sequence number of a running connection, from one of its records.

use bb_bytes::number;
use bb_manifest::Direction;
use serde::{Deserialize, Serialize};

use super::framing::{APPLICATION_DATA, RECORD_HEADER_LEN};
use super::protection::{self, Protection, Traffic};
use super::{Suite, TrafficKeys};
use crate::cipher::{Aes, BLOCK_LEN, TAG_LEN};
use crate::{Cipher, limits};

/// What a trial costs beside its bytes.
const TRIAL_COST: usize = 512;

/// A record, and who sent it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Sample {
    /// The record's direction.
    pub sender: Direction,
    /// The whole record, with its header.
    pub record: Vec<u8>,
}

/// Where `bytes` first look like a record of data. By chance, one place in 2^26 does.
pub fn first_record(bytes: &[u8]) -> Option<usize> {
    bytes.windows(RECORD_HEADER_LEN).position(|header| {
        header[..3] == [APPLICATION_DATA, 3, 3]
            && (TAG_LEN..=limits::MAX_RECORD_LEN).contains(&number(&header[3..]))
    })
}

impl Sample {
    /// If the record is under `keys`, returns its direction's keys from this record on, which open
    /// no earlier key's records. Except for TLS 1.3's GCM, that takes a search, which decrypts up
    /// to `budget` bytes.
    pub fn locate(&self, keys: &TrafficKeys, budget: &mut usize) -> Option<TrafficKeys> {
        let (suite, first) = (keys.suite, keys.traffic[self.sender as usize].clone()?);
        let update =
            |last: &Traffic| Some(Traffic::new(&protection::updated(suite, &last.secret)?));
        let generations = std::iter::successors(Some(first), update).take(limits::MAX_GENERATIONS);
        let protect = |traffic| Some((Protection::new(suite, &traffic)?, traffic));
        let mut candidates = Vec::from_iter(generations.filter_map(protect));
        let mut attempt = |nth: usize, sequence: u64| {
            let (protection, traffic) = candidates.get_mut(nth)?;
            let sequence = match (suite.cipher, suite.is_tls13()) {
                (Cipher::AesGcm, true) => self.gcm_sequence(suite, &traffic.secret)?,
                _ => sequence,
            };
            protection.sequence = sequence;
            protection.open(&self.record).map(|_| Traffic { sequence, ..traffic.clone() })
        };
        let found = match (suite.cipher, suite.is_tls13()) {
            (Cipher::AesGcm, true) => (0..limits::MAX_GENERATIONS).find_map(|nth| attempt(nth, 0)),
            (_, is_tls13) => {
                // Most connections never update their keys, so the first get most of the trials.
                let trials = (0_u64..).flat_map(|sequence| {
                    let later =
                        if is_tls13 && sequence % 8 == 0 { limits::MAX_GENERATIONS } else { 0 };
                    [(0, sequence)]
                        .into_iter()
                        .chain((1..later).map(move |nth| (nth, sequence / 8)))
                });
                // Many senders make TLS 1.2's explicit nonce the record's number.
                let explicit = self.record.get(RECORD_HEADER_LEN..).and_then(<[u8]>::first_chunk);
                let hint = explicit.map(|explicit| (0, u64::from_be_bytes(*explicit)));
                let is_affordable = |_: &_| {
                    *budget = budget.saturating_sub(self.record.len() + TRIAL_COST);
                    *budget > 0
                };
                let mut trials = hint.into_iter().chain(trials.take_while(is_affordable));
                trials.find_map(|(nth, sequence)| attempt(nth, sequence))
            }
        }?;
        let traffic = Direction::BOTH.map(|each| (each == self.sender).then(|| found.clone()));
        Some(TrafficKeys::of(suite, traffic))
    }

    /// Computes the record's sequence number. A GCM tag is a hash of the record plus the encrypted
    /// nonce, so the key gives the nonce away. Sealing the same ciphertext as record 0 gives that hash.
    fn gcm_sequence(&self, suite: Suite, secret: &[u8]) -> Option<u64> {
        let (key, iv) = protection::key_and_iv(suite, secret)?;
        let (aead, aes) = (suite.cipher.aead(&key)?, Aes::new(Cipher::AesCbc, &key)?);
        let (header, payload) = self.record.split_at_checked(RECORD_HEADER_LEN)?;
        let (ciphertext, tag) = payload.split_last_chunk::<TAG_LEN>()?;
        let seal = |text: &[u8]| protection::seal(&aead, &iv, [0; 8], header, text.into());
        let again = seal(&seal(ciphertext)?[..ciphertext.len()])?;
        let mut block: [u8; BLOCK_LEN] = [&iv[..], &[0, 0, 0, 1]].concat().try_into().ok()?;
        let first = block;
        aes.encrypt([0; BLOCK_LEN], &mut block)?;
        for ((byte, one), other) in block.iter_mut().zip(tag).zip(&again[ciphertext.len()..]) {
            *byte ^= one ^ other;
        }
        aes.decrypt(first, &mut block)?;
        Some(u64::from_be_bytes(block[4..12].try_into().ok()?))
    }
}
