//! A host loses its final dot, so that adding one escapes no rule. Suricata keeps it, and a content
//! such as `example.` matches there.

use bb_manifest::{Buffer, TlsPart};
use bb_rule::{Action, Content, Keyword, Rule, Variant, Weakness};

use super::text;

/// Lets a content that ends with a dot match the host's final one, or notes that it cannot.
pub fn apply(rule: &mut Rule) {
    if rule.variants.iter().any(needs_final_dot) {
        rule.weakened.push(Weakness::everywhere(
            "it looks for a host's final dot, which only `http.host.raw` keeps",
        ));
    }
    // Under a `pass` rule, adding the dot would switch inspection off.
    if rule.action != Action::Pass {
        let added = Vec::from_iter(rule.variants.iter().filter_map(on_final_dot));
        rule.variants.extend(added);
    }
}

fn needs_final_dot(variant: &Variant) -> bool {
    text::all(variant).any(|text| {
        matches!(text.buffer, Buffer::Host | Buffer::Tls(TlsPart::ServerName))
            && text.is_at_end
            && text.literal().ends_with('.')
    })
}

/// If a variant's only test on the host is such a content, the variant in which the host ends just
/// before that dot, and the host as it was sent has it.
fn on_final_dot(variant: &Variant) -> Option<Variant> {
    let on_hosts = variant.buffers().filter(|&buffer| buffer == Buffer::Host);
    let nth = variant.contents.iter().position(|content| content.buffer == Buffer::Host)?;
    let content = &variant.contents[nth];
    let name = content.keyword.text.strip_suffix(b".")?;
    let is_anywhere = content.from == 0 && content.span.is_none();
    if on_hosts.count() > 1
        || content.negated
        || content.at_end
        || !(is_anywhere || content.is_at_start())
        || name.last().is_none_or(|&last| last == b'.')
    {
        return None;
    }
    let mut added = variant.clone();
    added.contents[nth] = Content {
        keyword: Keyword { text: name.into(), fold: content.keyword.fold },
        span: content.span.map(|span| span - 1),
        at_end: true,
        ..content.clone()
    };
    let as_sent = Keyword { text: content.keyword.text.clone(), fold: true };
    added.contents.push(Content::anywhere(as_sent, Buffer::RawHost));
    Some(added)
}
