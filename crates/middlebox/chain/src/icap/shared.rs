//! The ICAP header in which a request service leaves its findings for a response service.

use bb_address::Target;
use hyper::header::HeaderValue;

/// e2guardian's header, which Squid carries under `adaptation_masterx_shared_names`.
pub const SHARED_HEADER: &str = "X-ICAP-E2G";

/// The values that services have given in one exchange, each with its service's address. They come only
/// from the heads of ICAP replies, which no client or site writes.
#[derive(Default)]
pub struct SharedValues {
    values: Vec<(Target, HeaderValue)>,
    /// The address of the service that has answered the request itself, and so has given no value.
    pub blocked_by: Option<Target>,
}

impl SharedValues {
    pub fn record(&mut self, service: &Target, value: &HeaderValue) {
        self.values.push((service.clone(), value.clone()));
    }

    /// Whether `service` need not see the response: it is the block page of a service at the same address.
    pub fn is_excused(&self, service: &Target) -> bool {
        self.blocked_by.as_ref() == Some(service)
    }

    /// The header's line for `service`, or nothing. It has the latest value from that address, so that two
    /// filters in one chain each get their own, or else the latest from any.
    pub fn line_for(&self, service: &Target) -> Vec<u8> {
        let own = self.values.iter().rfind(|(address, _)| address == service);
        own.or(self.values.last()).map_or_else(Vec::new, |(_, value)| {
            [SHARED_HEADER.as_bytes(), b": ", value.as_bytes(), b"\r\n"].concat()
        })
    }
}
