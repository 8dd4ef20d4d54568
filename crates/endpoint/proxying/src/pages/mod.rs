//! The pages that the proxy shows its own user, at its own address.

mod asks;
mod evidence;
mod frame;
mod lists;
mod overview;
mod search;

pub use evidence::evidence;
pub use lists::{reports, rules};
pub use overview::overview;
