//! The signed [`Bundle`] of rules that a middlebox runs. `bb-compiler` makes one.
//!
//! A bundle has a public manifest, which endpoints see, and a [`Secret`] part: the rules, and how
//! each is found in traffic that stays encrypted.

mod bundle;
mod choices;
mod domain_lists;
mod kind_note;
mod screening;

pub use bundle::{
    Bundle, BundleError, Cover, MAX_BUNDLE_LEN, Secret, is_earlier, save_over_own_kind,
};
pub use choices::{Choices, Grid, LanePurpose, Pick, Picks};
pub use kind_note::{KindNote, KindNotes};
pub use screening::{
    Anchor, AskPlan, PriceCause, PriceSetter, ScanGroup, Screening, Source, location_of,
};
