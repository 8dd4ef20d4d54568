//! Only Linux has the packet path and tunnels.

use anyhow::{Result, bail, ensure};
use bb_gateway::Gateway;
use bb_key_sharing::Grantee;
use bb_tunnel::Terms;

use crate::settings::Settings;

pub struct Sockets;

#[derive(Clone)]
pub struct Services;

pub fn attested(_: Grantee) -> Result<Grantee> {
    bail!("bb-launch needs Linux")
}

impl Sockets {
    pub fn open(settings: &Settings) -> Result<Self> {
        let is_plain = settings.layout().is_none() && settings.attested.tunnel_listen.is_none();
        ensure!(is_plain, "queues and tunnels need Linux");
        Ok(Self)
    }

    pub fn start<T>(self, _: &Gateway, _: &Settings, _: T) -> Result<Services> {
        Ok(Services)
    }
}

impl Services {
    pub async fn run(self) -> std::io::Error {
        std::future::pending().await
    }

    pub fn prepare(&self, _: Option<Terms>) -> Result<impl FnOnce()> {
        Ok(|| ())
    }

    pub fn clients(&self) -> serde_json::Value {
        serde_json::json!([])
    }

    pub fn stop(&self) {}
}
