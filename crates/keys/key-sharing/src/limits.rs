//! Budgets for what a peer controls.

use std::time::Duration;

/// Bytes in an attribute's name.
pub const MAX_ATTRIBUTE_LEN: usize = 80;

/// Attributes that one middlebox is issued.
pub const MAX_ATTRIBUTES: usize = 64;

/// Attributes in the policy of a key message. Each costs its reader a third of a millisecond.
pub const MAX_POLICY_LEAVES: usize = 128;

/// How deeply brackets can nest in a policy.
pub const MAX_POLICY_DEPTH: usize = 12;

/// How long a credential can last. Its key has 48 bytes for each day.
pub const MAX_VALIDITY: Duration = Duration::from_secs(2 * 366 * 24 * 60 * 60);

/// Bytes in a message. An ask holds a handshake.
pub const MAX_MESSAGE_LEN: usize = 96 * 1024;

/// Bytes of a message in one packet, so that it fits IPv6's least MTU.
pub const FRAGMENT_LEN: usize = 1180;

/// Partly reassembled messages. Past this the oldest is dropped.
pub const MAX_PARTIAL_MESSAGES: usize = 128;

/// Bytes in a line of a key log.
pub const MAX_LINE_LEN: usize = 8192;

/// Sessions whose secrets an agent keeps. Past this the oldest is forgotten.
pub const MAX_SESSIONS: usize = 1 << 16;

/// Sets of ESP keys that are tried for one index.
pub const MAX_CANDIDATES: usize = 64;

/// Bytes that are decrypted in the search for a running connection's keys: about 50 ms.
pub const SEARCH_BUDGET: usize = 64 << 20;

/// Asks that wait for their secret, or for the user.
pub const MAX_WAITING_ASKS: usize = 256;

/// How long an ask waits for its secret, or for the user.
pub const ASK_LIFETIME: Duration = Duration::from_secs(60);

/// Key messages that are remembered, to be sent again.
pub const MAX_SENT: usize = 1024;

/// The delay before a key message is first sent again. It then doubles.
pub const FIRST_RETRY: Duration = Duration::from_millis(200);

/// How often an agent sends a key message again of its own accord.
pub const MAX_RETRIES: u32 = 4;

/// How long an agent uses one capsule for a policy.
pub const CAPSULE_LIFETIME: Duration = Duration::from_secs(60 * 60);

/// Opened capsules that a middlebox remembers. Past this all are forgotten.
pub const MAX_REMEMBERED: usize = 1 << 16;

/// The cost, in attributes, of new capsules that a middlebox opens per client and second.
pub const MAX_CAPSULE_WEIGHT_PER_CLIENT: usize = 160;

/// The cost of the new capsules opened per second for all clients: about a third of a core.
pub const MAX_CAPSULE_WEIGHT: usize = 1024;

/// After a search for a running connection's keys has failed, none is made for this long.
pub const SEARCH_PAUSE: Duration = Duration::from_millis(150);

/// Challenges that wait for a middlebox's TPM.
pub const MAX_CHALLENGES: usize = 16;

/// How long an agent waits for a quote, and remembers a bad one.
pub const CHALLENGE_LIFETIME: Duration = Duration::from_secs(10);

/// How long an agent relies on a valid quote.
pub const ATTESTATION_LIFETIME: Duration = Duration::from_secs(10 * 60);
