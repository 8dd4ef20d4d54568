//! The filters of Adblock Plus, uBlock Origin and AdGuard.

use super::entry::{self, Entries, Entry};
use crate::domains::Mark;

/// The options of an exception that only changes how a page looks.
const COSMETIC: [&str; 6] = ["elemhide", "ehide", "generichide", "ghide", "specifichide", "shide"];

const CONDITIONAL: &str =
    "this filter depends on the page that makes a request, which only a browser knows";

pub fn is_comment(line: &str) -> bool {
    line.starts_with('!')
        || ["[Adblock", "[AdBlock", "[uBlock"].iter().any(|own| line.starts_with(own))
}

/// `None` if the line is no filter.
pub fn read(line: &str) -> Option<Entries> {
    if is_cosmetic(line) {
        return Some(Ok(Vec::new()));
    }
    let (filter, is_exception) = line.strip_prefix("@@").map_or((line, false), |rest| (rest, true));
    (is_exception || filter.starts_with('|')).then(|| read_filter(filter, is_exception))
}

fn read_filter(filter: &str, is_exception: bool) -> Entries {
    let (target, options) = filter.split_once('$').unwrap_or((filter, "all"));
    if options.split(',').all(|option| COSMETIC.contains(&option)) {
        return Ok(Vec::new());
    } else if !holds_for_pages(options) {
        return Err(CONDITIONAL);
    } else if target.ends_with('|') && !target.ends_with("^|") {
        return Err(entry::PATTERN);
    }
    let name = target.trim_start_matches('|').trim_end_matches(['^', '|']);
    let is_whole_name = target.starts_with("||") && target.trim_end_matches('|').ends_with('^');
    let entries = match name {
        _ if name.ends_with('.')
            || name.trim_start_matches("*.").trim_end_matches('*').contains(['*', '^']) =>
        {
            return Err(entry::PATTERN);
        }
        _ if is_whole_name && !name.contains(['/', '?', ':']) => vec![entry::zone(name, true)?],
        _ => entry::word(name)?,
    };
    let except = |entry| match entry {
        _ if !is_exception => Ok(entry),
        Entry::Domain(host) => Ok(Entry::Marked(Mark::ExceptAlways, host)),
        _ => Err("only a whole domain can be an exception, so this one has no effect"),
    };
    entries.into_iter().map(except).collect()
}

/// Whether a filter with these options holds for a page itself, whoever links to it.
fn holds_for_pages(options: &str) -> bool {
    let mut types = options.split(',').filter(|option| *option != "important").peekable();
    (types.peek().is_none() || types.any(|option| ["all", "doc", "document"].contains(&option)))
        && !["=", "party", "1p", "3p", "badfilter"]
            .iter()
            .any(|condition| options.contains(condition))
}

/// Whether the line changes a page's look or scripts, as `site##.banner` and `site#@#.banner` do.
fn is_cosmetic(line: &str) -> bool {
    line.split_once('#').is_some_and(|(sites, rest)| {
        !sites.contains('/') && rest.trim_start_matches(['@', '?', '$', '%']).starts_with('#')
    })
}
