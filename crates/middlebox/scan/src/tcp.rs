//! Inspects one captured TCP connection.

use std::ops::ControlFlow::{self, Break, Continue};

use bb_decrypt::{Decryptor, Event, tls};
use bb_engine::FlowLogContext;
use bb_inspector::Logs;
use bb_manifest::Direction;
use bb_rule::Packet;

use crate::decryption::Decryption;
use crate::inspection::Inspection;
use crate::{Scanner, Stats};

/// A connection's holes are filled with up to this many zeros, which keeps a body's framing.
const MAX_FILL: u64 = 1 << 20;

pub struct TcpFlow<'a> {
    scanner: &'a Scanner,
    logs: &'a Logs,
    inspection: Inspection<'a>,
    decryption: Option<Decryption<'a>>,
    has_data: bool,
    filled: u64,
}

impl<'a> TcpFlow<'a> {
    pub fn new(scanner: &'a Scanner, logs: &'a Logs, eve: FlowLogContext) -> Self {
        let inspection = Inspection::new(scanner, logs, eve);
        Self { scanner, logs, inspection, decryption: None, has_data: false, filled: 0 }
    }

    /// Handles an event, given the `header` of the segment that caused it. Breaks once the connection is over.
    pub fn handle_event(&mut self, event: Event, header: Packet) -> ControlFlow<()> {
        match event {
            Event::Open(..) => {}
            Event::Segment(direction) => self.inspection.packet(direction, header),
            Event::Data(direction, bytes) => return self.feed(direction, &bytes),
            Event::End(direction) => return self.inspection.feed(direction, None),
            Event::Hole(direction, len) => {
                self.inspection.note(direction, "undecided.missing_packets");
                let fill = len.min(MAX_FILL - self.filled);
                self.filled += fill;
                return self.feed(direction, &vec![0; fill as usize]);
            }
            Event::Contradiction(direction) => {
                self.inspection.note(direction, "undecided.overlapping_segments")
            }
            Event::Close => return Break(()),
        }
        Continue(())
    }

    pub fn finish(self, stats: &mut Stats) {
        if let Some(decryption) = self.decryption {
            decryption.finish(stats);
        }
        self.inspection.finish(stats);
    }

    fn feed(&mut self, direction: Direction, bytes: &[u8]) -> ControlFlow<()> {
        if !std::mem::replace(&mut self.has_data, true) && self.scanner.keyring.is_some() {
            let running = || {
                bytes
                    .starts_with(&[23, 3, 3])
                    .then(|| Decryptor::Tls(tls::TlsDecryptor::running().into()))
            };
            self.decryption = Decryptor::starting_with(bytes).or_else(running).map(|session| {
                Decryption::new(self.scanner, self.logs, self.inspection.eve.clone(), session)
            });
            self.inspection.has_decryption = self.decryption.is_some();
        }
        self.inspection.feed(direction, Some(bytes))?;
        if let Some(decryption) = &mut self.decryption {
            decryption.push(direction, bytes, &mut self.inspection);
        }
        Continue(())
    }
}
