//! The one rule evaluator, and the alert log.
//!
//! ```text
//! plaintext ───────► Plaintext ─┐
//!                               ├─► keyword occurrences ─► Evaluator ─► findings ─► Eve
//! hits and answers ► Blind ─────┘
//! ```
//!
//! Contents are decided from occurrences alone, so they mean the same whichever side feeds them.
//! Tests that need a field's text, such as `pcre`, run only where the text is given. [`Blind`]
//! has a [`Plaintext`] of its own for the TLS handshake, and under `classic` another once there is
//! probable cause.

mod blind;
mod chain;
mod course;
mod deployed;
mod evaluator;
mod eve;
mod exemptions;
mod facts;
mod field_state;
mod finding;
pub mod fingerprint;
mod handshake;
mod involvement;
mod limit;
pub mod limits;
mod memory;
mod overrides;
mod passage;
mod plaintext;
mod program;
mod screened;
mod side;
mod text_matcher;
mod unenforced;
mod view;

pub use aho_corasick::BuildError as IndexError;
pub use bb_fields::StreamPart;
pub use blind::{Blind, Decrypted, Findings, Judgement};
pub use deployed::{Deployed, OnText};
use evaluator::Evaluator;
pub use eve::Eve;
pub use finding::{Enforcement, Finding, Flow, Gap};
pub use handshake::{Certificate, listed};
pub use involvement::Involvement;
pub use limit::Limit;
pub use memory::{Memory, Remembered, SharedMemory};
pub use overrides::{Override, Overrides};
pub use plaintext::Plaintext;
use program::{Occurrence, Program};
use text_matcher::TextIndex;
pub use unenforced::UnenforcedDrops;
