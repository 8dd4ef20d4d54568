//! `requires`, by which a rule names the engines that it is for.

use super::{Problem, detect, syntax, unsupported};

/// The version of Suricata whose language is read.
const VERSION: [u32; 3] = [8, 0, 0];
/// How the reason starts, for a rule that is for another engine.
pub const UNMET: &str = "it requires";
const FEATURES: [&str; 2] = ["ja3", "ja4"];

pub fn check(value: &str) -> Result<(), Problem> {
    for requirement in syntax::arguments(value) {
        let (kind, what) = requirement
            .split_at(requirement.find(|letter: char| !letter.is_alphabetic()).unwrap_or(0));
        let is_met = match (kind, what.trim()) {
            ("feature", name) => FEATURES.contains(&name),
            ("keyword", name) => detect::check_known(name).is_ok(),
            ("version", ranges) => {
                ranges.split('|').any(|range| includes_version(range) == Some(true))
            }
            _ => false,
        };
        if !is_met {
            return unsupported(format!("{UNMET} {}", requirement.escape_debug()));
        }
    }
    Ok(())
}

/// Whether [`VERSION`] passes each comparison of a range such as `>= 7.0.4 < 9`.
fn includes_version(range: &str) -> Option<bool> {
    let mut comparisons = range.split_inclusive(['<', '>']).map(|part| part.replace(' ', ""));
    let mut sign = comparisons.next()?;
    comparisons.try_fold(true, |holds, part| {
        let (bound, next) = part.split_at(part.find(['<', '>']).unwrap_or(part.len()));
        let numbers =
            bound.trim_start_matches('=').split('.').chain(["0", "0"]).take(3).map(str::parse);
        let order = VERSION[..].cmp(&numbers.collect::<Result<Vec<u32>, _>>().ok()?);
        let is_below = std::mem::replace(&mut sign, next.into()) == "<";
        Some(
            holds && if order.is_eq() { bound.starts_with('=') } else { order.is_lt() == is_below },
        )
    })
}
