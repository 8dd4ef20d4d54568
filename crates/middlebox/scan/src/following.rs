//! One captured connection.

use std::ops::ControlFlow::{self, Break, Continue};

use bb_decrypt::{Event, Session, tls};
use bb_engine::FlowLogContext;
use bb_inspector::Logs;
use bb_manifest::Direction;
use bb_rule::Packet;

use crate::inspection::Inspection;
use crate::unsealing::Unsealing;
use crate::{Scanner, Stats};

/// A connection's holes are filled with up to this many zeros, which keeps a body's framing.
const MAX_FILL: u64 = 1 << 20;

pub struct Followed<'a> {
    scanner: &'a Scanner,
    logs: &'a Logs,
    inspection: Inspection<'a>,
    unsealing: Option<Unsealing<'a>>,
    has_data: bool,
    filled: u64,
}

impl<'a> Followed<'a> {
    pub fn new(scanner: &'a Scanner, logs: &'a Logs, eve: FlowLogContext) -> Self {
        let inspection = Inspection::new(scanner, logs, eve);
        Self { scanner, logs, inspection, unsealing: None, has_data: false, filled: 0 }
    }

    /// `header` is that of the segment that has led to `event`. It breaks once there is no more to follow.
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
        self.unsealing.into_iter().for_each(|unsealing| unsealing.finish(stats));
        self.inspection.finish(stats);
    }

    fn feed(&mut self, direction: Direction, bytes: &[u8]) -> ControlFlow<()> {
        if !std::mem::replace(&mut self.has_data, true) && self.scanner.keyring.is_some() {
            let running = || {
                bytes.starts_with(&[23, 3, 3]).then(|| Session::Tls(tls::Session::running().into()))
            };
            self.unsealing = Session::starting_with(bytes).or_else(running).map(|session| {
                Unsealing::new(self.scanner, self.logs, self.inspection.eve.clone(), session)
            });
            self.inspection.is_sealed = self.unsealing.is_some();
        }
        self.inspection.feed(direction, Some(bytes))?;
        if let Some(unsealing) = &mut self.unsealing {
            unsealing.push(direction, bytes, &mut self.inspection);
        }
        Continue(())
    }
}
