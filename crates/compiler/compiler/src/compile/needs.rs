//! What a variant needs beyond its anchor under the `screened` profile: scans, and openings.

use std::collections::BTreeSet;

use bb_manifest::Buffer;
use bb_rule::{Content, Keyword, Rule, Test, Variant};

/// The buffers whose text a variant needs.
pub fn opened_buffers(rule: &Rule, variant: &Variant) -> BTreeSet<Buffer> {
    let scripted = rule.script.iter().flat_map(|script| &script.fields).map(|&(_, buffer)| buffer);
    let buffer_tests = variant.buffer_tests.iter().filter(|tests| !tests.needs_only_keywords());
    buffer_tests.map(|tests| tests.buffer).chain(scripted).collect()
}

/// Whether a variant has a keyword that the content `anchor` doesn't show.
pub fn needs_scan(rule: &Rule, variant: &Variant, anchor: usize) -> bool {
    let others = variant.contents.iter().enumerate().filter(|&(nth, _)| nth != anchor);
    let mut keywords = others
        .map(|(_, content)| (content.buffer, &content.keyword))
        .chain(sketched(rule, variant));
    keywords.any(|(buffer, keyword)| !shows_all(&variant.contents[anchor], buffer, keyword))
}

/// The keywords of the buffer tests that need no opening.
pub fn sketched<'a>(
    rule: &Rule,
    variant: &'a Variant,
) -> impl Iterator<Item = (Buffer, &'a Keyword)> + use<'a> {
    let opened = opened_buffers(rule, variant);
    let buffer_tests =
        variant.buffer_tests.iter().filter(move |tests| !opened.contains(&tests.buffer));
    buffer_tests.flat_map(|tests| {
        tests.tests.iter().filter_map(|test| match test {
            Test::Content { keyword, .. } => Some((tests.buffer, keyword)),
            _ => None,
        })
    })
}

/// Whether an anchor's occurrences are all those of a keyword.
pub fn shows_all(anchor: &Content, buffer: Buffer, keyword: &Keyword) -> bool {
    (anchor.buffer, &anchor.keyword) == (buffer, keyword) && !anchor.is_at_start() && !anchor.at_end
}
