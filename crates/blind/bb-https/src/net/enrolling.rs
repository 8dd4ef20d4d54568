//! Links that carry no traffic: one enrols a device, and one asks what the network's users are told.

use std::sync::Arc;

use bb_address::EnrolledDevice;
use bb_manifest::Timestamp;

use super::endpoints::open;
use super::offload::set_up;
use crate::{Client, Error, Welcome};

impl Client {
    /// Enrols the client's [device](Self::with_device) with the middlebox at `middlebox`, and returns whose
    /// it is. Any connection would enrol it too. It can be repeated.
    pub async fn enrol(&self, middlebox: &str) -> Result<EnrolledDevice, Error> {
        let (port, link) = open(middlebox.into()).await?;
        set_up(port.wire(), self.clone().start_enrolment(port, link, Timestamp::now())).await
    }

    /// Asks the middlebox at `middlebox` what its users should know, without saying who asks.
    pub async fn welcome(&self, middlebox: &str) -> Result<Arc<Welcome>, Error> {
        let (port, link) = open(middlebox.into()).await?;
        set_up(port.wire(), self.clone().start_welcome(port, link, Timestamp::now())).await
    }
}
