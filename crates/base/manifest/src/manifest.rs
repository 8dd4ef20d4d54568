use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{
    Asking, CodeShape, Depth, Field, Lane, Middlebox, PublicKey, SecretKey, Signature, Signing,
    Timestamp, limits,
};

const PURPOSE: &str = "blindbox v1 manifest";

/// The manifest's own format, apart from the `version` that orders a deployment's bundles.
const FORMAT_VERSION: u32 = 2;

/// The signed terms of a bundle: all that an endpoint learns of the secret rules.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Manifest {
    /// The name that endpoints were set up with.
    pub deployment: String,
    /// Orders a deployment's bundles.
    pub version: u64,
    /// When the manifest was signed.
    pub issued: Timestamp,
    /// When endpoints stop accepting the manifest.
    pub expires: Timestamp,
    /// How long after `issued` older bundles are still accepted.
    pub grace: Duration,
    /// The keys that a middlebox may prove.
    pub middlebox_keys: Vec<PublicKey<Middlebox>>,
    /// How rules are decided.
    pub profile: Profile,
    /// How keys are prepared.
    pub suite: Suite,
    /// The most that the middlebox can learn.
    pub privacy: Privacy,
    /// The tokens to cut.
    pub lanes: Vec<Lane>,
    /// What the middlebox may ask, beyond the tags.
    pub asking: Asking,
    /// How much of each body the tokens are cut from.
    pub depth: Depth,
    /// The entries that get a key, the canary included.
    pub entry_count: u32,
    /// How the entries, or their table, are encoded for the authorisation check.
    pub code: CodeShape,
    /// The root of a Merkle tree over the commitments to the codeword's columns.
    pub commitment: [u8; 32],
    /// The public rules, if there are any.
    pub public_part: Option<PartId>,
    /// Whether endpoints prepare and send tags. They need not if no secret rule reads their traffic.
    pub is_tagged: bool,
    /// What endpoints tell the middlebox of their requests' hosts.
    pub host_reports: HostReports,
}

/// When endpoints report a request's host, if it is not the name in their hello. The middlebox matches lists
/// of domains against it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum HostReports {
    /// The bundle has no such list.
    Never,
    /// For the first request of a connection that has that host.
    Once,
    /// For every request, as a `pass` rule can exempt one request and not the next.
    Always,
}

/// Names a bundle's public part: its public rules, in the form that endpoints fetch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PartId {
    /// The hash of the part's bytes.
    pub hash: [u8; 32],
    /// The number of the part's bytes.
    pub len: u32,
}

impl PartId {
    /// The id of the part that has these bytes.
    pub fn of(bytes: &[u8]) -> Self {
        let len = bytes.len().try_into().unwrap_or(u32::MAX);
        Self { hash: blake3::derive_key("blindbox v2 public part", bytes), len }
    }
}

/// How rules are decided.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Profile {
    /// From tags alone, as in the paper. No field may be asked about.
    Classic,
    /// Tags only screen, and the rest is asked for under locks.
    Screened,
}

/// How keys are prepared.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Suite {
    /// By one garbled AES circuit for each entry, as in the paper.
    Garbled,
    /// From a table that the rule generator has solved for its entries.
    Table(TableShape),
}

/// Where an entry's three cells lie: in three segments in a row, as in a binary fuse filter.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TableShape {
    /// Picks the public hash from entries to cells.
    pub seed: [u8; 16],
    /// The base-2 logarithm of the number of cells in a segment.
    pub segment_bits: u8,
    /// How many segments there are.
    pub segments: u32,
}

impl TableShape {
    /// Bits in a cell.
    pub const CELL_BITS: usize = 40;

    /// How many cells there are. It is a multiple of 16.
    pub fn cells(&self) -> usize {
        (self.segments as usize) << self.segment_bits
    }
}

impl Suite {
    /// The most entries that an endpoint prepares under this suite.
    pub fn max_entries(&self) -> u32 {
        if *self == Self::Garbled { limits::MAX_GARBLED_ENTRIES } else { limits::MAX_TABLE_ENTRIES }
    }

    /// The cells in the middlebox's input, if it has `entries` entries. Under `garbled` each is a cell.
    pub fn cells(&self, entries: usize) -> usize {
        if let Self::Table(shape) = self { shape.cells() } else { entries }
    }

    /// Bits in a cell.
    pub fn cell_bits(&self) -> usize {
        if *self == Self::Garbled { 128 } else { TableShape::CELL_BITS }
    }
}

/// What a middlebox may learn, from least to most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Privacy {
    /// Where signed keywords occur.
    ExactMatch,
    /// Also text that comes with a suspicious keyword: under `screened`, the fields that its rule
    /// reads; under `classic`, its whole connection. Public rules may have patterns and scripts.
    ProbableCause,
}

/// A manifest as it is stored and sent: its exact signed bytes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SignedManifest {
    /// The format version, then the manifest.
    #[serde(with = "serde_bytes")]
    pub body: Vec<u8>,
    /// The rule generator's signature on `body`.
    pub signature: Signature,
}

/// Why a manifest was refused.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message documents its variant")]
pub enum ManifestError {
    #[error(
        "the rules are not signed by the trusted key {0}; check that signing.pub is the one that \
         this middlebox's operator gave out"
    )]
    Unsigned(String),
    #[error("the rules use format {0}, which this build cannot read; upgrade BlindBox")]
    Format(u32),
    #[error("the manifest is invalid: {0}")]
    Invalid(&'static str),
    #[error(
        "the rules expired at {0}; the operator must run `bb-rules compile` again (or this \
         machine's clock is wrong)"
    )]
    Expired(Timestamp),
    #[error("the rules are for the deployment {found:?}, not {expected:?}; check the name")]
    OtherDeployment { expected: String, found: String },
    #[error(
        "the rules need the privacy level {needed}, at which the middlebox can read traffic \
         that holds a rule's keywords, and only {allowed} is allowed here. To agree, give \
         bb-proxy `--privacy {needed}`"
    )]
    Privacy { needed: Privacy, allowed: Privacy },
    #[error(
        "the rules have version {found}, which version {newer} has replaced; the operator must \
         load the newer bundle, or compile the rules again if that was signed under a wrong clock"
    )]
    Replaced { found: u64, newer: u64 },
    #[error(
        "the rules do not name the middlebox key {0}; use the key that they were compiled for, or \
         compile them again with this key's middlebox.pub"
    )]
    UnnamedMiddlebox(String),
    #[error("the key {0} expired at {1}; the operator must replace it")]
    KeyExpired(String, Timestamp),
}

impl Manifest {
    /// Signs the manifest, if endpoints would find it valid.
    pub fn sign(&self, key: &SecretKey<Signing>) -> Result<SignedManifest, ManifestError> {
        self.validate()?;
        let body = postcard::to_stdvec(&(FORMAT_VERSION, self)).expect("a Vec takes any length");
        Ok(SignedManifest { signature: key.sign(PURPOSE, &body), body })
    }

    /// The lanes that cut tokens from `field` on any port, with their numbers.
    pub fn lanes_of(&self, field: Field) -> impl Iterator<Item = (usize, &Lane)> {
        self.lanes.iter().enumerate().filter(move |(_, lane)| lane.fields.contains(&field))
    }

    /// Whether endpoints send reports: on public rules, or of hosts.
    pub fn has_reports(&self) -> bool {
        self.public_part.is_some() || self.host_reports != HostReports::Never
    }

    /// Whether a suspicious keyword gives the middlebox a connection's traffic keys (Protocol III).
    pub fn escrows_keys(&self) -> bool {
        self.lanes.iter().any(|lane| lane.carries_key)
    }

    /// Checks that the manifest has not expired, and that it names `middlebox`.
    pub fn check_use(
        &self,
        middlebox: &PublicKey<Middlebox>,
        now: Timestamp,
    ) -> Result<(), ManifestError> {
        if now >= self.expires {
            return Err(ManifestError::Expired(self.expires));
        }
        middlebox.check_date(now)?;
        if !self.middlebox_keys.contains(middlebox) {
            return Err(ManifestError::UnnamedMiddlebox(middlebox.fingerprint()));
        }
        Ok(())
    }

    fn validate(&self) -> Result<(), ManifestError> {
        let require = |holds: bool, what| holds.then_some(()).ok_or(ManifestError::Invalid(what));
        let name = &self.deployment;
        require(
            (1..=limits::MAX_DEPLOYMENT_LEN).contains(&name.len())
                && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte)),
            "a deployment's name is 1 to 64 letters, digits, dots, dashes and underscores",
        )?;
        require(
            (1..=limits::MAX_MIDDLEBOX_KEYS).contains(&self.middlebox_keys.len()),
            "it must name 1 to 256 middlebox keys",
        )?;
        require(
            (1..=self.suite.max_entries()).contains(&self.entry_count),
            "it has too many entries, or none",
        )?;
        if let Suite::Table(shape) = self.suite {
            let most_segments = || limits::MAX_TABLE_CELLS >> shape.segment_bits;
            require(
                (4..=16).contains(&shape.segment_bits)
                    && (3..=most_segments()).contains(&shape.segments),
                "its table's size is out of range",
            )?;
            // A middlebox can search for an accidental entry, which must not be one that unlocks.
            require(!self.escrows_keys(), "the table suite cannot carry keys in lanes")?;
        }
        let cells = self.suite.cells(self.entry_count as usize);
        self.code.check(cells, self.suite.cell_bits()).map_err(ManifestError::Invalid)?;
        require(self.lanes.len() <= limits::MAX_LANES, "it has too many lanes")?;
        require(
            self.public_part.is_none_or(|part| part.len <= limits::MAX_PUBLIC_PART_LEN),
            "its public rules take over 12 MiB",
        )?;
        require(
            self.is_tagged || (self.has_reports() && self.lanes.is_empty()),
            "it has no tags, and either has lanes or has nothing to report",
        )?;
        let asking = &self.asking;
        require(
            self.profile == Profile::Screened || *asking == Asking::default(),
            "its profile allows no ask",
        )?;
        require(
            asking.openable.is_empty() || self.privacy == Privacy::ProbableCause,
            "a field can be opened, which its privacy level forbids",
        )?;
        require(
            asking.retained <= limits::MAX_RETAINED
                && asking.weight_per_batch <= limits::MAX_ASK_WEIGHT
                && asking.reserve <= limits::MAX_RESERVE
                && asking.refill <= limits::MAX_REFILL,
            "a budget for asks is out of range",
        )?;
        for lane in &self.lanes {
            require(lane.is_well_shaped(), "a lane's shape is out of range")?;
            require(lane.places <= limits::MAX_PLACES, "a window stands for too many places")?;
            require(limits::TAG_LEN.contains(&lane.tag_len), "a tag length is out of range")?;
            require(limits::EPOCH_TOKENS.contains(&lane.epoch_tokens), "an epoch is out of range")?;
            require(
                !lane.carries_key
                    || (self.profile, self.privacy) == (Profile::Classic, Privacy::ProbableCause),
                "a lane carries a key, which its profile or privacy level forbids",
            )?;
            for &field in &lane.fields {
                let cost: usize =
                    self.lanes_of(field).map(|(_, lane)| lane.bytes_per_token()).sum();
                require(cost <= limits::MAX_TAG_BYTES_PER_BYTE, "a field has too many lanes")?;
            }
        }
        Ok(())
    }
}

impl SignedManifest {
    /// Checks the signature, and only then decodes the manifest and checks its limits.
    pub fn open(&self, key: &PublicKey<Signing>) -> Result<Manifest, ManifestError> {
        if !key.verifies(PURPOSE, &self.body, &self.signature) {
            return Err(ManifestError::Unsigned(key.fingerprint()));
        }
        let malformed = ManifestError::Invalid("it cannot be decoded");
        match postcard::take_from_bytes(&self.body) {
            Ok((FORMAT_VERSION, rest)) => match postcard::take_from_bytes::<Manifest>(rest) {
                Ok((manifest, [])) => manifest.validate().map(|()| manifest),
                _ => Err(malformed),
            },
            Ok((version, _)) => Err(ManifestError::Format(version)),
            Err(_) => Err(malformed),
        }
    }

    /// A hash that names this manifest in transcripts and stores.
    pub fn digest(&self) -> [u8; 32] {
        blake3::derive_key("blindbox v1 manifest digest", &self.body)
    }
}

impl fmt::Display for Profile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Classic => "classic",
            Self::Screened => "screened",
        })
    }
}

impl fmt::Display for Suite {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Garbled => "garbled",
            Self::Table(_) => "table",
        })
    }
}

impl fmt::Display for Privacy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::ExactMatch => "exact-match",
            Self::ProbableCause => "probable-cause",
        })
    }
}

impl std::str::FromStr for Privacy {
    type Err = &'static str;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        let mut levels = [Self::ExactMatch, Self::ProbableCause].into_iter();
        levels.find(|level| level.to_string() == name).ok_or("write exact-match or probable-cause")
    }
}
