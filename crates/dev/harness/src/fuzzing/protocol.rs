//! Targets that run all three parties, while the input schedules them and tampers with frames.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use bb_driver::{Actor, Connection};
use bb_https::Mode;
use bb_https::wire::Frame;
use bb_manifest::Privacy;

use crate::{KEYWORD, Lab, MODES, RULES, contains, frame_body};

/// Bounds one input's time.
const MAX_OPERATIONS: usize = 64;

thread_local! {
    static PREPARED: [Lab; 3] = labs();
    static UNPREPARED: RefCell<[Lab; 3]> = RefCell::new(labs());
}

fn labs() -> [Lab; 3] {
    [Lab::default(), Lab::screened(RULES, Privacy::ProbableCause), Lab::classic(RULES)]
}

fn choose(choice: u8) -> (usize, Mode) {
    (usize::from(choice / 2 % 3), MODES[usize::from(choice % 2)])
}

/// Flips bits at `at`, or with no `mask` cuts the bytes short there.
fn patch(bytes: &mut Vec<u8>, at: usize, mask: u8) {
    match at.checked_rem(bytes.len()) {
        Some(at) if mask == 0 => bytes.truncate(at),
        Some(at) => bytes[at] ^= mask,
        None => bytes.push(mask),
    }
}

/// Fuzzes rule preparation, and checks that nothing false is delivered. The first byte picks the
/// profile and mode, and each five after it patch a message.
pub fn preparation(input: &[u8]) {
    let Some((&choice, patches)) = input.split_first() else { return };
    let ((nth, mode), patches) = (choose(choice), patches.as_chunks::<5>().0.to_vec());
    UNPREPARED.with_borrow_mut(|labs| {
        let lab = &mut labs[nth];
        lab.reset_endpoints();
        lab.middlebox = lab.new_middlebox(&lab.bundle);
        let (mut connection, mut seen, is_honest) = (lab.connect(mode), 0u8, patches.is_empty());
        connection.tamper(move |_, mut frame| {
            if let Frame::Preparation(bytes) = &mut frame {
                for &[_, high, middle, low, mask] in
                    patches.iter().filter(|patch| patch[0] % 32 == seen)
                {
                    patch(bytes, u32::from_be_bytes([0, high, middle, low]) as usize, mask);
                }
                seen = seen.wrapping_add(1);
            }
            vec![frame]
        });
        connection.client.send("harmless");
        connection.run();
        assert!(b"harmless".starts_with(&connection.server.received));
        assert!(!is_honest || connection.server.received == b"harmless");
        lab.events.take_text();
    });
}

/// Runs three-byte operations on a connection whose profile and mode the first byte picks. Each
/// side must receive a prefix of what was sent; untampered, no keyword may pass unlogged.
pub fn connection(input: &[u8]) {
    let Some((&choice, mut input)) = input.split_first() else { return };
    let (nth, mode) = choose(choice);
    PREPARED.with(|labs| {
        let lab = &labs[nth];
        let mut connection = lab.connect(mode);
        connection.run();
        assert!(connection.client.details.is_some(), "{:?}", connection.client.outcome);
        let next_change = Rc::new(Cell::new(None));
        tamper_when_told(&mut connection, next_change.clone());
        let (mut sent, mut is_honest, mut has_closed) = ([Vec::new(), Vec::new()], true, false);
        for _ in 0..MAX_OPERATIONS {
            let Some(&[operation, first, second]) = input.split_off(..3) else { break };
            let side = usize::from(operation % 2);
            let party = if side == 0 { &mut connection.client } else { &mut connection.server };
            let mut send = |bytes: &[u8]| {
                if !party.finishes {
                    sent[side].extend(bytes);
                    party.send(bytes);
                }
            };
            match operation / 2 % 10 {
                0 => send(input.split_off(..input.len().min(first.into())).unwrap_or_default()),
                1 => send(&KEYWORD.as_bytes()[usize::from(first) % 14..]),
                2 => send(&KEYWORD.as_bytes()[..usize::from(first) % 15]),
                3 => send(&vec![second; 80 * usize::from(first)]),
                // cargo-fuzz turns on an assertion of rustls that a bad record after a close trips.
                4 if cfg!(fuzzing) && !is_honest => {}
                9 if cfg!(fuzzing) && has_closed => {}
                4 => (party.finishes, has_closed) = (true, true),
                5 => party.crash(),
                6 => {
                    (party.read_size, party.write_size) =
                        (64 * usize::from(first), 64 + 64 * usize::from(second))
                }
                7 => _ = connection.step(Actor::ALL[usize::from(first) % Actor::ALL.len()]),
                8 => _ = connection.run(),
                _ => {
                    is_honest = false;
                    next_change.set(Some((first, second)));
                }
            }
        }
        connection.run();
        let is_logged = !lab.events.take_text().is_empty();
        for (sent, received) in
            sent.iter().zip([&connection.server.received, &connection.client.received])
        {
            assert!(sent.starts_with(received), "something was delivered that was not sent");
            let has_keyword = contains(received, KEYWORD);
            assert!(!is_honest || is_logged || !has_keyword, "the keyword passed unseen");
        }
    });
}

fn tamper_when_told(connection: &mut Connection, next_change: Rc<Cell<Option<(u8, u8)>>>) {
    connection.tamper(move |_, frame| match next_change.take() {
        None => vec![frame],
        Some((255, _)) => Vec::new(),
        Some((254, _)) => vec![frame.clone(), frame],
        Some((at, mask)) => {
            let mut body = frame_body(&frame);
            patch(&mut body, at.into(), mask);
            Vec::from_iter(Frame::decode(&body))
        }
    });
}
