//! The middlebox deviates. Its frames are changed as they leave it.

use bb_address::Target;
use bb_https::wire::Forward;
use bb_https::{Middlebox, Server};
use bb_manifest::Direction::ToClient;
use bb_manifest::{Entry, ManifestError, SecretKey};

use super::*;

/// Fails the test if an endpoint sends a circuit or a tag; otherwise applies `change`.
fn gets_nothing(mut change: impl FnMut(Hop, &mut Frame)) -> impl FnMut(Hop, Frame) -> Vec<Frame> {
    move |hop, mut frame| {
        match &frame {
            Frame::Preparation(message) => assert!(message.len() < 100_000, "a circuit was sent"),
            Frame::Start(..) | Frame::Batch(_) => panic!("a tag was sent"),
            _ => {}
        }
        change(hop, &mut frame);
        vec![frame]
    }
}

#[test]
fn a_middlebox_that_flips_one_input_bit_gets_no_circuit() {
    for mode in MODES {
        let mut lab = lab();
        let (bundle, mut entries) = (&lab.bundle, lab.bundle.secret().entries.clone());
        assert!(entries[1] == Entry::token(0, *b"forbidde"));
        entries[1] = Entry::token(0, *b"gorbidde");
        let (signed, manifest) = (bundle.signed_manifest().clone(), bundle.manifest().clone());
        let bb_ruleset::Secret { opening, commitments, .. } = bundle.secret();
        let input = bb_rule_prep::Input::new(manifest.suite, &entries, opening, commitments);
        lab.middlebox =
            Middlebox::new(signed, manifest, &entries, input.unwrap(), &lab.middlebox_key);

        // The honest code gives up when it sees the mismatch. A cheat sends an opening anyway.
        let mut connection = greeting(&lab, mode);
        connection.tamper(gets_nothing(|_, frame| {
            if matches!(frame, Frame::Close(Reason::Unauthorised)) {
                *frame = Frame::Preparation(vec![0; 32]);
            }
        }));
        assert_aborted(&connection.run().client.outcome, Reason::Unauthorised);
        if mode == Mode::Paired {
            assert_aborted(&connection.server.outcome, Reason::Unauthorised);
        }
    }
}

#[test]
fn an_unsigned_manifest_is_refused_before_the_client_names_its_server() {
    let lab = lab();
    let mut wider = lab.bundle.manifest().clone();
    wider.lanes[0].fold = true;
    let self_signed = wider.sign(&SecretKey::generate()).unwrap();
    let mut altered = lab.bundle.signed_manifest().clone();
    altered.body = self_signed.body.clone();

    let forgeries = [self_signed, altered];
    for (forged, victim) in forgeries.iter().flat_map(|m| [(m, Hop::ToClient), (m, Hop::ToServer)])
    {
        let (mut connection, forged) = (greeting(&lab, Mode::Paired), forged.clone());
        connection.tamper(gets_nothing(move |hop, frame| match frame {
            Frame::Hello(manifest) if hop == victim => *manifest = forged.clone(),
            Frame::Open(_) => assert_eq!(victim, Hop::ToServer),
            _ => {}
        }));
        let [party, _] = parties(connection.run(), victim == Hop::ToClient);
        assert_error!(party, Error::Manifest(ManifestError::Unsigned(_)));
    }
}

#[test]
fn a_middlebox_that_the_manifest_does_not_name_or_an_expired_one_is_refused() {
    let mut lab = lab();
    let key = std::mem::replace(&mut lab.middlebox_key, SecretKey::generate());
    let mut connection = lab.connect(Mode::Solo);
    assert_error!(connection.run().client, Error::Manifest(ManifestError::UnnamedMiddlebox(_)));
    (lab.middlebox_key, lab.now) = (key, lab.bundle.manifest().expires);
    assert_error!(lab.connect(Mode::Solo).run().client, Error::Manifest(ManifestError::Expired(_)));
}

#[test]
fn two_signed_manifests_cannot_be_mixed_on_one_connection() {
    let lab = lab();
    let mut other = lab.bundle.manifest().clone();
    other.lanes.clear();
    let other = other.sign(&lab.signing_key).unwrap();
    let mut connection = greeting(&lab, Mode::Paired);
    connection.tamper(gets_nothing(move |hop, frame| match frame {
        Frame::Hello(manifest) if hop == Hop::ToServer => *manifest = other.clone(),
        _ => {}
    }));
    assert_aborted(&connection.run().server.outcome, Reason::EndpointsDisagree);
}

/// The client is told "solo", and its TLS bytes are wrapped for a server that is told "paired".
#[test]
fn a_paired_connection_passed_off_as_solo_is_refused_by_the_server() {
    let lab = lab();
    let (mut solo, mut paired) = (greeting(&lab, Mode::Solo), greeting(&lab, Mode::Paired));
    let crossing = Rc::new(std::cell::RefCell::new(Vec::new()));
    let divert = |from: Hop| {
        let crossing = crossing.clone();
        move |hop, frame| match frame {
            Frame::Tls(_) if hop == from => {
                crossing.borrow_mut().push((from, frame));
                vec![]
            }
            Frame::Tls(_) if hop == Hop::FromClient => vec![],
            frame => vec![frame],
        }
    };
    solo.tamper(divert(Hop::ToServer));
    paired.tamper(divert(Hop::FromServer));
    for _ in 0..4 {
        solo.run();
        paired.run();
        for (hop, frame) in crossing.take() {
            if hop == Hop::ToServer { paired.inject(hop, frame) } else { solo.inject(hop, frame) }
        }
    }
    assert_aborted(&paired.server.outcome, Reason::NotPaired);
    assert_eq!(paired.server.received, b"");
}

#[test]
fn a_paired_connection_passed_off_as_solo_is_refused_by_a_client_that_pinned_it() {
    let mut lab = lab();
    lab.client = lab.client.pin_paired("localhost".parse().unwrap());
    let mut connection = greeting(&lab, Mode::Solo);
    connection.tamper(gets_nothing(|_, _| ()));
    assert_aborted(&connection.run().client.outcome, Reason::NotPaired);
    prepares(&lab, Mode::Paired);
}

#[test]
fn a_solo_connection_passed_off_as_paired_is_refused_by_the_client() {
    let lab = lab();
    let mut plain = rustls::ServerConnection::new(lab.site.server.clone().into()).unwrap();
    let mut connection = greeting(&lab, Mode::Paired);
    connection.tamper(move |hop, frame| match (hop, frame) {
        (Hop::ToServer, Frame::Tls(bytes)) => {
            plain.read_tls(&mut &bytes[..]).unwrap();
            plain.process_new_packets().unwrap();
            vec![Frame::Tls(bytes)]
        }
        (Hop::ToClient, Frame::Tls(_)) => {
            let mut bytes = Vec::new();
            plain.write_tls(&mut bytes).unwrap();
            vec![Frame::Tls(bytes)]
        }
        (Hop::FromClient, Frame::Tls(bytes)) if !contains(&bytes, "localhost") => vec![],
        (_, frame) => vec![frame],
    });
    assert_aborted(&connection.run().client.outcome, Reason::CannotPair);
}

#[test]
fn the_port_is_stated_end_to_end() {
    let mut lab = lab();
    // The middlebox's rules would be those of another port.
    let mut connection = greeting(&lab, Mode::Paired);
    connection.alter(Hop::FromClient, |frame| {
        if let Frame::Open(target) = frame {
            *target = Target::new("localhost", 80).unwrap();
        }
    });
    assert_aborted(&connection.run().relayed, Reason::WrongPort);

    lab.server = Server::new(lab.trust.clone(), lab.site.server.clone(), 8443);
    assert_aborted(&greeting(&lab, Mode::Paired).run().server.outcome, Reason::WrongPort);
    let mut connection = greeting(&lab, Mode::Paired);
    connection.alter(Hop::ToServer, |frame| {
        if let Frame::Statement(port, ..) = frame {
            *port = 8443;
        }
    });
    assert_aborted(&connection.run().server.outcome, Reason::EndpointsDisagree);
}

#[test]
fn endpoints_that_were_sent_different_choices_send_nothing_more() {
    let (mut connection, mut sent) = (greeting(&lab(), Mode::Paired), 0);
    connection.tamper(gets_nothing(move |hop, frame| match (hop, frame) {
        (Hop::ToServer, Frame::Preparation(message)) => {
            sent += 1;
            message[0] ^= u8::from(sent == 2);
        }
        (Hop::FromClient, Frame::Preparation(_)) | (_, Frame::PreparationDigest(_)) => {
            assert_eq!(sent, 0)
        }
        _ => {}
    }));
    connection.run();
    assert_aborted(&connection.client.outcome, Reason::EndpointsDisagree);
    assert_aborted(&connection.server.outcome, Reason::EndpointsDisagree);
}

/// The middlebox could otherwise learn `α` from one endpoint's answer, and pass with the other.
#[test]
fn no_circuit_is_sent_until_both_endpoints_have_confirmed_a_pass() {
    for stage in 1..=4 {
        let (mut connection, mut own, mut count) = (greeting(&lab(), Mode::Paired), None, 0);
        connection.tamper(gets_nothing(move |hop, frame| match (hop, frame) {
            (Hop::FromClient, Frame::Confirm(mac)) => (own, count) = (Some(*mac), count + 1),
            // With no confirmation from the server, it reflects the client's own.
            (Hop::ToClient, Frame::Confirm(mac)) if count == stage => *mac = own.unwrap(),
            _ => {}
        }));
        assert_aborted(&connection.run().client.outcome, Reason::EndpointsDisagree);
    }
}

#[test]
fn a_reflected_proof_of_the_seed_is_refused() {
    let lab = lab();
    prepares(&lab, Mode::Paired);
    let (mut connection, mut own) = (greeting(&lab, Mode::Paired), None);
    connection.tamper(move |hop, mut frame| {
        match (hop, &mut frame) {
            (Hop::FromClient, Frame::Offer(Some((_, proof)))) => own = *proof,
            (Hop::ToClient, Frame::Reuse(proof)) => *proof = own,
            _ => {}
        }
        vec![frame]
    });
    assert_aborted(&connection.run().client.outcome, Reason::EndpointsDisagree);
}

#[test]
fn no_data_moves_before_the_middlebox_is_ready() {
    for mode in MODES {
        let mut connection = greeting(&lab(), mode);
        connection.tamper(|_, frame| match frame {
            Frame::Ready => vec![],
            Frame::Batch(_) => panic!("a batch was sent"),
            frame => vec![frame],
        });
        assert_eq!(connection.run().client.written(), 0);
    }
}

#[test]
fn a_solo_client_holds_what_it_receives_until_the_verdict() {
    let mut connection = lab().connect(Mode::Solo);
    let withheld =
        withhold(connection.run(), |_, frame| matches!(frame, Frame::Verdict(ToClient, _)));
    connection.server.send("news");
    assert_eq!(connection.run().client.received, b"");
    connection.inject(Hop::ToClient, withheld.take().pop().unwrap());
    assert_eq!(connection.run().client.received, b"news");
}

#[test]
fn a_middlebox_cannot_end_a_stream_cleanly_or_drop_a_part_of_it() {
    let lab = lab();
    // Each returns how many copies of the batch arrive.
    let changes: [fn(&mut Forward) -> usize; 3] = [
        |forward| {
            forward.payload.end = true;
            1
        },
        |forward| usize::from(forward.payload.end),
        |_| 2,
    ];
    for change in changes {
        let mut connection = greeting(&lab, Mode::Paired);
        connection.tamper(move |hop, mut frame| {
            let copies = match &mut frame {
                Frame::Forward(forward) if hop == Hop::ToServer => change(forward),
                _ => 1,
            };
            vec![frame; copies]
        });
        assert!(connection.run().server.error().is_some());
    }
}

#[test]
fn a_client_with_a_solo_preparation_still_refuses_to_reach_a_pinned_server_solo() {
    for answer in [Frame::Mode(Mode::Solo), Frame::Ready] {
        let mut lab = lab();
        prepares(&lab, Mode::Solo);
        lab.client = lab.client.pin_paired("localhost".parse().unwrap());
        let mut connection = greeting(&lab, Mode::Solo);
        connection.tamper(move |_, frame| match frame {
            Frame::Reopen(..) | Frame::Batch(_) => panic!("a tag was sent"),
            Frame::Mode(_) => vec![answer.clone()],
            other => vec![other],
        });
        assert!(matches!(connection.run().client.outcome, Some(Err(_))));
    }
}
