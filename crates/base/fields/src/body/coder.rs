//! Decodes one content encoding, a buffer at a time.

use bb_manifest::Reading;

use super::member::Member;
use super::{Coding, Progress, gzip};

/// The length of a gRPC message's prefix: a flag for compression, and a length.
const GRPC_PREFIX_LEN: usize = 5;

/// Undoes one content encoding.
///
/// A body may hold several members, and each is decoded. Bytes that start none are a fault in a strict
/// reading. A lenient one takes them, and all that follows, as they are.
pub struct Coder {
    pub(crate) coding: Coding,
    reading: Reading,
    state: State,
    /// The bytes that have told what follows, and that are still to be read as that.
    start: Vec<u8>,
    has_ended_member: bool,
    /// Whether the open member has given any text.
    has_text: bool,
    /// Set in a strict reading of a body that is not gzip at all. That is a fault, and its bytes are given too.
    pub(crate) is_mislabelled: bool,
    /// Set if the coding applies to each gRPC message, rather than to the whole body.
    grpc: Option<GrpcMessage>,
}

enum State {
    Between,
    GzipHeader(gzip::Header),
    Member(Coding, Member),
    Trailer(usize),
    Unencoded,
}

#[derive(Default)]
struct GrpcMessage {
    prefix: Vec<u8>,
    left: usize,
}

impl Coder {
    /// Starts a body.
    pub fn new(coding: Coding, reading: Reading) -> Self {
        Self {
            coding,
            reading,
            state: State::Between,
            start: Vec::new(),
            has_ended_member: false,
            has_text: false,
            is_mislabelled: false,
            grpc: None,
        }
    }

    pub(crate) fn for_grpc(coding: Coding) -> Self {
        Self { grpc: Some(GrpcMessage::default()), ..Self::new(coding, Reading::Strict) }
    }

    /// Whether the coder may have consumed bytes that it has not decoded: zstd waits for a whole block,
    /// and much plain text passes for the start of brotli.
    pub(crate) fn holds_input(&self) -> bool {
        match &self.state {
            State::Between => !self.start.is_empty() && self.reading == Reading::Strict,
            State::GzipHeader(_) => true,
            State::Member(Coding::Brotli | Coding::Zstd, _) => {
                !self.has_text || self.reading == Reading::Strict
            }
            State::Member(_, Member::AwsChunked(chunks)) => chunks.is_in_line(),
            State::Member(Coding::Snappy, _) => false,
            State::Member(..) => !self.has_text && self.coding != Coding::BareDeflate,
            State::Trailer(_) | State::Unencoded => false,
        }
    }

    /// Whether the input so far ends where a body may. Servers do leave off gzip's trailer.
    pub fn has_ended(&self) -> bool {
        match &self.state {
            State::Member(coding, _) => *coding == Coding::Snappy,
            State::GzipHeader(_) => false,
            State::Between | State::Trailer(_) | State::Unencoded => true,
        }
    }

    /// Whether the last output was bytes that follow the encoded ones, which a browser drops.
    pub fn is_past_end(&self) -> bool {
        self.has_ended_member && matches!(self.state, State::Unencoded)
    }

    /// Decodes some of `input` to `out`, which is not empty. No progress means that it needs more.
    pub fn run(&mut self, input: &[u8], out: &mut [u8]) -> Progress {
        let Some(mut message) = self.grpc.take() else { return self.run_members(input, out) };
        let progress = self.run_grpc(&mut message, input, out);
        self.grpc = Some(message);
        progress
    }

    fn run_grpc(&mut self, message: &mut GrpcMessage, input: &[u8], out: &mut [u8]) -> Progress {
        if let [flags, _, _, _, _] = message.prefix[..] {
            let payload = &input[..input.len().min(message.left)];
            let progress = match flags & 1 {
                0 => Progress::copied(payload, usize::MAX, out),
                _ => self.run_members(payload, out),
            };
            message.left -= progress.taken;
            if message.left > 0 || !progress.is_none() {
                return progress;
            } else if progress.is_corrupt || !self.has_ended() {
                return Progress::CORRUPT;
            }
            *self = Self::new(self.coding, self.reading);
            message.prefix.clear();
        }
        let progress = Progress::copied(input, GRPC_PREFIX_LEN - message.prefix.len(), out);
        message.prefix.extend_from_slice(&input[..progress.taken]);
        if let [_, a, b, c, d] = message.prefix[..] {
            message.left = u32::from_be_bytes([a, b, c, d]) as usize;
        }
        progress
    }

    fn run_members(&mut self, input: &[u8], out: &mut [u8]) -> Progress {
        while !self.start.is_empty() && !matches!(self.state, State::Between) {
            let mut start = std::mem::take(&mut self.start);
            let progress = self.step(&start, out);
            start.drain(..progress.taken);
            self.start.extend(start);
            if progress.produced > 0 || progress.taken == 0 {
                return Progress { taken: 0, ..progress };
            }
        }
        self.step(input, out)
    }

    fn step(&mut self, input: &[u8], out: &mut [u8]) -> Progress {
        match (&mut self.state, input.first()) {
            (State::Member(format, member), _) => {
                let (progress, has_ended) = member.run(input, out);
                self.has_text |= progress.produced > 0;
                if !has_ended {
                    return progress;
                }
                self.state = match format {
                    Coding::Gzip => State::Trailer(gzip::TRAILER_LEN),
                    _ => State::Between,
                };
                self.has_ended_member = true;
                if progress.is_none() { self.step(input, out) } else { progress }
            }
            (_, None) => Progress::default(),
            (State::Between, Some(&byte)) => self.look(byte),
            (State::GzipHeader(header), Some(&byte)) => match header.feed(byte) {
                Some(true) => self.begin(Coding::Gzip),
                Some(false) => Progress::skipped(1),
                None => Progress::CORRUPT,
            },
            (State::Trailer(left), _) => {
                let taken = input.len().min(*left);
                *left -= taken;
                if *left == 0 {
                    self.state = State::Between;
                }
                Progress::skipped(taken)
            }
            (State::Unencoded, _) => Progress::copied(input, usize::MAX, out),
        }
    }

    /// Takes one byte between members, and starts what it begins once that is clear.
    fn look(&mut self, byte: u8) -> Progress {
        // Servers' scripts leave these bytes around a body, and no gzip member starts with one.
        if self.coding == Coding::Gzip
            && self.start.is_empty()
            && (byte == 0 || byte.is_ascii_whitespace())
        {
            return Progress::skipped(1);
        }
        self.start.push(byte);
        // No client looks for a second member in these, but some tell gzip from zlib by the content.
        let is_over = self.has_ended_member && self.reading == Reading::Lenient;
        match (self.coding, &self.start[..]) {
            (Coding::Deflate | Coding::Brotli, _) if is_over => self.state = State::Unencoded,
            (Coding::Gzip | Coding::Deflate, &[first])
                if first == gzip::MAGIC[0] || may_be_zlib(first) => {}
            (Coding::Gzip | Coding::Deflate, start) if start == gzip::MAGIC => {
                self.start.clear();
                self.state = State::GzipHeader(gzip::Header::default());
            }
            (Coding::Gzip | Coding::Deflate, &[first, second])
                if !is_over && is_zlib(first, second) =>
            {
                return self.begin(Coding::Deflate);
            }
            (Coding::Gzip, _) if self.reading == Reading::Lenient => self.state = State::Unencoded,
            (Coding::Gzip, _) if !self.has_ended_member && self.grpc.is_none() => {
                (self.state, self.is_mislabelled) = (State::Unencoded, true)
            }
            (Coding::Gzip, _) => return Progress::CORRUPT,
            (Coding::Zstd, _) if self.reading == Reading::Lenient && !may_be_zstd(byte) => {
                self.state = State::Unencoded
            }
            (Coding::Deflate, _) => return self.begin(Coding::BareDeflate),
            (coding, _) => return self.begin(coding),
        }
        Progress::skipped(1)
    }

    /// Starts a member, after one more byte of input.
    fn begin(&mut self, format: Coding) -> Progress {
        let Some(member) = Member::start(format) else { return Progress::CORRUPT };
        (self.state, self.has_text) = (State::Member(format, member), false);
        Progress::skipped(1)
    }
}

/// Whether zlib's header may start with `byte` (RFC 1950, section 2.2).
fn may_be_zlib(byte: u8) -> bool {
    byte & 0x8f == 8
}

/// Whether these bytes are zlib's header, with no preset dictionary.
fn is_zlib(first: u8, second: u8) -> bool {
    may_be_zlib(first)
        && second & 0x20 == 0
        && u16::from_be_bytes([first, second]).is_multiple_of(31)
}

/// Whether a frame of zstd may start with `byte`: of any version, or one that is skipped.
fn may_be_zstd(byte: u8) -> bool {
    matches!(byte, 0x1e | 0x22..=0x28 | 0x50..=0x5f)
}
