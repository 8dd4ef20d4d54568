//! Adapts a rule, as written for HTTP/1 and a passive sensor, to the traffic that it will meet.

mod final_dot;
mod http2;
mod names;
mod proxy;
mod text;

use bb_rule::Rule;

pub use proxy::note_changes_to_public_handshake;
pub use text::LINE_START;

/// Adds the rule's variants for HTTP/2 and HTTP/3, and notes where it cannot run as written.
pub fn apply(rule: &mut Rule) {
    final_dot::apply(rule);
    proxy::note_changes(rule);
    http2::add_variants(rule);
}
