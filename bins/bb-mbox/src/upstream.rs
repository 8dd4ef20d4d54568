//! The settings of an upstream proxy.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use bb_address::Target;
use bb_gateway::{Allowed, Resolver, UpstreamProxy};
use clap::{Args, ValueEnum};

/// Bytes in the file of credentials, which has one line.
const MAX_CREDENTIALS_LEN: u64 = 4096;

#[derive(Args)]
#[command(next_help_heading = "Upstream proxy")]
pub struct Upstream {
    /// Reach servers through this HTTP proxy: HOST:PORT or http://HOST:PORT
    #[arg(long, value_name = "ADDRESS")]
    upstream_proxy: Option<String>,

    /// A file with USER:PASSWORD, for Basic authentication to that proxy
    #[arg(long, value_name = "FILE")]
    upstream_credentials: Option<PathBuf>,

    /// Servers that are reached directly: a network, or HOST or *.DOMAIN with an optional :PORT. May be
    /// repeated
    #[arg(long, value_name = "DESTINATION")]
    upstream_except: Vec<Allowed>,

    /// Who looks up servers' names. The middlebox can check only the addresses that it finds itself
    #[arg(long, value_enum, value_name = "WHO", default_value = "auto")]
    upstream_resolver: Who,
}

#[derive(Clone, Copy, ValueEnum)]
enum Who {
    /// The middlebox, and the proxy for a name that the middlebox cannot find
    Auto,
    /// Only the middlebox
    Middlebox,
    /// The proxy, unless the policy needs the address
    Proxy,
}

impl Upstream {
    /// The proxy, if one is set. No error quotes the address or the file, as either may hold a password.
    pub fn load(&self) -> Result<Option<UpstreamProxy>> {
        let Some(text) = &self.upstream_proxy else {
            ensure!(
                self.upstream_credentials.is_none() && self.upstream_except.is_empty(),
                "upstream_credentials and upstream_except need upstream_proxy"
            );
            return Ok(None);
        };
        ensure!(
            !text.contains('@'),
            "upstream_proxy takes no password; put USER:PASSWORD in a file, and name that with upstream_credentials"
        );
        let address = text.strip_prefix("http://").unwrap_or(text).trim_end_matches('/');
        let address = address.parse::<Target>().ok();
        let address = address.context("write upstream_proxy like http://proxy.example:3128")?;
        ensure!(
            !self.upstream_except.contains(&Allowed::Any),
            "upstream_except cannot have *; to use no proxy, leave out upstream_proxy"
        );
        let resolver = match self.upstream_resolver {
            Who::Auto => Resolver::Auto,
            Who::Middlebox => Resolver::Gateway,
            Who::Proxy => Resolver::Proxy,
        };
        let proxy =
            UpstreamProxy::new(address, resolver).with_exceptions(self.upstream_except.clone());
        let Some(path) = &self.upstream_credentials else { return Ok(Some(proxy)) };
        let text = bb_files::read_text(path, MAX_CREDENTIALS_LEN)?;
        let line = Some(text.trim_end_matches('\n')).filter(|line| !line.contains('\n'));
        let (user, password) = line.and_then(|line| line.split_once(':')).with_context(|| {
            format!("cannot use {}: write one line, as USER:PASSWORD", path.display())
        })?;
        Ok(Some(proxy.with_credentials(user, password)))
    }
}
