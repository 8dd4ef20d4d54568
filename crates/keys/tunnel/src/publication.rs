//! Configurations for an untrusted file server: signed, and encrypted to attested clients.

use std::path::Path;
use std::time::Duration;

use aws_lc_rs::aead::{AES_256_GCM, Aad, Nonce, RandomizedNonceKey};
use bb_files::{Access, FileError, Format, FormatError};
use bb_manifest::{PublicKey, Role, SecretKey, Signature, Signing, Timestamp};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use zeroize::Zeroizing;

use crate::{limits, wire};

const FORMAT: Format = Format { name: "published-functions", version: 1 };
const PURPOSE: &str = "blindbox v1 published functions";

/// The role of the key that encrypts configurations. The gateway gives it to admitted clients.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PublicationKey {}

impl Role for PublicationKey {
    const SECRET: Format = Format { name: "functions-secret-key", version: 1 };
    const PUBLIC: Format = Format { name: "functions-public-key", version: 1 };
    const FILE_STEM: &'static str = "functions";
    const MAKER: &'static str = "bb-rules publish";
}

impl PublicationKey {
    /// Derives the encryption key that admitted clients are given.
    pub fn secret(key: &SecretKey<Self>) -> Zeroizing<[u8; 32]> {
        key.derive("blindbox v1 functions encryption")
    }
}

/// An encrypted version of the configuration that clients run.
#[derive(Serialize, Deserialize)]
pub struct Publication {
    /// The version number, which is higher in each later publication.
    pub version: u64,
    /// Pairs of a version and the time from which older versions are refused, the newest first.
    pub deadlines: Vec<(u64, Timestamp)>,
    nonce: [u8; 12],
    #[serde(with = "serde_bytes")]
    sealed: Vec<u8>,
}

impl Publication {
    /// Encrypts `contents`. Clients may run older versions until `grace` has passed.
    pub fn seal(contents: &impl Serialize, version: u64, grace: Duration, key: &[u8; 32]) -> Self {
        let mut sealed = wire::encode(contents);
        let nonce = cipher(key).seal_in_place_append_tag(Aad::empty(), &mut sealed);
        let nonce = *nonce.expect("it is under 64 GB").as_ref();
        Self { version, deadlines: vec![(version, Timestamp::now() + grace)], nonce, sealed }
    }

    /// Replaces the contents, and keeps the version and the deadlines.
    pub fn with_contents(self, contents: &impl Serialize, key: &[u8; 32]) -> Self {
        Self {
            deadlines: self.deadlines,
            ..Self::seal(contents, self.version, Duration::ZERO, key)
        }
    }

    /// Signs the publication, and returns the bytes of its file.
    pub fn to_bytes(&self, key: &SecretKey<Signing>) -> Vec<u8> {
        FORMAT.seal(&(self, key.sign(PURPOSE, &wire::encode(self)))).to_vec()
    }

    /// Whether `bytes` start as a publication's file does.
    pub fn is_one(bytes: &[u8]) -> bool {
        !matches!(FORMAT.check_header(bytes, b'\n'), Err(FormatError::OtherKind(_)))
    }

    /// The version for a publication that is to replace the file at `path`: the time in seconds, or one more
    /// than that file's, which a fast clock may have dated.
    pub fn next_version(path: &Path) -> u64 {
        Timestamp::now()
            .0
            .max(Self::read_unchecked(path).map_or(0, |earlier| earlier.version.saturating_add(1)))
    }

    fn read_unchecked(path: &Path) -> Option<Self> {
        let bytes = bb_files::read(path, limits::MAX_PUBLICATION_LEN as u64).ok()?;
        FORMAT.open::<(Self, Signature)>(&bytes).ok().map(|(publication, _)| publication)
    }

    /// Signs and writes the file. Only an older version is overwritten; its deadlines carry over.
    pub fn save(&mut self, path: &Path, key: &SecretKey<Signing>) -> Result<(), String> {
        let earlier = Self::read_unchecked(path);
        if let Some(earlier) = earlier.as_ref().filter(|earlier| earlier.version >= self.version) {
            let name = path.display();
            let version = earlier.version;
            return Err(format!("{name} has the version {version} already; publish a higher one"));
        }
        // A new grace period must not bring back a version that was refused. One past deadline covers all older ones.
        for deadline in earlier.iter().flat_map(|earlier| &earlier.deadlines) {
            // The earlier file may have another signer, so it must not be able to refuse this version.
            if deadline.0 < self.version
                && self.deadlines.iter().all(|&(_, end)| end > Timestamp::now())
            {
                self.deadlines.push(*deadline);
            }
        }
        let write = if earlier.is_some() { bb_files::replace } else { bb_files::create };
        write(path, &self.to_bytes(key), Access::Public)
            .map_err(|cause: FileError| cause.to_string())
    }

    /// Reads a file's bytes, and checks their signature.
    pub fn open(bytes: &[u8], signer: &PublicKey<Signing>) -> Result<Self, String> {
        let (publication, signature): (Self, _) =
            FORMAT.open(bytes).map_err(|cause| cause.to_string())?;
        let is_signed = signer.verifies(PURPOSE, &wire::encode(&publication), &signature);
        is_signed.then_some(publication).ok_or_else(|| {
            "it was changed, or is not signed by the key that signs the gateway's bundle".into()
        })
    }

    /// Decrypts and decodes the configuration.
    pub fn contents<T: DeserializeOwned>(&self, key: &[u8; 32]) -> Result<T, String> {
        let mut bytes = Zeroizing::new(self.sealed.clone());
        let nonce = Nonce::assume_unique_for_key(self.nonce);
        let text = cipher(key).open_in_place(nonce, Aad::empty(), &mut bytes);
        text.ok()
            .and_then(|text| {
                Some(postcard::take_from_bytes(text.strip_prefix(&[wire::VERSION])?).ok()?.0)
            })
            .ok_or_else(|| "it is encrypted under another functions.key".into())
    }
}

fn cipher(key: &[u8; 32]) -> RandomizedNonceKey {
    RandomizedNonceKey::new(&AES_256_GCM, key).expect("the key has 32 bytes")
}
