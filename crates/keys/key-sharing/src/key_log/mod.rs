//! Lines of key logs: `SSLKEYLOGFILE` (RFC 9850), and Wireshark's for SSH and for ESP.

mod esp;
mod strongswan;

use bb_address::Target;
use bb_decrypt::esp::EspKeys;
use bb_decrypt::tls::Logged;
use bb_decrypt::{DecryptError, Secret, Subject};

pub use strongswan::StrongSwanLog;

use crate::limits;

/// One session's secret, from a line of a key log.
pub struct Entry {
    pub(crate) subject: Subject,
    pub(crate) hosts: Vec<Target>,
    pub(crate) content: Content,
}

pub enum Content {
    Tls(Slot, Secret),
    Ssh(Secret),
    Esp(Result<EspKeys, DecryptError>),
}

type Slot = fn(&mut Logged) -> &mut Option<Secret>;

/// Why a line cannot be used. It never quotes the line.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct LineError(&'static str);

impl Entry {
    /// Reads a line of any of the three formats. `None` for a comment, and for a secret that is never
    /// shared, such as an exporter's.
    pub fn read(line: &str) -> Result<Option<Self>, LineError> {
        let line = line.trim_start_matches('\u{feff}').trim();
        if line.len() > limits::MAX_LINE_LEN {
            return Err(LineError("it is too long"));
        } else if line.is_empty() || line.starts_with('#') {
            return Ok(None);
        } else if line.starts_with('"') {
            return esp::read(line).map(Some);
        }
        let is_label = |word: &str| {
            word.starts_with(|first: char| first.is_ascii_uppercase())
                && (word.contains('_') || word == "RSA")
        };
        match Vec::from_iter(line.split_whitespace())[..] {
            [cookie, "SHARED_SECRET", secret] => ssh(cookie, secret, None).map(Some),
            [cookie, "SHARED_SECRET", secret, host] => ssh(cookie, secret, Some(host)).map(Some),
            [_, "PRIVATE_KEY", _] => {
                Err(LineError("SSH's PRIVATE_KEY is not supported; log the SHARED_SECRET"))
            }
            [label, random, secret] if is_label(label) => {
                slot(label).map(|slot| tls(slot, random, secret)).transpose()
            }
            _ => Err(LineError("it is not a line of a TLS, SSH or ESP key log")),
        }
    }
}

fn slot(label: &str) -> Option<Slot> {
    Some(match label {
        "CLIENT_RANDOM" => |logged| &mut logged.master,
        "CLIENT_EARLY_TRAFFIC_SECRET" => |logged| &mut logged.early,
        "CLIENT_HANDSHAKE_TRAFFIC_SECRET" => |logged| &mut logged.handshake[0],
        "SERVER_HANDSHAKE_TRAFFIC_SECRET" => |logged| &mut logged.handshake[1],
        "CLIENT_TRAFFIC_SECRET_0" => |logged| &mut logged.traffic[0],
        "SERVER_TRAFFIC_SECRET_0" => |logged| &mut logged.traffic[1],
        _ => return None,
    })
}

fn tls(slot: Slot, random: &str, secret: &str) -> Result<Entry, LineError> {
    let (random, secret) = (bytes(random)?, bytes(secret)?);
    if random.len() != 32 || ![32, 48].contains(&secret.len()) {
        return Err(LineError("its client random or its secret has the wrong length"));
    } else if secret.iter().all(|&byte| byte == 0) {
        return Err(LineError("its secret is all zeros"));
    }
    Ok(Entry {
        subject: Subject::of_tls(&random),
        hosts: Vec::new(),
        content: Content::Tls(slot, secret),
    })
}

fn ssh(cookie: &str, secret: &str, host: Option<&str>) -> Result<Entry, LineError> {
    let cookie = Some(bytes(cookie)?).filter(|cookie| cookie.len() == 16);
    let host = host
        .map(|host| Target::new(host, 0).map_err(|_| LineError("its host is no name or address")));
    Ok(Entry {
        subject: Subject::of_ssh(&cookie.ok_or(LineError("its cookie has the wrong length"))?),
        hosts: Vec::from_iter(host.transpose()?),
        content: Content::Ssh(bytes(secret)?),
    })
}

fn bytes(digits: &str) -> Result<Secret, LineError> {
    hex::decode(digits)
        .map(Secret::new)
        .map_err(|_| LineError("a value is not in pairs of hexadecimal digits"))
}
