use std::fmt;
use std::marker::PhantomData;
use std::path::Path;
use std::str::FromStr;

use bb_files::{Access, FileError, Format, FormatError};
use ed25519_dalek::pkcs8::{DecodePublicKey, EncodePrivateKey, EncodePublicKey};
use ed25519_dalek::{Signer, SigningKey, VerifyingKey};
use serde::{Deserialize, Serialize};
use zeroize::Zeroizing;

use crate::Timestamp;

const MAX_KEY_FILE_LEN: u64 = 4096;
const CHECKSUM_LEN: usize = 4;

/// What stands between a key and its expiry.
const UNTIL: &str = " until ";

/// What a key pair is for. It is part of a key's type and of its file, so none is used as another.
pub trait Role {
    /// The secret key's file format.
    const SECRET: Format;
    /// The public key's file format.
    const PUBLIC: Format;
    /// What the key pair's files are called, before `.key` and `.pub`.
    const FILE_STEM: &'static str;
    /// The command that makes the key files.
    const MAKER: &'static str = "bb-rules keygen";
}

/// The rule generator's role: it signs bundles.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Signing {}

/// A middlebox's role: it proves itself on links.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Middlebox {}

/// An enrolled device's role: it proves itself to the middlebox.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Device {}

impl Role for Device {
    const SECRET: Format = Format { name: "device-secret-key", version: 1 };
    const PUBLIC: Format = Format { name: "device-public-key", version: 1 };
    const FILE_STEM: &'static str = "device";
    const MAKER: &'static str = "bb-proxy enrol";
}

impl Role for Signing {
    const SECRET: Format = Format { name: "signing-secret-key", version: 1 };
    const PUBLIC: Format = Format { name: "signing-public-key", version: 1 };
    const FILE_STEM: &'static str = "signing";
}

impl Role for Middlebox {
    const SECRET: Format = Format { name: "middlebox-secret-key", version: 1 };
    const PUBLIC: Format = Format { name: "middlebox-public-key", version: 1 };
    const FILE_STEM: &'static str = "middlebox";
}

/// Why a key file could not be used.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum KeyError {
    /// The file could not be read.
    #[error("{0}; `{1}` makes the keys")]
    File(FileError, &'static str),
    /// The file holds something else.
    #[error("cannot use {path}: {cause}; give the {expected}")]
    Format {
        /// The file.
        path: String,
        /// What is wrong with the file.
        cause: FormatError,
        /// The usual name of the right file, and what makes it.
        expected: String,
    },
}

/// An Ed25519 secret key.
#[derive(Clone)]
pub struct SecretKey<R>(SigningKey, Option<Timestamp>, PhantomData<R>);

/// An Ed25519 public key. As text it is the one line of its file.
///
/// The key's expiry is only in that line: it is no part of a manifest, nor of a comparison.
#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(bound = "")]
pub struct PublicKey<R>([u8; 32], #[serde(skip)] Option<Timestamp>, PhantomData<R>);

impl<R> PartialEq for PublicKey<R> {
    fn eq(&self, other: &Self) -> bool {
        self.0 == other.0
    }
}

impl<R> Eq for PublicKey<R> {}

/// An Ed25519 signature.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Signature(#[serde(with = "serde_bytes")] [u8; 64]);

impl<R: Role> SecretKey<R> {
    /// Makes a new key.
    pub fn generate() -> Self {
        Self(SigningKey::from_bytes(&Zeroizing::new(crate::random())), None, PhantomData)
    }

    /// Sets the time from which the key is not to be used.
    pub fn until(self, expires: Option<Timestamp>) -> Self {
        Self(self.0, expires, PhantomData)
    }

    /// Another secret, for one `purpose`, that every holder of this key can work out.
    pub fn derive(&self, purpose: &str) -> Zeroizing<[u8; 32]> {
        Zeroizing::new(blake3::derive_key(purpose, self.0.as_bytes()))
    }

    /// The matching public key.
    pub fn public(&self) -> PublicKey<R> {
        PublicKey(self.0.verifying_key().to_bytes(), self.1, PhantomData)
    }

    /// Reads a key file.
    pub fn load(path: &Path) -> Result<Self, KeyError> {
        let (bytes, expires) = load::<R>(path, R::SECRET, "key")?;
        Ok(Self(SigningKey::from_bytes(&bytes), expires, PhantomData))
    }

    /// Writes a new, private key file. An existing file is never overwritten.
    pub fn save(&self, path: &Path) -> Result<(), FileError> {
        let line = encode(R::SECRET, self.0.as_bytes(), self.1);
        bb_files::create(path, line.as_bytes(), Access::Private)
    }

    /// Signs `message` for one `purpose`.
    pub fn sign(&self, purpose: &str, message: &[u8]) -> Signature {
        Signature(self.0.sign(&blake3::derive_key(purpose, message)).to_bytes())
    }
}

impl SecretKey<Middlebox> {
    /// The key as PKCS #8, for TLS.
    pub fn to_pkcs8(&self) -> Zeroizing<Vec<u8>> {
        self.0.to_pkcs8_der().expect("an Ed25519 key has a fixed size").to_bytes()
    }

    /// The public key as a `SubjectPublicKeyInfo`, for TLS.
    pub fn to_spki(&self) -> Vec<u8> {
        let der = self.0.verifying_key().to_public_key_der();
        der.expect("an Ed25519 key has a fixed size").into_vec()
    }
}

impl<R: Role> PublicKey<R> {
    /// Reads a key file.
    pub fn load(path: &Path) -> Result<Self, KeyError> {
        let (bytes, expires) = load::<R>(path, R::PUBLIC, "pub")?;
        Ok(Self(*bytes, expires, PhantomData))
    }

    /// When the key expires, if ever.
    pub fn expires(&self) -> Option<Timestamp> {
        self.1
    }

    /// The key's bytes.
    pub fn to_bytes(&self) -> [u8; 32] {
        self.0
    }

    pub(crate) fn undated(&self) -> Self {
        Self(self.0, None, PhantomData)
    }

    /// Writes a new key file. An existing file is never overwritten.
    pub fn save(&self, path: &Path) -> Result<(), FileError> {
        bb_files::create(path, encode(R::PUBLIC, &self.0, self.1).as_bytes(), Access::Public)
    }

    /// The first 16 digits of the key, to tell keys apart in messages.
    pub fn fingerprint(&self) -> String {
        hex::encode(&self.0[..8])
    }

    /// Whether this key signed `message` for `purpose`.
    pub fn verifies(&self, purpose: &str, message: &[u8], signature: &Signature) -> bool {
        let digest = blake3::derive_key(purpose, message);
        let signature = ed25519_dalek::Signature::from_bytes(&signature.0);
        VerifyingKey::from_bytes(&self.0)
            .is_ok_and(|key| key.verify_strict(&digest, &signature).is_ok())
    }
}

impl PublicKey<Middlebox> {
    /// Reads the `SubjectPublicKeyInfo` that a TLS peer proved.
    pub fn from_spki(der: &[u8]) -> Option<Self> {
        VerifyingKey::from_public_key_der(der)
            .ok()
            .map(|key| Self(key.to_bytes(), None, PhantomData))
    }
}

impl<R: Role> FromStr for PublicKey<R> {
    type Err = FormatError;

    fn from_str(text: &str) -> Result<Self, FormatError> {
        decode(R::PUBLIC, text).map(|(bytes, expires)| Self(*bytes, expires, PhantomData))
    }
}

impl<R: Role> fmt::Display for PublicKey<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(encode(R::PUBLIC, &self.0, self.1).trim_end())
    }
}

impl<R: Role> fmt::Debug for PublicKey<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "PublicKey({})", self.fingerprint())
    }
}

impl<R: Role> fmt::Debug for SecretKey<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "SecretKey(for {})", self.public().fingerprint())
    }
}

/// A key, and its expiry.
pub(crate) type Decoded = (Zeroizing<[u8; 32]>, Option<Timestamp>);

fn load<R: Role>(path: &Path, format: Format, extension: &str) -> Result<Decoded, KeyError> {
    let text = bb_files::read_text(path, MAX_KEY_FILE_LEN);
    let text = Zeroizing::new(text.map_err(|cause| KeyError::File(cause, R::MAKER))?);
    let expected = format!("{}.{extension} that `{}` wrote", R::FILE_STEM, R::MAKER);
    let path = path.display().to_string();
    decode(format, &text).map_err(|cause| KeyError::Format { path, cause, expected })
}

pub(crate) fn encode(
    format: Format,
    key: &[u8; 32],
    expires: Option<Timestamp>,
) -> Zeroizing<String> {
    let digits = Zeroizing::new(hex::encode(key));
    let checksum = hex::encode(&blake3::hash(key).as_bytes()[..CHECKSUM_LEN]);
    let until = expires.map(|time| format!("{UNTIL}{time}")).unwrap_or_default();
    Zeroizing::new(format!(
        "blindbox {} v{} {}{checksum}{until}\n",
        format.name, format.version, *digits
    ))
}

pub(crate) fn decode(format: Format, text: &str) -> Result<Decoded, FormatError> {
    // Mail and chat programs wrap and pad a pasted key.
    let line = Zeroizing::new(text.split_whitespace().collect::<Vec<_>>().join(" "));
    let header_len = format.check_header(line.as_bytes(), b' ')?;
    let (digits, expires) = match line[header_len..].split_once(UNTIL) {
        Some((digits, time)) => (digits, Some(Timestamp::parse(time).ok_or(FormatError::Damaged)?)),
        None => (&line[header_len..], None),
    };
    let digits = Zeroizing::new(digits.replace(' ', ""));
    let bytes = Zeroizing::new(hex::decode(&*digits).map_err(|_| FormatError::Damaged)?);
    match bytes.split_first_chunk::<32>() {
        Some((key, checksum)) if *checksum == blake3::hash(key).as_bytes()[..CHECKSUM_LEN] => {
            Ok((Zeroizing::new(*key), expires))
        }
        _ => Err(FormatError::Damaged),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_loads_only_in_its_own_role() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("key");
        let key = SecretKey::<Signing>::generate();
        key.save(&path).unwrap();
        assert_eq!(SecretKey::<Signing>::load(&path).unwrap().public(), key.public());
        let error = SecretKey::<Middlebox>::load(&path).unwrap_err().to_string();
        assert!(error.contains("not a BlindBox middlebox-secret-key"), "{error}");
        let error = PublicKey::<Signing>::load(&path).unwrap_err().to_string();
        assert!(error.contains("signing.pub"), "{error}");
    }

    #[test]
    fn a_pasted_key_works_and_a_mistyped_one_does_not() {
        let key = SecretKey::<Signing>::generate().public();
        let text = key.to_string();
        let wrapped = format!("  {}\r\n{} \r\n", &text[..50], &text[50..]);
        assert_eq!(wrapped.parse(), Ok(key));
        let other_digit = if &text[40..41] == "0" { "1" } else { "0" };
        let mistyped = format!("{}{other_digit}{}", &text[..40], &text[41..]);
        assert_eq!(mistyped.parse::<PublicKey<Signing>>(), Err(FormatError::Damaged));
    }

    #[test]
    fn an_expiry_travels_in_a_keys_text() {
        let key = SecretKey::<Signing>::generate().until(Some(Timestamp(86_400))).public();
        assert!(key.to_string().ends_with(" until 1970-01-02T00:00:00Z"));
        let read: PublicKey<Signing> = key.to_string().parse().unwrap();
        assert_eq!((read, read.expires()), (key.undated(), key.expires()));
        assert!(format!("{} until soon", key.undated()).parse::<PublicKey<Signing>>().is_err());
    }

    #[test]
    fn a_signature_serves_one_purpose() {
        let key = SecretKey::<Signing>::generate();
        let signature = key.sign("one", b"text");
        assert!(key.public().verifies("one", b"text", &signature));
        assert!(!key.public().verifies("two", b"text", &signature));
        assert!(!key.public().verifies("one", b"test", &signature));
    }
}
