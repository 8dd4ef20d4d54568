//! Makes a rule's variants of its buffers' tests, by the messages that have those buffers.

use std::collections::BTreeMap;

use bb_manifest::{Buffer, Direction};
use bb_rule::{Condition, Rule, Variant};

use super::buffers::Named;
use super::groups::Group;
use super::{Problem, unsupported};

/// Gives `rule` a variant for each of `directions` that has all the buffers, or one for each of its parts.
pub fn apply(
    rule: &mut Rule,
    groups: Vec<Group>,
    mut directions: Vec<Direction>,
) -> Result<(), Problem> {
    let buffers = || groups.iter().map(|group| group.view.named.buffer());
    let has_certificate = buffers().any(Buffer::is_of_certificate);
    let has_hello = buffers().any(|own| matches!(own, Buffer::Tls(_)) && !own.is_of_certificate());
    let reads_both = rule.has_parts();
    if !reads_both {
        for group in &groups {
            if let Named::Only(direction, _) = group.view.named {
                directions.retain(|&kept| kept == direction);
            }
        }
        if has_certificate && has_hello {
            rule.conditions.push(Condition::AllParts(None));
            // Few clients have a certificate.
            directions.drain(..directions.len().saturating_sub(1));
        }
    }
    let mut parts = BTreeMap::new();
    for group in groups {
        let buffer = group.view.named.buffer();
        let direction = match group.view.named {
            _ if !reads_both => None,
            Named::Only(direction, _) => Some(direction),
            Named::Any(_) if buffer.is_of_certificate() => Some(Direction::ToClient),
            Named::Any(_) => {
                return unsupported(
                    "with `=>`, a buffer that both directions have needs one, as in `http.header: to_client`",
                );
            }
        };
        let is_later = buffer.is_of_certificate() || (buffer == Buffer::Raw && has_certificate);
        group.add_to(parts.entry((direction, is_later)).or_insert_with(blank));
    }
    if parts.is_empty() {
        parts.insert((None, false), blank());
    }
    for ((own, _), variant) in parts {
        let directions = own.as_ref().map_or(&directions[..], std::slice::from_ref);
        rule.variants
            .extend(directions.iter().map(|&direction| Variant { direction, ..variant.clone() }));
    }
    Ok(())
}

fn blank() -> Variant {
    Variant::of(Direction::ToServer, Vec::new())
}
