//! Network functions and their chains, as a policy declares them.

use std::path::{Path, PathBuf};
use std::time::Duration;

use bb_address::Target;
use bb_files::words::{Setting, unknown, yes_or_no};

use crate::reading;

const ICAP_PORT: u16 = 1344;
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);

/// A program that is given opened traffic.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Function {
    /// Its name in chains, logs and metrics.
    pub name: String,
    /// How it is reached.
    pub kind: Kind,
    /// How long it may hold traffic up with no progress.
    pub timeout: Duration,
    /// What befalls traffic that it cannot take.
    pub on_failure: OnFailure,
    /// Whether it rewrites bodies, so that their hashes no longer hold.
    pub changes_content: bool,
}

/// What a function speaks.
#[derive(Clone, Debug)]
pub enum Kind {
    /// Plain HTTP proxying. Its parent must be the gateway's return port.
    Proxy(Target),
    /// ICAP, for the service at this path.
    Icap(Target, String),
    /// It reads pcapng from this file or pipe.
    Tap(PathBuf),
}

/// What befalls traffic when a function fails. It is logged in either case.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OnFailure {
    /// It does not pass.
    Block,
    /// It goes on without the function, if the gateway still has all of it.
    Skip,
}

/// Functions in the order in which a request passes them.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Chain {
    /// Its name in the policy.
    pub name: String,
    /// Theirs.
    pub functions: Vec<String>,
}

impl Function {
    /// `words` follow the word `function`. A relative path starts at `folder`.
    pub(crate) fn read(words: &[String], folder: &Path) -> Result<Self, String> {
        let [name, kind, place, settings @ ..] = words else {
            return Err("write `function NAME proxy|icap|tap PLACE`".into());
        };
        let kind = match &**kind {
            "proxy" => {
                let address = place.strip_prefix("http://").unwrap_or(place).trim_end_matches('/');
                Kind::Proxy(address.parse().map_err(|cause| format!("{place:?}: {cause}"))?)
            }
            "icap" => icap(place).ok_or("write its address like icap://127.0.0.1:1344/avscan")?,
            "tap" => Kind::Tap(folder.join(place)),
            other => return Err(unknown("kind of function", other, &["proxy", "icap", "tap"])),
        };
        let mut function = Self {
            name: bb_files::words::name(name)?,
            kind,
            timeout: DEFAULT_TIMEOUT,
            on_failure: OnFailure::Block,
            changes_content: false,
        };
        Setting::each(settings, &["timeout", "on_failure", "changes_content"], |setting| {
            match (setting.key, setting.plain_value()?) {
                ("timeout", time) => function.timeout = reading::time(time)?,
                ("on_failure", "block") => function.on_failure = OnFailure::Block,
                ("on_failure", "skip") => function.on_failure = OnFailure::Skip,
                ("on_failure", _) => return Err("write block or skip".into()),
                (_, answer) => function.changes_content = yes_or_no(answer)?,
            }
            Ok(())
        })?;
        Ok(function)
    }

    /// Where it listens, unless it is a tap.
    pub fn address(&self) -> Option<&Target> {
        match &self.kind {
            Kind::Proxy(address) | Kind::Icap(address, _) => Some(address),
            Kind::Tap(_) => None,
        }
    }
}

fn icap(url: &str) -> Option<Kind> {
    let rest = url
        .strip_prefix("icap://")
        .filter(|url| url.bytes().all(|byte| byte.is_ascii_graphic()))?;
    let (address, path) = rest.split_at(rest.find('/')?);
    let address = address.parse().ok().or_else(|| Target::new(address, ICAP_PORT).ok())?;
    Some(Kind::Icap(address, path.into()))
}
