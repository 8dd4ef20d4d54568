//! Reads Snort and Suricata rules and lists, and compiles them into a signed bundle.
//!
//! [`RuleSet`] loads files into [`Rule`]s. [`compile`] fits those to a profile, where
//! each ends up exact, weakened (how) or unsupported (why), and signs the [`Bundle`].

mod adapt;
mod bundle;
mod classes;
mod compile;
mod condition;
mod config;
mod disclosure;
mod keywords;
mod lead;
pub mod limits;
mod lists;
mod load;
mod net;
mod passage;
mod rule;
mod selection;
mod snort;
mod sources;
mod state;
mod upgrade;
mod weakness;

pub use bb_harmless::Model;
pub use bundle::{Bundle, BundleError, Cover, Secret};
pub use compile::{Choices, CompileError, Fitting, Settings, compile, fit, lane_sizes};
pub use condition::{Condition, Packet, PacketTest, Sender};
pub use disclosure::{Disclosure, Mismatch};
pub use lead::{Anchor, Lead, Screening, Source, Sweep};
pub use lists::Listing;
pub use load::{BadLine, Inputs, RuleSet};
pub use net::{Header, HomeNet, Variables};
pub use passage::{
    Absence, Bounds, Comparison, Jump, Operator, Passage, Read, Test, Transform, Value,
};
pub use rule::{
    Action, Content, Keyword, Place, Protocol, Rule, Script, Stage, Unsupported, Variant, Versions,
};
pub use selection::{Effect, RuleId};
pub use state::{BitOperation, BitUse, Rate, RateKind, Track};
pub use upgrade::{Change, UpgradeError, Upgraded, upgrade};
pub use weakness::{Traffic, Weakness};
