//! How a client proves on each link that it is an enrolled device.

use std::io;
use std::path::Path;

use bb_manifest::{Invitation, PublicKey, SecretKey, Signature};
use serde::{Deserialize, Serialize};

const PURPOSE: &str = "blindbox v2 device on a link";

/// A client's identity: its own key, and the operator's invitation. The first link binds the invitation
/// to the key, after which it is of no use to anyone else.
#[derive(Clone, Debug)]
pub struct Device {
    key: SecretKey<bb_manifest::Device>,
    invitation: Invitation,
    name: String,
}

/// A device's word that it holds its key. It is good for one link only.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct DeviceProof {
    /// The device's key.
    pub key: PublicKey<bb_manifest::Device>,
    /// The invitation that the key is bound to, or is to be.
    pub invitation: Invitation,
    /// What the device calls itself.
    pub name: String,
    /// The key's signature on the link and the invitation.
    pub signature: Signature,
}

impl Device {
    /// A device with `key`, which the operator's lists will call `name`.
    pub fn new(
        key: SecretKey<bb_manifest::Device>,
        invitation: Invitation,
        name: impl Into<String>,
    ) -> Self {
        Self { key, invitation, name: name.into() }
    }

    /// A device whose key is in a private file at `path`. The key is made if there is no such file.
    pub fn open(path: &Path, invitation: Invitation, name: impl Into<String>) -> io::Result<Self> {
        if !path.exists() {
            match SecretKey::<bb_manifest::Device>::generate().save(path) {
                // Another process has made it meanwhile.
                Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
                saved => saved?,
            }
        }
        Ok(Self::new(SecretKey::load(path).map_err(io::Error::other)?, invitation, name))
    }

    /// The proof for the link that has this binding.
    pub(crate) fn prove(&self, link: &[u8]) -> DeviceProof {
        DeviceProof {
            key: self.key.public(),
            invitation: self.invitation.clone(),
            name: self.name.clone(),
            signature: self.key.sign(PURPOSE, &signed(link, &self.invitation)),
        }
    }
}

impl DeviceProof {
    pub(crate) fn holds_on(&self, link: &[u8]) -> bool {
        self.key.verifies(PURPOSE, &signed(link, &self.invitation), &self.signature)
    }
}

fn signed(link: &[u8], invitation: &Invitation) -> Vec<u8> {
    [link, &invitation.digest()].concat()
}
