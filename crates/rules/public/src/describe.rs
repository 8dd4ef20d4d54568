//! Writes a rule's tests out for people, in words close to those of Suricata's rules.

use bb_manifest::{Buffer, Direction, Field};
use bb_rule::{BufferTests, Content, Keyword, Listing, Rule, Test, Variant};

/// A line for each variant, then lines for the rule's bits, conditions and script, if it has them.
pub fn tests(rule: &Rule) -> Vec<String> {
    let mut lines = Vec::from_iter(rule.variants.iter().map(variant));
    let bits = rule.bits.iter().map(|bit| format!("{:?} {}", bit.operation, bit.names.join("|")));
    if !rule.bits.is_empty() {
        lines.push(format!("bits: {}", Vec::from_iter(bits).join("; ")));
    }
    lines.extend(rule.conditions.iter().map(|condition| format!("only if: {condition:?}")));
    lines.extend(rule.script.iter().map(|script| format!("script: {}", script.source)));
    lines
}

fn variant(variant: &Variant) -> String {
    let name = |buffer: Buffer| {
        let field = Field { direction: variant.direction, buffer }.to_string();
        field.split_once(':').map_or("", |(_, name)| name).to_owned()
    };
    let sizes = variant.sizes.iter().map(|(buffer, bounds)| {
        let (low, high) = bounds.range;
        format!("{} length {}{low}..{high}", name(*buffer), not(bounds.negated))
    });
    let contents =
        variant.contents.iter().map(|each| format!("{} {}", name(each.buffer), content(each)));
    let tests =
        variant.buffer_tests.iter().map(|each| format!("{} {}", name(each.buffer), on_text(each)));
    let all = Vec::from_iter(contents.chain(sizes).chain(tests));
    let sender = if variant.direction == Direction::ToServer { "client" } else { "server" };
    let all = if all.is_empty() { "anything".into() } else { all.join("; ") };
    format!("from the {sender}: {all}")
}

fn content(content: &Content) -> String {
    let mut text = keyword(&content.keyword, content.negated);
    let [start, span] = if content.relative { ["distance", "within"] } else { ["offset", "depth"] };
    if content.relative || content.from != 0 {
        text += &format!(" {start} {}", content.from);
    }
    text.extend(content.span.map(|len| format!(" {span} {len}")));
    text + if content.at_end { " endswith" } else { "" }
}

fn on_text(tests: &BufferTests) -> String {
    let test = |test: &Test| match test {
        Test::Content { keyword: sought, negated, .. } => keyword(sought, *negated),
        Test::Regex { pattern, negated, .. } => format!("{}/{pattern}/", not(*negated)),
        Test::Listed(Listing::Urls(urls)) => {
            let items = urls.items().map(|item| String::from_utf8_lossy(item).replace('\n', ""));
            format!("is one of {}", Vec::from_iter(items).join(" "))
        }
        other => format!("{other:?}"),
    };
    let transforms = tests.transforms.iter().map(|transform| format!("{transform:?}"));
    let steps = Vec::from_iter(transforms.chain(tests.tests.iter().map(test)));
    steps.join(", ")
}

fn keyword(keyword: &Keyword, is_negated: bool) -> String {
    let case = if keyword.fold { " nocase" } else { "" };
    format!("{}\"{}\"{case}", not(is_negated), keyword.text.escape_ascii())
}

fn not(is_negated: bool) -> &'static str {
    if is_negated { "!" } else { "" }
}
