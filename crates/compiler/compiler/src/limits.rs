//! Bounds on rule files.

/// Bytes in one rule file, list or unpacked archive. Five million names take up to 400 MB as a zone.
pub const MAX_FILE_LEN: u64 = 1 << 30;

/// Secret keywords under the `screened` profile. This many take about 80 MB to prepare.
pub const MAX_SECRET_KEYWORDS: usize = 50_000;

/// Contents in a rule.
pub const MAX_CONTENTS: usize = 128;

/// The size of an `offset`, `depth`, `distance` or `within`. Suricata has the same bound.
pub const MAX_POSITION: i64 = 1 << 20;

/// Elements in an address or port list, once its variables are expanded.
pub const MAX_LIST_ELEMENTS: usize = 65536;

/// Levels of lists and variables inside one another.
pub const MAX_NESTING: usize = 16;

/// Levels of folders below one that is named. UT1's lists lie two down.
pub const MAX_FOLDER_DEPTH: usize = 3;

/// Bytes in a script.
pub const MAX_SCRIPT_LEN: u64 = 1 << 20;

/// Files that one configuration file includes, directly or not.
pub const MAX_INCLUDES: usize = 64;
