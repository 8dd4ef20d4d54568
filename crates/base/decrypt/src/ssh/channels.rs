//! Sorts what follows a key exchange into streams: one for each channel (RFC 4254), and the stream 0
//! for logins, commands and all else.

use std::collections::HashMap;

use bb_bytes::be_u32;
use bb_manifest::{Direction, PerDirection};

use super::string;
use crate::{Clear, limits};

const OPEN: u8 = 90;
const CONFIRMATION: u8 = 91;
const FAILURE: u8 = 92;
const WINDOW_ADJUST: u8 = 93;
const DATA: u8 = 94;
const EXTENDED_DATA: u8 = 95;
const EOF: u8 = 96;
const CLOSE: u8 = 97;
const LAST_FOR_CHANNELS: u8 = 100;

#[derive(Default)]
pub struct Channels {
    /// The open channels, by the number that a direction's messages use. Each has its stream, and
    /// whether it has ended in that direction.
    open: PerDirection<HashMap<u32, (u64, bool)>>,
    count: u64,
}

impl Channels {
    /// Assigns a message to its stream. The outer `None` is for an invalid message.
    pub fn handle_message(
        &mut self,
        direction: Direction,
        message: &[u8],
    ) -> Option<Option<Clear>> {
        let (&kind, mut rest) = message.split_first()?;
        let other = || Some(Clear::Data(0, message.into()));
        match kind {
            OPEN => {
                string(&mut rest)?;
                self.count += 1;
                self.add(direction.reverse(), be_u32(&mut rest)?, self.count)?;
                Some(other())
            }
            CONFIRMATION..=LAST_FOR_CHANNELS => {
                let number = be_u32(&mut rest)?;
                let (stream, has_ended) = *self.open[direction].get(&number)?;
                let end = (!has_ended).then_some(Clear::End(stream));
                Some(match kind {
                    CONFIRMATION => {
                        self.add(direction.reverse(), be_u32(&mut rest)?, stream)?;
                        None
                    }
                    WINDOW_ADJUST => None,
                    DATA | EXTENDED_DATA if has_ended => return None,
                    DATA => Some(Clear::Data(stream, string(&mut rest)?.into())),
                    EXTENDED_DATA => Some(Clear::Data(stream, string(&mut rest.get(4..)?)?.into())),
                    EOF => self.open[direction].insert(number, (stream, true)).and(end),
                    FAILURE | CLOSE => {
                        self.open[direction].remove(&number).and(end.filter(|_| kind == CLOSE))
                    }
                    _ => other(),
                })
            }
            // The transport's, a login's, global requests, and OpenSSH's ping.
            1..=7 | 50..=53 | 60..=66 | 80..=82 | 192 | 193 => Some(other()),
            _ => None,
        }
    }

    fn add(&mut self, direction: Direction, number: u32, stream: u64) -> Option<()> {
        let open = &mut self.open[direction];
        (open.len() < limits::MAX_CHANNELS && open.insert(number, (stream, false)).is_none())
            .then_some(())
    }
}
