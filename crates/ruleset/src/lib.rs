//! Reads Snort and Suricata rules and keyword lists, and compiles them into a signed bundle.
//!
//! [`RuleSet`] loads files into [`Rule`]s. [`compile`] fits those to the `classic` profile, where
//! each ends up exact, weakened (how) or unsupported (why), and signs the [`Bundle`].

mod bundle;
mod classic;
mod keywords;
pub mod limits;
mod load;
mod net;
mod passage;
mod rule;
mod snort;
mod state;

pub use bundle::{Bundle, BundleError, Cover, Secret};
pub use classic::{CompileError, Settings, compile, lane_sizes};
pub use load::{BadLine, RuleSet};
pub use net::{Header, Variables};
pub use passage::{
    Absence, Bounds, Comparison, Jump, Operator, Passage, Read, Test, Transform, Value,
};
pub use rule::{Action, Content, Keyword, Place, Rule, Unsupported, Variant};
pub use state::{BitOperation, BitUse, Rate, RateKind, Track};
