//! Only on Linux does a gateway have firewall rules to keep.

use anyhow::{Result, bail};
use bb_gateway::Gateway;

use crate::settings::Settings;

pub enum Keeper {}

pub type Started = Keeper;

pub fn start(_: &Settings) -> Result<Option<Started>> {
    Ok(None)
}

pub fn run(_: &Settings) -> Result<()> {
    bail!("nftables needs Linux")
}

impl Keeper {
    pub async fn attach(self, _: &Gateway) -> Result<Self> {
        Ok(self)
    }

    pub async fn stop(self) {}

    pub async fn load(&mut self) {}
}
