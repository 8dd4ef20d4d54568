//! The changes that rules have made to datasets. They last until the process ends.

use std::collections::HashMap;

use bb_rule::{Dataset, HashedSet, SetOperation};
use parking_lot::Mutex;

use crate::limits;

/// For each changed member of each set, whether it is now in the set.
#[derive(Default)]
pub struct Datasets(Mutex<HashMap<(String, [u8; 8]), bool>>);

impl Datasets {
    /// Whether a use of `set` holds for `text`. It changes nothing.
    pub fn allow(&self, set: &Dataset, text: &[u8]) -> bool {
        let mut changed = None;
        if set.changes {
            let changes = self.0.lock();
            changed = changes.get(&key(set, text)).copied();
            if set.is_change() && changed.is_none() && changes.len() >= limits::MAX_REMEMBERED {
                return false;
            }
        }
        changed.unwrap_or_else(|| set.members.contains(text))
            == matches!(set.operation, SetOperation::IsSet | SetOperation::Unset)
    }

    /// Makes the change, if this use of `set` is one.
    pub fn change(&self, set: &Dataset, text: &[u8]) {
        if set.is_change() {
            self.0.lock().insert(key(set, text), set.operation == SetOperation::Set);
        }
    }
}

fn key(set: &Dataset, text: &[u8]) -> (String, [u8; 8]) {
    (set.name.clone(), HashedSet::hash(text))
}
