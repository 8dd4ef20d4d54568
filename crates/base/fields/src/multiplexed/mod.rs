//! What HTTP/2 and HTTP/3 have in common.

mod block;
pub mod compression;
mod messages;

pub use block::Lines;
pub use messages::Messages;
