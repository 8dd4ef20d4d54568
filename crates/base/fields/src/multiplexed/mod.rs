//! What HTTP/2 and HTTP/3 have in common.

mod block;
mod messages;

pub use block::{Block, Lines};
pub use messages::Messages;
