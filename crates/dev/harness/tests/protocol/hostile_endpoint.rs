//! One endpoint deviates. Its frames are changed as they leave it.

use std::cell::Cell;

use bb_https::limits;
use bb_https::wire::{Ask, Batch, BatchPayload, Frame};
use bb_manifest::Direction::{ToClient, ToServer};
use bb_manifest::{Buffer, Notice, Piece, Step};

use super::*;

/// Circuits are by far the largest messages of a preparation.
const CIRCUIT_LEN: usize = 100_000;

fn batch(steps: &[Step], tls: Vec<u8>) -> Frame {
    let tags = steps.iter().flat_map(|step| postcard::to_stdvec(step).unwrap()).collect();
    let payload = BatchPayload { tls, ..BatchPayload::default() };
    Frame::Batch(Batch { direction: ToServer, payload, tags })
}

/// How the relay of a new connection ends once its client has sent `frame`.
fn outcome_of(lab: &Lab, mode: Mode, frame: Frame) -> Option<Result<(), Error>> {
    let mut connection = lab.connect(mode);
    connection.run().inject(Hop::FromClient, frame);
    connection.run().relayed.take()
}

/// Sends the attack each way with `change`d batches. The middlebox passes it; the receiver must not.
#[track_caller]
fn assert_receiver_catches(change: fn(&mut Batch)) {
    let lab = lab();
    for hop in [Hop::FromClient, Hop::FromServer] {
        let mut connection = lab.connect(Mode::Paired);
        parties(&mut connection, hop == Hop::FromClient)[0].send(ATTACK);
        connection.alter(hop, move |frame| {
            if let Frame::Batch(batch) = frame {
                change(batch);
            }
        });
        let [_, receiver] = parties(connection.run(), hop == Hop::FromClient);
        assert_aborted(&receiver.outcome, Reason::TagsMismatch);
        assert_eq!(receiver.received, b"");
        assert!(matches!(connection.relayed, Some(Err(Error::Ended(Reason::TagsMismatch)))));
    }
}

/// Where the tag of the keyword's first fragment lies in the attack's batch.
fn keyword_tag(batch: &Batch) -> std::ops::Range<usize> {
    let (_, tags) = postcard::take_from_bytes::<Step>(&batch.tags).unwrap();
    let start = batch.tags.len() - tags.len() + 8 * ATTACK.find("forbidden").unwrap();
    start..start + 8
}

#[test]
fn a_sender_that_alters_a_tag_is_caught() {
    assert_receiver_catches(|batch| {
        let tag = keyword_tag(batch);
        batch.tags[tag.start] ^= 1;
    });
}

#[test]
fn a_sender_that_omits_a_tag_is_caught() {
    assert_receiver_catches(|batch| {
        batch.tags.drain(keyword_tag(batch));
        let (Step::Piece(piece), rest) = postcard::take_from_bytes(&batch.tags).unwrap() else {
            panic!()
        };
        let shorter =
            postcard::to_stdvec(&Step::Piece(Piece { len: piece.len - 1, ..piece })).unwrap();
        batch.tags = [&shorter, rest].concat();
    });
    assert_receiver_catches(|batch| batch.tags.clear());
}

#[test]
fn a_sender_that_tags_under_another_nonce_is_caught() {
    // A true canary, replayed with its nonce from an earlier connection.
    let (lab, earlier) = (lab(), Rc::new(Cell::new(None)));
    for is_replay in [false, true] {
        let (mut connection, earlier) = (lab.connect(Mode::Paired), earlier.clone());
        connection.alter(Hop::FromClient, move |frame| {
            if matches!(frame, Frame::Start(..)) {
                *frame = earlier.replace(Some(frame.clone())).unwrap_or(frame.clone());
            }
        });
        connection.client.send(ATTACK);
        assert_eq!(connection.run().server.received, b"");
        assert_eq!(connection.server.error().unwrap().reason() == Reason::TagsMismatch, is_replay);
    }
}

#[test]
fn data_outside_a_batch_is_refused() {
    for mode in MODES {
        let mut connection = lab().connect(mode);
        connection.run().alter(Hop::FromClient, |frame| {
            if let Frame::Batch(batch) = frame {
                *frame = Frame::Tls(batch.payload.tls.clone());
            }
        });
        connection.client.send(ATTACK);
        assert_protocol_error(&connection.run().relayed);
        assert_eq!(connection.server.received, b"");
    }
}

#[test]
fn a_paired_endpoint_cannot_tag_for_the_other() {
    let payload = BatchPayload { end: true, ..BatchPayload::default() };
    let forged = Batch { direction: ToClient, payload, tags: vec![] };
    assert_protocol_error(&outcome_of(&lab(), Mode::Paired, Frame::Batch(forged)));
}

#[test]
fn a_paired_endpoint_that_garbles_wrongly_is_caught() {
    let mut connection = greeting(&lab(), Mode::Paired);
    connection.alter(Hop::FromClient, |frame| match frame {
        // The last block decodes the last entry's key, so the canary alone would not show this.
        Frame::Preparation(circuits) if circuits.len() > CIRCUIT_LEN => {
            *circuits.last_mut().unwrap() ^= 1
        }
        _ => {}
    });
    assert_aborted(&connection.run().relayed, Reason::PreparationMismatch);
    assert_eq!(connection.server.received, b"");
}

#[test]
fn the_middlebox_compares_each_message_before_it_reacts() {
    // The request, the challenge, the columns, the shares, and the circuits.
    for target in 0..5 {
        let (mut connection, mut seen) = (greeting(&lab(), Mode::Paired), 0);
        connection.tamper(move |hop, mut frame| {
            match &mut frame {
                Frame::PreparationDigest(digest) => {
                    digest[0] ^= u8::from(seen == target);
                    seen += 1;
                }
                Frame::Preparation(_) | Frame::Prepared(_) if hop == Hop::ToClient => {
                    assert!(seen <= target)
                }
                _ => {}
            }
            vec![frame]
        });
        assert_aborted(&connection.run().relayed, Reason::PreparationMismatch);
    }
}

#[test]
fn a_solo_client_whose_circuits_are_wrong_fails_at_the_canary_and_prepares_again() {
    let lab = lab();
    let mut connection = greeting(&lab, Mode::Solo);
    connection.alter(Hop::FromClient, |frame| match frame {
        Frame::Preparation(circuits) if circuits.len() > CIRCUIT_LEN => circuits[..4096].fill(0),
        _ => {}
    });
    assert_aborted(&connection.run().relayed, Reason::KeysMismatch);
    assert!(prepares(&lab, Mode::Solo));
}

#[test]
fn a_solo_preparation_never_serves_a_paired_connection() {
    let lab = lab();
    let mut solo = lab.connect(Mode::Solo);
    let ids = record(&mut solo, |hop, frame| match frame {
        Frame::Prepared(id) if hop == Hop::ToClient => Some(*id),
        _ => None,
    });
    solo.run();
    let id = ids.take()[0];
    let mut paired = lab.connect(Mode::Paired);
    let was_refused = Rc::new(Cell::new(false));
    let refused = was_refused.clone();
    paired.tamper(move |hop, frame| match (hop, frame) {
        (Hop::FromClient, Frame::Offer(None)) => vec![Frame::Offer(Some((id, Some([0; 32]))))],
        (Hop::ToServer, Frame::Offer(_)) => panic!("the middlebox took it for a paired one"),
        (_, frame) => {
            refused.set(refused.get() || frame == Frame::Unknown);
            vec![frame]
        }
    });
    paired.run();
    assert!(was_refused.get());
}

#[test]
fn a_client_without_the_seed_cannot_use_anothers_preparation() {
    let lab = lab();
    prepares(&lab, Mode::Paired);
    let mut connection = greeting(&lab, Mode::Paired);
    connection.alter(Hop::FromClient, |frame| {
        if let Frame::Offer(Some((_, Some(proof)))) = frame {
            proof[0] ^= 1;
        }
    });
    assert!(connection.run().server.details.as_ref().unwrap().prepared);
}

#[test]
fn steps_that_do_not_follow_one_another_are_refused() {
    let piece =
        |message, buffer, offset, len| Step::Piece(Piece::new(message, buffer, offset, len, false));
    let copy = Piece { copy_of: Some(0), ..Piece::new(Some(0), Buffer::Body, 0, 1, false) };
    let closing = Step::Piece(Piece::new(None, Buffer::Raw, 0, 0, true));
    let lab = lab();
    for steps in [
        vec![piece(None, Buffer::Raw, 5, 0)],
        vec![piece(None, Buffer::Raw, u64::MAX, 1)],
        vec![piece(None, Buffer::Raw, 0, 100)],
        vec![piece(None, Buffer::Body, 0, 0)],
        vec![piece(Some(0), Buffer::Body, 0, 0)],
        vec![closing, closing],
        vec![piece(None, Buffer::Raw, 0, 0)],
        vec![begin(0), piece(Some(0), Buffer::Body, 0, 1), Step::End(0)],
        vec![Step::Notice(Notice::NotHttp); 2],
        vec![Step::Notice(Notice::NotHttp), begin(0)],
        vec![Step::Notice(Notice::UnknownEncoding); 5],
        vec![Step::Begin(0, bb_manifest::MessageKind::Tls)],
        vec![Step::End(0)],
        vec![begin(0), piece(Some(0), Buffer::Uri, 0, 1)],
        vec![begin(0), Step::Piece(copy)],
        vec![begin(0), begin(0)],
        vec![Step::NextFile(0)],
        vec![begin(0), Step::NextFile(0)],
        vec![begin(0), piece(Some(0), Buffer::File, 0, 1), Step::NextFile(0)],
    ] {
        assert_protocol_error(&outcome_of(&lab, Mode::Solo, batch(&steps, vec![])));
    }
}

#[test]
fn what_a_sender_controls_has_a_budget() {
    let lab = lab();
    let many_open: Vec<_> = (0..=bb_fields::limits::MAX_OPEN_MESSAGES as u64).map(begin).collect();
    let many_steps = [begin(0), Step::End(0)].repeat(limits::MAX_BATCH_STEPS);
    let huge = Step::Piece(Piece::new(None, Buffer::Raw, 0, u32::MAX as usize, false));
    for steps in [many_open, many_steps, vec![huge]] {
        assert_aborted(&outcome_of(&lab, Mode::Solo, batch(&steps, vec![])), Reason::Limit);
    }

    let flood_in = |mode, frame: Frame, times| {
        let mut connection = lab.connect(mode);
        connection.run();
        for _ in 0..times {
            connection.inject(Hop::FromClient, frame.clone());
            connection.step(bb_driver::Actor::Middlebox);
        }
        connection.relayed
    };
    let flood = |frame, times| flood_in(Mode::Paired, frame, times);
    assert_protocol_error(&flood(batch(&[], vec![0; limits::MAX_TLS_LEN]), 20));
    assert_protocol_error(&flood(batch(&[], vec![0; limits::MAX_TLS_LEN + 1]), 1));
    let buffers = vec![Buffer::Raw; limits::MAX_SMALL_FRAME_LEN];
    let terms = bb_asks::Terms { buffers, placements: vec![], ports: vec![] };
    let want = bb_asks::Want::Open(terms, vec![]);
    let ask = Ask { direction: ToServer, batch: 0, message: None, want, locations: vec![] };
    assert!(Frame::decode(&frame_body(&Frame::Ask(ask))).is_err());
    assert_protocol_error(&flood(Frame::Credit(1), 1));

    // These batches need no credit, and their verdicts pile up for a client that does not read.
    let empty =
        Frame::Batch(Batch { direction: ToClient, payload: Default::default(), tags: vec![] });
    assert_aborted(&flood_in(Mode::Solo, empty, limits::MAX_BACKLOG / 32), Reason::Limit);
}

fn begin(message: u64) -> Step {
    Step::Begin(message, bb_manifest::MessageKind::Http1)
}

#[test]
fn a_prepared_client_is_ready_in_one_round_trip_unless_a_canary_is_wrong() {
    let lab = lab();
    for wrong in [None, Some(0), Some(1)] {
        prepares(&lab, Mode::Solo);
        let mut connection = greeting(&lab, Mode::Solo);
        connection.tamper(move |_, mut frame| {
            match (&mut frame, wrong) {
                (Frame::Reopen(_, _, starts), Some(nth)) => starts[nth].canary[0] ^= 1,
                (Frame::Open(_) | Frame::Mode(_) | Frame::Offer(_), _) => panic!("{frame:?}"),
                _ => {}
            }
            vec![frame]
        });
        connection.run();
        match wrong {
            None => assert_complete(&connection),
            Some(_) => assert_aborted(&connection.relayed, Reason::KeysMismatch),
        }
    }
}

#[test]
fn a_solo_preparation_does_not_make_a_paired_destination_solo() {
    let lab = lab();
    prepares(&lab, Mode::Solo);
    let mut connection = greeting(&lab, Mode::Paired);
    let reopens =
        record(&mut connection, |_, frame| matches!(frame, Frame::Reopen(..)).then_some(()));
    assert_complete(connection.run());
    let details = connection.client.details.unwrap();
    assert!(!reopens.take().is_empty() && details.prepared && details.mode == Mode::Paired);
}
