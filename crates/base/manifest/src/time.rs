use std::fmt;
use std::ops::Add;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use serde::{Deserialize, Serialize};

/// Whole seconds since 1970, in UTC. Protocol code is handed the time and never reads a clock.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Timestamp(pub u64);

/// How far apart two clocks may be before one of them counts as wrong.
const CLOCK_TOLERANCE: Duration = Duration::from_secs(60);

impl Timestamp {
    /// The last second of the year 9999, which stands for "never".
    pub const MAX: Self = Self(253_402_300_799);

    /// The system's time.
    pub fn now() -> Self {
        Self(SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |since| since.as_secs()))
    }

    /// The time from `now` until this timestamp, or zero if it has passed.
    pub fn after(self, now: Self) -> Duration {
        Duration::from_secs(self.0.saturating_sub(now.0))
    }

    /// Whether this is later than `now` by more than working clocks differ.
    pub fn is_ahead_of(self, now: Self) -> bool {
        self.after(now) > CLOCK_TOLERANCE
    }

    /// Parses RFC 3339, the form in which a timestamp is displayed.
    pub fn parse(text: &str) -> Option<Self> {
        Some(Self(humantime::parse_rfc3339(text).ok()?.duration_since(UNIX_EPOCH).ok()?.as_secs()))
    }
}

impl Add<Duration> for Timestamp {
    type Output = Self;

    fn add(self, duration: Duration) -> Self {
        Self(self.0.saturating_add(duration.as_secs())).min(Self::MAX)
    }
}

impl fmt::Display for Timestamp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let time = UNIX_EPOCH + Duration::from_secs(self.0.min(Self::MAX.0));
        humantime::format_rfc3339_seconds(time).fmt(f)
    }
}
