//! Queues events for the gateway's log, and retransmits them until they are acknowledged.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;

use bb_tunnel::limits;
use bb_tunnel::wire::Control;
use parking_lot::Mutex;

/// Events that are never sent. Every connection has them, so they would reveal the browsing history.
const WITHHELD: [&str; 4] = [
    r#""event_type":"flow""#,
    r#""event_type":"tls""#,
    r#""event":"blindbox.classified."#,
    r#""event":"blindbox.bypass."#,
];

/// The writer behind the functions' event log. Clones share the queue.
#[derive(Clone, Default)]
pub struct Events(Arc<Mutex<Queue>>);

#[derive(Default)]
struct Queue {
    lines: VecDeque<String>,
    /// The sequence number of the first of `lines`.
    first: u64,
    sent: usize,
}

impl Events {
    /// Returns the messages to send. With `again`, unacknowledged ones are sent again.
    pub fn due(&self, again: bool) -> Vec<Control> {
        let queue = &mut *self.0.lock();
        let end = queue.lines.len().min(limits::EVENT_WINDOW);
        let start = std::mem::replace(&mut queue.sent, end);
        let first = queue.first;
        let event =
            |nth| Control::Event(first, first + nth as u64, String::clone(&queue.lines[nth]));
        (if again { 0 } else { start }..end).map(event).collect()
    }

    pub fn acknowledge(&self, next: u64) {
        let queue = &mut *self.0.lock();
        let count = next.saturating_sub(queue.first).min(queue.sent as u64);
        queue.lines.drain(..count as usize);
        (queue.first, queue.sent) = (queue.first + count, queue.sent - count as usize);
    }
}

/// Each write is one event.
impl io::Write for Events {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let line = String::from_utf8_lossy(bytes);
        let mut queue = self.0.lock();
        if WITHHELD.iter().any(|mark| line.contains(mark)) {
            return Ok(bytes.len());
        } else if queue.lines.len() >= limits::MAX_UNSENT_EVENTS
            || line.len() > limits::MAX_DATAGRAM_LEN - 128
        {
            let cause = "the gateway has not taken the events so far, or this one is too long";
            return Err(io::Error::other(cause));
        }
        queue.lines.push_back(line.into());
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    #[test]
    fn each_event_names_the_oldest_that_is_not_logged() {
        let mut events = Events::default();
        ["a", WITHHELD[0], "b", "c"]
            .iter()
            .for_each(|line| events.write_all(line.as_bytes()).unwrap());
        assert_eq!(events.due(false).len(), 3);
        events.acknowledge(1);
        assert!(events.due(false).is_empty());
        let due = events.due(true);
        assert!(matches!(&due[..], [Control::Event(1, 1, _), Control::Event(1, 2, _)]));
    }
}
