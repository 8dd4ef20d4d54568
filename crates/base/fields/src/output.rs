use bb_manifest::{Buffer, MessageKind, Notice, Piece, Reading, Step};

use crate::{Decoded, ExpansionBudget, FrameSummary, limits};

/// What a direction's readers share from call to call.
#[derive(Default)]
pub struct OutputState {
    pub raw_len: u64,
    pub expansion: ExpansionBudget,
    pub marks_copies: bool,
    pub reading: Reading,
    /// What the program is to get. If this is set, no fields are made.
    pub delivered: Option<Vec<u8>>,
}

/// Where a reader puts what it finds.
///
/// Raw bytes precede the fields of their message and never run past its end. A rule on both thus
/// sees the same thing however the stream was split.
pub struct Output<'a> {
    decoded: &'a mut Decoded,
    pub output_state: &'a mut OutputState,
    raw: Vec<u8>,
    /// The step that `raw` is to precede.
    place: usize,
}

impl<'a> Output<'a> {
    pub fn new(decoded: &'a mut Decoded, output_state: &'a mut OutputState) -> Self {
        Self { place: decoded.step_count(), decoded, output_state, raw: Vec::new() }
    }

    pub fn is_full(&self) -> bool {
        self.decoded.text_len() + self.raw.len() >= limits::FULL
            || self.decoded.step_count() >= limits::FULL_STEPS
    }

    /// Moves up to `most` bytes of `input` to the raw stream, and returns them.
    pub fn consume<'b>(&mut self, input: &mut &'b [u8], most: u64) -> &'b [u8] {
        let bytes = split_off(input, most.min(limits::FULL as u64));
        self.add_raw(bytes);
        bytes
    }

    /// Like [`consume`](Self::consume), until `held` has `len` bytes. Says whether it has.
    pub fn fill(&mut self, input: &mut &[u8], held: &mut Vec<u8>, len: usize) -> bool {
        held.extend_from_slice(self.consume(input, len.saturating_sub(held.len()) as u64));
        held.len() >= len
    }

    /// Like [`fill`](Self::fill), but stops after a line feed, and says whether it found one.
    pub fn fill_line(&mut self, input: &mut &[u8], line: &mut Vec<u8>, limit: usize) -> bool {
        let feed = memchr::memchr(b'\n', &input[..input.len().min(limit - line.len())]);
        self.fill(input, line, feed.map_or(limit, |at| line.len() + at + 1));
        feed.is_some()
    }

    pub fn add_raw(&mut self, bytes: &[u8]) {
        if self.makes_fields() {
            self.raw.extend_from_slice(bytes);
        }
    }

    pub fn makes_fields(&self) -> bool {
        self.output_state.delivered.is_none()
    }

    pub fn is_lenient(&self) -> bool {
        self.output_state.reading == Reading::Lenient
    }

    /// Adds to the clean form of a lenient reading.
    pub fn deliver(&mut self, bytes: &[u8]) {
        if let (Some(delivered), Reading::Lenient) =
            (&mut self.output_state.delivered, self.output_state.reading)
        {
            delivered.extend_from_slice(bytes);
        }
    }

    pub fn begin(&mut self, message: u64, kind: MessageKind, fields: &[(Buffer, Vec<u8>)]) {
        self.decoded.mark(Step::Begin(message, kind));
        for (buffer, text) in fields {
            self.extend(message, *buffer, 0, text, true);
        }
    }

    pub fn extend(&mut self, message: u64, buffer: Buffer, offset: u64, text: &[u8], closes: bool) {
        self.decoded.extend(message, buffer, offset, text, closes);
    }

    /// Adds to a field the `text` that the raw stream has just been given.
    pub fn copy(&mut self, message: u64, buffer: Buffer, offset: u64, text: &[u8]) {
        let may_be_copy = self.output_state.marks_copies && text.len() >= limits::MIN_COPY_LEN;
        if !may_be_copy || !self.raw.ends_with(text) {
            return self.extend(message, buffer, offset, text, false);
        }
        let copy_of = Some(self.output_state.raw_len + (self.raw.len() - text.len()) as u64);
        let piece =
            Piece { copy_of, ..Piece::new(Some(message), buffer, offset, text.len(), false) };
        self.decoded.insert(self.decoded.step_count(), piece, text);
    }

    pub fn frame(&mut self, frame: FrameSummary) {
        self.decoded.frames.push(frame);
    }

    pub fn notice(&mut self, notice: Notice) {
        self.decoded.mark(Step::Notice(notice));
    }

    pub fn end(&mut self, message: u64) {
        self.decoded.mark(Step::End(message));
        self.place_raw(false);
    }

    /// Ends the raw piece before another message's steps, so that a match in it can be traced to one message.
    pub fn switch_message(&mut self) {
        if self.decoded.step_count() > self.place {
            self.place_raw(false);
        }
    }

    /// Makes a step of the raw bytes so far.
    pub fn place_raw(&mut self, closes: bool) {
        if closes || !self.raw.is_empty() {
            let piece =
                Piece::new(None, Buffer::Raw, self.output_state.raw_len, self.raw.len(), closes);
            self.decoded.insert(self.place, piece, &self.raw);
            self.output_state.raw_len = piece.end();
            self.raw.clear();
        }
        self.place = self.decoded.step_count();
    }
}

/// Removes up to `most` bytes from the start of `input`.
pub fn split_off<'a>(input: &mut &'a [u8], most: u64) -> &'a [u8] {
    let bytes;
    (bytes, *input) = input.split_at(most.min(input.len() as u64) as usize);
    bytes
}
