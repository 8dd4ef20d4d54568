use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::{Arc, Weak};

use bb_classifier::{Classifier, Kind};
use bb_files::FileError;
use parking_lot::Mutex;

use crate::tap::Output;
use crate::{Function, Returns, Tap};

/// Running functions, in order. The default has none.
#[derive(Default)]
pub struct Chain {
    /// The proxies and ICAP services, which are given HTTP messages.
    pub functions: Vec<Arc<Function>>,
    /// The taps, which see the client's plaintext wherever the chain names them.
    pub taps: Vec<Tap>,
}

/// The running functions, taps and chains of one policy.
#[derive(Default)]
pub struct Chains {
    functions: HashMap<String, Arc<Function>>,
    taps: HashMap<String, Tap>,
    chains: HashMap<String, Arc<Chain>>,
}

/// The state that outlasts a reload: pending returns, and open tap files.
#[derive(Default)]
pub struct Fixtures {
    /// The requests that proxies have not yet handed back.
    pub returns: Returns,
    outputs: Mutex<HashMap<PathBuf, Weak<Output>>>,
}

impl Chain {
    pub(crate) fn changes_content(&self) -> bool {
        self.functions.iter().any(|function| function.declared.changes_content)
    }
}

fn pick<T: Clone>(all: &HashMap<String, T>, names: &[String]) -> Vec<T> {
    names.iter().filter_map(|name| all.get(name)).cloned().collect()
}

impl Chains {
    /// Opens the taps, and starts the health checks on the current runtime.
    pub fn start(classifier: &Classifier, fixtures: &Fixtures) -> Result<Self, FileError> {
        let mut all = Self::default();
        for declared in classifier.functions() {
            let name = declared.name.clone();
            if let Kind::Tap(path) = &declared.kind {
                let mut outputs = fixtures.outputs.lock();
                let open = outputs.get(path).and_then(Weak::upgrade).inspect(|open| open.reopen());
                let output = open.map_or_else(|| Output::open(path), Ok)?;
                outputs.insert(path.clone(), Arc::downgrade(&output));
                all.taps.insert(name, Tap::new(declared.clone(), output));
            } else {
                all.functions
                    .insert(name, Function::start(declared.clone(), fixtures.returns.clone()));
            }
        }
        for declared in classifier.chains() {
            let names = &declared.functions;
            let chain =
                Chain { functions: pick(&all.functions, names), taps: pick(&all.taps, names) };
            all.chains.insert(declared.name.clone(), chain.into());
        }
        Ok(all)
    }

    /// Looks up a chain by name.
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
