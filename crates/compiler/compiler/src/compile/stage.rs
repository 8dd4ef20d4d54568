//! The steps of fitting one rule that are the same for both kinds.

use bb_rule::{
    Application, Condition, Packet, PacketTest, Protocol, Rule, Stage, Track, Traffic, Unsupported,
    Variant, Versions, Weakness,
};

/// A rule as it runs, or why it does not.
pub type Fitted = Result<Rule, Unsupported>;

/// Whether a rule reads only what any router sees: addresses, or a TLS handshake.
pub fn is_on_handshake(rule: &Rule) -> bool {
    is_on_addresses(rule) || rule.protocol == Protocol::Tls
}

/// Fits a rule on addresses, TCP headers or a TLS handshake. `None` for a rule on what TLS carries.
pub fn fit_outside_tls(rule: &Rule) -> Option<Fitted> {
    if let Some(reason) = why_only_in_scan(rule) {
        return Some(Err(rule.unsupported(reason)));
    }
    let packets = if is_on_addresses(rule) {
        &[Packet::DATA, Packet::SYN, Packet::SYN_ACK][..]
    } else {
        &[Packet::DATA]
    };
    if !fits_packets(rule, packets) {
        return Some(Err(rule.unsupported("it tests TCP headers, which a relay does not see")));
    }
    is_on_handshake(rule).then(|| Ok(Rule { stage: Stage::Handshake, ..rule.clone() }))
}

/// Refuses a rule on what TLS carries, if it tests the handshake too.
pub fn refuse_handshake_tests(rule: &Rule) -> Result<(), Unsupported> {
    let is_on_tls =
        |own: &Condition| matches!(own, Condition::TlsVersion(_) | Condition::TlsState(_));
    match rule.conditions.iter().any(is_on_tls) {
        false => Ok(()),
        true => Err(rule.unsupported("it tests the TLS handshake beside the text")),
    }
}

/// The rule at `stage`, with the variants that `check` accepts. It is given each with its index.
pub fn keep_variants(
    rule: &Rule,
    stage: Stage,
    mut check: impl FnMut(usize, &Variant) -> Result<(), &'static str>,
) -> Fitted {
    let (mut kept, mut lost) = (Vec::new(), Vec::new());
    for (nth, variant) in rule.variants.iter().enumerate() {
        match check(nth, variant) {
            Ok(()) => kept.push(variant.clone()),
            // The compiler added this variant, and the written ones can run without it.
            Err(reason) if variant.versions == Versions::Http2 => {
                lost.push((variant.direction, Weakness::missing(Traffic::Http2, reason)))
            }
            Err(reason) => return Err(rule.unsupported(reason)),
        }
    }
    let mut fitted = Rule { stage, variants: kept, ..rule.clone() };
    for (direction, weakness) in lost {
        fitted.weaken(direction, weakness);
    }
    Ok(fitted)
}

fn why_only_in_scan(rule: &Rule) -> Option<&'static str> {
    let of_condition = |condition: &Condition| match condition {
        Condition::Application(Application::Quic, ..) => {
            Some("it is for QUIC, which only a plain scan reads")
        }
        Condition::Application(own, ..) if own.is_encrypted() => Some(
            "it tests for TLS or SSH, which only a plain scan tells; write `alert tls` for TLS",
        ),
        Condition::Age(_) => Some("it tests the times of packets, which a relay does not see"),
        _ => None,
    };
    let changes = rule.datasets().any(|set| set.changes);
    let of_dataset = changes.then_some("its dataset changes, which only a plain scan supports");
    rule.conditions.iter().find_map(of_condition).or(of_dataset)
}

fn is_on_addresses(rule: &Rule) -> bool {
    let has_own_bits = rule.bits.iter().any(|bit| bit.track == Track::Connection);
    rule.protocol.is_any()
        && rule.is_bare()
        && !(has_own_bits && rule.conditions.is_empty())
        && rule.conditions.iter().all(|own| {
            matches!(own, Condition::Packet(_) | Condition::Server(_) | Condition::Address(..))
        })
}

/// Whether the rule's packet tests hold for one of `packets`, which stand in for the packets not seen.
fn fits_packets(rule: &Rule, packets: &[Packet]) -> bool {
    let holds = |condition: &Condition, packet| match condition {
        Condition::Packet(test @ PacketTest::Flags { .. }) => test.holds(packet),
        other => !matches!(other, Condition::Packet(_)),
    };
    packets.iter().any(|packet| rule.conditions.iter().all(|condition| holds(condition, packet)))
}
