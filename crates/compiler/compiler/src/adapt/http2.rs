//! HTTP/2 and HTTP/3 send the names of headers in lower case, and the host as `:authority`
//! (RFC 9113, section 8.2; RFC 9114, section 4.2). A rule on headers gets variants that are spelt so.

use bb_manifest::Buffer;
use bb_rule::{
    Action, Protocol, Rule, Test, Traffic, Transform, Value, Variant, Versions, Weakness,
};

use super::names::{self, Name, Names};
use super::text::{self, Text};

const ODD_CASE: &str = "it looks for an unusual case in a header's name";
const UNRECOGNISED: &str = "the names of its headers are not recognised";
const PLACED: &str = "it depends on where headers lie or on their length";
const ALWAYS_ABSENT: &str = "it wants a header to be absent that these versions never have";

/// The headers that only HTTP/1 has (RFC 9113, section 8.2.2).
const HTTP1_ONLY: [&str; 5] =
    ["connection", "keep-alive", "proxy-connection", "transfer-encoding", "upgrade"];

/// The names of the host's header. A client should send the first, and may send the second instead.
const HOST_NAMES: [&str; 2] = [":authority", "host"];

/// Adds the rule's variants for HTTP/2 and HTTP/3 after the written variants, which keep their indexes.
pub fn add_variants(rule: &mut Rule) {
    if !rule.protocol.is_any() && !matches!(rule.protocol, Protocol::Http | Protocol::Http2) {
        return;
    }
    for nth in 0..rule.variants.len() {
        let written = rule.variants[nth].clone();
        let texts = Vec::from_iter(text::all(&written).map(|text| (names::find(&text), text)));
        if texts.iter().any(|(names, text)| needs_http1(text, names)) {
            continue;
        }
        let mut weaknesses = weaknesses(rule, &written, &texts);
        let only_alerts = weaknesses.iter().any(|weakness| !weakness.still_blocks);
        if rule.action == Action::Pass && only_alerts {
            // A `pass` rule that matched more would switch inspection off.
            rule.variants[nth].versions = Versions::Http1;
            weaknesses.iter_mut().for_each(|weakness| weakness.still_blocks = true);
        } else if weaknesses.iter().all(|weakness| weakness.how != ODD_CASE) {
            add_spellings(rule, nth, &texts);
        }
        for weakness in weaknesses {
            rule.weaken(written.direction, weakness);
        }
    }
}

fn add_spellings(rule: &mut Rule, nth: usize, texts: &[(Names, Text)]) {
    let written = rule.variants[nth].clone();
    let negated = texts.iter().filter(|(_, text)| text.is_negated);
    let negated_names = Vec::from_iter(negated.flat_map(|(names, _)| &names.found));
    // As written, such a negation would hold for every message.
    let is_replaced = negated_names.iter().any(|name| is_host(name) || has_upper_case(name));
    let host_names =
        if negated_names.iter().any(|name| is_host(name)) { &HOST_NAMES[..1] } else { &HOST_NAMES };
    let mut spellings = Vec::from_iter(host_names.iter().map(|host| respell(&written, host)));
    spellings.dedup();
    for spelling in spellings.into_iter().filter(|spelling| *spelling != written) {
        rule.variants.push(Variant { versions: Versions::Http2, ..spelling });
        if is_replaced {
            rule.variants[nth].versions = Versions::Http1;
        }
    }
}

/// Whether a text can be found only in HTTP/1, so that later versions have nothing to miss.
fn needs_http1(text: &Text, names: &Names) -> bool {
    use Buffer::{Protocol, Raw, Start, StartLine};
    let names_version = || {
        matches!(text.buffer, Protocol | Raw | Start | StartLine)
            && text.literal().contains("http/1.")
    };
    !text.is_negated && !text.is_regex && (names_version() || names.found.iter().any(is_http1_only))
}

fn weaknesses(rule: &Rule, variant: &Variant, texts: &[(Names, Text)]) -> Vec<Weakness> {
    let mut found = Vec::new();
    let mut note = |how, only_alerts: bool| {
        found
            .push(Weakness { still_blocks: !only_alerts, ..Weakness::missing(Traffic::Http2, how) })
    };
    let is_for_both = rule.protocol != Protocol::Http2;
    // The raw stream has much text that is no header.
    let in_heads = || texts.iter().filter(|(_, text)| text.buffer != Buffer::Raw);
    let is_odd = |name: &Name| name.is_odd && (is_for_both || has_upper_case(name));
    if in_heads().any(|(names, _)| names.found.iter().any(is_odd)) {
        // The rule then runs as written. A test that every message passes makes it match more.
        let always_holds = |text: &Text, name: &Name| match text.is_negated {
            true => has_upper_case(name) || is_host(name),
            false => is_odd(name) && !has_upper_case(name) && !name.has_value,
        };
        let mut all = in_heads();
        note(ODD_CASE, all.any(|(names, text)| names.found.iter().any(|n| always_holds(text, n))));
    }
    for (names, text) in texts {
        if names.has_unrecognised {
            note(UNRECOGNISED, text.is_negated);
        }
        if is_for_both && text.is_negated && names.found.iter().any(is_http1_only) {
            note(ALWAYS_ABSENT, true);
        }
        // Pseudo-headers come first, and `:authority` lies among them.
        let places_host = names.found.len() > 1 && names.found.iter().any(is_host);
        if is_for_both && is_header_block(text.buffer) && (text.is_placed || places_host) {
            note(PLACED, text.is_negated);
        }
    }
    if is_for_both && variant.sizes.iter().any(|(buffer, _)| is_header_block(*buffer)) {
        note(PLACED, false);
    }
    let scripted_names = rule.script.as_ref().filter(|script| {
        script.fields.iter().any(|(_, buffer)| names::has_names(*buffer))
            && names::is_any_in(&script.source)
    });
    if let Some(script) = scripted_names {
        note(UNRECOGNISED, script.negated);
    }
    let alerting = Vec::from_iter(found.iter().filter(|w| !w.still_blocks).map(|w| w.how.clone()));
    found.retain(|weakness| !weakness.still_blocks || !alerting.contains(&weakness.how));
    found
}

/// The variant with its names in lower case, and `host` for the name of the host's header.
fn respell(written: &Variant, host: &str) -> Variant {
    let mut variant = written.clone();
    for content in &mut variant.contents {
        let text = Text::of_content(content);
        let added = rewrite(&mut content.keyword.text, &text, host);
        content.span = content.span.map(|span| span + added as u32);
    }
    for (tests, original) in variant.buffer_tests.iter_mut().zip(&written.buffer_tests) {
        let is_upper = original.transforms.contains(&Transform::ToUppercase);
        for test in &mut tests.tests {
            let Some(text) = Text::of_test(original, test) else { continue };
            match test {
                Test::Content { keyword, span, .. } => {
                    let added = rewrite(&mut keyword.text, &text, host);
                    if is_upper && !keyword.fold {
                        keyword.text.make_ascii_uppercase();
                    }
                    if let Some(Value::Number(span)) = span {
                        *span += added as i64;
                    }
                }
                Test::Regex { pattern, .. } if !is_upper => {
                    let mut bytes = pattern.clone().into_bytes();
                    rewrite(&mut bytes, &text, host);
                    *pattern = String::from_utf8_lossy(&bytes).into_owned();
                }
                _ => {}
            }
        }
    }
    variant
}

/// Respells the names in `source`, from which `text` was read. Returns how many bytes longer a
/// match becomes.
fn rewrite(source: &mut Vec<u8>, text: &Text, host: &str) -> usize {
    let mut added = 0;
    for name in names::find(text).found.iter().rev() {
        let spelling = match is_host(name) {
            true => host.to_owned(),
            false if text.ignores_case || !has_upper_case(name) => continue,
            false => name.spelling.to_ascii_lowercase(),
        };
        added += spelling.len() - name.spelling.len();
        let span = text.spans[name.at.start].start..text.spans[name.at.end - 1].end;
        source.splice(span, spelling.bytes());
    }
    added
}

/// Whether a buffer starts with a message's first header.
fn is_header_block(buffer: Buffer) -> bool {
    matches!(buffer, Buffer::Header | Buffer::RawHeader | Buffer::HeaderNames)
}

fn is_host(name: &Name) -> bool {
    name.spelling.eq_ignore_ascii_case("host")
}

fn is_http1_only(name: &Name) -> bool {
    HTTP1_ONLY.iter().any(|only| name.spelling.eq_ignore_ascii_case(only))
}

fn has_upper_case(name: &Name) -> bool {
    name.spelling.bytes().any(|byte| byte.is_ascii_uppercase())
}
