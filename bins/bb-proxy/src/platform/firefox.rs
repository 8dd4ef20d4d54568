//! Finds this user's Firefox profiles, each of which has a certificate store of its own.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

/// Where Firefox keeps its profiles within the home folder: as a package, a snap and a flatpak.
const PLACES: [&str; 6] = [
    ".mozilla/firefox",
    ".config/mozilla/firefox",
    "snap/firefox/common/.mozilla/firefox",
    "snap/firefox/common/.config/mozilla/firefox",
    ".var/app/org.mozilla.firefox/.mozilla/firefox",
    ".var/app/org.mozilla.firefox/config/mozilla/firefox",
];

const MAX_INDEX_LEN: u64 = 1 << 20;

/// Returns the folders of the profiles that need the authority added.
pub fn profiles() -> BTreeSet<PathBuf> {
    let Some(home) = std::env::home_dir() else {
        return BTreeSet::new();
    };
    let config = std::env::var_os("XDG_CONFIG_HOME").map(PathBuf::from);
    let config = config.filter(|path| path.is_absolute()).map(|path| path.join("mozilla/firefox"));
    let places = PLACES.iter().map(|place| home.join(place)).chain(config);
    let found = places.flat_map(|place| [listed(&place), with_stores(&place)].concat());
    found.filter(|profile| profile.is_dir()).collect()
}

/// Returns the profiles in `profiles.ini`. They can be anywhere, and may not have been used yet.
fn listed(place: &Path) -> Vec<PathBuf> {
    let index = bb_files::read_text(&place.join("profiles.ini"), MAX_INDEX_LEN).unwrap_or_default();
    let paths = index.lines().filter_map(|line| line.strip_prefix("Path="));
    paths.filter(|path| !path.is_empty()).map(|path| place.join(path)).collect()
}

/// Returns the folders that have a store. Firefox's newer profile manager does not list its profiles.
fn with_stores(place: &Path) -> Vec<PathBuf> {
    let entries = std::fs::read_dir(place).into_iter().flatten().flatten();
    entries.map(|entry| entry.path()).filter(|folder| folder.join("cert9.db").exists()).collect()
}
