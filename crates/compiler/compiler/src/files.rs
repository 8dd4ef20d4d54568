//! Decides which field a rule's `file.data` reads.

use bb_manifest::{Buffer, Direction};
use bb_rule::{Absence, Bounds, Rule, SetOperation, Test, Traffic, Transform, Variant, Weakness};

const WHOLE_UPLOAD: &str = "it also reads an upload's body or raw stream, so `file.data` is the whole body and not each file";
const PARTLY_HASHED: &str =
    "a file has its true hash only if it ends within its depth, and within 1 MiB";
const PARTLY_MEASURED: &str = "a file is measured only to its depth";

/// Makes a rule read the body in place of a file: always in a download, which is one file, and in an upload
/// if it must. A file is judged at its own end, when the rest of its message has yet to come.
pub fn place(rule: &mut Rule) {
    let mut is_weakened = false;
    let mut limits = Vec::new();
    for variant in &mut rule.variants {
        limits.extend(limit_of(variant));
        let of_file = || variant.buffer_tests.iter().filter(|tests| tests.buffer == Buffer::File);
        let allows_absence = of_file().any(|tests| tests.absence != Absence::Fails);
        // An empty body is no file, so no negation holds for it.
        if !allows_absence
            && variant.buffers().any(|buffer| buffer == Buffer::File)
            && variant.contents.iter().all(|own| own.buffer != Buffer::File || own.negated)
        {
            variant.sizes.push((Buffer::File, Bounds { range: (1, u64::MAX), negated: false }));
        }
        let is_mixed = variant.buffers().any(Buffer::is_of_file)
            && variant.buffers().any(|buffer| buffer.is_streamed() && buffer != Buffer::File);
        if is_mixed || allows_absence || variant.direction == Direction::ToClient {
            variant.replace_buffer(Buffer::File, Buffer::Body);
            is_weakened |= is_mixed && variant.direction == Direction::ToServer;
        }
    }
    limits.dedup();
    rule.weakened.extend(limits);
    if is_weakened {
        rule.weaken(Direction::ToServer, Weakness::everywhere(WHOLE_UPLOAD));
    }
}

/// What a variant misses of a file that is longer than rules read.
fn limit_of(variant: &Variant) -> Option<Weakness> {
    let mut of_file = variant.buffer_tests.iter().filter(|tests| tests.buffer == Buffer::File);
    if let Some(hashed) = of_file.find(|tests| tests.transforms.iter().any(Transform::is_hash)) {
        let is_negated = |test: &Test| matches!(test, Test::Dataset(set) if set.operation == SetOperation::IsNotSet);
        let still_blocks = !hashed.tests.iter().any(is_negated);
        return Some(Weakness { still_blocks, ..Weakness::missing(Traffic::All, PARTLY_HASHED) });
    }
    let is_large = |bound: u64| (1 << 20..u64::MAX).contains(&bound);
    let mut sizes = variant.sizes.iter().filter(|(buffer, _)| *buffer == Buffer::File);
    let (_, bounds) = sizes.find(|(_, own)| is_large(own.range.0) || is_large(own.range.1))?;
    Some(Weakness {
        still_blocks: !bounds.contains(1),
        ..Weakness::missing(Traffic::All, PARTLY_MEASURED)
    })
}
