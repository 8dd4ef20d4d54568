//! Ciphertext-policy attribute-based encryption, as a KEM.
//!
//! The scheme is FABEO (Riepel and Wee, CCS 2022) on BLS12-381. The Fujisaki-Okamoto transform secures it
//! against chosen ciphertexts: all coins come from an encrypted seed and the policy, and a reader
//! encrypts again and compares.

mod fabeo;
mod policy;
mod shares;

use blstrs::Scalar;
use serde::{Deserialize, Serialize};
use subtle::ConstantTimeEq;
use zeroize::Zeroizing;

pub use fabeo::{AttributeKey, MasterKey, PublicKey};
pub use policy::{Policy, check_attribute};

use fabeo::Ciphertext;

/// The symmetric key that a [`Capsule`] holds.
pub type SharedKey = Zeroizing<[u8; 32]>;

/// A key, encrypted so that only holders of attributes that satisfy a policy can recover it.
#[derive(Clone, Serialize, Deserialize)]
pub struct Capsule {
    policy: Policy,
    ciphertext: Ciphertext,
    masked_seed: [u8; 32],
}

impl Capsule {
    /// The cost of decapsulation, counted in attributes. The pairings cost about as much as six.
    pub(crate) fn weight(&self) -> usize {
        6 + self.policy.leaves().len()
    }
}

impl PublicKey {
    /// Generates a key, and a capsule that encrypts it to `policy`.
    pub fn encapsulate(&self, policy: &Policy) -> (SharedKey, Capsule) {
        let seed = Zeroizing::new(bb_manifest::random());
        let (key, mut coins) = expand(&seed, policy);
        let secret = coins.scalar();
        let masked_seed = *masked(&seed, &self.blinding(&secret));
        let ciphertext = Ciphertext::new(policy, &secret, &mut coins);
        (key, Capsule { policy: policy.clone(), ciphertext, masked_seed })
    }
}

impl AttributeKey {
    /// Recovers the key, unless the policy is not satisfied or the capsule has been tampered with.
    pub fn decapsulate(&self, capsule: &Capsule) -> Option<SharedKey> {
        let Capsule { policy, ciphertext, masked_seed } = capsule;
        let seed = masked(masked_seed, &self.blinding(policy, ciphertext)?);
        let (key, mut coins) = expand(&seed, policy);
        let again = Ciphertext::new(policy, &coins.scalar(), &mut coins);
        bool::from(again.bytes().ct_eq(ciphertext.bytes())).then_some(key)
    }
}

/// A deterministic source of random scalars.
pub(crate) struct Coins(blake3::OutputReader);

impl Coins {
    fn scalar(&mut self) -> Zeroizing<Scalar> {
        let mut wide = Zeroizing::new([0; 64]);
        self.0.fill(&mut *wide);
        Zeroizing::new(Scalar::from_be_bytes_mod_order(&*wide))
    }

    fn of(purpose: &str, seed: &[u8; 32]) -> Self {
        Self(blake3::Hasher::new_derive_key(purpose).update(seed).finalize_xof())
    }
}

fn expand(seed: &[u8; 32], policy: &Policy) -> (SharedKey, Coins) {
    let mut hasher = blake3::Hasher::new_derive_key("blindbox v1 abe coins");
    let mut stream = hasher.update(seed).update(policy.to_string().as_bytes()).finalize_xof();
    let mut key = SharedKey::default();
    stream.fill(&mut *key);
    (key, Coins(stream))
}

fn masked(seed: &[u8; 32], blinding: &[u8]) -> Zeroizing<[u8; 32]> {
    let mut mask = Zeroizing::new(blake3::derive_key("blindbox v1 abe mask", blinding));
    mask.iter_mut().zip(seed).for_each(|(byte, other)| *byte ^= other);
    mask
}

#[cfg(test)]
mod tests {
    use super::*;

    fn opens(key: &AttributeKey, master: &MasterKey, policy: &str) -> bool {
        let (shared, capsule) = master.public().encapsulate(&policy.parse().unwrap());
        key.decapsulate(&capsule).inspect(|got| assert_eq!(**got, *shared)).is_some()
    }

    #[test]
    fn a_key_opens_just_the_policies_that_it_satisfies() {
        let master = MasterKey::new(&[1; 32]);
        for held in 0..16_u8 {
            let names = ["a", "b", "c", "d"].into_iter().enumerate();
            let key =
                master.issue(names.filter(|(nth, _)| held >> nth & 1 == 1).map(|n| n.1.into()));
            let [a, b, c, d] = [0, 1, 2, 3].map(|nth| held >> nth & 1);
            for (policy, is_met) in [
                ("a and b or c", a & b | c == 1),
                ("(a or b) and (a or c) and d", (a | b) & (a | c) & d == 1),
                ("2 of (a, b and d, 2 of (b, c, d))", a + (b & d) + (b + c + d) / 2 >= 2),
            ] {
                assert_eq!(opens(&key, &master, policy), is_met, "{policy} with {held:04b}");
            }
        }
    }

    #[test]
    fn two_middleboxes_cannot_pool_their_attributes() {
        let master = MasterKey::new(&[1; 32]);
        let [one, other] = ["a", "b"].map(|name| master.issue([name.into()]));
        for (mut pooled, lender) in [(one.clone(), &other), (other.clone(), &one)] {
            pooled.parts.extend(lender.parts.clone());
            assert!(!opens(&pooled, &master, "a and b"));
            assert!(!opens(&pooled, &master, "2 of (a, b, c)"));
        }
        assert!(opens(&master.issue(["a".into(), "b".into()]), &master, "a and b"));
    }

    #[test]
    fn another_authoritys_key_opens_nothing() {
        let foreign = MasterKey::new(&[2; 32]).issue(["a".into()]);
        assert!(!opens(&foreign, &MasterKey::new(&[1; 32]), "a"));
    }

    #[test]
    fn a_capsule_of_points_at_infinity_is_refused() {
        let point = |len: usize| [&[0xc0][..], &vec![0; len - 1]].concat();
        let bytes =
            postcard::to_stdvec(&("a", [point(96), point(96), point(48)].concat(), [0_u8; 32]))
                .unwrap();
        let key = MasterKey::new(&[1; 32]).issue(["a".into()]);
        assert!(key.decapsulate(&postcard::from_bytes(&bytes).unwrap()).is_none());
    }

    /// The row of `b` is not needed to decrypt, so only the transform notices a change to it.
    #[test]
    fn a_capsule_that_is_changed_anywhere_is_refused() {
        let master = MasterKey::new(&[1; 32]);
        let (key, policy) = (master.issue(["a".into()]), "a or b".parse().unwrap());
        let bytes = postcard::to_stdvec(&master.public().encapsulate(&policy).1).unwrap();
        let opens =
            |bytes: &[u8]| postcard::from_bytes(bytes).is_ok_and(|c| key.decapsulate(&c).is_some());
        assert!(opens(&bytes));
        for at in (0..bytes.len()).step_by(3) {
            let mut changed = bytes.clone();
            changed[at] ^= 1;
            assert!(!opens(&changed), "at {at}");
        }
    }
}
