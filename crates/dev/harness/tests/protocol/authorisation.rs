//! The order of a preparation's messages on real links, with a middlebox that deviates.

use bb_engine::Enforcement;
use bb_https::Middlebox;
use bb_rule_prep::Input;
use bb_ruleset::Choices;

use super::*;

/// A deployment whose table is large enough for its columns to be sampled.
fn sampled_lab() -> Lab {
    let mut set = rule_set(RULES);
    let keyword = |nth: u32| format!("{}\n", &blake3::hash(&nth.to_le_bytes()).to_hex()[..8]);
    set.add_keywords("list", &String::from_iter((0..2000).map(keyword)));
    let lab =
        Lab::under(&set, Enforcement::Exact, Choices { uses_table: true, ..Choices::classic() });
    assert!(!lab.bundle.manifest().code.is_one_column());
    lab
}

/// Changes the last byte of the middlebox's `nth` message of a preparation on `victim`'s link, and runs the
/// connection. Returns it, and the number of messages that the endpoints sent from then on.
fn after_changing(lab: &Lab, mode: Mode, victim: Hop, nth: usize) -> (Connection, usize) {
    let (mut connection, mut seen, later) = (greeting(lab, mode), 0, Rc::new(RefCell::new(0)));
    let counter = later.clone();
    connection.tamper(move |hop, mut frame| {
        match (hop, &mut frame) {
            (_, Frame::Preparation(message)) if hop == victim => {
                *message.last_mut().unwrap() ^= u8::from(seen == nth);
                seen += 1;
            }
            (Hop::FromClient, Frame::Preparation(_)) | (_, Frame::PreparationDigest(_)) => {
                *counter.borrow_mut() += usize::from(seen > nth)
            }
            _ => {}
        }
        vec![frame]
    });
    connection.run();
    (connection, later.take())
}

// The middlebox's messages for a small input, after its reply and its one message of corrections.
const RESPONSE: usize = 2;
const SAMPLE: usize = 3;

#[test]
fn a_sampled_table_blocks_an_attack() {
    let lab = sampled_lab();
    for mode in MODES {
        assert!(prepares(&lab, mode));
        assert_error!(sent(&lab, mode, ATTACK).client, Error::Blocked(_));
    }
}

#[test]
fn a_middlebox_with_another_table_gets_no_tag() {
    let mut lab = sampled_lab();
    let (manifest, secret) = (lab.bundle.manifest(), lab.bundle.secret());
    let input =
        Input::new(manifest.suite, &secret.entries[1..], &secret.opening, &secret.commitments);
    let (signed, key) = (lab.bundle.signed_manifest().clone(), &lab.middlebox_key);
    lab.middlebox = Middlebox::new(signed, manifest.clone(), &secret.entries, input.unwrap(), key);
    for mode in MODES {
        let mut connection = greeting(&lab, mode);
        connection.tamper(|_, frame| match frame {
            // The honest code gives up when it sees the mismatch. A cheat opens, and goes on.
            Frame::Close(Reason::Unauthorised) => {
                vec![Frame::Preparation(vec![0; 32]), Frame::Prepared([0; 16])]
            }
            Frame::Start(_) | Frame::Batch(_) => panic!("a tag was sent"),
            frame => vec![frame],
        });
        assert_aborted(&connection.run().client.outcome, Reason::Unauthorised);
    }
}

#[test]
fn no_column_is_named_unless_the_consistency_check_has_passed_on_every_link() {
    let lab = lab();
    for (mode, victim) in
        [(Mode::Solo, Hop::ToClient), (Mode::Paired, Hop::ToClient), (Mode::Paired, Hop::ToServer)]
    {
        let (mut connection, later) = after_changing(&lab, mode, victim, RESPONSE);
        let [party, _] = parties(&mut connection, victim == Hop::ToClient);
        assert_aborted(&party.outcome, Reason::Unauthorised);
        assert_eq!(later, 0);
    }
}

/// The middlebox would otherwise get two runs of one seed to compare.
#[test]
fn endpoints_that_were_sent_different_bits_of_a_column_send_no_share() {
    for victim in [Hop::ToClient, Hop::ToServer] {
        let (connection, later) = after_changing(&lab(), Mode::Paired, victim, SAMPLE);
        assert_eq!(later, 0);
        assert_aborted(&connection.client.outcome, Reason::EndpointsDisagree);
        assert_aborted(&connection.server.outcome, Reason::EndpointsDisagree);
    }
}

#[test]
fn a_manifest_with_an_unsound_code_is_refused() {
    let lab = sampled_lab();
    let mut manifest = lab.bundle.manifest().clone();
    manifest.code.length -= 1;
    let refusal = manifest.sign(&lab.signing_key).unwrap_err().to_string();
    assert!(refusal.contains("too short"), "{refusal}");
}

#[test]
fn an_endpoint_refuses_an_unsound_code_that_was_signed_all_the_same() {
    let lab = sampled_lab();
    let open = |shortfall| {
        let mut manifest = lab.bundle.manifest().clone();
        manifest.code.length -= shortfall;
        let body = postcard::to_stdvec(&(2u32, manifest)).unwrap();
        let signature = lab.signing_key.sign("blindbox v1 manifest", &body);
        bb_manifest::SignedManifest { body, signature }.open(&lab.signing_key.public())
    };
    assert!(open(0).is_ok() && open(1).unwrap_err().to_string().contains("too short"));
}

#[test]
fn a_client_that_fails_the_equality_test_twice_prepares_no_more_for_an_hour() {
    let mut lab = Lab::default();
    for expected in [Reason::Unauthorised, Reason::Unauthorised, Reason::Busy] {
        let mut connection = lab.connect(Mode::Solo);
        // The endpoint's hash is its only message of that length.
        connection.alter(Hop::FromClient, |frame| match frame {
            Frame::Preparation(digest) if digest.len() == 32 => digest[0] ^= 1,
            _ => {}
        });
        assert_aborted(&connection.run().relayed, expected);
    }
    lab.now.0 += 3600;
    assert!(prepares(&lab, Mode::Solo));
}
