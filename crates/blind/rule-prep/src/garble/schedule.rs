//! The S-box's gates on as few wires as hold them, so that garbling stays in the first-level cache.

use std::sync::LazyLock;

use super::sbox::{CIRCUIT, Gate};

pub struct Schedule {
    pub steps: Vec<Step>,
    /// The wires of the result, lowest bit first. None is one of the first 8, which are the input.
    pub outputs: [usize; 8],
    pub wires: usize,
    pub slots: usize,
}

/// One operation of the schedule. A gate lists the wires of its two operands and its output.
#[derive(Clone, Copy)]
pub enum Step {
    Xor([usize; 3]),
    /// Keeps the start of a wire's hash in a slot, for all the AND gates that read the wire.
    Permute {
        wire: usize,
        slot: usize,
    },
    /// An AND gate's wires, and its operands' slots.
    And([usize; 3], [usize; 2]),
}

pub static SCHEDULE: LazyLock<Schedule> = LazyLock::new(|| {
    let gates = &CIRCUIT.gates;
    // For each place, the circuit's wire that it holds.
    let (mut wires, mut slots, mut steps) = (Vec::from_iter(0..8), Vec::new(), Vec::new());
    for (nth, &Gate { is_and, left, right }) in gates.iter().enumerate() {
        let readers =
            |wire| gates[nth..].iter().filter(move |gate| [gate.left, gate.right].contains(&wire));
        let is_live = |place: usize, wire| {
            place < 8 || readers(wire).next().is_some() || CIRCUIT.outputs.contains(&wire)
        };
        let output = take_place(&mut wires, 8 + nth, is_live);
        let places = [place_in(&wires, left), place_in(&wires, right), output];
        if !is_and {
            steps.push(Step::Xor(places));
            continue;
        }
        for (operand, wire) in [left, right].into_iter().zip(places) {
            if !slots.contains(&operand) {
                let is_live = |_, wire| readers(wire).any(|gate| gate.is_and);
                steps.push(Step::Permute { wire, slot: take_place(&mut slots, operand, is_live) });
            }
        }
        steps.push(Step::And(places, [left, right].map(|wire| place_in(&slots, wire))));
    }
    let outputs = CIRCUIT.outputs.map(|wire| place_in(&wires, wire));
    Schedule { steps, outputs, wires: wires.len(), slots: slots.len() }
});

fn place_in(places: &[usize], wire: usize) -> usize {
    places.iter().position(|&held| held == wire).expect("a wire keeps its place while it is read")
}

fn take_place(
    places: &mut Vec<usize>,
    wire: usize,
    is_live: impl Fn(usize, usize) -> bool,
) -> usize {
    let place = (0..places.len()).find(|&at| !is_live(at, places[at])).unwrap_or(places.len());
    places.resize(places.len().max(place + 1), wire);
    places[place] = wire;
    place
}
