//! How BlindBox represents a rule, whatever file it came from.
//!
//! A [`Rule`] matches if any of its [`Variant`]s does. A variant has [`Content`]s, which need only the
//! positions of keywords, and [`BufferTests`], which need a buffer's text. `bb-compiler` makes rules
//! from files, and `bb-engine` evaluates them.

mod buffer_tests;
mod condition;
mod dataset;
mod domains;
mod exceptions;
mod hashed_set;
mod header;
mod id;
mod keyword;
mod list;
mod networks;
mod rule;
mod state;
mod urls;
mod weakness;

pub use buffer_tests::{
    Absence, Base64Mode, Bounds, BufferTests, Comparison, Jump, Listing, Operator, Read, Test,
    Transform, Value,
};
pub use condition::{
    Application, Condition, Packet, PacketTest, Party, Phase, Sender, TLS_ODDITIES,
};
pub use dataset::{Dataset, SetOperation};
pub use domains::Domains;
pub use exceptions::Exceptions;
pub use hashed_set::{HashedSet, SetBuilder};
pub use header::{AtHome, Header, HomeNet, Ports, Set};
pub use id::{CATEGORIES_GID, RuleId};
pub use keyword::Keyword;
pub use list::{List, starts_with_action};
pub use networks::{Networks, parse_networks};
pub use rule::{
    Action, Content, KEYWORDS_GID, Place, Protocol, Rule, Script, Stage, Unsupported, Variant,
    Versions, depth_for,
};
pub use state::{BitOperation, BitUse, Rate, RateKind, Track};
pub use urls::Urls;
pub use weakness::{Traffic, Weakness};
