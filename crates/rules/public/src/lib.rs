//! Public rules. Endpoints run them on their own plaintext, and report the matches to the middlebox.
//!
//! ```text
//! rule generator ─► part ─► PublicRules ─► Reporter ─► Report ─► Tally ─► findings
//!                           └────── on an endpoint ──────┘       on the middlebox
//! ```
//!
//! The middlebox gets neither text nor tags for these rules. It keeps the policy, the thresholds, the
//! bits of hosts and the log.

mod absence;
mod bits;
mod budget;
mod describe;
mod hosts;
mod index;
pub mod limits;
pub mod part;
mod report;
mod reporter;
mod rules;
mod tally;

pub use absence::{Absence, AwayMatch, AwayRules};
pub use bb_engine::{FlowLogContext, Gap, Scheduler};
pub use bits::MiddleboxBits;
pub use hosts::HostWatch;
pub use index::ReportIndex;
pub use report::{Position, Report, ReportTerms, Subject};
pub use reporter::{Evidence, Reporter};
pub use rules::{PublicRule, PublicRules, runs_on_clients_handshake};
pub use tally::Tally;
