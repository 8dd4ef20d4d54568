//! Reads and writes BlindBox's files: versioned formats, private atomic writes, and text as
//! people save it.

mod access;
mod disk;
mod event_log;
mod format;
pub mod frames;
#[cfg_attr(unix, path = "platform/unix.rs")]
#[cfg_attr(windows, path = "platform/windows.rs")]
mod platform;
mod text;
pub mod words;

pub use access::Access;
pub use disk::{FileError, append, create, create_private_dir, read, replace};
pub use event_log::EventLog;
pub use format::{Format, FormatError};
pub use text::{TextError, decode_text, holds_secret, read_text};
