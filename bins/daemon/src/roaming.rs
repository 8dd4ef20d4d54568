//! The flags for laptops away from the office, which an enrolment file carries from `bb-mbox` to `bb-proxy`.

use std::time::Duration;

use anyhow::{Result, ensure};
use bb_address::Destination;
use bb_manifest::limits::MAX_PORTAL_WINDOW;

/// The ways round a middlebox that an operator allows on other networks.
#[derive(clap::Args)]
pub struct Roaming {
    /// While the middlebox cannot be reached, let the user go directly for this long once an hour, to sign in to a
    /// captive portal. At most 15min
    #[arg(long, value_name = "TIME", value_parser = portal_window)]
    pub portal_window: Option<Duration>,

    /// A host that the PAC file tells browsers to reach with no proxy: HOST or *.DOMAIN. May be repeated
    #[arg(long, value_name = "HOST", value_parser = host_pattern)]
    pub pac_except: Vec<Destination>,
}

fn portal_window(text: &str) -> Result<Duration> {
    let length = humantime::parse_duration(text)?;
    ensure!(length <= MAX_PORTAL_WINDOW, "it can be 15min at most");
    Ok(length)
}

fn host_pattern(text: &str) -> Result<Destination> {
    let pattern: Destination = text.parse()?;
    ensure!(pattern.port().is_none(), "a PAC file goes by the host alone; leave the port out");
    Ok(pattern)
}
