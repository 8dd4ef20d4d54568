//! How BlindBox represents a rule, whatever file it came from.
//!
//! A [`Rule`] matches if any of its [`Variant`]s does. A variant has [`Content`]s, which need only the
//! positions of keywords, and [`BufferTests`], which need a buffer's text. `bb-compiler` makes rules
//! from files, and `bb-engine` evaluates them.

mod buffer_tests;
mod condition;
mod domains;
mod exceptions;
mod header;
mod id;
mod keyword;
mod list;
mod list_line;
mod rule;
mod state;
mod urls;
mod weakness;

pub use buffer_tests::{
    Absence, Bounds, BufferTests, Comparison, Jump, Listing, Operator, Read, Test, Transform, Value,
};
pub use condition::{Condition, Packet, PacketTest, Sender};
pub use domains::{DomainHashes, Domains, DomainsBuilder};
pub use exceptions::Exceptions;
pub use header::{AtHome, Header, HomeNet, Ports, Set};
pub use id::{CATEGORIES_GID, RuleId};
pub use keyword::Keyword;
pub use list::List;
pub use rule::{
    Action, Content, KEYWORDS_GID, Place, Protocol, Rule, Script, Stage, Unsupported, Variant,
    Versions, depth_for,
};
pub use state::{BitOperation, BitUse, Rate, RateKind, Track};
pub use urls::Urls;
pub use weakness::{Traffic, Weakness};
