//! Evaluates rules, on plaintext or on blind traffic, and formats their alerts.
//!
//! ```text
//! plaintext ───────► Plaintext ───────► the text of fields ──┐
//!                                                            ├─► Evaluator ─► findings
//! hits and answers ► bb-blind-engine ─► keyword occurrences ─┘
//! ```
//!
//! Contents mean the same whether they are searched for in text or decided from occurrences.
//! Tests that need a field's text, such as `pcre`, run only where the text is given. To run rules on
//! plaintext, start at [`TextRules`].

mod buffer_tests;
mod chain;
mod datasets;
mod endpoint;
mod evaluator;
mod eve;
mod excerpt;
mod exemptions;
mod facts;
mod field_state;
mod finding;
pub mod fingerprint;
mod handshake;
mod heads;
mod involvement;
mod limit;
pub mod limits;
mod memory;
mod message_fields;
mod needle;
mod occurrences;
mod overrides;
mod plaintext;
mod program;
mod protocol_state;
mod side;
mod text;
mod text_rules;
mod view;

pub use bb_fields::StreamPart;
pub use buffer_tests::Sketch;
pub use chain::{Chain, Evidence, Run};
pub use endpoint::{Endpoint, Scheduler};
pub use evaluator::Evaluator;
pub use eve::FlowLogContext;
pub use excerpt::Excerpt;
pub use exemptions::PassPoint;
pub use field_state::FieldState;
pub use finding::{Enforcement, Finding, Flow, Gap};
pub use handshake::{Certificate, listed};
pub use heads::{Head, Heads};
pub use involvement::Involvement;
pub use limit::Limit;
pub use memory::{MatchContext, Memory, Remembered, SharedMemory};
pub use overrides::{Override, Overrides};
pub use plaintext::Plaintext;
pub use program::{Clause, Occurrence, Program};
pub use side::{Scope, Side};
pub use text_rules::TextRules;
pub use view::{Shown, View};
