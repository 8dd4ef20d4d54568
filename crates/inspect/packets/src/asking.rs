//! One flow's asks for keys.

use std::time::{Duration, Instant};

use bb_decrypt::{Evidence, Subject};
use bb_key_sharing::limits::FIRST_RETRY;

use crate::limits;

#[derive(Default)]
pub struct Asks(Vec<Ask>);

struct Ask {
    subject: Subject,
    evidence: Evidence,
    message: Vec<u8>,
    since: Instant,
    next: Instant,
    pause: Duration,
    count: u32,
}

impl Asks {
    pub fn subjects(&self) -> impl Iterator<Item = Subject> {
        self.0.iter().map(|ask| ask.subject)
    }

    pub fn message(&self, subject: Subject) -> Option<&[u8]> {
        self.0.iter().find(|ask| ask.subject == subject).map(|ask| &ask.message[..])
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn cost(&self) -> usize {
        self.0.iter().map(|ask| 2 * ask.message.len()).sum()
    }

    /// Keeps one ask for each of `wanted`. An ask for which `compose` gives no message can only time out.
    pub fn update(
        &mut self,
        wanted: Vec<Evidence>,
        compose: impl Fn(Evidence) -> Option<Vec<u8>>,
        now: Instant,
    ) {
        let mut earlier = std::mem::take(&mut self.0);
        for evidence in wanted {
            let subject = evidence.subject();
            let known = earlier.extract_if(.., |ask| ask.subject == subject).next();
            self.0.push(match known {
                Some(ask) if ask.evidence == evidence || ask.count >= limits::MAX_ASKS => ask,
                known => {
                    let (since, count) = known.map_or((now, 0), |ask| (ask.since, ask.count));
                    let message = compose(evidence.clone()).unwrap_or_default();
                    Ask { subject, evidence, message, since, next: now, pause: FIRST_RETRY, count }
                }
            });
        }
    }

    /// The messages to send now.
    pub fn due(&mut self, now: Instant) -> Vec<(Subject, Vec<u8>)> {
        let due = self.0.iter_mut().filter(|ask| {
            ask.next <= now && ask.count < limits::MAX_ASKS && !ask.message.is_empty()
        });
        let mark_sent = |ask: &mut Ask| {
            (ask.next, ask.pause, ask.count) = (now + ask.pause, 2 * ask.pause, ask.count + 1);
            (ask.subject, ask.message.clone())
        };
        due.map(mark_sent).collect()
    }

    /// The subject of an ask that has waited for `timeout`.
    pub fn late(&self, now: Instant, timeout: Duration) -> Option<Subject> {
        self.0.iter().find(|ask| now - ask.since >= timeout).map(|ask| ask.subject)
    }
}
