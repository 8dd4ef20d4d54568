use std::sync::Arc;

use bb_web::{Authority, Sites};

/// The certificate authority that split TLS shows to clients, and its TLS client for sites.
pub struct Splitter {
    pub(crate) authority: Authority,
    pub(crate) sites: Arc<Sites>,
}

impl Splitter {
    /// A splitter whose clients must trust `authority`, and whose sites must pass the checks of `sites`.
    pub fn new(authority: Authority, sites: impl Into<Sites>) -> Self {
        Self { authority, sites: Arc::new(sites.into()) }
    }
}
