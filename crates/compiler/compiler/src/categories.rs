//! Chooses which of the lists in folders and archives are read.

use std::collections::BTreeSet;
use std::path::Path;

use bb_files::words::unknown;
use bb_manifest::Category;

use crate::lists::category_of;
use crate::sources::Source;

/// What lists are loaded for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Purpose {
    /// To block what they list.
    #[default]
    Block,
    /// To allow what they list.
    Allow,
}

/// Picks lists by their category, and by UT1's `usage` file beside them.
pub struct Picker<'a> {
    purpose: Purpose,
    /// Empty if all are wanted.
    wanted: &'a [Category],
    seen: BTreeSet<Category>,
}

impl<'a> Picker<'a> {
    pub fn new(purpose: Purpose, wanted: &'a [Category]) -> Self {
        Self { purpose, wanted, seen: BTreeSet::new() }
    }

    /// The category of the list at `path`, and why it is not to be read, if it is not.
    pub fn pick(&mut self, source: &Source, path: &Path) -> (Category, Option<&'static str>) {
        let category = category_of(path, source.is_tree);
        self.seen.insert(category);
        let usage = source.usage_of(path).unwrap_or_default().to_lowercase();
        let says = |word| usage.lines().any(|line| line.trim() == word);
        let is_picked = self.wanted.contains(&category);
        let refusal = match (self.purpose, says("black"), says("white")) {
            _ if source.is_tree && !self.wanted.is_empty() && !is_picked => {
                Some("--categories does not name them")
            }
            (Purpose::Block, false, true) => {
                Some("they are allow lists, by their usage file, and never block")
            }
            (Purpose::Block, true, true) if source.is_tree && !is_picked => Some(
                "they are for blocking or allowing, by their usage file; to block one, name it with --categories",
            ),
            (Purpose::Allow, true, _) if source.is_tree => {
                Some("they are for blocking, by their usage file")
            }
            _ => None,
        };
        (category, refusal)
    }

    /// Fails if a wanted category is not among the lists.
    pub fn finish(self) -> Result<(), String> {
        let known = Vec::from_iter(self.seen.iter().map(Category::as_str));
        match self.wanted.iter().find(|wanted| !self.seen.contains(wanted)) {
            Some(missing) if known.is_empty() => {
                Err(format!("there is no list at all, so none for {missing}"))
            }
            Some(missing) => Err(unknown("category", missing.as_str(), &known)),
            None => Ok(()),
        }
    }
}
