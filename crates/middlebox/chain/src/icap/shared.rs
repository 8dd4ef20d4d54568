//! The ICAP header in which a request service leaves its findings for a response service.

use bb_address::Target;
use hyper::header::HeaderValue;

/// e2guardian's header, which Squid carries under `adaptation_masterx_shared_names`.
pub const SHARED_HEADER: &str = "X-ICAP-E2G";

/// The values that services have given in one exchange, each with its service's address. They come only
/// from the heads of ICAP replies, which no client or site writes.
#[derive(Default)]
pub struct SharedValues(Vec<(Target, HeaderValue)>);

impl SharedValues {
    pub fn record(&mut self, service: &Target, value: &HeaderValue) {
        self.0.push((service.clone(), value.clone()));
    }

    /// The header's line for `service`, or nothing. It has the latest value from that address, so that two
    /// filters in one chain each get their own, or else the latest from any.
    pub fn line_for(&self, service: &Target) -> Vec<u8> {
        let own = self.0.iter().rfind(|(address, _)| address == service);
        own.or(self.0.last()).map_or_else(Vec::new, |(_, value)| {
            [SHARED_HEADER.as_bytes(), b": ", value.as_bytes(), b"\r\n"].concat()
        })
    }
}
