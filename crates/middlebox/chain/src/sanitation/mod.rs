//! What must change in a message so that functions can work on it, and leave no trace (section III-B
//! of Cunha and others).

pub mod coding;
pub mod headers;
pub mod integrity;
