use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::{Arc, Weak};

use bb_classifier::{Classifier, Kind};
use bb_files::FileError;
use parking_lot::Mutex;

use crate::tap::Outlet;
use crate::{Function, Returns, Tap};

/// Running functions, in order. The default has none.
#[derive(Default)]
pub struct Chain {
    /// Those that take HTTP.
    pub functions: Vec<Arc<Function>>,
    /// Those that are shown the client's plaintext, wherever the chain names them.
    pub taps: Vec<Tap>,
}

/// All that a policy declares, running.
#[derive(Default)]
pub struct Chains {
    functions: HashMap<String, Arc<Function>>,
    taps: HashMap<String, Tap>,
    chains: HashMap<String, Arc<Chain>>,
}

/// What outlasts a reload.
#[derive(Default)]
pub struct Fixtures {
    /// The requests that are out with proxies.
    pub returns: Returns,
    outlets: Mutex<HashMap<PathBuf, Weak<Outlet>>>,
}

impl Chain {
    pub(crate) fn changes_content(&self) -> bool {
        self.functions.iter().any(|function| function.declared.changes_content)
    }
}

impl Chains {
    /// Opens the taps, and starts the health checks on the current runtime.
    pub fn start(classifier: &Classifier, fixtures: &Fixtures) -> Result<Self, FileError> {
        let mut all = Self::default();
        for declared in classifier.functions() {
            let name = declared.name.clone();
            if let Kind::Tap(path) = &declared.kind {
                let mut outlets = fixtures.outlets.lock();
                let open = outlets.get(path).and_then(Weak::upgrade).inspect(|open| open.reopen());
                let outlet = open.map_or_else(|| Outlet::open(path), Ok)?;
                outlets.insert(path.clone(), Arc::downgrade(&outlet));
                all.taps.insert(name, Tap::new(declared.clone(), outlet));
            } else {
                all.functions
                    .insert(name, Function::start(declared.clone(), fixtures.returns.clone()));
            }
        }
        for declared in classifier.chains() {
            let names = declared.functions.iter();
            let chain = Chain {
                functions: names
                    .clone()
                    .filter_map(|name| all.functions.get(name))
                    .cloned()
                    .collect(),
                taps: names.filter_map(|name| all.taps.get(name)).cloned().collect(),
            };
            all.chains.insert(declared.name.clone(), chain.into());
        }
        Ok(all)
    }

    /// The chain of this name.
    pub fn chain(&self, name: &str) -> Option<Arc<Chain>> {
        self.chains.get(name).cloned()
    }

    /// The taps, by name.
    pub fn taps(&self) -> HashMap<String, Arc<dyn bb_inspector::Tap>> {
        self.taps.iter().map(|(name, tap)| (name.clone(), Arc::new(tap.clone()) as _)).collect()
    }

    /// Each function's name, and whether it works.
    pub fn health(&self) -> impl Iterator<Item = (&str, bool)> {
        let functions = self.functions.iter().map(|(name, function)| (&**name, function.is_up()));
        functions.chain(self.taps.iter().map(|(name, tap)| (&**name, tap.is_up())))
    }
}
