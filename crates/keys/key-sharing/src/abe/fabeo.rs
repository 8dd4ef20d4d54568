//! The ciphertext-policy scheme of FABEO's Figure 1. `sk` and `ct` are numbered as there.

use std::collections::{BTreeMap, HashMap};
use std::sync::LazyLock;

use blstrs::{
    Bls12, Compress, G1Affine, G1Projective, G2Affine, G2Prepared, G2Projective, Gt, Scalar,
};
use ff::Field;
use group::{Curve, Group};
use pairing::{MillerLoopResult, MultiMillerLoop};
use serde::{Deserialize, Serialize};
use serde_bytes::{ByteArray, ByteBuf};
use zeroize::{Zeroize, Zeroizing};

use super::{Coins, Policy, shares};

const G1_LEN: usize = 48;
const G2_LEN: usize = 96;
const SCALAR_BITS: usize = 255;

/// The paper's `H(|U| + 1)`. No attribute is empty.
static BASE: LazyLock<G1Projective> = LazyLock::new(|| hash(""));

/// An authority's secret.
pub struct MasterKey(Zeroizing<Scalar>);

/// The key that encrypts to policies over an authority's attributes.
#[derive(Clone, Serialize, Deserialize)]
#[serde(try_from = "ByteBuf", into = "ByteBuf")]
pub struct PublicKey {
    /// `e(g1, g2)^α`, and each of its squares in turn.
    squares: Vec<Gt>,
}

/// A key for a set of attributes. Its parts share a random exponent, so holders cannot pool them.
#[derive(Clone, Serialize, Deserialize)]
pub struct AttributeKey {
    sk1: ByteArray<G1_LEN>,
    /// Each attribute's `sk2`.
    pub(super) parts: BTreeMap<String, ByteArray<G1_LEN>>,
    sk3: ByteArray<G2_LEN>,
}

/// `ct1`, a `ct2` for each repetition of an attribute, and a `ct3` for each of the policy's leaves.
#[derive(Clone, Serialize, Deserialize)]
pub struct Ciphertext(ByteBuf);

impl MasterKey {
    /// Derives the master key from a secret seed.
    pub fn new(seed: &[u8; 32]) -> Self {
        Self(Coins::of("blindbox v1 abe master", seed).scalar())
    }

    /// The public key that capsules are made with.
    pub fn public(&self) -> PublicKey {
        let power = (G1Projective::generator() * *self.0).to_affine();
        PublicKey::new(blstrs::pairing(&power, &G2Projective::generator().to_affine()))
    }

    /// Issues a new key for `attributes`.
    pub fn issue(&self, attributes: impl IntoIterator<Item = String>) -> AttributeKey {
        let r = Coins::of("blindbox v1 abe issue", &Zeroizing::new(bb_manifest::random())).scalar();
        let part = |attribute: String| {
            let sk2 = (hash(&attribute) * *r).to_compressed().into();
            (attribute, sk2)
        };
        AttributeKey {
            sk1: (G1Projective::generator() * *self.0 + *BASE * *r).to_compressed().into(),
            parts: attributes.into_iter().map(part).collect(),
            sk3: (G2Projective::generator() * *r).to_compressed().into(),
        }
    }
}

impl PublicKey {
    fn new(first: Gt) -> Self {
        let squares = std::iter::successors(Some(first), |last| Some(last.double()));
        Self { squares: squares.take(SCALAR_BITS).collect() }
    }

    /// `e(g1, g2)^(α·secret)`. Unlike blstrs's own power, it multiplies once for every bit.
    pub(super) fn blinding(&self, secret: &Scalar) -> Zeroizing<Vec<u8>> {
        let (bits, mut products) = (Zeroizing::new(secret.to_bytes_le()), [Gt::generator(); 2]);
        for (nth, square) in self.squares.iter().enumerate() {
            products[usize::from(bits[nth / 8] >> (nth % 8) & 1)] += square;
        }
        encode(products[1] - Gt::generator())
    }
}

impl TryFrom<ByteBuf> for PublicKey {
    type Error = std::io::Error;

    fn try_from(bytes: ByteBuf) -> std::io::Result<Self> {
        let first = Some(Gt::read_compressed(&bytes[..])?).filter(|&first| first != Gt::identity());
        Ok(Self::new(first.ok_or(std::io::ErrorKind::InvalidData)?))
    }
}

impl From<PublicKey> for ByteBuf {
    fn from(key: PublicKey) -> Self {
        encode(key.squares[0]).to_vec().into()
    }
}

impl Ciphertext {
    pub fn new(policy: &Policy, secret: &Scalar, coins: &mut Coins) -> Self {
        let rows = rows(policy);
        let exponents = Vec::from_iter((0..repetitions(&rows)).map(|_| coins.scalar()));
        let powers = [secret].into_iter().chain(exponents.iter().map(|exponent| &**exponent));
        let points = powers.flat_map(|power| (G2Projective::generator() * power).to_compressed());
        let mut bytes = Vec::from_iter(points);
        for ((attribute, repetition), share) in
            rows.into_iter().zip(shares::deal(policy, secret, coins))
        {
            let point = *BASE * *share + hash(attribute) * *exponents[repetition];
            bytes.extend(point.to_compressed());
        }
        Self(bytes.into())
    }

    pub fn bytes(&self) -> &[u8] {
        &self.0
    }
}

impl AttributeKey {
    /// Recovers the blinding factor. Points need no subgroup check: one outside the group fails the
    /// comparison after re-encryption, and nothing else of the result is revealed.
    pub(super) fn blinding(
        &self,
        policy: &Policy,
        ciphertext: &Ciphertext,
    ) -> Option<Zeroizing<Vec<u8>>> {
        let g1 = |bytes: &[u8; G1_LEN]| G1Affine::from_compressed_unchecked(bytes).into_option();
        let g2 = |bytes: &[u8; G2_LEN]| G2Affine::from_compressed_unchecked(bytes).into_option();
        let weights = shares::weights(policy, &|attribute| self.parts.contains_key(attribute))?;
        let rows = rows(policy);
        let (seconds, firsts) = ciphertext.0.split_at_checked((1 + repetitions(&rows)) * G2_LEN)?;
        let (seconds, ct3) = (seconds.as_chunks().0, firsts.as_chunks().0);

        // What each of `ct1` and the `ct2` is paired with.
        let mut partners = BTreeMap::from([(0, G1Projective::from(g1(&self.sk1)?))]);
        let mut joined = G1Projective::identity();
        for (row, weight) in weights {
            let weighted =
                |point: G1Affine| if weight == Scalar::ONE { point.into() } else { point * weight };
            let (attribute, repetition) = rows[row];
            *partners.entry(1 + repetition).or_insert_with(G1Projective::identity) +=
                weighted(g1(&self.parts[attribute])?);
            joined -= weighted(g1(ct3.get(row)?)?);
        }
        let pairs = partners.into_iter().map(|(nth, partner)| (partner, &seconds[nth]));
        let prepare = |(first, second): (G1Projective, _)| {
            Some((first.to_affine(), G2Prepared::from(g2(second)?)))
        };
        let pairs: Vec<_> =
            pairs.chain([(joined, &*self.sk3)]).map(prepare).collect::<Option<_>>()?;
        let terms = Vec::from_iter(pairs.iter().map(|(first, second)| (first, second)));
        Some(encode(Bls12::multi_miller_loop(&terms).final_exponentiation()))
    }
}

impl Drop for AttributeKey {
    fn drop(&mut self) {
        self.parts.values_mut().chain([&mut self.sk1]).for_each(|part| part.zeroize());
        self.sk3.zeroize();
    }
}

fn hash(attribute: &str) -> G1Projective {
    let domain = b"BLINDBOX-V1-ABE-BLS12381G1_XMD:SHA-256_SSWU_RO_";
    G1Projective::hash_to_curve(attribute.as_bytes(), domain, &[])
}

/// Each leaf's attribute, and how often that has occurred before: the paper's `π` and `ρ`.
fn rows(policy: &Policy) -> Vec<(&str, usize)> {
    let mut counts = HashMap::new();
    let count = |attribute| {
        (attribute, *counts.entry(attribute).and_modify(|seen| *seen += 1).or_insert(0))
    };
    policy.leaves().into_iter().map(count).collect()
}

/// The paper's `τ`.
fn repetitions(rows: &[(&str, usize)]) -> usize {
    rows.iter().map(|(_, repetition)| repetition + 1).max().unwrap_or(0)
}

/// Compresses `element`. The identity, on which blstrs panics, becomes no bytes.
fn encode(element: Gt) -> Zeroizing<Vec<u8>> {
    let mut bytes = Zeroizing::new(Vec::with_capacity(6 * G1_LEN));
    if element != Gt::identity() {
        element.write_compressed(&mut *bytes).expect("a Vec takes any length");
    }
    bytes
}
