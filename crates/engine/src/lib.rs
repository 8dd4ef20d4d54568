//! The one rule evaluator, and the alert log.
//!
//! ```text
//! plaintext ──► Plaintext ─┐
//!                          ├─► keyword occurrences ─► Evaluator ─► findings ─► Eve
//! entry hits ─► Blind ─────┘
//! ```
//!
//! Contents are decided from occurrences alone, so they mean the same whichever side feeds them.
//! Tests that need a field's text, such as `pcre`, run only where the text is given.

mod blind;
mod chain;
mod evaluator;
mod eve;
mod field_state;
mod finding;
mod hit_matcher;
pub mod limits;
mod memory;
mod passage;
mod plaintext;
mod program;
mod side;
mod text_matcher;
mod transform;

pub use blind::Blind;
pub use evaluator::Evaluator;
pub use eve::Eve;
pub use finding::{Enforcement, Finding, Flow, Gap};
pub use hit_matcher::HitIndex;
pub use plaintext::Plaintext;
pub use program::{Occurrence, Program};
pub use text_matcher::TextIndex;
