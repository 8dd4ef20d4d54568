//! Notes how rare each content is, so that the evaluator can search for a rule's rarest one without
//! the model of harmless traffic.

use std::collections::HashMap;

use bb_harmless::Model;
use bb_manifest::Buffer;
use bb_rule::Rule;

/// Only so many bytes of a content are rated. Few longer texts are common, and rating takes time.
const MAX_RATED: usize = 32;

/// The rarities that have been estimated. Rules share many contents.
#[derive(Default)]
pub struct Rarities(HashMap<(Buffer, Vec<u8>), i8>);

impl Rarities {
    /// Gives each positive content of `rule` its rarity under the built-in model.
    pub fn rate(&mut self, rule: &mut Rule) {
        let contents = rule.variants.iter_mut().flat_map(|variant| &mut variant.contents);
        for content in contents.filter(|content| !content.negated) {
            let text = &content.keyword.text;
            let end = text[text.len().saturating_sub(MAX_RATED)..].to_ascii_lowercase();
            let rarity = self.0.entry((content.buffer, end)).or_insert_with_key(|(buffer, end)| {
                Model::default().rarity(*buffer, end).round() as i8
            });
            content.rarity = Some(*rarity);
        }
    }
}
