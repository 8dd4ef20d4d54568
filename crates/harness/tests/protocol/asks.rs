//! Asks travel, hold their batch and enter the digest, though `classic` refuses them all.

use std::sync::{Arc, Mutex};

use bb_harness::Hop;
use bb_https::wire::{Answer, Ask, Frame, Location};
use bb_https::{Judge, Ruling};
use bb_manifest::{Buffer, Direction, Hit, Step};

use super::*;

/// Asks twice, one after the other, about every other batch.
#[derive(Clone, Default)]
struct Curious(Arc<Mutex<Vec<Answer>>>);

impl Judge for Curious {
    fn carry(&mut self, _: Direction, _: &[u8], _: bool) -> Result<(), Error> {
        Ok(())
    }

    fn unlock(&mut self, _: bb_https::TrafficKeys) {}

    fn observe(&mut self, _: Direction, _: Step, _: &[Hit]) {}

    fn cut(&mut self) {}

    fn rule(
        &mut self,
        direction: Direction,
        batch: u64,
        _: &[Ask],
        answers: &[Answer],
    ) -> Result<Ruling, Error> {
        self.0.lock().unwrap().extend(answers.last().cloned());
        let location =
            Location { message: None, buffer: Buffer::Raw, offset: 0, len: 8, fold: false };
        let ask = Ask { direction, batch, want: vec![1], locations: vec![location] };
        Ok(if batch.is_multiple_of(2) && answers.len() < 2 {
            Ruling::Ask(vec![ask])
        } else {
            Ruling::Pass
        })
    }
}

#[test]
fn asks_are_refused_without_the_application_and_batches_keep_their_order() {
    for mode in MODES {
        let judge = Curious::default();
        let mut connection = lab().connect_judged(mode, Box::new(judge.clone()));
        for party in [&mut connection.client, &mut connection.server] {
            party.send("0123456789");
            (party.write_size, party.read_size) = (1, 0);
        }
        connection.run();
        let answers = judge.0.lock().unwrap().clone();
        assert!(answers.len() >= 20 && answers.iter().all(|answer| *answer == Answer::Refused));
        (connection.client.read_size, connection.server.read_size) = (3, 3);
        assert_eq!(connection.run().client.received, b"0123456789");
        assert_eq!(connection.server.received, b"0123456789");
    }
}

#[test]
fn a_batch_waits_for_its_answers_and_so_do_those_after_it() {
    let mut connection = lab().connect_judged(Mode::Paired, Box::new(Curious::default()));
    connection
        .tamper(|_, frame| if matches!(frame, Frame::Answer(..)) { vec![] } else { vec![frame] });
    connection.client.write_size = 1;
    connection.client.send("ab");
    assert_eq!(connection.run().server.received, b"");
}

#[test]
fn the_digest_covers_the_asks() {
    let mut connection = lab().connect_judged(Mode::Paired, Box::new(Curious::default()));
    connection.alter(Hop::ToServer, |frame| {
        if let Frame::Forward(forward) = frame {
            forward.asks[0].locations[0].offset += 1;
        }
    });
    connection.client.send("text");
    assert_aborted(&connection.run().server.outcome, Reason::TagsMismatch);
}

#[test]
fn an_ask_about_a_batch_that_has_passed_is_an_error() {
    let mut connection = lab().connect(Mode::Paired);
    connection.client.send("text");
    let late = Ask { direction: Direction::ToServer, batch: 0, want: vec![], locations: vec![] };
    connection.run().inject(Hop::ToClient, Frame::Ask(late));
    assert_protocol_error(&connection.run().client.outcome);
}
