//! Which variables the tools read, and the files that those name.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use bb_files::Access;

use super::{MAX_LEN, java, roots, variable};

/// `no_proxy` is left as it is: the proxy decides whether loopback addresses are inspected.
const PROXY_VARIABLES: [&str; 4] = ["http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY"];

/// These would send some tool to another proxy. They are changed only if the user has set them,
/// because some make their tool ignore `no_proxy`.
const OTHER_PROXY_VARIABLES: [&str; 8] = [
    "all_proxy",
    "ALL_PROXY",
    "PIP_PROXY",
    "CARGO_HTTP_PROXY",
    "npm_config_proxy",
    "npm_config_https_proxy",
    "NPM_CONFIG_PROXY",
    "NPM_CONFIG_HTTPS_PROXY",
];

/// Each names a PEM file of roots. Go, and Python and all else that uses OpenSSL, read the first.
const ROOT_VARIABLES: [&str; 8] = [
    "SSL_CERT_FILE",
    "CURL_CA_BUNDLE",
    "GIT_SSL_CAINFO",
    "REQUESTS_CA_BUNDLE",
    "PIP_CERT",
    "NODE_EXTRA_CA_CERTS",
    "npm_config_cafile",
    "CARGO_HTTP_CAINFO",
];

/// Names the file that wget reads before the user's `.wgetrc`. Built with GnuTLS, wget has no variable
/// for roots.
const WGET_VARIABLE: &str = "SYSTEM_WGETRC";

/// Writes the tools' files in `folder`, and returns the variables to set.
pub fn set_up(
    folder: &Path,
    authority: &Path,
    proxy: SocketAddr,
) -> Result<Vec<(&'static str, String)>> {
    let url = format!("http://{proxy}");
    let no_proxy = variable("no_proxy")?.or(variable("NO_PROXY")?).unwrap_or_default();
    if no_proxy.trim() == "*" {
        eprintln!("warning: no_proxy is *, so tools will not use the proxy");
    }
    let roots = roots::collect(authority, &ROOT_VARIABLES)?;
    bb_files::create_private_dir(folder)?;
    let bundle = write(&folder.join("roots.pem"), roots::to_pem(&roots).as_bytes())?;
    let trust_store = write(&folder.join("roots.p12"), &java::trust_store(&roots))?;
    let wgetrc = folder.join("wgetrc");
    let wgetrc = write(&wgetrc, &wget_settings(&wgetrc, &url, &bundle))?;

    let others = OTHER_PROXY_VARIABLES.into_iter().filter(|name| std::env::var_os(name).is_some());
    let proxies = PROXY_VARIABLES.into_iter().chain(others);
    let mut variables = Vec::from_iter(proxies.map(|name| (name, url.clone())));
    variables.extend(ROOT_VARIABLES.map(|name| (name, bundle.clone())));
    variables.push((WGET_VARIABLE, wgetrc));
    variables.push((java::VARIABLE, java::options(proxy, &trust_store, &no_proxy)?));
    Ok(variables)
}

/// Returns the contents of `own_file`: the system's settings for wget, and then the proxy's.
fn wget_settings(own_file: &Path, url: &str, bundle: &str) -> Vec<u8> {
    let named = std::env::var_os(WGET_VARIABLE).map(PathBuf::from);
    let system = named.filter(|file| file != own_file).unwrap_or("/etc/wgetrc".into());
    let added = format!("\nhttp_proxy = {url}\nhttps_proxy = {url}\nca_certificate = {bundle}\n");
    [bb_files::read(&system, MAX_LEN).unwrap_or_default(), added.into_bytes()].concat()
}

/// Writes a file unless it is up to date, as each new shell may ask for it. Returns its path as text.
fn write(path: &Path, contents: &[u8]) -> Result<String> {
    let text = path.to_str().filter(|text| !text.contains(['\n', '\r'])).with_context(|| {
        format!("tools cannot be given {path:?}, which has a line break or is not UTF-8")
    })?;
    if !bb_files::read(path, contents.len() as u64).is_ok_and(|old| old == contents) {
        bb_files::replace(path, contents, Access::Private)?;
    }
    Ok(text.into())
}
