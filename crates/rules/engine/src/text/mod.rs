//! Decides contents from a field's text, without looking for most of them.
//!
//! One pass of a [prefilter](prefilter) over each piece finds the rare keywords. A clause is watched
//! only once its *anchor*, its rarest content, has occurred. Its other contents are then looked up
//! in the field's [`History`].

mod copies;
mod history;
mod index;
mod prefilter;
#[cfg(test)]
mod tests;

pub use copies::RawHits;
pub use history::{History, Indexes};
pub use index::{FieldIndex, TextIndex};
