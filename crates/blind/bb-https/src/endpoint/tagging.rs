//! Turns plaintext into the steps and tags of a batch, and into reports. A sender runs this to make a
//! batch, and a paired receiver runs it again to check one.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use bb_dpienc::{EntryKeys, Nonce, Tagger};
use bb_fields::{Decoded, Decoder, Upload, Uploads};
use bb_manifest::{
    Buffer, Coverage, Direction, Field, Lane, Manifest, PerDirection, Profile, Reading, Step,
};
use bb_tokenizer::{Tokenizer, Tokens};

use super::answering::Answering;
use super::reporting::Reporting;
use super::requests::Requests;
use crate::escrow::EscrowKey;
use crate::wire::{self, Answer, Ask, BatchPayload, Report};
use crate::{Error, Reason, limits};

/// From this offset on, a field is tagged on several cores.
const LARGE_FIELD: u64 = 256 * 1024;

pub enum Tagging {
    Decoding(Box<Decoding>),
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
    pub reports: Vec<Report>,
}

pub struct Decoding {
    decoder: Decoder,
    decoded: Decoded,
    requests: Requests,
    /// `None` unless the stream's own uploads are previewed.
    uploads: Option<Uploads>,
    /// The uploads that have ended and whose previews have not begun, and how many have ended in all.
    ended: VecDeque<Upload>,
    upload_count: u64,
    /// `None` if no secret rule reads the traffic.
    blind: Option<Blind>,
    /// `None` if no public rule does.
    reporting: Option<Reporting>,
}

/// Makes the tags for secret rules, and answers the asks about them.
pub struct Blind {
    coverage: Coverage,
    master: Arc<EntryKeys>,
    sides: PerDirection<Side>,
    tokens: Tokens,
    answering: Answering,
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
        reading: Reading,
        blind: Option<Blind>,
        reporting: Option<Reporting>,
        keeps_uploads: bool,
    ) -> Self {
        let mut decoder = Decoder::new(manifest.depth).with_files(|field| {
            blind.as_ref().is_some_and(|blind| blind.coverage.shows(field))
                || reporting.as_ref().is_some_and(|rules| rules.reads(field))
        });
        decoder.set_reading(reading);
        let marks_copies = manifest.profile == Profile::Screened || blind.is_none();
        Self::Decoding(Box::new(Decoding {
            decoder: if marks_copies { decoder.marking_copies() } else { decoder },
            decoded: Decoded::default(),
            requests: Requests::default(),
            uploads: keeps_uploads.then(Uploads::default),
            ended: VecDeque::new(),
            upload_count: 0,
            blind,
            reporting,
        }))
    }

    /// Whether the last batch [continues](BatchPayload::continues). The next then takes no text.
    pub fn has_backlog(&self, direction: Direction) -> bool {
        self.decoding().is_some_and(|decoding| decoding.decoder.has_backlog(direction))
    }

    /// See [`Decoder::response_ends_at_close`].
    pub fn response_ends_at_close(&self) -> bool {
        self.decoding().is_some_and(|decoding| decoding.decoder.response_ends_at_close())
    }

    /// Whether the middlebox judges each batch by itself: from its tags, or from its bytes in cleartext.
    pub fn needs_verdicts(&self) -> bool {
        self.decoding().is_none_or(|decoding| decoding.blind.is_some())
    }

    /// Tags as much of `text` as fits a batch. If `ends`, and all of it fits, the stream ends after it.
    pub fn tag(&mut self, direction: Direction, text: &[u8], ends: bool) -> Result<Tagged, Error> {
        let batch = &text[..text.len().min(limits::MAX_BATCH_TEXT)];
        let Self::Decoding(decoding) = self else {
            let payload =
                BatchPayload { end: ends && batch.len() == text.len(), ..BatchPayload::default() };
            return Ok(Tagged {
                taken: batch.len(),
                tags: Vec::new(),
                payload,
                reports: Vec::new(),
            });
        };
        let Decoding { decoder, decoded, requests, uploads, ended, upload_count, blind, reporting } =
            &mut **decoding;
        let taken = decoder.decode(direction, batch, decoded).map_err(|_| Reason::Unframed)?;
        let continues = decoder.has_backlog(direction);
        // The end goes in a batch of its own, as it can close many messages and complete a head.
        let end = ends && text.is_empty() && decoded.iter().next().is_none() && !continues;
        if end {
            decoder.finish(direction, decoded);
        }
        requests.add(direction, decoded.iter());
        if let Some(uploads) = uploads.as_mut().filter(|_| direction == Direction::ToServer) {
            let found = decoded.iter().filter_map(|(step, text)| uploads.follow(step, text));
            ended.extend(found.inspect(|_| *upload_count += 1));
        }
        let tags = blind.as_mut().map(|blind| blind.encode(direction, decoded)).transpose()?;
        let reports = reporting.as_mut().map(|rules| rules.inspect(direction, decoded, taken));
        Ok(Tagged {
            taken,
            tags: tags.unwrap_or_default(),
            payload: BatchPayload { end, continues, ..BatchPayload::default() },
            reports: reports.transpose()?.unwrap_or_default(),
        })
    }

    /// The answer to an ask about a batch that has no verdict yet.
    pub fn answer(&mut self, ask: &Ask) -> Result<Answer, Error> {
        let blind = self.decoding_mut().and_then(|decoding| decoding.blind.as_mut());
        blind.ok_or(wire::UNEXPECTED)?.answer(ask)
    }

    /// How many of the stream's uploads have ended, and so need previews.
    pub fn upload_count(&self) -> u64 {
        self.decoding().map_or(0, |decoding| decoding.upload_count)
    }

    /// Takes the unfinished uploads as ended, since their receiver may act on them.
    pub fn cut_uploads(&mut self) {
        if let Some(Decoding { uploads: Some(uploads), ended, upload_count, .. }) =
            self.decoding_mut()
        {
            ended.extend(uploads.cut().inspect(|_| *upload_count += 1));
        }
    }

    /// Removes the oldest upload whose preview has not begun.
    pub fn take_upload(&mut self) -> Option<Upload> {
        self.decoding_mut()?.ended.pop_front()
    }

    /// Frees what is kept for a direction's oldest batch, which has its verdict.
    pub fn pass(&mut self, direction: Direction) {
        let Some(Decoding { requests, blind, .. }) = self.decoding_mut() else { return };
        requests.pass(direction);
        if let Some(blind) = blind {
            blind.pass(direction);
        }
    }

    /// How far the connection's requests have come, unless it is not decoded.
    pub fn requests(&self) -> Option<&Requests> {
        Some(&self.decoding()?.requests)
    }

    /// The public rules, if they run on the connection.
    pub fn reporting(&mut self) -> Option<&mut Reporting> {
        self.decoding_mut()?.reporting.as_mut()
    }

    /// Whether new text must wait for verdicts. A backlog never does, as its verdicts wait for it.
    pub fn is_congested(&self, direction: Direction) -> bool {
        let blind = self.decoding().and_then(|decoding| decoding.blind.as_ref());
        blind.is_some_and(|blind| blind.answering.respondents[direction].is_congested())
            && !self.has_backlog(direction)
    }

    /// Frees the room that is kept for the next batch.
    pub fn rest(&mut self) {
        let Some(Decoding { decoded, blind, reporting, .. }) = self.decoding_mut() else { return };
        *decoded = Decoded::default();
        if let Some(Blind { sides, tokens, .. }) = blind {
            *tokens = Tokens::default();
            for direction in Direction::BOTH {
                sides[direction].taggers.iter_mut().for_each(Tagger::rest);
            }
        }
        if let Some(reporting) = reporting {
            reporting.rest();
        }
    }

    /// About how many bytes the counters and the open messages take.
    pub fn memory(&self) -> usize {
        let Some(Decoding { decoder, blind, reporting, .. }) = self.decoding() else { return 0 };
        let of_direction = |direction| {
            blind.as_ref().map_or(0, |Blind { sides, answering, .. }| {
                let counters: usize = sides[direction].taggers.iter().map(Tagger::memory).sum();
                counters + answering.respondents[direction].memory()
            })
        };
        Direction::BOTH.into_iter().map(of_direction).sum::<usize>()
            + decoder.memory()
            + reporting.as_ref().map_or(0, Reporting::memory)
    }

    fn decoding(&self) -> Option<&Decoding> {
        if let Self::Decoding(decoding) = self { Some(decoding) } else { None }
    }

    fn decoding_mut(&mut self) -> Option<&mut Decoding> {
        if let Self::Decoding(decoding) = self { Some(decoding) } else { None }
    }
}

impl Blind {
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
        Self {
            sides: PerDirection::new(side),
            answering,
            coverage: Coverage::new(manifest, port),
            master,
            tokens: Tokens::default(),
        }
    }

    pub fn answer(&mut self, ask: &Ask) -> Result<Answer, Error> {
        self.answering.answer(ask)
    }

    pub fn pass(&mut self, direction: Direction) {
        self.answering.respondents[direction].pass();
    }

    pub fn encode(&mut self, direction: Direction, decoded: &Decoded) -> Result<Vec<u8>, Error> {
        // Files that only public rules read are not told to the middlebox.
        let shows_files = [Buffer::File, Buffer::FileName]
            .into_iter()
            .any(|buffer| self.coverage.shows(Field { direction, buffer }));
        let steps =
            || decoded.iter().filter(|(step, _)| shows_files || !matches!(step, Step::NextFile(_)));
        self.answering.respondents[direction].add(steps());
        let Side { taggers, tokenizers } = &mut self.sides[direction];
        let lanes_of = |buffer| self.coverage.lanes_of(Field { direction, buffer });
        let size = |(step, text): (Step, &[u8])| match step {
            Step::Piece(piece) => {
                lanes_of(piece.buffer).map(|(_, l)| 32 + text.len() * l.bytes_per_token()).sum()
            }
            _ => 16,
        };
        let mut tags = Vec::with_capacity(decoded.iter().map(size).sum());
        let is_large = decoded.iter().any(|(step, _)| {
            matches!(step, Step::Piece(piece) if piece.message.is_some() && piece.offset >= LARGE_FIELD)
        });
        taggers.iter_mut().for_each(|tagger| tagger.share_work(is_large));
        for (step, text) in steps() {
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
