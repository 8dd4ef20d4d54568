//! BlindBox's wire format, its client, server and middlebox state machines, and their tokio
//! adapters.
//!
//! The machines have no sockets and no clock: each talks through a [`Port`], which carries
//! [`wire::Frame`]s, and is handed the time. A connection's set-up is written as an `async fn` so
//! that it reads in protocol order, but it waits only on its ports and needs no runtime. It ends in
//! an [`EndpointConnection`] for an endpoint and a [`Relay`] for the middlebox, which are driven by plain calls.
//!
//! With tokio, use [`Client::connect`], [`Server::accept`] and [`Middlebox::serve`] instead.

mod away;
mod budget;
mod device;
mod digest;
mod endpoint;
mod error;
mod escrow;
pub mod limits;
mod memory;
mod middlebox;
mod mode;
mod net;
mod port;
mod store;
pub mod wire;

pub use bb_decrypt::tls::TrafficKeys;
pub use bb_manifest::{Block, BlockCause};
pub use bb_public::{Evidence, PublicRule, PublicRules};
pub use budget::Budget;
pub use device::{Device, DeviceProof};
pub use endpoint::{
    AskKind, Asked, Client, Delivery, Details, EndpointConnection, Interruption, Progress,
    Readiness, Reported, RulesInForce, Server,
};
pub use error::{Error, Reason};
pub use middlebox::{
    BlockScope, Dialled, Generation, IdleState, Judge, Middlebox, Network, Relay, ReportJudge,
    TagJudge, Verdicts,
};
pub use mode::{INLINE_PORT, Mode};
pub use net::{DirectRules, Monitor, Stream};
pub use port::{LinkInfo, Port, Wire};
pub use store::{DirStore, MemoryStore, Preparations, Store, StoreKey};
pub use wire::{ALPN, Introduction, OLD_ALPN, Welcome};
