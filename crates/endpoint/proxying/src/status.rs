//! Tracks rule preparations, and reports the proxy's status.

use std::time::{Duration, Instant};

use bb_https::{Error, Progress, Readiness, RulesInForce};
use bb_manifest::Timestamp;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::routing::Router;

/// A preparation that has reported nothing for this long has failed.
const PROGRESS_TIMEOUT: Duration = Duration::from_secs(10);

/// A running proxy's state, as `/status.json` gives it. Times are RFC 3339.
#[derive(Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Status {
    /// The program's version.
    pub version: String,
    /// `protected`, `preparing`, `uninspected`, `disconnected`, or `waiting` before the first link.
    pub state: String,
    /// The state and its cause, in one sentence for the user.
    pub summary: String,
    /// The `HOST:PORT` of the middlebox in use, or `inline`.
    pub middlebox: String,
    /// Whether connections go directly, as the middlebox cannot be reached.
    pub is_direct: bool,
    /// For how long the user may now have connections go directly, to sign in to a captive portal.
    pub portal_seconds: Option<u64>,
    /// The hosts that browsers are told to reach with no proxy.
    #[serde(default)]
    pub exceptions: Vec<String>,
    /// The highest privacy level that the user accepts: the most that the middlebox may learn.
    pub privacy: String,
    /// The rules that new connections use.
    pub rules: Option<Rules>,
    /// The middlebox's newer rules, until they are prepared.
    pub waiting_rules: Option<Rules>,
    /// When the preparation that was made ahead of time expires.
    pub prepared_until: Option<String>,
    /// How far a running preparation has got, in percent.
    pub preparing: Option<u64>,
    /// Problems to show the user, such as expired rules or an expiring key.
    pub warnings: Vec<String>,
}

impl Status {
    /// Whether traffic is known not to reach the middlebox.
    pub fn is_cut_off(&self) -> bool {
        ["uninspected", "disconnected"].contains(&&*self.state)
    }
}

/// The rules in a [`Status`].
#[derive(Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Rules {
    /// The name of the rules' deployment.
    pub deployment: String,
    /// The rules' version within that deployment.
    pub version: u64,
    /// The rules' privacy level: the most that they let the middlebox learn.
    pub privacy: String,
    /// When the rules expire.
    pub expires: String,
}

impl From<RulesInForce> for Rules {
    fn from(rules: RulesInForce) -> Self {
        Self {
            deployment: rules.deployment,
            version: rules.version,
            privacy: rules.privacy.to_string(),
            expires: rules.expires.to_string(),
        }
    }
}

/// Follows an endpoint's preparations, and logs them.
#[derive(Default)]
pub struct Preparing(Mutex<State>);

#[derive(Default)]
struct State {
    progress: Option<(Instant, Progress)>,
    logged: Option<Instant>,
    prepared_until: Option<Timestamp>,
    problem: Option<String>,
}

impl Preparing {
    /// Logs a preparation's start and end, and its progress once a second between them.
    pub fn report(&self, progress: Progress) {
        let mut state = self.0.lock();
        let now = Instant::now();
        let Progress { done, total, .. } = progress;
        if done == 0 || done == total || state.logged.is_none_or(|last| (now - last).as_secs() > 0)
        {
            state.logged = Some(now);
            tracing::info!(
                "preparing the rules: {}% of {:.1} MB",
                percent(progress),
                total as f64 / 1e6
            );
        }
        state.progress = (done < total).then_some((now, progress));
    }

    pub(crate) fn report_ahead(&self, outcome: Result<Readiness, Error>) {
        let mut state = self.0.lock();
        let problem = match outcome {
            Ok(readiness) => {
                state.prepared_until = Some(readiness.prepared_until);
                readiness
                    .refusal
                    .map(|cause| format!("the network's next rules are refused: {cause}"))
            }
            Err(error) => Some(format!("cannot prepare ahead: {error}")),
        };
        let problem = problem.map(|text| text.replace(char::is_control, " "));
        if let Some(new) = problem.as_ref().filter(|_| problem != state.problem) {
            tracing::warn!("{new}");
        }
        state.problem = problem;
    }

    fn running(&self) -> Option<Progress> {
        let (reported, progress) = self.0.lock().progress?;
        (reported.elapsed() < PROGRESS_TIMEOUT).then_some(progress)
    }

    /// The preparation that connections are waiting for.
    pub(crate) fn awaited(&self) -> Option<Progress> {
        self.running().filter(|progress| !progress.is_ahead)
    }

    /// The present state's name, and a sentence on it.
    fn describe(&self, router: &Router) -> (&'static str, String) {
        match (router.link_failure(), self.awaited(), router.client().rules_in_force()) {
            _ if router.is_direct() && router.portal_end().is_some() => (
                "uninspected",
                "Not inspected: for a few minutes your traffic goes straight to sites, so that you can sign in to this Wi-Fi.".into(),
            ),
            _ if router.is_direct() && router.client().has_direct_rules() => (
                "uninspected",
                "Away: the network's middlebox cannot be reached, so your traffic goes straight to sites. Public rules still run on this computer. Secret rules and domain lists are off.".into(),
            ),
            _ if router.is_direct() => (
                "uninspected",
                "Not inspected: the network's middlebox cannot be reached, so your traffic goes straight to sites.".into(),
            ),
            (_, Some(progress), _) => (
                "preparing",
                format!("Preparing: the network's rules are {}% ready, and sites will load when that is done.", percent(progress)),
            ),
            (Some(failure), ..) if failure.is_unreachable() => (
                "disconnected",
                "Not connected: the network's middlebox cannot be reached, so sites do not load.".into(),
            ),
            (Some(failure), ..) => ("disconnected", bb_page::plain(&format!("Not connected, so sites do not load: {failure}."))),
            (None, None, Some(_)) => ("protected", "Protected: the network checks your traffic against its rules.".into()),
            (None, None, None) => ("waiting", "Waiting: the proxy will connect to the network when you open a site.".into()),
        }
    }

    pub(crate) fn status(&self, router: &Router) -> Status {
        let client = router.client();
        let now = Timestamp::now();
        let preparing = self.running().map(percent);
        let rules = client.rules_in_force();
        let (name, summary) = self.describe(router);
        let state = self.0.lock();
        let keys = client.trust().keys().iter().filter_map(|key| key.expiry_warning(now));
        let expired = rules
            .as_ref()
            .filter(|rules| rules.expires <= now)
            .map(|_| "the rules have expired".into());
        Status {
            version: env!("CARGO_PKG_VERSION").into(),
            state: name.into(),
            summary,
            middlebox: router.middleboxes.as_ref().map_or("inline".into(), |all| all.address()),
            is_direct: router.is_direct(),
            portal_seconds: router.portal_on_offer().map(|portal| portal.length().as_secs()),
            exceptions: router.routing.pac_exceptions.iter().map(ToString::to_string).collect(),
            privacy: client.privacy().to_string(),
            prepared_until: state
                .prepared_until
                .filter(|&until| until > now)
                .map(|until| until.to_string()),
            preparing,
            warnings: state.problem.iter().cloned().chain(keys).chain(expired).collect(),
            rules: rules.map(Rules::from),
            waiting_rules: client.rules_waiting().map(Rules::from),
        }
    }
}

pub fn percent(progress: Progress) -> u64 {
    100 * progress.done / progress.total.max(1)
}
