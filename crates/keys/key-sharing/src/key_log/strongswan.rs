use std::collections::HashMap;

use bb_decrypt::Secret;

use super::{Entry, esp};

/// More than charon has threads.
const MAX_THREADS: usize = 1024;
const MAX_KEY_LEN: usize = 64;
const BYTES_PER_ROW: usize = 16;

const KEYS: [&str; 4] = [
    "encryption initiator key",
    "integrity initiator key",
    "encryption responder key",
    "integrity responder key",
];

/// Finds ESP keys in the log that strongSwan's charon writes at the level `chd = 4`.
#[derive(Default)]
pub struct StrongSwanLog {
    /// The `CHILD_SA` that each thread is logging. Lines are in order only within a thread.
    threads: HashMap<String, ChildSa>,
}

#[derive(Default)]
struct ChildSa {
    cipher: String,
    mac: String,
    keys: [Secret; 4],
    /// The key that is being dumped, and its length.
    dump: Option<(usize, usize)>,
}

impl StrongSwanLog {
    /// Parses a line. The log does not say which side's keys an SPI uses, so both get an entry.
    pub fn read(&mut self, line: &str) -> Vec<Entry> {
        let Some((before, text)) = line.split_once("[CHD") else { return Vec::new() };
        if self.threads.len() > MAX_THREADS {
            self.threads.clear();
        }
        let text = text.split_once(']').unwrap_or_default().1.trim();
        // With `ike_name`, the connection comes first.
        let tagged = text.strip_prefix('<').and_then(|rest| rest.split_once('>'));
        let text = tagged.map_or(text, |(_, rest)| rest.trim());
        let child =
            self.threads.entry(before.rsplit(' ').next().unwrap_or_default().into()).or_default();
        child.read(text).unwrap_or_default()
    }
}

impl ChildSa {
    fn read(&mut self, text: &str) -> Option<Vec<Entry>> {
        let words = Vec::from_iter(text.split_whitespace());
        match (&words[..], self.dump.take()) {
            ([offset, row @ ..], Some((nth, len))) if offset.ends_with(':') => {
                let key = &mut self.keys[nth];
                let row = row.iter().take(BYTES_PER_ROW.min(len - key.len()));
                key.extend(row.flat_map(|byte| u8::from_str_radix(byte, 16)));
                self.dump = Some((nth, len));
            }
            (["using", name, "for", "encryption"], _) => {
                *self = Self { cipher: (*name).into(), ..Self::default() }
            }
            (["using", name, "for", "integrity"], _) => self.mac = (*name).into(),
            ([.., "=>", len, "bytes", "@", _], _) => {
                let nth = KEYS.iter().position(|name| text.starts_with(name))?;
                self.keys[nth] = Vec::with_capacity(MAX_KEY_LEN).into();
                self.dump = Some((nth, len.parse::<usize>().ok()?.min(MAX_KEY_LEN)));
            }
            (["SPI", index, "src", source, "dst", destination], _) if !self.keys[0].is_empty() => {
                let index =
                    u32::from_str_radix(index.strip_prefix("0x")?.strip_suffix(',')?, 16).ok()?;
                let entry = |[key, mac_key]: &[Secret; 2]| {
                    let keys = esp::keys((&self.cipher, key.clone()), (&self.mac, mac_key.clone()));
                    esp::entry(index, [source, destination], keys)
                };
                return Some(self.keys.as_chunks().0.iter().map(entry).collect());
            }
            _ => {}
        }
        None
    }
}
