//! What a user allows: one line of the permissions file.

use std::fmt;
use std::str::FromStr;

use bb_address::{Destination, Target};
use bb_files::words::{self, Setting, unknown, yes_or_no};
use bb_manifest::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{Policy, limits};

/// Levels of brackets reserved for the gates that the agent puts around a policy.
const SPARE_DEPTH: usize = 2;

/// Lets some middleboxes have the keys of some sessions, until a time.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Permission {
    /// The policy that a middlebox's attributes must satisfy.
    pub to: Policy,
    /// The protocols covered. An empty list covers all.
    pub protocols: Vec<Protocol>,
    /// The servers covered. An empty list covers all, even those whose name is not known.
    pub destinations: Vec<Destination>,
    /// What the middleboxes may do with a session.
    pub access: Access,
    /// Whether AEAD ciphers are covered, whose key for reading can also write.
    pub covers_aead: bool,
    /// Whether a middlebox must also pass the agent's appraisal.
    pub needs_attestation: bool,
    /// When the permission expires.
    pub until: Timestamp,
}

/// What a middlebox may do with a session.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Access {
    /// Read the session.
    Read,
    /// Read and modify the session.
    ReadWrite,
}

/// A protocol whose keys can be shared.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each is the protocol of that name")]
pub enum Protocol {
    Tls,
    Ssh,
    Esp,
}

impl Permission {
    /// The warning to show before using a permission for which [`Self::is_promise`] holds.
    pub const PROMISE: &str = "with an AEAD cipher, as in nearly all TLS, the key that reads can also write: \
        read-only is then only the middlebox's promise";

    /// Creates a permission to read all sessions.
    pub fn new(to: Policy, until: Timestamp) -> Self {
        Self {
            to,
            protocols: Vec::new(),
            destinations: Vec::new(),
            access: Access::Read,
            covers_aead: true,
            needs_attestation: false,
            until,
        }
    }

    /// Parses a line of the permissions file. Returns `None` for a blank line or a comment.
    pub fn read(line: &str) -> Result<Option<Self>, String> {
        let words = words::split(line)?;
        let Some((first, settings)) = words.split_first() else { return Ok(None) };
        if first != "allow" {
            return Err(unknown("statement", first, &["allow"]));
        }
        let (mut to, mut until) = (None, None);
        let mut read = Self::new(Policy::attribute(String::new()), Timestamp(0));
        let keys = ["to", "protocol", "destination", "access", "aead", "attested", "until"];
        Setting::each(settings, &keys, |setting| {
            let value = setting.plain_value()?;
            match setting.key {
                "to" => to = Some(value.parse::<Policy>()?),
                "protocol" => read.protocols = words::list(value, str::parse)?,
                "destination" => read.destinations = words::list(value, destination)?,
                "access" => read.access = value.parse()?,
                "aead" => read.covers_aead = yes_or_no(value)?,
                "attested" => read.needs_attestation = yes_or_no(value)?,
                _ => until = Some(time(value)?),
            }
            Ok(())
        })?;
        read.to = to.ok_or("say to whom, like to=middlebox:ids-1 or to=\"ids and site:hq\"")?;
        read.until = until.ok_or("say when it ends, like until=2030-01-31")?;
        let enclosed = format!("{}{}{}", "(".repeat(SPARE_DEPTH), read.to, ")".repeat(SPARE_DEPTH));
        if format!("{enclosed} and day").parse::<Policy>().is_err() {
            let depth = limits::MAX_POLICY_DEPTH - SPARE_DEPTH;
            let leaves = limits::MAX_POLICY_LEAVES - 1;
            return Err(format!(
                "its policy can be {depth} brackets deep, and name {leaves} attributes"
            ));
        }
        Ok(Some(read))
    }

    /// Whether read-only access cannot be enforced for some sessions, because of AEAD ciphers.
    pub fn is_promise(&self) -> bool {
        self.access == Access::Read && self.covers_aead
    }

    pub(crate) fn covers(
        &self,
        protocol: Protocol,
        hosts: &[Target],
        is_aead: bool,
        now: Timestamp,
    ) -> bool {
        let is_named =
            |destination: &Destination| hosts.iter().any(|host| destination.matches(host));
        now < self.until
            && (self.covers_aead || !is_aead)
            && (self.protocols.is_empty() || self.protocols.contains(&protocol))
            && (self.destinations.is_empty() || self.destinations.iter().any(is_named))
    }
}

fn destination(text: &str) -> Result<Destination, String> {
    match text.parse::<Destination>() {
        Ok(destination) if destination.port().is_none() => Ok(destination),
        Ok(_) => Err("leave the port out, as no handshake proves one".into()),
        Err(_) => Err("write it like example.com, *.example.com or 192.0.2.1".into()),
    }
}

fn time(text: &str) -> Result<Timestamp, &'static str> {
    let time = Timestamp::parse(text).or_else(|| Timestamp::parse(&format!("{text}T00:00:00Z")));
    time.ok_or("write it like 2030-01-31 or 2030-01-31T18:00:00Z")
}

/// Writes the permission as a line of the permissions file.
impl fmt::Display for Permission {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fn list(key: &str, items: &[impl ToString]) -> String {
            let texts = Vec::from_iter(items.iter().map(ToString::to_string));
            if texts.is_empty() { String::new() } else { format!(" {key}={}", texts.join(",")) }
        }
        let Self { to, access, until, .. } = self;
        let protocols = list("protocol", &self.protocols);
        let destinations = list("destination", &self.destinations);
        let attested = if self.needs_attestation { " attested=yes" } else { "" };
        let aead = if self.covers_aead { "" } else { " aead=no" };
        let terms = format!("access={access}{aead}{attested} until={until}");
        write!(f, "allow to=\"{to}\"{protocols}{destinations} {terms}")
    }
}

impl Protocol {
    const NAMES: [(&str, Self); 3] = [("tls", Self::Tls), ("ssh", Self::Ssh), ("esp", Self::Esp)];
}

impl FromStr for Protocol {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let named = Self::NAMES.iter().find(|(name, _)| *name == text).map(|named| named.1);
        named.ok_or_else(|| unknown("protocol", text, &Self::NAMES.map(|named| named.0)))
    }
}

impl fmt::Display for Protocol {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(Self::NAMES[*self as usize].0)
    }
}

impl FromStr for Access {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let mut all = [Self::Read, Self::ReadWrite].into_iter();
        all.find(|access| access.to_string() == text).ok_or("write read or read-write")
    }
}

impl fmt::Display for Access {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if *self == Self::Read { "read" } else { "read-write" })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_is_written_as_it_is_read_and_a_mistake_is_named() {
        let line = "allow to=\"a and (b or c)\" protocol=tls,esp destination=*.example.com,::1 access=read-write aead=no until=2030-01-31T00:00:00Z";
        assert_eq!(Permission::read(line).unwrap().unwrap().to_string(), line);
        assert_eq!(Permission::read("  # a note"), Ok(None));
        for (line, cause) in [
            ("allow to=a", "say when it ends"),
            ("allow until=2030-01-31", "say to whom"),
            ("allow to=a untill=2030-01-31", "did you mean `until`"),
            ("allow to=a destination=example.com:443", "leave the port out"),
            ("allow to=a destination=", "like example.com"),
            ("allow to=a destination!=example.com", "cannot be negated"),
            ("deny to=a", "no statement `deny`"),
        ] {
            assert!(Permission::read(line).unwrap_err().contains(cause), "{line}");
        }
    }
}
