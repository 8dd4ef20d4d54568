//! The one rule evaluator, and the alert log.
//!
//! ```text
//! plaintext ──► Plaintext ───┐
//!                            ├─► keyword occurrences ─► Evaluator ─► findings ─► Eve
//! entry hits ─► HitMatcher ──┘
//! ```
//!
//! The evaluator never sees text, so a rule means the same whichever matcher feeds it.

mod chain;
mod evaluator;
mod eve;
mod field_state;
mod finding;
mod hit_matcher;
pub mod limits;
mod plaintext;
mod program;
mod text_matcher;

pub use evaluator::Evaluator;
pub use eve::Eve;
pub use finding::{Enforcement, Finding, Flow, Gap};
pub use hit_matcher::{HitIndex, HitMatcher};
pub use plaintext::Plaintext;
pub use program::{Occurrence, Program};
pub use text_matcher::TextIndex;
