//! Plaintext in; the steps and tags of a batch out. A sender runs this to make a batch, and a
//! paired receiver runs it again to check one.

use std::collections::HashMap;

use bb_dpienc::{Cipher, Nonce, Tagger};
use bb_fields::{Decoded, Decoder};
use bb_manifest::{Buffer, Direction, Field, Manifest, PerDirection, Profile, Step};
use bb_tokenizer::{Tokenizer, Tokens};

use crate::wire::{self, Answer, Ask};
use crate::{Error, Reason, limits};

pub struct Tagging {
    manifest: Manifest,
    master: Cipher,
    decoder: Decoder,
    sides: PerDirection<Side>,
    decoded: Decoded,
    tokens: Tokens,
}

struct Side {
    /// One for each lane.
    taggers: Vec<Tagger>,
    /// One for each lane of each open field.
    tokenizers: HashMap<(Option<u64>, Buffer, usize), Tokenizer>,
}

impl Tagging {
    pub fn new(manifest: Manifest, master: Cipher, nonces: PerDirection<Nonce>) -> Self {
        let side = |direction| {
            let taggers =
                (0..).zip(&manifest.lanes).map(|(n, lane)| Tagger::new(n, lane, nonces[direction]));
            Side { taggers: taggers.collect(), tokenizers: HashMap::new() }
        };
        let sides = PerDirection::new(side);
        Self {
            manifest,
            master,
            decoder: Decoder::default(),
            sides,
            decoded: Decoded::default(),
            tokens: Tokens::default(),
        }
    }

    /// Tags as much of `text` as fits a batch, and returns its length and the tags. If `ends`, and
    /// all of it fits, the stream ends after it.
    pub fn tag(
        &mut self,
        direction: Direction,
        text: &[u8],
        ends: bool,
    ) -> Result<(usize, Vec<u8>), Error> {
        self.decoded.clear();
        let batch = &text[..text.len().min(limits::MAX_BATCH_TEXT)];
        let taken = self
            .decoder
            .decode(direction, batch, &mut self.decoded)
            .map_err(|_| Reason::Unframed)?;
        if ends && taken == text.len() {
            self.decoder.finish(direction, &mut self.decoded);
        }

        let Side { taggers, tokenizers } = &mut self.sides[direction];
        let lanes_of = |buffer| self.manifest.lanes_of(Field { direction, buffer });
        let size = |(step, text): (Step, &[u8])| match step {
            Step::Piece(piece) => {
                lanes_of(piece.buffer).map(|(_, l)| 32 + text.len() * usize::from(l.tag_len)).sum()
            }
            _ => 16,
        };
        let mut tags = Vec::with_capacity(self.decoded.iter().map(size).sum());
        for (step, text) in self.decoded.iter() {
            let Step::Piece(piece) = step else {
                wire::put(&step, &mut tags);
                continue;
            };
            // Not even the length of a field outside the lanes is sent.
            if lanes_of(piece.buffer).next().is_some() {
                wire::put(&step, &mut tags);
            }
            for (number, lane) in lanes_of(piece.buffer) {
                let field = (piece.message, piece.buffer, number);
                let mut tokenizer = tokenizers
                    .remove(&field)
                    .unwrap_or_else(|| Tokenizer::new(lane.shape, lane.fold));
                tokenizer.cut(text, piece.closes, &mut self.tokens);
                if !piece.closes {
                    tokenizers.insert(field, tokenizer);
                }
                tags.extend_from_slice(&self.tokens.bitmap);
                taggers[number].tag(&self.master, &self.tokens.texts, &mut tags)?;
            }
        }
        Ok((taken, tags))
    }

    /// The answer that a sender must give, which a paired receiver works out too.
    pub fn answer(&self, _: &Ask) -> Answer {
        debug_assert_eq!(self.manifest.profile, Profile::Classic);
        Answer::Refused
    }
}
