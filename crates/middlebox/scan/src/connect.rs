//! Finds where the tunnel begins, in a connection to an HTTP proxy.

use bb_manifest::{Direction, PerDirection};

use crate::limits::MAX_CONNECT_LEN;

/// Follows `CONNECT` requests until one is granted.
#[derive(Default)]
pub struct Connect {
    /// What each direction has sent of the latest request and of its answer.
    heads: PerDirection<Vec<u8>>,
}

impl Connect {
    /// Starts following a connection, if its client's first bytes may ask for a tunnel.
    pub fn starting_with(bytes: &[u8]) -> Option<Box<Self>> {
        bytes.starts_with(b"CONNECT ").then(Box::default)
    }

    /// Takes a direction's next bytes, and returns where in them a tunnel's TLS begins, if it does.
    pub fn find_tls(&mut self, direction: Direction, bytes: &[u8]) -> Option<usize> {
        // A proxy may ask for a password first.
        if direction == Direction::ToServer && bytes.starts_with(b"CONNECT ") {
            self.heads = PerDirection::default();
        }
        let head = &mut self.heads[direction];
        let earlier = head.len();
        head.extend(&bytes[..bytes.len().min(MAX_CONNECT_LEN - earlier)]);
        let from = earlier.saturating_sub(4);
        let start = from + memchr::memmem::find(&head[from..], b"\r\n\r\n\x16")? + 4;
        (direction == Direction::ToServer).then(|| start - earlier)
    }

    /// How many of the server's next bytes are still the proxy's answer. A client need not wait for that.
    pub fn answer_left(&mut self, bytes: &[u8]) -> usize {
        let head = &mut self.heads[Direction::ToClient];
        let earlier = head.len();
        let end = |head: &[u8]| memchr::memmem::find(head, b"\r\n\r\n").map(|at| at + 4);
        if end(head).is_none() {
            head.extend(&bytes[..bytes.len().min(MAX_CONNECT_LEN - earlier)]);
        }
        end(head).map_or(bytes.len(), |end| end.saturating_sub(earlier))
    }

    pub fn memory(&self) -> usize {
        Direction::BOTH.into_iter().map(|direction| self.heads[direction].len()).sum()
    }
}
