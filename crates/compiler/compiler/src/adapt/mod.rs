//! Adapts a rule, as written for HTTP/1 and a passive sensor, to the traffic that it will meet.

mod http2;
mod names;
mod proxy;
mod text;

use bb_manifest::{Buffer, TlsPart};
use bb_rule::{Rule, Variant, Weakness};

pub use text::LINE_START;

/// Adds the rule's variants for HTTP/2 and HTTP/3, and notes where it cannot run as written.
pub fn apply(rule: &mut Rule) {
    if rule.variants.iter().any(wants_final_dot) {
        rule.weakened.push(Weakness::everywhere(
            "it looks for a host's final dot, which only `http.host.raw` keeps",
        ));
    }
    proxy::note_changes(rule);
    http2::add_variants(rule);
}

fn wants_final_dot(variant: &Variant) -> bool {
    text::all(variant).any(|text| {
        matches!(text.buffer, Buffer::Host | Buffer::Tls(TlsPart::ServerName))
            && text.is_at_end
            && text.literal().ends_with('.')
    })
}
