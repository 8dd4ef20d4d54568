//! What differs when an evaluator runs on an endpoint.

use std::sync::Arc;

use crate::Overrides;

/// Makes an evaluator leave hosts' bits to a middlebox. It takes each test of such a bit to hold, and
/// gives an alert for each match that changes one, so that the middlebox hears of it.
#[derive(Clone)]
pub struct Endpoint {
    /// The middlebox's changes to the rules' actions.
    pub overrides: Overrides,
    /// Runs the patterns and scripts.
    pub scheduler: Arc<dyn Scheduler>,
}

/// Runs the tests of one connection that can take long, so that they stall no other connection.
pub trait Scheduler: Send + Sync {
    /// Calls `test` once. It `is_large` if it has a script, or much text to search.
    fn run(&self, is_large: bool, test: &mut dyn FnMut());
}
