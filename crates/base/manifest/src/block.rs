//! What a user is told of a block.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::Category;

/// The middlebox's block of a connection. It names no rule, as endpoints must not learn the rules.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Block {
    /// Why the connection was blocked.
    pub cause: BlockCause,
    /// The connection's `flow_id` in the operator's log.
    pub reference: u64,
    /// The category of the list that has the site or the URL, if a list is the cause.
    pub category: Option<Category>,
}

/// Why a connection was blocked.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum BlockCause {
    /// A `drop` rule matched.
    Rule,
    /// A message could not be judged, and a `drop` rule might have matched.
    Undecided,
    /// The middlebox's classifier blocks the destination.
    Policy,
}

/// What a network's operator tells its users on the block page. Any of the texts may be empty.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Operator {
    /// The name of the firm or the school.
    pub name: String,
    /// Whom to ask about a block.
    pub contact: String,
    /// The operator's own words about blocks.
    pub message: String,
}

impl Operator {
    /// The most characters in the name, and in the contact.
    pub const MAX_NAME_LEN: usize = 200;

    /// The most characters in the message.
    pub const MAX_MESSAGE_LEN: usize = 1000;

    /// Whether no text is over its limit.
    pub fn is_within_limits(&self) -> bool {
        let fits = |text: &str, most| text.chars().count() <= most;
        fits(&self.name, Self::MAX_NAME_LEN)
            && fits(&self.contact, Self::MAX_NAME_LEN)
            && fits(&self.message, Self::MAX_MESSAGE_LEN)
    }
}

impl Block {
    /// A block for the connection that the log calls `reference`.
    pub fn new(cause: BlockCause, reference: u64) -> Self {
        Self { cause, reference, category: None }
    }

    /// The block, with the category of the list that has caused it.
    pub fn with_category(self, category: Option<Category>) -> Self {
        Self { category, ..self }
    }
}

impl fmt::Display for Block {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the middlebox blocked the connection because ")?;
        match (self.category, self.cause) {
            (Some(category), _) => write!(f, "it is listed under {category}"),
            (_, BlockCause::Rule) => f.write_str("it matched one of the network's rules"),
            (_, BlockCause::Undecided) => f.write_str("it could not be inspected in full"),
            (_, BlockCause::Policy) => f.write_str("the network's policy forbids its destination"),
        }?;
        write!(f, " (reference {})", self.reference)
    }
}
