//! Linear secret sharing along a policy.

use blstrs::Scalar;
use ff::Field;
use zeroize::Zeroizing;

use super::Coins;
use super::policy::{Node, Policy};

/// A leaf's number, and its share's weight.
type Weight = (usize, Scalar);

/// A share of `secret` for each leaf.
pub fn deal(policy: &Policy, secret: &Scalar, coins: &mut Coins) -> Vec<Zeroizing<Scalar>> {
    let mut rest = Zeroizing::new(*secret);
    let Node::Gate(needed, parts) = &policy.0 else { return vec![rest] };
    let randoms = Vec::from_iter((1..*needed).map(|_| coins.scalar()));
    let mut shares = Vec::new();
    for (nth, part) in parts.iter().enumerate() {
        // In an `and` gate the shares add up, which spares decryption a multiplication.
        let share = match randoms.get(nth) {
            Some(random) if *needed == parts.len() => {
                *rest -= **random;
                **random
            }
            None if *needed == parts.len() => *rest,
            _ => {
                randoms.iter().fold(Scalar::ZERO, |sum, next| (sum + **next) * x_coordinate(nth))
                    + secret
            }
        };
        shares.extend(deal(part, &Zeroizing::new(share), coins));
    }
    shares
}

/// Picks `held` leaves, with weights under which their shares add up to the secret.
pub fn weights(policy: &Policy, held: &dyn Fn(&str) -> bool) -> Option<Vec<Weight>> {
    weigh(policy, held, &mut 0)
}

fn weigh(policy: &Policy, held: &dyn Fn(&str) -> bool, leaves: &mut usize) -> Option<Vec<Weight>> {
    let (needed, parts) = match &policy.0 {
        Node::Attribute(attribute) => {
            *leaves += 1;
            return held(attribute).then(|| vec![(*leaves - 1, Scalar::ONE)]);
        }
        Node::Gate(needed, parts) => (*needed, parts),
    };
    let each = parts.iter().enumerate();
    let met = each.filter_map(|(nth, part)| Some((x_coordinate(nth), weigh(part, held, leaves)?)));
    let met = Vec::from_iter(met);
    let chosen = met.get(..needed)?;
    let mut all = Vec::new();
    for (own, weights) in chosen {
        let others = chosen.iter().filter(|(other, _)| other != own && needed < parts.len());
        let (numerator, denominator) = others
            .fold((Scalar::ONE, Scalar::ONE), |(numerator, denominator), (other, _)| {
                (numerator * other, denominator * (other - own))
            });
        let lagrange = numerator * denominator.invert().into_option()?;
        all.extend(weights.iter().map(|&(leaf, weight)| (leaf, weight * lagrange)));
    }
    Some(all)
}

/// Where a gate's polynomial is evaluated for one of its parts.
fn x_coordinate(nth: usize) -> Scalar {
    Scalar::from(nth as u64 + 1)
}
