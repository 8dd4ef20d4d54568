//! Turns plaintext into the steps and tags of a batch. A sender runs this to make a batch, and a
//! paired receiver runs it again to check one.

use std::collections::BTreeMap;
use std::sync::Arc;

use bb_dpienc::{EntryKeys, Nonce, Tagger};
use bb_fields::{Decoded, Decoder};
use bb_manifest::{
    Buffer, Coverage, Direction, Field, Lane, Manifest, PerDirection, Profile, Step,
};
use bb_tokenizer::{Tokenizer, Tokens};

use super::answering::Answering;
use super::requests::Requests;
use crate::escrow::EscrowKey;
use crate::wire::{self, Answer, Ask, BatchPayload};
use crate::{Error, Reason, limits};

/// From this offset on, a field is tagged on several cores.
const LARGE_FIELD: u64 = 256 * 1024;

pub enum Tagging {
    Blind(Box<Blind>),
    /// The middlebox is given the bytes themselves.
    Cleartext,
}

/// The result of tagging one batch.
pub struct Tagged {
    /// How many bytes of the text the batch covers.
    pub taken: usize,
    pub tags: Vec<u8>,
    /// The batch's payload, with its flags set and its TLS bytes still empty.
    pub payload: BatchPayload,
}

pub struct Blind {
    coverage: Coverage,
    master: Arc<EntryKeys>,
    decoder: Decoder,
    sides: PerDirection<Side>,
    decoded: Decoded,
    tokens: Tokens,
    answering: Answering,
    requests: Requests,
}

struct Side {
    /// A tagger for each lane.
    taggers: Vec<Tagger>,
    /// A tokenizer for each lane of each open field.
    tokenizers: BTreeMap<(Option<u64>, Buffer, usize), Tokenizer>,
}

impl Tagging {
    pub fn new(
        manifest: &Manifest,
        port: u16,
        master: Arc<EntryKeys>,
        nonces: PerDirection<Nonce>,
        escrow: Option<&EscrowKey>,
        answering: Answering,
    ) -> Self {
        let side = |direction| {
            let tagger = |(number, lane): (u8, &Lane)| {
                let tagger = Tagger::new(number, lane, nonces[direction]);
                match escrow.filter(|_| lane.carries_key) {
                    Some(key) => tagger.carrying(key.block()),
                    None => tagger,
                }
            };
            Side {
                taggers: (0..).zip(&manifest.lanes).map(tagger).collect(),
                tokenizers: BTreeMap::new(),
            }
        };
        let decoder = Decoder::new(manifest.depth);
        Self::Blind(Box::new(Blind {
            sides: PerDirection::new(side),
            decoder: if manifest.profile == Profile::Screened {
                decoder.marking_copies()
            } else {
                decoder
            },
            answering,
            requests: Requests::default(),
            coverage: Coverage::new(manifest, port),
            master,
            decoded: Decoded::default(),
            tokens: Tokens::default(),
        }))
    }

    /// Whether the last batch [continues](BatchPayload::continues). The next then takes no text.
    pub fn has_backlog(&self, direction: Direction) -> bool {
        matches!(self, Self::Blind(blind) if blind.decoder.has_backlog(direction))
    }

    /// Tags as much of `text` as fits a batch. If `ends`, and all of it fits, the stream ends after it.
    pub fn tag(&mut self, direction: Direction, text: &[u8], ends: bool) -> Result<Tagged, Error> {
        let batch = &text[..text.len().min(limits::MAX_BATCH_TEXT)];
        let Self::Blind(blind) = self else {
            let payload =
                BatchPayload { end: ends && batch.len() == text.len(), ..BatchPayload::default() };
            return Ok(Tagged { taken: batch.len(), tags: Vec::new(), payload });
        };
        let Blind { decoder, decoded, answering, requests, .. } = &mut **blind;
        decoded.clear();
        let taken = decoder.decode(direction, batch, decoded).map_err(|_| Reason::Unframed)?;
        let continues = decoder.has_backlog(direction);
        // The end goes in a batch of its own, as it can close many messages and complete a head.
        let end = ends && text.is_empty() && decoded.iter().next().is_none() && !continues;
        if end {
            decoder.finish(direction, decoded);
        }
        answering.respondents[direction].add(decoded.iter());
        requests.add(direction, decoded.iter());
        Ok(Tagged {
            taken,
            tags: blind.encode(direction)?,
            payload: BatchPayload { end, continues, ..BatchPayload::default() },
        })
    }

    /// The answer to an ask about a batch that has no verdict yet.
    pub fn answer(&mut self, ask: &Ask) -> Result<Answer, Error> {
        let Self::Blind(blind) = self else { return Err(wire::UNEXPECTED) };
        blind.answering.answer(ask)
    }

    /// Frees what is kept for a direction's oldest batch, which has its verdict.
    pub fn pass(&mut self, direction: Direction) {
        if let Self::Blind(blind) = self {
            blind.answering.respondents[direction].pass();
            blind.requests.pass(direction);
        }
    }

    /// How far the connection's requests have come, unless it has no tags.
    pub fn requests(&self) -> Option<&Requests> {
        if let Self::Blind(blind) = self { Some(&blind.requests) } else { None }
    }

    /// Whether new text must wait for verdicts. A backlog never does, as its verdicts wait for it.
    pub fn is_congested(&self, direction: Direction) -> bool {
        matches!(self, Self::Blind(blind) if blind.answering.respondents[direction].is_congested())
            && !self.has_backlog(direction)
    }
}

impl Blind {
    fn encode(&mut self, direction: Direction) -> Result<Vec<u8>, Error> {
        let Side { taggers, tokenizers } = &mut self.sides[direction];
        let lanes_of = |buffer| self.coverage.lanes_of(Field { direction, buffer });
        let size = |(step, text): (Step, &[u8])| match step {
            Step::Piece(piece) => {
                lanes_of(piece.buffer).map(|(_, l)| 32 + text.len() * l.bytes_per_token()).sum()
            }
            _ => 16,
        };
        let mut tags = Vec::with_capacity(self.decoded.iter().map(size).sum());
        let is_large = self.decoded.iter().any(|(step, _)| {
            matches!(step, Step::Piece(piece) if piece.message.is_some() && piece.offset >= LARGE_FIELD)
        });
        taggers.iter_mut().for_each(|tagger| tagger.share_work(is_large));
        for (step, text) in self.decoded.iter() {
            let Step::Piece(piece) = step else {
                wire::put(&step, &mut tags);
                continue;
            };
            // Not even the length of a field outside the manifest is sent.
            if self.coverage.shows(Field { direction, buffer: piece.buffer }) {
                wire::put(&step, &mut tags);
            } else if let (Some(message), Buffer::Body) = (piece.message, piece.buffer)
                && self.coverage.shows(Field { direction, buffer: Buffer::Raw })
            {
                wire::put(&Step::HiddenBody(message), &mut tags);
            }
            for (number, lane) in lanes_of(piece.buffer) {
                let field = (piece.message, piece.buffer, number);
                let mut tokenizer = tokenizers
                    .remove(&field)
                    .unwrap_or_else(|| Tokenizer::new(lane.shape, lane.fold));
                let is_tagged = lane.tagged_in_raw(direction, &piece).is_some();
                tokenizer.cut_piece(text, &piece, is_tagged, &mut self.tokens);
                if !piece.closes {
                    tokenizers.insert(field, tokenizer);
                }
                tags.extend_from_slice(&self.tokens.bitmap);
                taggers[number].tag(&self.master, &self.tokens.texts, &mut tags)?;
            }
        }
        Ok(tags)
    }
}
