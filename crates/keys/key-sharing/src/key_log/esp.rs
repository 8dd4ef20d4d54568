//! Parses rows of Wireshark's `esp_sa`, whose cipher names are strongSwan's but for punctuation.

use bb_address::Target;
use bb_decrypt::esp::EspKeys;
use bb_decrypt::{Cipher, DecryptError, Hash, Secret, Subject};

use super::{Content, Entry, LineError, bytes};

/// An algorithm's name and its key.
pub type Keyed<'a> = (&'a str, Secret);

pub fn read(line: &str) -> Result<Entry, LineError> {
    let columns = Vec::from_iter(line.split('"').skip(1).step_by(2));
    let [_, source, destination, index, cipher, key, mac, mac_key, ref later @ ..] = columns[..]
    else {
        return Err(LineError("a row of esp_sa has eight quoted columns"));
    };
    let index = match hexadecimal(index) {
        Some(digits) => u32::from_str_radix(digits, 16).ok(),
        None if index == "*" => Some(0),
        None => index.parse().ok(),
    };
    let secret = |text: &str| hexadecimal(text).map_or_else(|| Ok(Secret::new(text.into())), bytes);
    let keys = match later.first() {
        Some(&"64-bit") => Err(DecryptError::unsupported("ESP with extended sequence numbers")),
        _ => keys((cipher, secret(key)?), (mac, secret(mac_key)?)),
    };
    Ok(entry(index.ok_or(LineError("its SPI is not a number"))?, [source, destination], keys))
}

/// Makes the entry for an SPI, where 0 matches any.
pub fn entry(index: u32, addresses: [&str; 2], keys: Result<EspKeys, DecryptError>) -> Entry {
    let hosts = addresses.into_iter().flat_map(|address| Target::new(address, 0)).collect();
    Entry { subject: Subject::of_esp(index), hosts, content: Content::Esp(keys) }
}

pub fn keys(
    (cipher_name, key): Keyed<'_>,
    (mac_name, mac_key): Keyed<'_>,
) -> Result<EspKeys, DecryptError> {
    let bare = |name: &str| {
        let words = name.split('[').next().unwrap_or_default();
        words.replace(|letter: char| !letter.is_ascii_alphanumeric(), "").to_ascii_uppercase()
    };
    // In a row whose columns have slipped, a key stands in a name's place.
    let unsupported = |name: &str| {
        let is_name = name.contains([' ', '-', '_']) && !name.starts_with("0x") || name.len() < 12;
        DecryptError::unsupported(if is_name { name } else { "this row's algorithm" })
    };
    let cipher = match &*bare(cipher_name) {
        "AESCBC" => Cipher::AesCbc,
        "AESCTR" => Cipher::AesCtr,
        "AESGCM" | "AESGCM16" | "AESGCMWITH16OCTETICV" => Cipher::AesGcm,
        "CHACHA20POLY1305" | "CHACHA20WITHPOLY1305" => Cipher::ChaCha20Poly1305,
        _ => return Err(unsupported(cipher_name)),
    };
    let (hash, mac_len) = match &*bare(mac_name) {
        name if cipher.is_aead() || name == "NULL" => (None, 0),
        "HMACSHA196" => (Some(Hash::Sha1), 12),
        "HMACSHA25696" | "HMACSHA225696" => (Some(Hash::Sha256), 12),
        "HMACSHA256128" | "HMACSHA2256128" => (Some(Hash::Sha256), 16),
        "HMACSHA384192" | "HMACSHA2384192" => (Some(Hash::Sha384), 24),
        "HMACSHA512256" | "HMACSHA2512256" => (Some(Hash::Sha512), 32),
        name => {
            let bits =
                name.strip_prefix("ANY").and_then(|rest| rest.strip_suffix("BITAUTHENTICATION"));
            let len = bits.and_then(|bits| u8::try_from(bits.parse::<u16>().ok()? / 8).ok());
            (None, len.ok_or_else(|| unsupported(mac_name))?)
        }
    };
    Ok(EspKeys {
        cipher,
        key,
        mac_len,
        mac_key: hash.filter(|_| !mac_key.is_empty()).map(|hash| (hash, mac_key)),
    })
}

fn hexadecimal(text: &str) -> Option<&str> {
    text.strip_prefix("0x").or(text.strip_prefix("0X"))
}
