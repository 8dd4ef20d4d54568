//! What is prepared, and what is being prepared.

use std::time::{Duration, Instant};

use bb_https::{Error, Progress, Readiness, RulesInForce};
use bb_manifest::Timestamp;
use parking_lot::{Mutex, MutexGuard};
use serde::{Deserialize, Serialize};

use crate::routing::{Place, Router};

/// A preparation that has reported nothing for this long has failed.
const SILENCE: Duration = Duration::from_secs(10);

/// A running proxy's state, as `/status.json` gives it. Times are RFC 3339.
#[derive(Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Status {
    /// The program's version.
    pub version: String,
    /// `HOST:PORT`, or `inline`.
    pub middlebox: String,
    /// Whether connections go directly, as the middlebox cannot be reached.
    pub is_direct: bool,
    /// The most that the user allows.
    pub privacy: String,
    /// The rules that new connections use.
    pub rules: Option<Rules>,
    /// The middlebox's newer rules, until they are prepared.
    pub waiting_rules: Option<Rules>,
    /// When the preparation that was made ahead of time expires.
    pub prepared_until: Option<String>,
    /// The percentage of a preparation that is running.
    pub preparing: Option<u64>,
    /// What the user should know.
    pub warnings: Vec<String>,
}

/// The rules in a [`Status`].
#[derive(Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Rules {
    /// Their deployment.
    pub deployment: String,
    /// Their version in it.
    pub version: u64,
    /// The most that they let the middlebox learn.
    pub privacy: String,
    /// When they expire.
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
pub struct Preparing(Mutex<Known>);

#[derive(Default)]
struct Known {
    progress: Option<(Instant, Progress)>,
    logged: Option<Instant>,
    prepared_until: Option<Timestamp>,
    problem: Option<String>,
}

impl Preparing {
    /// Logs a preparation's start and end, and its progress once a second between them.
    pub fn report(&self, progress: Progress) {
        let (mut known, now) = (self.known(), Instant::now());
        let Progress { done, total, .. } = progress;
        if done == 0 || done == total || known.logged.is_none_or(|last| (now - last).as_secs() > 0)
        {
            known.logged = Some(now);
            tracing::info!(
                "preparing the rules: {}% of {:.1} MB",
                percent(progress),
                total as f64 / 1e6
            );
        }
        known.progress = (done < total).then_some((now, progress));
    }

    pub(crate) fn report_ahead(&self, outcome: Result<Readiness, Error>) {
        let mut known = self.known();
        let problem = match outcome {
            Ok(readiness) => {
                known.prepared_until = Some(readiness.prepared_until);
                readiness
                    .refusal
                    .map(|cause| format!("the network's next rules are refused: {cause}"))
            }
            Err(error) => Some(format!("cannot prepare ahead: {error}")),
        };
        let problem = problem.map(|text| text.replace(char::is_control, " "));
        if let Some(new) = problem.as_ref().filter(|_| problem != known.problem) {
            tracing::warn!("{new}");
        }
        known.problem = problem;
    }

    fn running(&self) -> Option<Progress> {
        self.known()
            .progress
            .filter(|(when, _)| when.elapsed() < SILENCE)
            .map(|(_, progress)| progress)
    }

    /// The preparation that connections are waiting for.
    pub(crate) fn awaited(&self) -> Option<Progress> {
        self.running().filter(|progress| !progress.is_ahead)
    }

    pub(crate) fn status(&self, router: &Router) -> Status {
        let (client, now, preparing) =
            (router.client(), Timestamp::now(), self.running().map(percent));
        let (rules, known) = (client.rules_in_force(), self.known());
        let keys = client.trust().keys().iter().filter_map(|key| key.expiry_warning(now));
        let expired = rules
            .as_ref()
            .filter(|rules| rules.expires <= now)
            .map(|_| "the rules have expired".into());
        Status {
            version: env!("CARGO_PKG_VERSION").into(),
            middlebox: match &router.routing.middlebox {
                Place::At(address) => address.clone(),
                Place::Inline(_) => "inline".into(),
            },
            is_direct: router.is_away(),
            privacy: client.privacy().to_string(),
            prepared_until: known
                .prepared_until
                .filter(|&until| until > now)
                .map(|until| until.to_string()),
            preparing,
            warnings: known.problem.iter().cloned().chain(keys).chain(expired).collect(),
            rules: rules.map(Rules::from),
            waiting_rules: client.rules_waiting().map(Rules::from),
        }
    }

    fn known(&self) -> MutexGuard<'_, Known> {
        self.0.lock()
    }
}

pub fn percent(progress: Progress) -> u64 {
    100 * progress.done / progress.total.max(1)
}
