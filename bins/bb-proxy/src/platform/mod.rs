//! What differs between systems: paths, certificate stores, starting at login, and the proxy setting.

#[cfg(not(any(windows, target_os = "macos")))]
mod firefox;
mod plan;
#[cfg_attr(not(any(windows, target_os = "macos")), path = "linux.rs")]
#[cfg_attr(target_os = "macos", path = "macos.rs")]
#[cfg_attr(windows, path = "windows.rs")]
mod system;

pub use plan::{Job, ProxySetting, Store};
pub use system::{MANAGED_FILE, job, proxy_changes, stores, user_id};
