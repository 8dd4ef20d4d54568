//! BlindBox endpoints for programs that know nothing of it: [`Proxy`] for clients, and [`Front`]
//! for servers.

mod caller;
mod check_in;
mod cuttable;
mod error_pages;
mod evidence;
mod failover;
mod front;
mod origin;
mod pages;
mod portal;
mod proxy;
mod routing;
mod status;
mod transparency;
mod tunnel;

use std::time::Duration;

pub use bb_web::{Authority, Identity, SetupError, Sites, client_config, tls};
pub use evidence::{EvidenceRecord, EvidenceStore};
pub use front::{Backend, Front};
pub use portal::Portal;
pub use proxy::{AllowedUsers, Proxy};
pub use routing::{Location, Routing};
pub use status::{Preparing, Rules, Status};
pub use transparency::TransparencyLog;

/// The time that a local program has for each handshake, and a backend has to answer.
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(30);
