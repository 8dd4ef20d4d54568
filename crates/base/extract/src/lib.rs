//! Takes the text out of what a client sends, in the [normal form](normalise) that rules match.
//!
//! A format is told by its content. Each one is a *layer*, which gives text or further values to open:
//! a JSON string may hold base64, of a zip, with a PDF in it. The input is hostile, so every layer works
//! within [`limits`], and what cannot be opened is named.

mod extractor;
pub mod limits;
pub mod multipart;
mod runs;
mod sniff;
mod spool;
mod text;

pub use extractor::{Extracted, extract, query_text};
pub use spool::{Spool, SpoolReader};
pub use text::{normalise, without_invisible};
