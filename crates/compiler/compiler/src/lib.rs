//! Reads Snort and Suricata rules and lists, and compiles them into a signed bundle.
//!
//! [`RuleSet`] loads files into [rules](bb_rule::Rule). [`compile`] fits those to a profile, where
//! each ends up exact, weakened (how) or unsupported (why), and signs the [bundle](bb_ruleset::Bundle).

mod adapt;
mod bad_line;
mod categories;
mod classes;
mod compile;
mod config;
mod disclosure;
mod files;
mod header;
mod keywords;
pub mod limits;
mod lists;
mod load;
mod rarity;
mod selection;
mod snort;
mod sources;
mod upgrade;
mod yaml;

pub use bad_line::BadLine;
pub use bb_harmless::Model;
pub use categories::Purpose;
pub use compile::{CompileError, Fitting, Settings, compile, fit, lane_sizes};
pub use disclosure::{Disclosure, Mismatch};
pub use header::Variables;
pub use load::{Inputs, RuleSet};
pub use selection::Effect;
pub use upgrade::{Change, UpgradeError, Upgraded, upgrade};
