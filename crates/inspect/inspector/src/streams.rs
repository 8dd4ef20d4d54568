//! Sorts a connection's decrypted output into streams, each with an inspector of its own.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use bb_decrypt::{Clear, quic};
use bb_engine::StreamPart;
use bb_manifest::{Direction, PerDirection};

use crate::Error;

/// Inspects one stream, or all the streams of HTTP/3.
pub trait StreamInspector {
    /// Inspects a direction's next bytes, and its clean end if it `ends` there.
    fn handle_bytes(&mut self, direction: Direction, bytes: &[u8], ends: bool)
    -> Result<(), Error>;

    /// Inspects the next part of one of HTTP/3's streams.
    fn handle_http3(
        &mut self,
        direction: Direction,
        stream: u64,
        part: StreamPart<'_>,
    ) -> Result<(), Error>;
}

/// The open streams of a decrypted connection.
pub struct Streams<S> {
    /// Each stream's inspector, and its ends. The streams of HTTP/3 share the one under `None`.
    /// They are boxed, since a node of the map has room for eleven, and most connections have one.
    pub(crate) open: BTreeMap<Option<u64>, (Box<S>, PerDirection<bool>)>,
}

impl<S> Default for Streams<S> {
    fn default() -> Self {
        Self { open: BTreeMap::new() }
    }
}

impl<S: StreamInspector> Streams<S> {
    /// The inspectors of the open streams.
    pub fn iter(&self) -> impl Iterator<Item = &S> {
        self.open.values().map(|(inspector, _)| &**inspector)
    }

    /// The inspectors of the open streams, to change them.
    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut S> {
        self.open.values_mut().map(|(inspector, _)| &mut **inspector)
    }

    /// Gives `clear` to its stream's inspector. If there is none yet, `open` makes one, and is told whether
    /// it is for HTTP/3. A handshake message belongs to no stream, so the caller must inspect it.
    pub fn inspect(
        &mut self,
        direction: Direction,
        clear: &Clear,
        is_http3: bool,
        open: impl FnOnce(bool) -> Result<S, Error>,
    ) -> Result<(), Error> {
        let (stream, part) = match clear {
            Clear::Data(stream, bytes) => (*stream, StreamPart::Data(bytes)),
            Clear::End(stream) => (*stream, StreamPart::End),
            Clear::Cut(stream) => (*stream, StreamPart::Cut),
            Clear::Message(_) => return Ok(()),
        };
        let key = (!is_http3 || stream == quic::Connection::DATAGRAMS).then_some(stream);
        let (inspector, has_ended) = match self.open.entry(key) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => {
                new.insert((open(key.is_none())?.into(), PerDirection::default()))
            }
        };
        match part {
            _ if key.is_none() => inspector.handle_http3(direction, stream, part),
            _ if has_ended[direction] => Ok(()),
            StreamPart::Data(bytes) => inspector.handle_bytes(direction, bytes, false),
            _ => {
                has_ended[direction] = true;
                inspector.handle_bytes(direction, &[], true)?;
                // Stream 0 is a TLS or SSH connection's own, and must not start again.
                if has_ended[direction.reverse()] && stream != 0 {
                    self.open.remove(&key);
                }
                Ok(())
            }
        }
    }
}
