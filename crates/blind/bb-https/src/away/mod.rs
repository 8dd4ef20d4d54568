//! A client that cannot reach its middlebox. Its connections then go through a relay in its own process,
//! whose judge applies the actions that the middlebox last gave it, and keeps the matches for its return.

mod journal;
mod judge;

pub use journal::{Instructions, Journal};
pub use judge::AwayJudge;
