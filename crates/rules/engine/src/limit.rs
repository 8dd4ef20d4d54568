//! The limits that can leave a rule undecided, as the log names them.

use std::fmt;

use bb_script::ScriptLimit;
use serde::{Deserialize, Serialize};

use crate::limits;

/// Why a rule could not be decided on traffic that is well formed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Limit {
    /// A head has too many bytes or lines.
    Head,
    /// A body decompresses to too much.
    Expansion,
    /// Keywords occur too often. See [`limits::MAX_OCCURRENCES`].
    Occurrences,
    /// A rule needs too much text. See [`limits::MAX_TEXT`] and [`limits::MAX_HELD_TEXT`].
    Text,
    /// A rule searches too many bytes. See [`limits::MAX_SEARCHED`].
    Search,
    /// An unfinished message is searched too often. See [`limits::MAX_SEARCHED_EARLY`].
    EarlySearch,
    /// A `pcre` is over [`limits::MAX_REGEX_BACKTRACKS`] or [`limits::MAX_REGEX_SCANNED`].
    Backtracking,
    /// A regular expression is too large to compile.
    RegexSize,
    /// A script went over one of its limits.
    Script(ScriptLimit),
    /// The ciphertext is no longer kept. See [`limits::MAX_RETAINED`].
    Ciphertext,
    /// A batch has no room for more asks.
    AskWeight,
    /// The endpoint refused an ask. It does not say which of its budgets is spent.
    EndpointBudget,
    /// Rules go over too many occurrences. See [`limits::MAX_VISITED`].
    Visits,
    /// The connection ended before an ask could be made.
    ConnectionEnded,
    /// The rule's bit was set after the asks about its batch, so its text was not asked for.
    LateBit,
}

impl Limit {
    /// The limit's name in the log and in the list of limits.
    pub fn name(self) -> &'static str {
        match self {
            Self::Head => "head",
            Self::Expansion => "expansion",
            Self::Occurrences => "occurrences",
            Self::Text => "text",
            Self::Search => "search",
            Self::EarlySearch => "early_search",
            Self::Backtracking => "backtracking",
            Self::RegexSize => "regex_size",
            Self::Script(ScriptLimit::Instructions) => "script_instructions",
            Self::Script(ScriptLimit::Time) => "script_time",
            Self::Script(ScriptLimit::Memory) => "script_memory",
            Self::Script(ScriptLimit::Backtracking) => "script_backtracking",
            Self::Ciphertext => "ciphertext",
            Self::AskWeight => "ask_weight",
            Self::EndpointBudget => "endpoint_budget",
            Self::Visits => "visits",
            Self::ConnectionEnded => "connection_ended",
            Self::LateBit => "late_bit",
        }
    }
}

/// The cause in a sentence, with the size of the limit.
impl fmt::Display for Limit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        use bb_fields::limits as fields;
        match self {
            Self::Head => write!(
                f,
                "a head has over {} KiB or {} lines",
                fields::MAX_HEAD_LEN >> 10,
                fields::MAX_HEADERS
            ),
            Self::Expansion => write!(
                f,
                "a body decompresses to over {} MiB at over {} to 1, or needs too large a window",
                fields::FREE_EXPANSION >> 20,
                fields::MAX_EXPANSION_RATIO
            ),
            Self::Occurrences => {
                write!(f, "the rules' keywords occur over {} times", limits::MAX_OCCURRENCES)
            }
            Self::Text => write!(
                f,
                "the rule needs the text of a buffer of over {} MiB, or the open messages have over {} MiB",
                limits::MAX_TEXT >> 20,
                limits::MAX_HELD_TEXT >> 20
            ),
            Self::Search => {
                write!(f, "the rule's tests search over {} MiB", limits::MAX_SEARCHED >> 20)
            }
            Self::EarlySearch => write!(
                f,
                "`drop` rules search over {} MiB in an unfinished message",
                limits::MAX_SEARCHED_EARLY >> 20
            ),
            Self::Backtracking => write!(
                f,
                "a `pcre` backtracks too much: the limit is {} steps, or fewer with a look-around",
                limits::MAX_REGEX_BACKTRACKS
            ),
            Self::RegexSize => f.write_str("a `pcre` is too large to compile"),
            Self::Script(limit) => limit.fmt(f),
            Self::Ciphertext => write!(
                f,
                "the ciphertext is no longer kept: the limit is {} MiB for a connection, or less under load",
                limits::MAX_RETAINED >> 20
            ),
            Self::AskWeight => f.write_str("one batch needs more asks than the manifest allows"),
            Self::EndpointBudget => f.write_str(
                "the endpoint refused an ask: it no longer has the text, or its budget for scans and openings is spent",
            ),
            Self::Visits => write!(
                f,
                "a message's rules go over more than {} occurrences",
                limits::MAX_VISITED
            ),
            Self::ConnectionEnded => {
                f.write_str("the connection ended before the endpoint could be asked")
            }
            Self::LateBit => f.write_str("the rule's bit was set too late to ask for its text"),
        }
    }
}
