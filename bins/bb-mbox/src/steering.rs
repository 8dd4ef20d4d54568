//! Loads the classifier's files, and checks them against the other settings.

use std::net::{SocketAddr, ToSocketAddrs};
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use bb_chain::{Chains, Fixtures};
use bb_classifier::{Classifier, Kind, Marks, Treatment};
use bb_gateway::{Splitter, Steering};
use bb_web::{Authority, Sites};

use crate::settings::{Fixed, Modes, can_be_file};

/// A classifier that has been read and checked, and not yet started.
#[derive(Default)]
pub struct LoadedClassifier {
    pub classifier: Classifier,
    splitter: Option<Splitter>,
}

impl LoadedClassifier {
    pub fn read(modes: &Modes) -> Result<Self> {
        let Some(path) = &modes.classifier else { return Ok(Self::default()) };
        let classifier = Classifier::load(path)?;
        let name = path.display();
        let has_lines = !classifier.lines().is_empty() || !classifier.filter_lines().is_empty();
        ensure!(has_lines, "{name} picks no mode; end it with a line such as `blind`");
        let first_with =
            |treatment| classifier.lines().iter().find(|line| line.treatment == treatment);
        if let (Some(line), None) = (first_with(Treatment::SharedKeys), &modes.credential) {
            bail!("{line}: name the file from `bb-rules issue` with credential");
        }
        let splitter = first_with(Treatment::Split).map(|line| {
            if !modes.split_ca.exists() {
                bail!("{line}: there is no {}; make it with `bb-mbox make-ca`, or name yours with split_ca", modes.split_ca.display());
            }
            Ok(Splitter::new(Authority::load(&modes.split_ca, &modes.split_key)?, Sites::load(&modes.origin_ca, &modes.origin_crl, &[])?))
        });
        Ok(Self { splitter: splitter.transpose()?, classifier })
    }

    /// Checks the classifier against the gateway's listeners and queues.
    pub fn check(&self, fixed: &Fixed, has_queues: bool) -> Result<()> {
        ensure!(
            has_queues || !self.classifier.shares_keys(),
            "shared-keys needs a gateway that was started inline, with a credential and with queues"
        );
        for function in self.classifier.functions() {
            let name = &function.name;
            match &function.kind {
                Kind::Proxy(_) => ensure!(
                    fixed.chain_return.is_some(),
                    "the function {name} must hand requests back; start with chain_return set, as to 127.0.0.1:8439, and make that its parent proxy"
                ),
                Kind::Tap(path) => ensure!(
                    can_be_file(path),
                    "the tap {name} cannot write {}: name a file in a folder that exists",
                    path.display()
                ),
                Kind::Icap(..) => {}
            }
        }
        for line in self.classifier.lines() {
            let other = line.interfaces().find(|name| !fixed.inline.iter().any(|own| own == name));
            if let Some(other) = other {
                bail!("{line}: the gateway is not inline on {other:?}");
            }
        }
        Ok(())
    }

    /// The functions' addresses. A client that reached them could read a cache, or write to it.
    pub fn forbidden(&self) -> impl Iterator<Item = SocketAddr> {
        let addresses =
            self.classifier.functions().iter().filter_map(|function| function.address());
        addresses.flat_map(|address| {
            (address.host(), address.port()).to_socket_addrs().into_iter().flatten()
        })
    }

    pub fn start(self, fixtures: &Fixtures, marks: Arc<Marks>) -> Result<Steering> {
        let mut steering = Steering::default();
        steering.chains =
            Chains::start(&self.classifier, fixtures).context("cannot start a tap")?;
        (steering.classifier, steering.splitter, steering.marks) =
            (self.classifier, self.splitter, marks);
        Ok(steering)
    }
}
