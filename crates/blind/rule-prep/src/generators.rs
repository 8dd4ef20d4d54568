//! The commitment's generators `H_i`, of which nobody knows a logarithm.
//!
//! Making one takes longer than all else that is done with it. They are public and the same for
//! every bundle, so a process keeps them: 32 bytes for each entry of its largest table.

use std::sync::OnceLock;

use curve25519_dalek::RistrettoPoint;

use crate::seed::hash;

const PER_PAGE: usize = 256;

/// The cached generators: enough for the largest table that a manifest may have.
static PAGES: [OnceLock<Vec<RistrettoPoint>>; 1024] = [const { OnceLock::new() }; _];

pub fn get(number: usize) -> RistrettoPoint {
    let first = number - number % PER_PAGE;
    match PAGES.get(number / PER_PAGE) {
        Some(page) => {
            page.get_or_init(|| (first..first + PER_PAGE).map(make).collect())[number - first]
        }
        None => make(number),
    }
}

/// Makes the first `count` generators on another core, if they are many, while the OTs are extended.
pub fn make_ahead(count: usize) {
    let pages = PAGES.len().min(count / PER_PAGE);
    if pages > 1 && PAGES[pages - 1].get().is_none() {
        // With no thread, they are made when they are needed.
        _ = std::thread::Builder::new()
            .spawn(move || (0..pages).for_each(|page| _ = get(page * PER_PAGE)));
    }
}

fn make(number: usize) -> RistrettoPoint {
    RistrettoPoint::from_uniform_bytes(&hash("generator", &[&(number as u64).to_le_bytes()]))
}
