//! The verifier's side of TPM attestation, which needs no TPM.

use aws_lc_rs::agreement::{self, ECDH_P256, PrivateKey};
use aws_lc_rs::cipher::{AES_128, EncryptingKey, EncryptionContext, UnboundCipherKey};
use aws_lc_rs::hmac::{self, HMAC_SHA256};
use aws_lc_rs::signature::{ECDSA_P256_SHA256_FIXED, UnparsedPublicKey};
use bb_bytes::vector;

use super::{ATTESTATION, FIRST_RESETTABLE, POINT_LEN, SHA256, point, replay, selection, sized};
use crate::attestation::{Measurement, Rejection, sha256};

/// `TPM_GENERATED_VALUE`, and the tag of a quote.
const QUOTE_START: &[u8] = b"\xffTCG\x80\x18";

/// The clock and the firmware's version.
const STATE_LEN: usize = 17 + 8;

/// `TPM2_MakeCredential` (part 1, section 24). Only a TPM with that endorsement key opens it, and only for
/// an attestation key of its own with that point and with the attributes of our template.
pub fn credential(endorsement: &[u8], attestation: &[u8], secret: &[u8; 32]) -> Option<Vec<u8>> {
    (endorsement.len() == POINT_LEN && attestation.len() == POINT_LEN).then_some(())?;
    let name = [&SHA256[..], &sha256(&[ATTESTATION, &point(attestation)])].concat();
    let own = PrivateKey::generate(&ECDH_P256).ok()?;
    let own_point = own.compute_public_key().ok()?.as_ref()[1..].to_vec();
    let peer = agreement::UnparsedPublicKey::new(&ECDH_P256, [&[4], endorsement].concat());
    let derive = |shared: &[u8]| {
        Ok(sha256(&[&[0, 0, 0, 1], shared, b"IDENTITY\0", &own_point[..32], &endorsement[..32]]))
    };
    let seed = hmac::Key::new(HMAC_SHA256, &agreement::agree(&own, peer, (), derive).ok()?);
    let key = |label: &[u8], context: &[u8], bits: u32| {
        hmac::sign(&seed, &[&[0, 0, 0, 1], label, context, &bits.to_be_bytes()].concat())
    };
    let cipher =
        UnboundCipherKey::new(&AES_128, &key(b"STORAGE\0", &name, 128).as_ref()[..16]).ok()?;
    let mut sealed = sized(secret);
    let cipher = EncryptingKey::cfb128(cipher).ok()?;
    cipher.less_safe_encrypt(&mut sealed, EncryptionContext::Iv128([0; 16].into())).ok()?;
    let mac_key = hmac::Key::new(HMAC_SHA256, key(b"INTEGRITY\0", &[], 256).as_ref());
    let tag = hmac::sign(&mac_key, &[&sealed[..], &name].concat());
    Some([sized(&[sized(tag.as_ref()), sealed].concat()), sized(&point(&own_point))].concat())
}

pub fn check_quote(
    key: &[u8],
    [statement, signature]: [&[u8]; 2],
    log: &[Measurement],
    qualifier: &[u8; 32],
) -> Result<(), Rejection> {
    let key = UnparsedPublicKey::new(&ECDSA_P256_SHA256_FIXED, [&[4], key].concat());
    key.verify(statement, signature)
        .map_err(|_| Rejection::Invalid("its signature is wrong".into()))?;
    let mut rest = statement.strip_prefix(QUOTE_START).unwrap_or_default();
    if vector(&mut rest, 2).and(vector(&mut rest, 2)) != Some(qualifier) {
        return Err(Rejection::Unbound);
    }
    let digest = sized(&sha256(&[&replay(log)]));
    let is_of = |pcr| rest.get(STATE_LEN..) == Some(&[selection(pcr), digest.clone()].concat());
    match !log.is_empty() && (0..FIRST_RESETTABLE).any(is_of) {
        true => Ok(()),
        false => {
            Err(Rejection::Invalid("it is not of one PCR below 16 that holds just its log".into()))
        }
    }
}

#[cfg(test)]
mod tests {
    use aws_lc_rs::signature::{ECDSA_P256_SHA256_FIXED_SIGNING, EcdsaKeyPair, KeyPair};

    use super::*;

    #[test]
    fn a_quote_must_be_fresh_and_of_its_whole_log_in_a_pcr_that_cannot_be_reset() {
        let key = EcdsaKeyPair::generate(&ECDSA_P256_SHA256_FIXED_SIGNING).unwrap();
        let log = [[1; 32], [2; 32]];
        let check = |pcr, shown: &[Measurement], qualifier| {
            let end = [selection(pcr), sized(&sha256(&[&replay(&log)]))].concat();
            let statement =
                [QUOTE_START, &sized(b"name"), &sized(&[7; 32]), &[0; STATE_LEN], &end].concat();
            let signature = key.sign(&aws_lc_rs::rand::SystemRandom::new(), &statement).unwrap();
            let point = &key.public_key().as_ref()[1..];
            check_quote(point, [&statement, signature.as_ref()], shown, &[qualifier; 32])
        };
        assert_eq!(check(15, &log, 7), Ok(()));
        assert_eq!(check(15, &log, 8), Err(Rejection::Unbound));
        assert!(check(16, &log, 7).is_err() && check(15, &log[1..], 7).is_err());
    }
}
