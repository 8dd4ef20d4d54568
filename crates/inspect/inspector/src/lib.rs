//! The one inspector. It takes a connection's facts and bytes, returns verdicts, and logs events.
//!
//! It has no socket. The gateway, the packet path and the attested client all drive it this way:
//!
//! 1. Make a [`Connection`] under the [`LiveSettings`].
//! 2. Tell its protocol and its server's name from its [`FirstBytes`], and have the classifier make a
//!    [`Decision`].
//! 3. Give its bytes to an [`Inspection`], or its tags to the judge of [`Connection::blind_judge`].
//!
//! Any error is a verdict: nothing more of the connection may pass. [`Forwarded`] does these steps for a
//! connection whose packets are forwarded, and adds the streams that shared keys decrypt.
//!
//! A capture is not classified, and nothing in it can be blocked. So `scan` uses only the [`Rules`] and the
//! [`Streams`], and goes on after an error.

mod absence;
mod analysis;
mod blind_judge;
mod checks;
mod connection;
mod deadline;
mod decision;
mod error;
mod first_bytes;
mod forwarded;
mod inspection;
mod inspector;
mod live;
mod log;
mod metrics;
mod mirroring;
mod plan;
mod policy;
mod recorder;
mod reply;
mod rules;
mod settings;
mod streams;
mod tap;
mod uploads;

pub use connection::{Connection, Diversion};
pub use decision::Decision;
pub use error::{Error, UpstreamFailure};
pub use first_bytes::{FirstBytes, HandshakeReader, Head, SILENCE, Sniffed, Sniffer};
pub use forwarded::{Classified, Forwarded, NameProof};
pub use inspection::Inspection;
pub use inspector::{Inspector, Watcher, middlebox};
pub use live::LiveSettings;
pub use log::Logs;
pub use metrics::{DeviceSeries, Metrics};
pub use policy::{Allowed, Bypass, Policy};
pub use reply::Exchanges;
pub use rules::Rules;
pub use settings::Settings;
pub use streams::{StreamInspector, Streams};
pub use tap::{Mirror, Tap};
