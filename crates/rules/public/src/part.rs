//! The public part of a bundle: its public rules, in postcard's format, compressed with zstd.
//!
//! A report names a rule by its index in the part.

use std::io::Read;

use bb_manifest::{Manifest, PartId, Privacy};
use bb_rule::{BufferTests, Place, Rule, Test, Variant};

use crate::limits;

/// Higher levels take several times as long, and save a few percent.
const LEVEL: i32 = 15;

/// Why an endpoint refuses a public part.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[allow(missing_docs, reason = "each message documents its variant")]
pub enum PartError {
    #[error("the public rules are not those that the signed manifest names")]
    NotSigned,
    #[error("the public rules cannot be decoded")]
    Malformed,
    #[error(
        "the public rules have patterns or scripts, which the manifest's privacy level forbids"
    )]
    OverPrivacy,
}

/// Whether a public rule needs the level `probable-cause` for `variant`, as that has more than
/// contents, places and lengths.
pub fn needs_probable_cause(rule: &Rule, variant: &Variant) -> bool {
    let is_plain = |test: &Test| {
        matches!(
            test,
            Test::Content { .. }
                | Test::DataAt { .. }
                | Test::Size(_)
                | Test::Listed(_)
                | Test::Dataset(_)
        )
    };
    let are_plain =
        |tests: &BufferTests| tests.transforms.is_empty() && tests.tests.iter().all(is_plain);
    rule.script.is_some() || !variant.buffer_tests.iter().all(are_plain)
}

/// The lowest level at which endpoints run `rules` as public rules.
pub fn privacy_of<'a>(rules: impl IntoIterator<Item = &'a Rule>) -> Privacy {
    let needs_cause =
        |rule: &Rule| rule.variants.iter().any(|variant| needs_probable_cause(rule, variant));
    if rules.into_iter().any(needs_cause) { Privacy::ProbableCause } else { Privacy::ExactMatch }
}

/// A rule as endpoints get it. It has no name of the operator's files, and nothing that only the
/// middlebox uses.
pub fn published(rule: &Rule) -> Rule {
    Rule {
        place: Place { file: String::new(), line: 0 },
        metadata: Vec::new(),
        rates: Vec::new(),
        suppressed: Vec::new(),
        ..rule.clone()
    }
}

/// Makes the part that holds `rules`.
pub fn pack<'a>(rules: impl IntoIterator<Item = &'a Rule>) -> Vec<u8> {
    let rules = Vec::from_iter(rules.into_iter().map(published));
    let bytes = postcard::to_stdvec(&rules).expect("a Vec takes any length");
    zstd::bulk::compress(&bytes, LEVEL).expect("a Vec takes any length")
}

/// The rules in `bytes`, if those are the public part of `manifest`. Nothing is decoded until the
/// hash is right.
pub fn unpack(bytes: &[u8], manifest: &Manifest) -> Result<Vec<Rule>, PartError> {
    if manifest.public_part != Some(PartId::of(bytes)) {
        return Err(PartError::NotSigned);
    }
    let mut unpacked = Vec::new();
    zstd::Decoder::with_buffer(bytes)
        .and_then(|part| part.take(limits::MAX_UNPACKED_LEN as u64).read_to_end(&mut unpacked))
        .map_err(|_| PartError::Malformed)?;
    let rules: Vec<Rule> = postcard::from_bytes(&unpacked).map_err(|_| PartError::Malformed)?;
    if rules.iter().flat_map(|rule| &rule.variants).any(|variant| variant.lead.is_some()) {
        return Err(PartError::Malformed);
    }
    if privacy_of(&rules) > manifest.privacy {
        return Err(PartError::OverPrivacy);
    }
    Ok(rules)
}
