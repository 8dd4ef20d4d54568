//! Reads one direction's batches: checks their steps, and finds the hits among their tags.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use bb_asks::Reader;
use bb_detect_tree::{Detector, Match};
use bb_dpienc::{Block, Kernel, Nonce};
use bb_manifest::{Buffer, Coverage, Direction, Field, Hit, Lane, MessageKind, Piece, Shape, Step};
use bb_tokenizer::Layout;
use foldhash::{HashMap, HashMapExt};

use super::TagJudge;
use super::exchanges::Exchanges;
use super::keys::Keys;
use super::unlocker::Unlocker;
use crate::{Error, Reason, limits};

const MALFORMED: Error = Error::Protocol("a batch's steps or tags are malformed");

/// The notices that each message may add: for its encoding, its depth, its second depth or its files, and its trailer or its end.
/// A stream starts with as many, for changing its protocol.
const NOTICES_PER_MESSAGE: u64 = 4;

const USUAL_FIELDS: usize = 24;

pub struct Observer {
    coverage: Arc<Coverage>,
    direction: Direction,
    /// Each is made at its lane's first tag, as most lanes are for other ports or the other direction.
    detectors: Vec<Option<Box<Detector>>>,
    kernel: Kernel,
    keys: Arc<Keys>,
    nonce: Nonce,
    /// The raw stream's last piece in this batch, and its hits with their lanes.
    raw: (Range<u64>, Vec<(usize, Hit)>),
    /// For the raw stream and each open message, each field's length, or `None` once it is closed.
    open: BTreeMap<Option<u64>, HashMap<Buffer, Option<u64>>>,
    has_left_http: bool,
    notices_left: u64,
    /// The bytes that [`rest`](Self::rest) frees.
    pub table_memory: usize,
    /// About how many other bytes the direction's hits and open messages take.
    pub memory: usize,
}

impl Observer {
    pub fn new(
        coverage: Arc<Coverage>,
        kernel: Kernel,
        keys: Arc<Keys>,
        direction: Direction,
        nonce: Nonce,
    ) -> Self {
        Self {
            detectors: coverage.lanes.iter().map(|_| None).collect(),
            coverage,
            direction,
            kernel,
            keys,
            nonce,
            raw: Default::default(),
            open: BTreeMap::from([(None, HashMap::default())]),
            has_left_http: false,
            notices_left: NOTICES_PER_MESSAGE,
            table_memory: 0,
            memory: 0,
        }
    }

    /// An observer for a preview, whose tags have a `nonce` of their own.
    pub fn for_preview(&self, nonce: Nonce) -> Self {
        Self::new(self.coverage.clone(), self.kernel, self.keys.clone(), self.direction, nonce)
    }

    /// The reader for the answers about this direction.
    pub fn reader(&self) -> Reader<'_> {
        Reader { kernel: self.kernel, keys: &self.keys.all.0, nonce: self.nonce }
    }

    /// Frees the memory that can be rebuilt.
    pub fn rest(&mut self) {
        self.detectors.iter_mut().flatten().for_each(|detector| detector.rest());
        self.measure();
    }

    fn measure(&mut self) {
        let message = 2 * USUAL_FIELDS * size_of::<(Buffer, Option<u64>)>();
        (self.table_memory, self.memory) = (0, self.open.len() * message);
        for detector in self.detectors.iter().flatten() {
            self.table_memory += detector.table_memory();
            self.memory += detector.hit_memory();
        }
    }

    /// Checks each step of a batch, and shows it to `judge`.
    pub fn read(
        &mut self,
        mut tags: &[u8],
        unlocker: &mut Unlocker,
        exchanges: &mut Exchanges,
        mut judge: Option<&mut dyn TagJudge>,
    ) -> Result<(), Error> {
        let (mut steps, mut field_bytes) = (0, 0);
        let mut hits = Vec::new();
        while !tags.is_empty() {
            let step;
            (step, tags) = postcard::take_from_bytes(tags).map_err(|_| MALFORMED)?;
            steps += 1;
            if let Step::Piece(piece) = step {
                field_bytes += u64::from(piece.len);
            }
            if steps > limits::MAX_BATCH_STEPS || field_bytes > limits::MAX_BATCH_FIELD_BYTES {
                return Err(Reason::Limit.into());
            }
            self.follow(step)?;
            exchanges.follow(self.direction, step);
            hits.clear();
            if let Step::Piece(piece) = &step {
                self.detect(piece, &mut tags, &mut hits, |hit, share| {
                    if let Some(keys) = unlocker.attempt(hit, share)
                        && let Some(judge) = &mut judge
                    {
                        judge.handle_keys(keys);
                    }
                })?;
            }
            if let Some(judge) = &mut judge {
                judge.handle_step(self.direction, step, &hits);
            }
        }
        self.raw = Default::default();
        self.measure();
        Ok(())
    }

    /// Checks that a step can follow those before it.
    fn follow(&mut self, step: Step) -> Result<(), Error> {
        let is_raw = matches!(step, Step::Piece(Piece { buffer: Buffer::Raw, .. }));
        let fits = match step {
            _ if self.has_left_http && !is_raw => false,
            Step::Begin(_, MessageKind::Tls) => false,
            Step::Begin(..) if self.open.len() > bb_fields::limits::MAX_OPEN_MESSAGES => {
                return Err(Reason::Limit.into());
            }
            Step::Begin(message, _) => {
                self.notices_left += NOTICES_PER_MESSAGE;
                self.open.insert(Some(message), HashMap::with_capacity(USUAL_FIELDS)).is_none()
            }
            Step::End(message) => {
                let fields = self.open.remove(&Some(message));
                fields.is_some_and(|fields| fields.values().all(Option::is_none))
            }
            Step::HiddenBody(message) => self.open.contains_key(&Some(message)),
            Step::NextFile(message) => self.open.get_mut(&Some(message)).is_some_and(|fields| {
                // The last file has had a field, so each such step costs its sender some bytes.
                let ended = [Buffer::File, Buffer::FileName].map(|buffer| fields.remove(&buffer));
                ended.contains(&Some(None)) && ended.iter().flatten().all(Option::is_none)
            }),
            Step::Notice(notice) if !notice.is_final() => {
                self.notices_left = self.notices_left.checked_sub(1).ok_or(MALFORMED)?;
                true
            }
            Step::Notice(_) => {
                self.has_left_http = true;
                true
            }
            Step::Piece(piece) => {
                let fields = self.open.get_mut(&piece.message).ok_or(MALFORMED)?;
                let len = fields.entry(piece.buffer).or_insert(Some(0));
                let continues = *len == Some(piece.offset) && (piece.len > 0 || piece.closes);
                *len = (continues && !piece.closes).then(|| piece.end());
                let is_in_raw = |at: u64| {
                    at >= self.raw.0.start && at.saturating_add(piece.len.into()) <= self.raw.0.end
                };
                let has_raw =
                    self.coverage.shows(Field { direction: self.direction, buffer: Buffer::Raw });
                continues
                    && piece.message.is_none() == is_raw
                    && (piece.buffer.is_streamed() || (piece.offset == 0 && piece.closes))
                    && piece.copy_of.is_none_or(|at| !is_raw && (!has_raw || is_in_raw(at)))
            }
        };
        fits.then_some(()).ok_or(MALFORMED)
    }

    fn detect(
        &mut self,
        piece: &Piece,
        input: &mut &[u8],
        hits: &mut Vec<Hit>,
        mut on_share: impl FnMut(Match, Block),
    ) -> Result<(), Error> {
        if piece.buffer == Buffer::Raw {
            self.raw = (piece.offset..piece.end(), Vec::new());
        }
        for (number, lane) in
            self.coverage.lanes_of(Field { direction: self.direction, buffer: piece.buffer })
        {
            let (copy_of, earlier) = (lane.tagged_in_raw(self.direction, piece), hits.len());
            let layout = Layout::of(lane.shape, piece, copy_of.is_some());
            let bitmap = input.split_off(..layout.bitmap_len()).ok_or(MALFORMED)?;
            let count = layout.token_count(bitmap).ok_or(MALFORMED)?;
            let tags = input.split_off(..count * usize::from(lane.tag_len)).ok_or(MALFORMED)?;
            let shares = input
                .split_off(..count * usize::from(lane.carries_key) * Lane::SHARE_LEN)
                .ok_or(MALFORMED)?;
            let mut offsets = layout.offsets(bitmap);
            let detector = self.detectors[number].get_or_insert_with(|| {
                Detector::new(self.kernel, self.keys.lanes[number].clone(), lane, self.nonce).into()
            });
            detector.detect(tags, |found| {
                hits.push(Hit { offset: offsets.of(found.index), entry: found.entry });
                if let Some(&share) = shares.as_chunks().0.get(found.index) {
                    on_share(found, share);
                }
            })?;
            let (Shape::Padded { width, .. }, in_raw) = (lane.shape, &mut self.raw.1) else {
                continue;
            };
            if let Some(start) = copy_of {
                let up_to =
                    |end| in_raw.partition_point(|(of, hit)| (*of, hit.offset) <= (number, end));
                let (first, last) =
                    (up_to(start + u64::from(width) - 1), up_to(start + u64::from(piece.len)));
                let inside = in_raw.get(first..last).unwrap_or_default();
                hits.extend(
                    inside
                        .iter()
                        .map(|&(_, hit)| Hit { offset: hit.offset - start + piece.offset, ..hit }),
                );
            } else if piece.buffer == Buffer::Raw {
                in_raw.extend(hits[earlier..].iter().map(|&hit| (number, hit)));
            }
        }
        Ok(())
    }
}
