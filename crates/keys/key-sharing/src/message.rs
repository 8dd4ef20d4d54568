//! What an agent and a middlebox say to each other, in band or on a direct channel.

use bb_decrypt::{Evidence, Keys, Subject};
use bb_manifest::{Middlebox, PublicKey, SecretKey, Signature};
use serde::{Deserialize, Serialize};

use crate::attestation::{Challenge, Identity, Quote};
use crate::envelope::{Envelope, Point};
use crate::{Certificate, encode, limits};

const VERSION: u8 = 1;

/// A message between an agent and a middlebox.
#[derive(Clone, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Message {
    /// A middlebox asks for a session's keys.
    Ask(Box<Signed<Ask>>),
    /// The keys, for every middlebox that a permission names.
    Keys(Subject, Vec<Envelope>),
    /// A middlebox has received the key message with this digest.
    Acknowledgement(Box<Signed<(Subject, Digest)>>),
    /// The agent refuses a session's keys to the middlebox with this key.
    Refusal(Subject, PublicKey<Middlebox>, Refusal),
    /// A middlebox's first message on a direct channel.
    Greeting(Box<Certificate>),
    /// The agent on a direct channel has this session's secrets.
    Claim(Subject),
    /// The middlebox with this key must be attested before it gets the session's keys.
    Challenge(Subject, PublicKey<Middlebox>, Challenge),
    /// A middlebox's answer to a challenge, which binds its X25519 key.
    Quote(PublicKey<Middlebox>, Point, Box<Quote>),
    /// The trusted half of this machine's tunnel asks for keys.
    LocalAsk(Box<Evidence>),
    /// The answer to a `LocalAsk`. The keys are in the clear, as they never leave the machine.
    LocalKeys(Subject, Box<Keys>),
}

/// Why a middlebox gets no keys.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant's message describes it")]
pub enum Refusal {
    #[error("its certificate is not from the agent's authority")]
    Foreign,
    #[error("its certificate has expired")]
    Expired,
    #[error("no permission covers it")]
    NotPermitted,
    #[error("the session's cipher is not supported")]
    Unsupported,
    #[error("it is not attested as a program and a device that the user allows")]
    NotAttested,
}

/// A value with a middlebox's signature.
#[derive(Clone, Serialize, Deserialize)]
pub struct Signed<T> {
    pub(crate) content: T,
    signature: Signature,
}

/// A certificate and evidence, with the middlebox's device and X25519 key if it can be attested.
pub type Ask = (Certificate, Evidence, Option<(Identity, Point)>);

pub type Digest = [u8; 16];

pub trait Signable: Serialize {
    const PURPOSE: &'static str;
}

impl Signable for Ask {
    const PURPOSE: &'static str = "blindbox v1 ask for keys";
}

impl Signable for (Subject, Digest) {
    const PURPOSE: &'static str = "blindbox v1 acknowledge keys";
}

impl<T: Signable> Signed<T> {
    pub(crate) fn new(content: T, key: &SecretKey<Middlebox>) -> Box<Self> {
        Box::new(Self { signature: key.sign(T::PURPOSE, &encode(&content)), content })
    }

    pub(crate) fn is_by(&self, key: &PublicKey<Middlebox>) -> bool {
        key.verifies(T::PURPOSE, &encode(&self.content), &self.signature)
    }
}

impl Message {
    /// The ALPN name of the direct channel's protocol.
    pub const ALPN: &[u8] = b"bb-keys/1";

    /// Encodes the message, after a version byte.
    pub fn encode(&self) -> Vec<u8> {
        encode(&(VERSION, self))
    }

    /// Decodes a message. Returns `None` if it is malformed, too long, or of another version.
    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let rest =
            bytes.strip_prefix(&[VERSION]).filter(|_| bytes.len() <= limits::MAX_MESSAGE_LEN)?;
        let (message, rest) = postcard::take_from_bytes(rest).ok()?;
        rest.is_empty().then_some(message)
    }

    /// The session that the message is about, if it is an agent's answer.
    pub fn answers(&self) -> Option<Subject> {
        match self {
            Self::Keys(subject, _)
            | Self::Refusal(subject, ..)
            | Self::Challenge(subject, ..)
            | Self::LocalKeys(subject, _) => Some(*subject),
            _ => None,
        }
    }
}

pub fn digest(bytes: &[u8]) -> Digest {
    let hash = blake3::derive_key("blindbox v1 signal digest", bytes);
    std::array::from_fn(|nth| hash[nth])
}
