//! Reads a bundle of the first release, which has the format version 1.

mod convert;
mod layout;

use bb_files::{Format, FormatError};
use bb_manifest::{Buffer, Depth, Shape, Timestamp};
use bb_rule::{Header, Listing, Rule, SetBuilder, Urls, Variant, Weakness};
use bb_ruleset::{Choices, Grid, LanePurpose};

use super::{Earlier, UpgradeError};
use crate::{Settings, Variables, classes, keywords, lists};
use convert::Convert;
use layout::Set;

const FORMAT: Format = Format { name: "bundle", version: 1 };
const PURPOSE: &str = "blindbox v1 bundle";

/// The weakness that marks a rule on `file.data`, which was stored as the body.
const WHOLE_UPLOAD: &str = "in an upload, `file.data` is the whole body and not each file";

/// The severity of a rule that had no `priority` and no known class.
const DEFAULT_SEVERITY: u8 = 3;

/// The default values of these variables as they are stored, each in terms of the earlier ones.
const DEFAULT_VARIABLES: [(&str, &str); 2] = [
    ("$HOME_NET", "[10.0.0.0/8,172.16.0.0/12,192.168.0.0/16,fc00::/7,127.0.0.0/8,::1/128]"),
    ("$EXTERNAL_NET", "[[!$HOME_NET],127.0.0.0/8,::1/128]"),
];

/// Decodes a bundle, and checks that the key in it has signed it.
pub(super) fn open(bytes: &[u8]) -> Result<Earlier, UpgradeError> {
    let layout::File { signer, manifest, secret, signature } = FORMAT.open(bytes)?;
    if !signer.verifies(PURPOSE, &FORMAT.seal(&(&manifest, &secret)), &signature) {
        return Err(UpgradeError::Signature);
    }
    let (manifest, _) = postcard::take_from_bytes::<layout::ManifestStart>(&manifest.0)
        .map_err(|_| FormatError::Damaged)?;
    let issued = Timestamp(manifest.issued);
    let settings = Settings {
        version: manifest.version,
        valid_for: Timestamp(manifest.expires).after(issued),
        grace: manifest.grace,
        choices: secret.choices.convert(),
        ..Settings::new(&manifest.deployment, manifest.middlebox_keys, issued)
    };
    let variables = Variables::default();
    let rules = |stored: Vec<layout::Rule>| -> Result<Vec<Rule>, FormatError> {
        stored.into_iter().map(|stored| rule(stored, &variables)).collect()
    };
    let mut written = rules(secret.written)?;
    written.iter_mut().for_each(read_as_today);
    Ok(Earlier {
        signer,
        settings,
        written,
        running: rules(secret.rules)?,
        unsupported: secret.unsupported.into_iter().map(unsupported).collect(),
        picks: secret.picks.into_iter().map(Convert::convert).collect(),
    })
}

/// Adds to a written rule what today's loader does and the first release's did not.
fn read_as_today(rule: &mut Rule) {
    if rule.gid == bb_rule::KEYWORDS_GID {
        let content = rule.variants.first().and_then(|variant| variant.contents.first());
        rule.variants = content.map_or(Vec::new(), |own| keywords::variants(&own.keyword, true));
    }
    let first_buffer = rule.variants.iter().flat_map(Variant::buffers).next();
    if let Some((domains, buffer)) = rule.domains().zip(first_buffer) {
        rule.variants = lists::domain_variants(buffer, domains);
    }
    if rule.is_from_list() {
        return;
    }
    // With no classification.config, the category was the class's name.
    if let Some((category, severity)) = classes::stock(&rule.category) {
        rule.category = category;
        if rule.severity == DEFAULT_SEVERITY {
            rule.severity = severity;
        }
    }
    // In a rule on uploads alone, the stored body may be `http.request_body` too, so it stays the body.
    if rule.directions().count() > 1
        && rule.weakened.extract_if(.., |weakness| weakness.how == WHOLE_UPLOAD).count() > 0
    {
        rule.variants.iter_mut().for_each(|own| own.replace_buffer(Buffer::Body, Buffer::File));
        let fields = rule.script.iter_mut().flat_map(|script| &mut script.fields);
        fields.filter(|field| field.1 == Buffer::Body).for_each(|field| field.1 = Buffer::File);
        crate::files::place(rule);
    }
    crate::adapt::apply(rule);
}

fn unsupported(stored: layout::Unsupported) -> bb_rule::Unsupported {
    bb_rule::Unsupported {
        place: stored.place.convert(),
        gid: stored.gid,
        sid: stored.sid,
        action: stored.action.convert(),
        changed_bits: stored.changed_bits,
        reason: stored.reason,
        is_other_protocol: stored.is_other_protocol,
        is_public: false,
    }
}

fn rule(stored: layout::Rule, variables: &Variables) -> Result<Rule, FormatError> {
    let variant = |stored: layout::Variant| Variant {
        sizes: stored.sizes.convert(),
        buffer_tests: stored.passages.convert(),
        ..Variant::of(stored.direction.convert(), stored.contents.convert())
    };
    let suppressed = stored.suppressed.iter().map(|stored| header(stored, variables));
    Ok(Rule {
        place: stored.place.convert(),
        gid: stored.gid,
        sid: stored.sid,
        rev: stored.rev,
        message: stored.message,
        category: stored.category,
        severity: stored.severity,
        metadata: stored.metadata,
        action: stored.action.convert(),
        header: header(&stored.header, variables)?,
        protocol: stored.protocol.convert(),
        conditions: stored.conditions.convert(),
        variants: stored.variants.into_iter().map(variant).collect(),
        script: stored.script.convert().map(Box::new),
        bits: stored.bits.convert(),
        rates: stored.rates.convert(),
        silent: stored.silent,
        weakened: stored.weakened.iter().map(|how| Weakness::everywhere(how)).collect(),
        suppressed: suppressed.collect::<Result<_, _>>()?,
        stage: stored.stage.convert(),
        is_public: false,
    })
}

/// Writes a header as a rule does, and parses that. A variable that had its default value thus gets
/// today's default.
fn header(stored: &layout::Header, variables: &Variables) -> Result<Header, FormatError> {
    let addresses = |set| {
        let name = |text: String, (name, value): &(&str, &str)| text.replace(value, name);
        DEFAULT_VARIABLES.iter().fold(written(set, &ToString::to_string), name)
    };
    let ports = |set| written(set, &|(low, high): &(u16, u16)| format!("{low}:{high}"));
    let layout::Header { source, destination, either_way } = stored;
    let words: [&str; 5] = [
        &addresses(&source.0),
        &ports(&source.1),
        if *either_way { "<>" } else { "->" },
        &addresses(&destination.0),
        &ports(&destination.1),
    ];
    crate::header::parse_header(words, variables).map_err(|_| FormatError::Damaged)
}

fn written<T>(set: &Set<T>, element: &dyn Fn(&T) -> String) -> String {
    match set {
        Set::Any => "any".into(),
        Set::One(one) => element(one),
        Set::Not(inner) => format!("!{}", written(inner, element)),
        Set::List(all) => {
            format!("[{}]", Vec::from_iter(all.iter().map(|one| written(one, element))).join(","))
        }
    }
}

impl Convert for layout::Choices {
    type Today = Choices;

    fn convert(self) -> Choices {
        let layout::Depth { upload, response, media } = self.depth;
        Choices {
            profile: self.profile.convert(),
            is_lean: self.is_lean,
            shape: if matches!(self.shape, layout::Shape::Delimited) {
                Shape::Delimited
            } else {
                Shape::Window
            },
            privacy: self.privacy.convert(),
            depth: Depth { upload, response, media, ..Depth::default() },
            uses_table: self.uses_table,
            exact_only: self.exact_only,
            ..Choices::default()
        }
    }
}

impl Convert for layout::Grid {
    type Today = Grid;

    fn convert(self) -> Grid {
        let Self { width, stride, tag_len, is_streamed } = self;
        let purpose = if is_streamed { LanePurpose::Streams } else { LanePurpose::Heads };
        Grid { width, stride, tag_len, purpose }
    }
}

impl Convert for layout::Listing {
    type Today = Listing;

    fn convert(self) -> Listing {
        let item = |&(start, end): &(u32, u32)| self.text.get(start as usize..end as usize);
        let items = self.spans.iter().filter_map(item);
        if matches!(self.shape, layout::Shape::Urls { .. }) {
            return Listing::Urls(Urls::new(items.map(normalise_again).collect()));
        }
        let mut domains = SetBuilder::default();
        items.for_each(|domain| domains.add(domain));
        Listing::Domains(domains.finish().into())
    }
}

/// Gives a listed URL today's normal form. Its `%XX` escapes have been decoded once already, and
/// must not be again.
fn normalise_again(url: &[u8]) -> Vec<u8> {
    let (host, path) =
        url.split_at(url.iter().position(|&byte| byte == b'\n').map_or(0, |at| at + 1));
    let mut escaped = Vec::with_capacity(path.len());
    for (at, &byte) in path.iter().enumerate() {
        escaped.push(byte);
        if byte == b'%' && path.get(at + 1) != Some(&b'u') {
            escaped.extend(b"25");
        }
    }
    [host, &bb_fields::normalise_uri(&escaped).to_ascii_lowercase()].concat()
}
