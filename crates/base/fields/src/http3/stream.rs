//! The frames of one stream.

use bb_bytes::varint;
use bb_manifest::{Direction, Notice};

use super::{Shared, StreamPart};
use crate::head::Head;
use crate::limits;
use crate::multiplexed::compression::ReadError;
use crate::output::Output;

const DATA: u64 = 0;
const HEADERS: u64 = 1;
const SETTINGS: u64 = 4;
const PUSH_PROMISE: u64 = 5;
const WEB_TRANSPORT: u64 = 0x41;

const CONTROL_STREAM: u64 = 0;
const PUSH_STREAM: u64 = 1;
const ENCODER_STREAM: u64 = 2;
const WEB_TRANSPORT_STREAM: u64 = 0x54;

const TABLE_CAPACITY: u64 = 1;

pub struct Stream {
    bytes: Vec<u8>,
    read: usize,
    /// Once the sender has finished: whether the end was clean.
    ending: Option<bool>,
    expects: Part,
    role: Role,
}

#[derive(Clone, Copy, PartialEq)]
enum Role {
    Control,
    /// A message, with the number that its stream would have in HTTP/2.
    Message(u32),
    /// The stream's message has had its trailer.
    Over,
}

#[derive(Clone, Copy)]
enum Part {
    StreamType,
    FrameHeader,
    /// A frame that is read whole: its type and its length.
    Whole(u64, usize),
    Data(u32, u64),
    /// Bytes that are only in the raw stream.
    Other(u64),
    Instructions,
    /// All the rest is another protocol.
    Foreign,
}

/// The state of a stream after a read.
pub enum ReadStatus {
    More,
    Idle,
    Blocked,
    Done,
}

impl Stream {
    pub fn new(id: u64) -> Self {
        let (expects, role) = match (id % 4, u32::try_from(id / 2 + 1)) {
            (0, Ok(number)) => (Part::FrameHeader, Role::Message(number)),
            (2 | 3, Ok(_)) => (Part::StreamType, Role::Control),
            _ => (Part::Foreign, Role::Over),
        };
        Self { bytes: Vec::new(), read: 0, ending: None, expects, role }
    }

    pub fn unread(&self) -> usize {
        self.bytes.len() - self.read
    }

    pub fn push(&mut self, part: StreamPart<'_>) {
        self.bytes.drain(..std::mem::take(&mut self.read));
        match part {
            StreamPart::Data(bytes) => self.bytes.extend_from_slice(bytes),
            _ => self.ending = Some(matches!(part, StreamPart::End)),
        }
    }

    /// Moves unread bytes to the raw stream, without decoding them.
    pub fn skip_to_raw(&mut self, out: &mut Output<'_>) -> ReadStatus {
        self.read += out.consume(&mut &self.bytes[self.read..], u64::MAX).len();
        match (self.unread(), self.ending) {
            (1.., _) => ReadStatus::More,
            (_, None) => ReadStatus::Idle,
            _ => ReadStatus::Done,
        }
    }

    pub fn read(
        &mut self,
        shared: &mut Shared,
        out: &mut Output<'_>,
    ) -> Result<ReadStatus, Notice> {
        let bytes = std::mem::take(&mut self.bytes);
        let mut input = &bytes[self.read..];
        let next = self.step(&mut input, shared, out);
        self.read = bytes.len() - input.len();
        self.bytes = bytes;
        match (next?, self.ending) {
            // A blocked head is still awaited after a reset, which its receiver may not have had.
            (ReadStatus::Idle, Some(is_clean)) => self.end(is_clean, shared, out),
            (next, _) => Ok(next),
        }
    }

    fn step(
        &mut self,
        input: &mut &[u8],
        shared: &mut Shared,
        out: &mut Output<'_>,
    ) -> Result<ReadStatus, Notice> {
        let mut rest = *input;
        let next = match self.expects {
            Part::Data(number, mut left)
                if !input.is_empty() || shared.messages.has_backlog(number) =>
            {
                shared.messages.body(number)?.read(&mut left, input, out);
                let has_more = left > 0 || shared.messages.has_backlog(number);
                self.expects = if has_more { Part::Data(number, left) } else { Part::FrameHeader };
                return Ok(ReadStatus::More);
            }
            Part::Whole(kind, len) if input.len() >= len => {
                return self.read_frame(kind, len, input, shared, out);
            }
            _ if input.is_empty() => None,
            Part::StreamType => self.read_type(&mut rest, shared)?,
            Part::FrameHeader => {
                let header = varint(&mut rest).zip(varint(&mut rest));
                header.map(|(kind, len)| self.start_frame(kind, len, shared, out)).transpose()?
            }
            Part::Other(left) => {
                let len = left.min(rest.len().min(limits::FULL) as u64);
                rest = &rest[len as usize..];
                Some(if len == left { Part::FrameHeader } else { Part::Other(left - len) })
            }
            Part::Instructions => match shared.table.apply_instruction(&mut rest) {
                Err(ReadError::Malformed) => return Err(Notice::MalformedFrame),
                read => read.ok().map(|()| Part::Instructions),
            },
            Part::Foreign => {
                out.notice(Notice::Upgraded);
                Some(Part::Other(u64::MAX))
            }
            Part::Data(..) | Part::Whole(..) => None,
        };
        let Some(next) = next else { return Ok(ReadStatus::Idle) };
        consume_exact(input, input.len() - rest.len(), out);
        self.expects = next;
        Ok(ReadStatus::More)
    }

    fn read_type(
        &mut self,
        input: &mut &[u8],
        shared: &mut Shared,
    ) -> Result<Option<Part>, Notice> {
        Ok(match varint(input) {
            None => None,
            Some(CONTROL_STREAM) => Some(Part::FrameHeader),
            Some(PUSH_STREAM) if shared.direction == Direction::ToClient => {
                let Some(id) = varint(input) else { return Ok(None) };
                self.role =
                    Role::Message(u32::try_from(2 * id + 2).map_err(|_| Notice::MalformedFrame)?);
                Some(Part::FrameHeader)
            }
            // Of two encoder streams, the receiver would take only one.
            Some(ENCODER_STREAM) if std::mem::replace(&mut shared.has_encoder, true) => {
                return Err(Notice::MalformedFrame);
            }
            Some(ENCODER_STREAM) => Some(Part::Instructions),
            Some(WEB_TRANSPORT_STREAM) => Some(Part::Foreign),
            Some(_) => Some(Part::Other(u64::MAX)),
        })
    }

    fn start_frame(
        &self,
        kind: u64,
        len: u64,
        shared: &mut Shared,
        out: &mut Output<'_>,
    ) -> Result<Part, Notice> {
        Ok(match (kind, self.role) {
            (DATA, Role::Message(number)) => {
                shared.messages.expect(number, len, false, out)?;
                if len == 0 { Part::FrameHeader } else { Part::Data(number, len) }
            }
            (HEADERS, Role::Message(_))
            | (PUSH_PROMISE, Role::Message(_) | Role::Over)
            | (SETTINGS, Role::Control) => Part::Whole(
                kind,
                usize::try_from(len)
                    .ok()
                    .filter(|&len| len <= limits::MAX_HEAD_LEN)
                    .ok_or(Notice::HeadTooLarge)?,
            ),
            (DATA | HEADERS | PUSH_PROMISE | SETTINGS, _) => return Err(Notice::MalformedFrame),
            // One receiver skips this frame and reads on, and another takes the rest as WebTransport.
            (WEB_TRANSPORT, _) => return Err(Notice::MalformedFrame),
            _ if len == 0 => Part::FrameHeader,
            _ => Part::Other(len),
        })
    }

    fn read_frame(
        &mut self,
        kind: u64,
        len: usize,
        input: &mut &[u8],
        shared: &mut Shared,
        out: &mut Output<'_>,
    ) -> Result<ReadStatus, Notice> {
        let mut payload = &input[..len];
        let malformed = |_| Notice::MalformedFrame;
        if kind == SETTINGS {
            let mut settings =
                std::iter::from_fn(|| varint(&mut payload).zip(varint(&mut payload)));
            let capacity =
                settings.find(|(name, _)| *name == TABLE_CAPACITY).map_or(0, |(_, value)| value);
            shared.offered.replace(capacity).map_or(Ok(()), |_| Err(Notice::MalformedFrame))?;
            consume_exact(input, len, out);
            self.expects = Part::FrameHeader;
            return Ok(ReadStatus::More);
        } else if kind == PUSH_PROMISE {
            varint(&mut payload).ok_or(Notice::MalformedFrame)?;
        }
        let required = shared.table.required(payload, shared.allowed).map_err(malformed)?;
        if required > shared.table.inserted {
            return Ok(ReadStatus::Blocked);
        }
        let lines = shared.table.decode(payload, required).map_err(malformed)?;
        consume_exact(input, len, out);
        let block = lines.finish(len + 2, out)?;
        self.expects = Part::FrameHeader;
        match self.role {
            Role::Message(number) if kind == HEADERS && shared.messages.is_open(number) => {
                block.show(out);
                shared.messages.expect(number, 0, true, out)?;
                out.notice(Notice::Trailer);
                shared.messages.end(number, out);
                self.role = Role::Over;
            }
            Role::Message(number) if kind == HEADERS => {
                let begin = |head: &Head<'_>, out: &mut Output<'_>| {
                    shared.messages.begin(number, head, false, shared.depth, out)
                };
                block.parse((shared.direction, Head::HTTP3), out, begin)??;
            }
            _ => block.show(out),
        }
        Ok(ReadStatus::More)
    }

    fn end(
        &mut self,
        is_clean: bool,
        shared: &mut Shared,
        out: &mut Output<'_>,
    ) -> Result<ReadStatus, Notice> {
        let is_whole = self.unread() == 0 && !matches!(self.expects, Part::Data(..));
        while matches!(self.skip_to_raw(out), ReadStatus::More) {}
        match self.role {
            Role::Message(number) if shared.messages.is_open(number) && is_clean && is_whole => {
                shared.messages.expect(number, 0, true, out)?;
                shared.messages.end(number, out);
            }
            Role::Message(number) => shared.messages.reset(number, out),
            _ => {}
        }
        Ok(ReadStatus::Done)
    }
}

fn consume_exact(input: &mut &[u8], len: usize, out: &mut Output<'_>) {
    out.add_raw(&input[..len]);
    *input = &input[len..];
}
