//! Reads and writes BlindBox's files: versioned formats, private atomic writes, and text as
//! people save it.

mod disk;
mod format;
mod text;

pub use disk::{Access, FileError, create, create_private_dir, read, replace};
pub use format::{Format, FormatError};
pub use text::{decode_text, read_text};
