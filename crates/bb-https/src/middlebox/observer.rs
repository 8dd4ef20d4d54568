//! Reads one direction's batches: checks their steps, and finds the hits among their tags.

use std::collections::HashMap;
use std::sync::Arc;

use bb_detect_tree::{Detector, LaneKeys, Match};
use bb_dpienc::{Block, Kernel, Nonce};
use bb_manifest::{Buffer, Direction, Field, Hit, Lane, Manifest, MessageKind, Piece, Step};
use bb_tokenizer::Layout;

use super::Judge;
use super::unlocker::Unlocker;
use crate::{Error, Reason, limits};

const MALFORMED: Error = Error::Protocol("a batch's steps or tags are malformed");

/// For its encoding, its depth, and its trailer or its end. A stream starts with as many, for
/// changing its protocol.
const NOTICES_PER_MESSAGE: u64 = 3;

pub struct Observer {
    manifest: Arc<Manifest>,
    direction: Direction,
    detectors: Vec<Detector>,
    /// For the raw stream and each open message, each field's length, or `None` once it is closed.
    open: HashMap<Option<u64>, HashMap<Buffer, Option<u64>>>,
    has_left_http: bool,
    notices_left: u64,
}

impl Observer {
    pub fn new(
        manifest: Arc<Manifest>,
        kernel: Kernel,
        keys: &[Arc<LaneKeys>],
        direction: Direction,
        nonce: Nonce,
    ) -> Self {
        let lanes = manifest.lanes.iter().zip(keys);
        let detectors =
            lanes.map(|(lane, keys)| Detector::new(kernel, keys.clone(), lane, nonce)).collect();
        Self {
            manifest,
            direction,
            detectors,
            open: HashMap::from([(None, HashMap::new())]),
            has_left_http: false,
            notices_left: NOTICES_PER_MESSAGE,
        }
    }

    /// Shows `judge` each step of a batch.
    pub fn read(
        &mut self,
        mut tags: &[u8],
        unlocker: &mut Unlocker,
        judge: &mut dyn Judge,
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
            hits.clear();
            if let Step::Piece(piece) = &step {
                self.detect(piece, &mut tags, &mut hits, |hit, share| {
                    unlocker.attempt(hit, share).into_iter().for_each(|keys| judge.unlock(keys))
                })?;
            }
            judge.observe(self.direction, step, &hits);
        }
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
                self.open.insert(Some(message), HashMap::new()).is_none()
            }
            Step::End(message) => {
                let fields = self.open.remove(&Some(message));
                fields.is_some_and(|fields| fields.values().all(Option::is_none))
            }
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
                continues && piece.message.is_none() == is_raw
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
        for (number, lane) in
            self.manifest.lanes_of(Field { direction: self.direction, buffer: piece.buffer })
        {
            let layout = Layout::of(lane.shape, piece);
            let bitmap = input.split_off(..layout.bitmap_len()).ok_or(MALFORMED)?;
            let count = layout.token_count(bitmap).ok_or(MALFORMED)?;
            let tags = input.split_off(..count * usize::from(lane.tag_len)).ok_or(MALFORMED)?;
            let shares = input
                .split_off(..count * usize::from(lane.carries_key) * Lane::SHARE_LEN)
                .ok_or(MALFORMED)?;
            let mut offsets = layout.offsets(bitmap);
            self.detectors[number].detect(tags, |found| {
                hits.push(Hit { offset: offsets.of(found.index), entry: found.entry });
                shares
                    .as_chunks()
                    .0
                    .get(found.index)
                    .into_iter()
                    .for_each(|&share| on_share(found, share));
            })?;
        }
        Ok(())
    }
}
