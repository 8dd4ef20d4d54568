//! Makes rules of lists of domains, URLs and networks. The files of one category share its rules.

use std::path::Path;

use bb_manifest::Direction::ToServer;
use bb_manifest::limits::{MAX_URL_LABELS, MAX_URL_PATH};
use bb_manifest::{Buffer, Category, TlsPart};
use bb_rule::{
    BufferTests, Condition, Domains, List, Listing, Networks, Place, Protocol, Rule, RuleId,
    SetBuilder, Test, Unsupported, Urls, Variant,
};

use crate::sources::{LIST_NAMES, real_path};

/// The last digit of the sid of each of a category's rules. Those on URLs are one higher if they are public.
const SERVER_NAMES: u32 = 1;
const HOSTS: u32 = 2;
const URLS: u32 = 3;
const URLS_WITH_FRAGMENT: u32 = 5;
const URLS_TOO_LONG: u32 = 7;
const SERVERS: u32 = 9;

/// A file that holds a list.
pub struct ListFile<'a> {
    pub name: &'a str,
    pub category: Category,
    pub is_public: bool,
}

/// A category's new rules, and the number, text and fault of each line that lists nothing.
pub struct Added<'a> {
    pub rules: Vec<Result<Rule, Unsupported>>,
    pub bad_lines: Vec<(usize, &'a str, &'static str)>,
}

/// The category of the list at `path`. `domains.txt` goes by its folder only if it `was_found` there, and
/// not named by itself.
pub fn category_of(path: &Path, was_found: bool) -> Category {
    let name = |path: &Path| path.file_stem().unwrap_or_default().to_string_lossy().to_lowercase();
    let is_generic =
        LIST_NAMES.contains(&&*name(path)) && (was_found || path.extension().is_none());
    let folder = real_path(path.with_file_name("."));
    let folder = folder.file_name().filter(|_| is_generic);
    folder.map_or(name(path), |folder| folder.to_string_lossy().into()).into()
}

/// What tells the list at `path` from others, of which its category may have only a part.
pub fn full_name(path: &Path) -> String {
    let name = |path: &Path| path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    match name(path).trim_end_matches(".txt") {
        own if LIST_NAMES.contains(&own) => name(&real_path(path.with_file_name("."))),
        own => own.into(),
    }
}

impl ListFile<'_> {
    /// Reads the list. `earlier` gives the rule with a group and number, which a new one then includes.
    pub fn read<'a, 'b>(
        &self,
        text: &'a str,
        earlier: impl Fn((u32, u32)) -> Option<&'b Rule>,
    ) -> Added<'a> {
        let known = earlier(self.id(HOSTS));
        let builder = known.and_then(Rule::domains).map(|own| SetBuilder::from(own.hashes()));
        let List { domains, urls, networks, bad_lines } =
            List::read(text, builder.unwrap_or_default());
        let mut rules = Vec::new();
        if !domains.is_empty() && known.and_then(Rule::domains) != Some(&domains) {
            let is_public = self.is_public && known.is_none_or(|rule| rule.is_public);
            for (digit, what, protocol, buffer) in [
                (SERVER_NAMES, "Server name", Protocol::Tls, Buffer::Tls(TlsPart::ServerName)),
                (HOSTS, "Host", Protocol::Http, Buffer::Host),
            ] {
                let variants = domain_variants(buffer, &domains);
                rules.push(Ok(Rule { protocol, variants, is_public, ..self.rule(digit, 1, what) }));
            }
        }

        if !networks.is_empty() {
            let known = earlier(self.id(SERVERS));
            let is_public = self.is_public && known.is_none_or(|rule| rule.is_public);
            let known = known.and_then(Rule::networks).into_iter().flat_map(Networks::items);
            let all = networks.into_iter().map(|(_, network)| network).chain(known.copied());
            let conditions = vec![Condition::Server(Networks::new(all.collect()))];
            let variants = vec![Variant::of(ToServer, Vec::new())];
            rules.push(Ok(Rule {
                conditions,
                variants,
                is_public,
                ..self.rule(SERVERS, 1, "Address")
            }));
        }

        let kind = u32::from(self.is_public);
        let (mut listed, mut with_fragment, mut too_long) = (Vec::new(), Vec::new(), Vec::new());
        for (number, line, host, path) in urls {
            if line.contains('#') {
                with_fragment.push(number);
            } else if host.split('.').count() > MAX_URL_LABELS.into()
                || path.len() > MAX_URL_PATH.into()
            {
                too_long.push(number);
            } else {
                listed.push([host.as_bytes(), b"\n", &path.to_ascii_lowercase()].concat());
            }
        }
        for (digit, lines, reason) in [
            (URLS_WITH_FRAGMENT, with_fragment, "no request carries what follows a `#`"),
            (
                URLS_TOO_LONG,
                too_long,
                "a listed URL can have 16 labels in its host, and 512 bytes after it",
            ),
        ] {
            let Some((&first, others)) = lines.split_first() else { continue };
            let more = match others.len() {
                0 => String::new(),
                count => format!("; so are {count} more lines"),
            };
            rules.push(Err(self
                .rule(digit + kind, first, "URL")
                .unsupported(format!("{reason}{more}"))));
        }
        if !listed.is_empty() {
            let known = earlier(self.id(URLS + kind)).and_then(Rule::urls);
            listed.extend(known.into_iter().flat_map(Urls::items).map(<[u8]>::to_vec));
            let variants = vec![variant(Buffer::Url, Listing::Urls(Urls::new(listed)))];
            rules.push(Ok(Rule {
                protocol: Protocol::Http,
                variants,
                ..self.rule(URLS + kind, 1, "URL")
            }));
        }
        Added { rules, bad_lines }
    }

    fn id(&self, digit: u32) -> (u32, u32) {
        let RuleId(gid, first) = RuleId::of_category(self.category);
        (gid, first + digit)
    }

    fn rule(&self, digit: u32, line: usize, what: &str) -> Rule {
        let place = Place { file: self.name.into(), line };
        let rule = Rule::of_list(place, self.id(digit), |list| format!("{what} listed in {list}"));
        Rule { is_public: self.is_public, ..rule.in_category(self.category) }
    }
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
