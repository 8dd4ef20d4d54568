//! Stores each list of domains once, however many of a bundle's rules test it.

use std::collections::BTreeMap;

use bb_rule::{Domains, HashedSet, Listing, Rule, Test};

/// The hashes of each list that `rules` test.
pub fn detach(rules: &[Rule]) -> Vec<HashedSet> {
    let lists = rules.iter().filter_map(Rule::domains);
    BTreeMap::from_iter(lists.map(|list| (list.id(), list.hashes().clone())))
        .into_values()
        .collect()
}

/// Gives each rule its list again. `None` if one is missing, or has been changed.
pub fn attach<'a>(rules: impl Iterator<Item = &'a mut Rule>, stored: &[HashedSet]) -> Option<()> {
    let lists = stored.iter().cloned().map(Domains::from);
    let lists = BTreeMap::from_iter(lists.map(|list| (list.id(), list)));
    let buffer_tests =
        rules.flat_map(|rule| &mut rule.variants).flat_map(|own| &mut own.buffer_tests);
    for test in buffer_tests.flat_map(|tests| &mut tests.tests) {
        if let Test::Listed(Listing::Domains(list)) = test {
            *list = lists.get(&list.id())?.clone();
        }
    }
    Some(())
}
