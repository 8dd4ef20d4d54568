//! Lists of domains and URLs, as UT1, hosts files and plain lists write them.

use bb_manifest::Direction::ToServer;
use bb_manifest::limits::{MAX_URL_LABELS, MAX_URL_PATH};
use bb_manifest::{Buffer, TlsPart};
use bb_rule::list_line::{entries, lines};
use bb_rule::{
    BufferTests, Domains, DomainsBuilder, LISTS_GID, Listing, Place, Protocol, Rule, Test,
    Unsupported, Urls, Variant,
};

/// A list's rules, and the number, text and fault of each line that gave none.
pub struct List<'a> {
    pub rules: Vec<Result<Rule, Unsupported>>,
    pub bad_lines: Vec<(usize, &'a str, &'static str)>,
}

/// Whether `text` is such a list, rather than rules: half of its first lines name hosts.
pub fn is_list(text: &str) -> bool {
    let first: Vec<_> = lines(text).take(20).map(|(_, line)| entries(line).is_ok()).collect();
    2 * first.iter().filter(|&&is_entry| is_entry).count() >= first.len().max(1)
}

/// Reads a list. `last_sid` counts the rules of all lists.
pub fn read<'a>(file: &str, text: &'a str, last_sid: &mut u32) -> List<'a> {
    let mut rule = |line, what: &str| {
        *last_sid += 1;
        let place = Place { file: file.into(), line };
        Rule::of_list(place, (LISTS_GID, *last_sid), |list| format!("{what} listed in {list}"))
    };
    let mut list = List { rules: Vec::new(), bad_lines: Vec::new() };
    let (mut domains, mut urls) = (DomainsBuilder::default(), Vec::new());
    for (number, line) in lines(text) {
        let found = entries(line).inspect_err(|cause| list.bad_lines.push((number, line, cause)));
        for (host, path) in found.unwrap_or_default() {
            let Some(path) = path else {
                domains.add(host.as_bytes());
                continue;
            };
            let size = (host.split('.').count(), path.len());
            let refusal = if line.contains('#') {
                "no request carries what follows a `#`"
            } else if size.0 > MAX_URL_LABELS.into() || size.1 > MAX_URL_PATH.into() {
                "a listed URL can have 16 labels in its host, and 512 bytes after it"
            } else {
                urls.push([host.as_bytes(), b"\n", &path.to_ascii_lowercase()].concat());
                continue;
            };
            list.rules.push(Err(rule(number, "URL").unsupported(refusal)));
        }
    }
    let domains = domains.finish();
    if !domains.is_empty() {
        for (what, protocol, buffer) in [
            ("Server name", Protocol::Tls, Buffer::Tls(TlsPart::ServerName)),
            ("Host", Protocol::Http, Buffer::Host),
        ] {
            let variants = domain_variants(buffer, &domains);
            list.rules.push(Ok(Rule { protocol, variants, ..rule(1, what) }));
        }
    }
    if !urls.is_empty() {
        let variants = vec![variant(Buffer::Url, Listing::Urls(Urls::new(urls)))];
        list.rules.push(Ok(Rule { protocol: Protocol::Http, variants, ..rule(1, "URL") }));
    }
    list
}

/// The variants that look for `domains` in `buffer`, and in the host that was dialled.
pub fn domain_variants(buffer: Buffer, domains: &Domains) -> Vec<Variant> {
    [buffer, Buffer::DialledHost]
        .map(|buffer| variant(buffer, Listing::Domains(domains.clone())))
        .into()
}

fn variant(buffer: Buffer, listing: Listing) -> Variant {
    let buffer_tests = vec![BufferTests::of(buffer, vec![Test::Listed(listing)])];
    Variant { buffer_tests, ..Variant::of(ToServer, Vec::new()) }
}
