//! The authority, which issues certificates and attribute keys to middleboxes.

use std::fmt;
use std::path::Path;

use bb_files::{Access, FileError, Format, FormatError};
use bb_manifest::{Middlebox, PublicKey, Role, SecretKey, Signature, Timestamp};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::abe::{self, AttributeKey, MasterKey};
use crate::limits;

const CREDENTIAL: Format = Format { name: "middlebox-credential", version: 1 };
const PURPOSE: &str = "blindbox v1 middlebox certificate";
const MAX_FILE_LEN: u64 = 1 << 20;
const DAY: u64 = 24 * 60 * 60;

/// Attributes that the authority adds by itself.
const NAME_PREFIX: &str = "middlebox:";
const DAY_PREFIX: &str = "day:";

/// The role of an authority's key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Issuer {}

impl Role for Issuer {
    const SECRET: Format = Format { name: "authority-secret-key", version: 1 };
    const PUBLIC: Format = Format { name: "authority-public-key", version: 1 };
    const FILE_STEM: &'static str = "authority";
    const MAKER: &'static str = "bb-rules make-authority";
}

/// An authority's secret.
pub struct AuthorityKey(pub SecretKey<Issuer>);

/// An authority's public keys, with which agents check certificates and encrypt session keys.
#[derive(Clone, Serialize, Deserialize)]
pub struct Authority {
    signer: PublicKey<Issuer>,
    pub(crate) abe: abe::PublicKey,
}

/// An authority's signed statement of a middlebox's key, name, attributes and expiry.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Certificate {
    statement: Statement,
    signature: Signature,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Statement {
    key: PublicKey<Middlebox>,
    name: String,
    attributes: Vec<String>,
    expires: Timestamp,
}

/// What a middlebox is issued: a certificate, and the key of its attributes.
#[derive(Clone, Serialize, Deserialize)]
pub struct Credential {
    /// The certificate, which is not secret.
    pub certificate: Certificate,
    pub(crate) key: AttributeKey,
}

/// Why an authority's file or a credential cannot be made or used.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum CredentialError {
    /// The file cannot be read.
    #[error("{0}; `{1}` makes it")]
    File(FileError, &'static str),
    /// The file holds something else.
    #[error("cannot use {0}: {1}; `{2}` makes the right one")]
    Format(String, FormatError, &'static str),
    /// What was asked for cannot be issued.
    #[error("{0}")]
    Invalid(String),
}

/// The attribute that a key has for each day of its life, and that every policy requires.
pub fn day(time: Timestamp) -> String {
    format!("{DAY_PREFIX}{}", time.0 / DAY)
}

impl AuthorityKey {
    /// The public keys that agents need.
    pub fn public(&self) -> Authority {
        Authority { signer: self.0.public(), abe: self.master().public() }
    }

    /// Issues a credential for `key`. It lasts until the first midnight (UTC) from `until` on.
    pub fn issue(
        &self,
        key: PublicKey<Middlebox>,
        name: &str,
        attributes: &[String],
        [now, until]: [Timestamp; 2],
    ) -> Result<Credential, CredentialError> {
        let invalid = |cause: String| Err(CredentialError::Invalid(cause));
        let own = format!("{NAME_PREFIX}{name}");
        for each in attributes.iter().map(String::as_str).chain([name, &own]) {
            abe::check_attribute(each).map_err(CredentialError::Invalid)?;
        }
        let is_reserved =
            |each: &&String| [NAME_PREFIX, DAY_PREFIX].iter().any(|start| each.starts_with(start));
        if let Some(reserved) = attributes.iter().find(is_reserved) {
            return invalid(format!("{reserved} is of a kind that the authority adds by itself"));
        } else if attributes.len() > limits::MAX_ATTRIBUTES {
            return invalid(format!("a middlebox can have {} attributes", limits::MAX_ATTRIBUTES));
        } else if until <= now || until.after(now) > limits::MAX_VALIDITY {
            return invalid("a credential can last from a second to two years".into());
        }
        let attributes = [&[own], attributes].concat();
        let expires = until.0.next_multiple_of(DAY);
        // From yesterday, for a client whose clock is behind.
        let days =
            (now.0.saturating_sub(DAY) / DAY..expires / DAY).map(|nth| day(Timestamp(nth * DAY)));
        let attribute_key = self.master().issue(attributes.iter().cloned().chain(days));
        let statement =
            Statement { key, name: name.into(), attributes, expires: Timestamp(expires) };
        let signature = self.0.sign(PURPOSE, &crate::encode(&statement));
        Ok(Credential { certificate: Certificate { statement, signature }, key: attribute_key })
    }

    fn master(&self) -> MasterKey {
        MasterKey::new(&self.0.derive("blindbox v1 abe seed"))
    }
}

impl Authority {
    /// Reads an authority's public key file.
    pub fn load(path: &Path) -> Result<Self, CredentialError> {
        load(path, Issuer::PUBLIC, Issuer::MAKER)
    }

    /// Writes a new file. An existing one is never overwritten.
    pub fn save(&self, path: &Path) -> Result<(), FileError> {
        bb_files::create(path, &Issuer::PUBLIC.seal(self), Access::Public)
    }

    /// Whether the authority has signed `certificate`. Expiry is not checked.
    pub fn has_signed(&self, certificate: &Certificate) -> bool {
        let Certificate { statement, signature } = certificate;
        self.signer.verifies(PURPOSE, &crate::encode(statement), signature)
    }
}

impl Certificate {
    /// The key that the middlebox proves itself with.
    pub fn key(&self) -> PublicKey<Middlebox> {
        self.statement.key
    }

    /// The middlebox's name.
    pub fn name(&self) -> &str {
        &self.statement.name
    }

    /// The middlebox's attributes, the first of which is `middlebox:NAME`.
    pub fn attributes(&self) -> &[String] {
        &self.statement.attributes
    }

    /// When the certificate expires.
    pub fn expires(&self) -> Timestamp {
        self.statement.expires
    }

    /// A warning for the operator, if the certificate expires within a week.
    pub fn expiry_warning(&self, now: Timestamp) -> Option<String> {
        let expires = self.expires();
        let is_near = self.expires().0 < now.0 + 7 * DAY;
        is_near.then(|| format!("the credential ends at {expires}, and gets no keys from then on; `bb-rules issue` makes the next"))
    }
}

impl fmt::Display for Certificate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let attributes = self.attributes().join(", ");
        write!(f, "{} ({})", self.name().escape_debug(), attributes.escape_debug())
    }
}

impl Credential {
    /// Reads a credential file.
    pub fn load(path: &Path) -> Result<Self, CredentialError> {
        load(path, CREDENTIAL, "bb-rules issue")
    }

    /// Writes the credential to a private file. Only an earlier credential is overwritten.
    pub fn save(&self, path: &Path) -> Result<(), FileError> {
        let write = if Self::load(path).is_ok() { bb_files::replace } else { bb_files::create };
        write(path, &CREDENTIAL.seal(self), Access::Private)
    }
}

fn load<T: DeserializeOwned>(
    path: &Path,
    format: Format,
    maker: &'static str,
) -> Result<T, CredentialError> {
    let bytes =
        bb_files::read(path, MAX_FILE_LEN).map_err(|cause| CredentialError::File(cause, maker))?;
    let opened = format.open(&zeroize::Zeroizing::new(bytes));
    opened.map_err(|cause| CredentialError::Format(path.display().to_string(), cause, maker))
}
