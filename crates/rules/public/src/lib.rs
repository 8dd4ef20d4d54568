//! Public rules, which run on the endpoints.

mod bits;
pub mod limits;
pub mod part;

pub use bits::MiddleboxBits;
