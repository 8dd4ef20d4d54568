//! Only on Linux does a middlebox hand its listeners over.

use std::fs::File;
use std::net::SocketAddr;
use std::path::Path;

use anyhow::{Result, bail};
use bb_daemon::StateLock;
use socket2::Socket;

pub struct Offer;

pub enum Successor {}

pub enum Predecessor {}

pub fn notify_ready() {}

impl Offer {
    pub fn open(_: &Path) -> Self {
        Self
    }

    pub async fn successor(&mut self, _: Option<&StateLock>, _: &[Socket]) -> Successor {
        std::future::pending().await
    }
}

impl Predecessor {
    pub fn find(_: &Path) -> Result<Option<Self>> {
        bail!("--take-over needs Linux")
    }

    pub fn take_listener(&mut self, _: SocketAddr, _: bool) -> Option<Socket> {
        match *self {}
    }

    pub fn take_lock(&mut self) -> Option<File> {
        match *self {}
    }

    pub fn dismiss(self) {}
}
