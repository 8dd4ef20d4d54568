//! Frames on a stream between two of BlindBox's programs: a 32-bit big-endian length, then a message.

use std::io::{self, Read, Write};

use bytes::BytesMut;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio_util::codec::{Decoder, Encoder, LengthDelimitedCodec};

/// The most bytes that a [`Reader`] reads in one system call.
const READ_LEN: usize = 256 << 10;

/// The codec for messages of up to `max_len` bytes.
pub fn codec(max_len: usize) -> LengthDelimitedCodec {
    LengthDelimitedCodec::builder().max_frame_length(max_len).new_codec()
}

/// The frame of `message`.
pub fn encode(message: &[u8]) -> BytesMut {
    let mut frame = BytesMut::new();
    codec(u32::MAX as usize).encode(message, &mut frame).expect("no message has 4 GiB");
    frame
}

/// Appends the frame of a value in postcard's format. The value is serialised in place, since the
/// codec would copy it.
pub fn push(bytes: &mut Vec<u8>, value: &impl Serialize) {
    let start = bytes.len();
    bytes.extend([0; 4]);
    postcard::to_io(value, &mut *bytes).expect("a Vec takes any length");
    let len = (bytes.len() - start - 4) as u32;
    bytes[start..][..4].copy_from_slice(&len.to_be_bytes());
}

/// Writes the frame of a value.
pub fn write(mut output: impl Write, value: &impl Serialize) -> io::Result<()> {
    let mut bytes = Vec::new();
    push(&mut bytes, value);
    output.write_all(&bytes)
}

/// Reads frames with no async runtime.
pub struct Reader {
    codec: LengthDelimitedCodec,
    chunk: Vec<u8>,
    unread: BytesMut,
}

impl Reader {
    /// Creates a reader of messages of up to `max_len` bytes.
    pub fn new(max_len: usize) -> Self {
        Self { codec: codec(max_len), chunk: vec![0; READ_LEN], unread: BytesMut::new() }
    }

    /// Calls `read` once for more bytes. The end of the stream is an error.
    pub fn fill(&mut self, read: impl FnOnce(&mut [u8]) -> io::Result<usize>) -> io::Result<()> {
        match read(&mut self.chunk) {
            Ok(0) => return Err(io::ErrorKind::UnexpectedEof.into()),
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            len => self.unread.extend_from_slice(&self.chunk[..len?]),
        }
        Ok(())
    }

    /// The next message, if all of it has been read.
    pub fn next_message(&mut self) -> io::Result<Option<BytesMut>> {
        let message = self.codec.decode(&mut self.unread)?;
        // The buffer would otherwise keep the size of the longest message.
        if message.as_ref().is_some_and(|message| message.len() > READ_LEN) {
            self.unread = self.unread[..].into();
        }
        Ok(message)
    }

    /// The value in the next message, if all of it has been read.
    pub fn next_value<T: DeserializeOwned>(&mut self) -> io::Result<Option<T>> {
        let value = self.next_message()?.map(|message| postcard::from_bytes(&message));
        value.transpose().map_err(io::Error::other)
    }

    /// Waits for the next value.
    pub fn read<T: DeserializeOwned>(&mut self, mut input: impl Read) -> io::Result<T> {
        loop {
            match self.next_value()? {
                Some(value) => return Ok(value),
                None => self.fill(|chunk| input.read(chunk))?,
            }
        }
    }
}
