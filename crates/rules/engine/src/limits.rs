//! Budgets for what a connection's sender controls.

/// Keyword occurrences held for one direction. Only those within a rule's reach are kept, so it takes
/// very repetitive text and a very wide `within` to get here. Past it the field is undecided.
pub const MAX_OCCURRENCES: usize = 1 << 20;

/// Bytes of a field's plaintext that are kept to look contents up in, besides those within a rule's
/// reach. Past it every rule is brought up to date, and the text is dropped. It is a little over the
/// default depth of a response, which thus never needs that.
pub const MAX_HISTORY: usize = 5 << 18;

/// Bytes of such plaintext for all of one direction's fields. From a quarter of this on they keep
/// little more than rules can reach, so it takes a very wide `within` in many open messages to get
/// here. Past it the field is undecided.
pub const MAX_HELD_HISTORY: usize = 64 << 20;

/// Bytes kept of a field for tests that need its text. A rule that doesn't match in these is
/// undecided if the field is longer.
pub const MAX_TEXT: usize = 1 << 20;

/// Bytes kept for tests that need text, across all of one direction's open messages.
pub const MAX_HELD_TEXT: usize = 16 << 20;

/// Bytes that `drop` rules search in one message before it is whole. Where a search cannot resume, each
/// batch starts it anew, so this takes a long body in small parts. Past it the rule is undecided.
pub const MAX_SEARCHED_EARLY: usize = 512 << 20;

/// Bytes searched for one rule in one field, as it backtracks. Past it the rule is undecided.
pub const MAX_SEARCHED: usize = 64 << 20;

/// What each test is charged against [`MAX_SEARCHED`], besides the bytes that it searches.
pub const TEST_COST: usize = 512;

/// Backtracking steps in one search for a regular expression. Each start that fails is one.
/// Past it the rule is undecided.
pub const MAX_REGEX_BACKTRACKS: usize = 4 * MAX_TEXT;

/// The cap on backtracking steps times text length, for a regular expression in which one step can
/// scan the rest of the text, such as `(?=.*x)`.
pub const MAX_REGEX_SCANNED: usize = 1 << 30;

/// Bytes of states for the automaton that rules out a regular expression. Past it they are cleared.
pub const MAX_DFA_CACHE: usize = 1 << 20;

/// How often one scan clears its states before it leaves the answer to the full matcher.
pub const MAX_DFA_CLEARS: usize = 8;

/// Caches of states that each automaton keeps between searches.
pub const MAX_IDLE_DFA_CACHES: usize = 8;

/// Scans of one direction's unfinished messages that keep their states. Others read their partial
/// match again with each batch.
pub const MAX_PAUSED_SCANS: usize = 32;

/// Hosts' bits, and counters of thresholds, that are remembered. Past it, expired ones are dropped,
/// and then those that expire first.
pub const MAX_REMEMBERED: usize = 1 << 18;

/// Ciphertext of one connection that is kept in case of probable cause. HTTP can only be decoded
/// from its start, so past this none is kept, and a suspicious message is undecided.
pub const MAX_RETAINED: usize = 8 << 20;

/// Field bytes that a connection's retained ciphertext may decode to, as it is all read at once.
pub const MAX_REREAD: usize = 64 << 20;

/// Ciphertext that is kept for one IPv4 address or IPv6 /64.
pub const MAX_RETAINED_PER_CLIENT: usize = 128 << 20;

/// Ciphertext that is kept for all connections together.
pub const MAX_RETAINED_IN_ALL: usize = 1 << 30;

/// Steps, listed items and found anchors of one direction that wait for answers. An honest endpoint stops
/// tagging before half as many steps wait.
pub const MAX_WAITING: usize = 1 << 19;

/// Hits of one direction whose places wait to be asked about. Past it their anchors are undecided. An honest
/// endpoint stops tagging first, unless a quarter of its windows hit.
pub const MAX_WAITING_HITS: usize = 1 << 21;

/// Places that wait to be confirmed, past which those of later batches are held back.
pub const MAX_OPEN_PLACES: usize = 1 << 15;

/// Field bytes for which the scans of a rule that only alerts are put off, while later batches wait.
pub const MAX_DEFERRED: u64 = 256 << 10;

/// Occurrences that the rules with an anchor in one message go over, in all. Each batch has them
/// start anew, so this takes very repetitive text in small parts. Past it those rules are undecided.
pub const MAX_VISITED: usize = 1 << 25;

/// Runs of the raw stream whose message is remembered. A match in an older run is traced to no message.
pub const MAX_RAW_OWNERS: usize = 1024;

/// Rules that are logged as unanswered at once, of those that block and of the others. One refused ask
/// can leave thousands undecided.
pub const MAX_UNANSWERED_LOGGED: usize = 8;

/// Messages of one connection that a `pass` rule has exempted from keywords and lists. Past it, the
/// oldest one that is not being read loses its exemption.
pub const MAX_EXEMPT_MESSAGES: usize = 4096;

/// An endpoint searches this much text of a direction without leaving its runtime's thread.
pub const SMALL_TEXT: usize = 128 * 1024;

/// Reported hosts of one connection that are remembered, so that one which both endpoints report is logged once.
pub const MAX_JUDGED_HOSTS: usize = 256;

/// The exchanges of a connection whose heads are kept to describe alerts.
pub const MAX_HEADS: usize = 256;

/// The bytes that are kept of such a head's target.
pub const MAX_KEPT_TARGET: usize = 2048;

/// The bytes that are kept of each of its other parts.
pub const MAX_KEPT_VALUE: usize = 256;

/// The bytes of a match that an excerpt has.
pub const MAX_EXCERPT_MATCH: usize = 120;

/// The bytes that an excerpt has before its match, and after it.
pub const EXCERPT_CONTEXT: usize = 40;

/// The matched parts of rules on both directions that one connection keeps. Past it the oldest exchange's
/// are forgotten.
pub const MAX_PARTS: usize = 4096;
