//! Network functions and their chains, as a policy declares them.

use std::path::{Path, PathBuf};
use std::time::Duration;

use bb_address::Target;
use bb_files::words::{Setting, unknown, yes_or_no};

const MAX_TIME: Duration = Duration::from_secs(366 * 24 * 60 * 60);
const ICAP_PORT: u16 = 1344;
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);

/// An external program that is given decrypted traffic.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Function {
    /// The function's name in chains, logs and metrics.
    pub name: String,
    /// The function's protocol and address.
    pub kind: Kind,
    /// How long the function may hold traffic up with no progress.
    pub timeout: Duration,
    /// What happens to traffic that the function cannot handle.
    pub on_failure: OnFailure,
    /// Whether the function rewrites bodies, so that their hashes no longer hold.
    pub changes_content: bool,
}

/// The protocol that a function speaks.
#[derive(Clone, Debug)]
pub enum Kind {
    /// Plain HTTP proxying. The proxy's parent must be the gateway's return port.
    Proxy(Target),
    /// ICAP, for the service at this path.
    Icap(Target, String),
    /// A tap, which reads pcapng from this file or pipe.
    Tap(PathBuf),
}

/// What happens to traffic when a function fails. The failure is logged in either case.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OnFailure {
    /// The traffic is blocked.
    Block,
    /// The traffic goes on without the function, if the gateway still has all of it.
    Skip,
}

/// Functions in the order in which a request passes them.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Chain {
    /// The chain's name in the policy.
    pub name: String,
    /// The names of the chain's functions.
    pub functions: Vec<String>,
}

impl Function {
    /// Parses the `words` that follow `function`. A relative path starts at `folder`.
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
                ("timeout", time) => function.timeout = parse_time(time)?,
                ("on_failure", "block") => function.on_failure = OnFailure::Block,
                ("on_failure", "skip") => function.on_failure = OnFailure::Skip,
                ("on_failure", _) => return Err("write block or skip".into()),
                (_, answer) => function.changes_content = yes_or_no(answer)?,
            }
            Ok(())
        })?;
        Ok(function)
    }

    /// The address that the function listens on, or `None` for a tap.
    pub fn address(&self) -> Option<&Target> {
        match &self.kind {
            Kind::Proxy(address) | Kind::Icap(address, _) => Some(address),
            Kind::Tap(_) => None,
        }
    }
}

pub fn parse_time(text: &str) -> Result<Duration, &'static str> {
    let time = humantime::parse_duration(text).ok();
    time.filter(|time| !time.is_zero() && *time <= MAX_TIME)
        .ok_or("write a time of up to a year, like 500ms, 30s or 10m")
}

fn icap(url: &str) -> Option<Kind> {
    let rest = url
        .strip_prefix("icap://")
        .filter(|url| url.bytes().all(|byte| byte.is_ascii_graphic()))?;
    let (address, path) = rest.split_at(rest.find('/')?);
    let address = address.parse().ok().or_else(|| Target::new(address, ICAP_PORT).ok())?;
    Some(Kind::Icap(address, path.into()))
}
