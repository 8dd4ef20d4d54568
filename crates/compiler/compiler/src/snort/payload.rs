//! Gathers a rule's tests by the buffer that each reads.

use bb_manifest::{Buffer, Direction, TlsPart};
use bb_rule::{Absence, Condition, Party, Test, Value};

use super::buffers::{self, Named};
use super::bytes::{self, Variables};
use super::contents::{Draft, MODIFIERS};
use super::groups::{Group, View};
use super::syntax::Opt;
use super::{Context, Fault, Problem, pcre, sets, syntax, transforms, unsupported};
use crate::limits;

const OWN_KEYWORDS: [&str; 20] = [
    "filestore",
    "tls.subject",
    "tls.issuerdn",
    "tls.fingerprint",
    "filesize",
    "entropy",
    "ip.src",
    "ip.dst",
    "content",
    "uricontent",
    "filename",
    "fileext",
    "pcre",
    "bsize",
    "bufferlen",
    "urilen",
    "dsize",
    "base64_data",
    "absent",
    "app-layer-event",
];

/// Whether [`Payload::apply`] handles this keyword.
pub fn reads(name: &str) -> bool {
    [&OWN_KEYWORDS[..], &MODIFIERS, &bytes::KEYWORDS, &sets::KEYWORDS]
        .iter()
        .any(|names| names.contains(&name))
        || buffers::lookup(name).is_some()
        || transforms::parse(name, "").is_some()
        || sets::file_hash(name).is_some()
}

enum Item {
    Content(Draft),
    Test(Test),
    Absence(Absence),
    /// A script reads the buffer.
    Text,
}

pub struct Payload<'a> {
    /// In Snort 3 every buffer is sticky.
    snort3: bool,
    sticky: View,
    /// Set while the sticky buffer is an address.
    party: Option<Party>,
    /// The tests on addresses.
    pub conditions: Vec<Condition>,
    /// Each item, with its buffer and the option that it came from.
    items: Vec<(View, Item, &'a str)>,
    variables: Variables,
}

impl<'a> Payload<'a> {
    pub fn new(options: &[Opt<'_>]) -> Self {
        let is_old_buffer =
            |option: &Opt<'_>| buffers::lookup(&option.name).is_some_and(|(_, sticky)| !sticky);
        let mut before_contents =
            options.iter().take_while(|option| !option.name.ends_with("content"));
        let snort3 = before_contents.any(is_old_buffer)
            || (options.iter()).any(|Opt { name, value, .. }| {
                name == "service" || (name == "content" && !value.ends_with('"'))
            });
        Self {
            snort3,
            sticky: Named::RAW.into(),
            party: None,
            conditions: Vec::new(),
            items: Vec::new(),
            variables: Variables::default(),
        }
    }

    /// Makes the rule wait for a buffer's whole text.
    pub fn require(&mut self, named: Named, option: &'a str) {
        self.items.push((named.into(), Item::Text, option));
    }

    pub fn apply(&mut self, option: &Opt<'a>, context: &Context<'_>) -> Result<(), Problem> {
        let (name, value) = (option.name.as_str(), option.value);
        if self.items.len() > limits::MAX_CONTENTS {
            return unsupported("it has over 128 tests");
        }
        let request = |buffer| View::from(Named::Only(Direction::ToServer, buffer));
        let sticky = self.sticky.clone();
        let file = View::from(Named::Any(Buffer::File));
        self.party = match name {
            "ip.src" => Some(Party::Source),
            "ip.dst" => Some(Party::Destination),
            _ => self.party.filter(|_| buffers::lookup(name).is_none()),
        };
        if let Some(party) = self.party {
            match name {
                "ip.src" | "ip.dst" => {}
                "dataset" | "datarep" => self
                    .conditions
                    .push(Condition::Address(party, sets::parse(name, value, context)?)),
                _ => {
                    return unsupported(
                        "only `dataset` and `datarep` can test `ip.src` or `ip.dst`",
                    );
                }
            }
            return Ok(());
        }
        let entry = match name {
            "dataset" | "datarep" => {
                (sticky, Item::Test(Test::Dataset(sets::parse(name, value, context)?)))
            }
            _ if let Some(hash) = sets::file_hash(name) => {
                let test = Test::Dataset(sets::hashes(name, value, context)?);
                (View { transforms: vec![hash], ..file }, Item::Test(test))
            }
            "filesize" => (file, Item::Test(Test::Size(bytes::bounds(name, value)?))),
            "filestore" => (file, Item::Test(Test::Size(bytes::bounds(name, ">0")?))),
            "entropy" => (sticky, Item::Test(transforms::entropy(value)?)),
            "tls.subject" | "tls.issuerdn" | "tls.fingerprint" => {
                let mut draft = Draft::parse(value, &self.variables)?;
                let part = match name {
                    "tls.subject" => TlsPart::Subject,
                    "tls.issuerdn" => TlsPart::Issuer,
                    _ => TlsPart::Fingerprint,
                };
                draft.keyword.fold = part == TlsPart::Fingerprint;
                (Named::Any(Buffer::Tls(part)).into(), Item::Content(draft))
            }
            "content" => (sticky, Item::Content(Draft::parse(value, &self.variables)?)),
            "uricontent" => {
                (request(Buffer::Uri), Item::Content(Draft::parse(value, &self.variables)?))
            }
            "filename" | "fileext" => {
                let mut draft = Draft::parse(value, &self.variables)?;
                draft.keyword.fold = true;
                if name == "fileext" {
                    draft.keyword.text.insert(0, b'.');
                    draft.at_end = true;
                }
                (Named::Any(Buffer::FileName).into(), Item::Content(draft))
            }
            "pcre" => {
                let (test, named) = pcre::parse(value)?;
                let view = named.filter(|&named| named != sticky.named).map_or(sticky, View::from);
                (view, Item::Test(test))
            }
            "app-layer-event" => {
                let buffer = match value {
                    _ if bb_fields::is_oddity(value) => Buffer::Oddities,
                    _ if bb_rule::TLS_ODDITIES.as_flattened().contains(&value) => {
                        Buffer::Tls(TlsPart::Oddities)
                    }
                    _ => {
                        return unsupported(format!(
                            "the event `{}` is not supported",
                            value.escape_debug()
                        ));
                    }
                };
                let draft = Draft::parse(&format!("\"|0a|{value}|0a|\""), &self.variables)?;
                (Named::Any(buffer).into(), Item::Content(draft))
            }
            "bufferlen" if value.contains("relative") => {
                return unsupported("a relative `bufferlen` is not supported");
            }
            "bsize" | "bufferlen" => (sticky, Item::Test(Test::Size(bytes::bounds(name, value)?))),
            "dsize" => (Named::RAW.into(), Item::Test(Test::Size(bytes::bounds(name, value)?))),
            "urilen" => {
                let arguments = syntax::arguments(value);
                let bounds = bytes::bounds(name, arguments.first().unwrap_or(&""))?;
                let buffer = if arguments.contains(&"raw") { Buffer::RawUri } else { Buffer::Uri };
                (request(buffer), Item::Test(Test::Size(bounds)))
            }
            "absent" => (
                sticky,
                Item::Absence(if value.is_empty() { Absence::Required } else { Absence::Matches }),
            ),
            _ if bytes::KEYWORDS.contains(&name) => {
                let test = bytes::parse(name, value, &mut self.variables)?;
                // With the old modifiers, a relative test stays in the buffer of the one before it.
                let follows =
                    sticky.named == Named::RAW && !self.snort3 && value.contains("relative");
                let view =
                    self.items.last().filter(|_| follows).map_or(sticky, |(view, ..)| view.clone());
                (view, Item::Test(test))
            }
            _ => return self.select(name, value),
        };
        match (&entry, self.items.last_mut()) {
            // The older way to write `endswith`.
            (
                (
                    view,
                    Item::Test(Test::DataAt {
                        offset: Value::Number(1),
                        negated: true,
                        relative: true,
                    }),
                ),
                Some((last, Item::Content(draft), _)),
            ) if view.joins(last) && !draft.is_negated() => draft.at_end = true,
            _ => self.items.push((entry.0, entry.1, option.text)),
        }
        Ok(())
    }

    /// Handles a keyword that picks a buffer, or modifies a buffer or a content.
    fn select(&mut self, name: &str, value: &str) -> Result<(), Problem> {
        let last_content = self.items.iter_mut().rev().find_map(|(view, item, _)| match item {
            Item::Content(draft) => Some((view, draft)),
            _ => None,
        });
        let last_content = last_content
            .ok_or_else(|| format!("`{name}` has no content before it; move it after one"));
        match (buffers::lookup(name), transforms::parse(name, value)) {
            (Some((named, true)), _)
                if let Some(direction) =
                    Direction::BOTH.into_iter().find(|own| own.to_string() == value) =>
            {
                self.sticky = View {
                    mention: self.items.len(),
                    ..Named::Only(direction, named.buffer()).into()
                }
            }
            (Some(_), _) if !value.is_empty() => {
                let header = syntax::named(&[value], "field").filter(|_| name == "http_header");
                let Some(named) = header.and_then(buffers::for_header) else {
                    return unsupported(format!("`{name}` with this argument is not supported"));
                };
                self.sticky = named.into();
            }
            (Some((named, sticky)), _) if sticky || self.snort3 => {
                self.sticky = View { mention: self.items.len(), ..named.into() }
            }
            (Some((named, _)), _) => *last_content?.0 = named.into(),
            (_, Some(transform)) => self.sticky.transforms.push(transform?),
            _ if name == "base64_data" => {
                let is_decoding = |item: &Item| matches!(item, Item::Test(Test::Base64 { .. }));
                let decoding = self.items.iter().rfind(|(_, item, _)| is_decoding(item));
                let cause = "`base64_data` has no `base64_decode` before it; add one";
                self.sticky = decoding.ok_or(cause)?.0.clone();
            }
            _ => last_content?.1.modify(name, value, &self.variables)?,
        }
        Ok(())
    }

    /// The tests of each buffer, in the order that they run.
    pub fn finish(self) -> Result<Vec<Group>, Fault<'a>> {
        let (mut groups, mut defined) = (Vec::<Group>::new(), Vec::new());
        for (view, item, option) in self.items {
            let index =
                groups.iter().position(|group| group.view.joins(&view)).unwrap_or(groups.len());
            if index == groups.len() {
                groups.push(Group::new(view));
            }
            let group = &mut groups[index];
            let (test, fast_pattern) = match item {
                Item::Content(draft) => {
                    let fast_pattern = draft.fast_pattern;
                    (draft.finish(), fast_pattern)
                }
                Item::Test(test) => (Ok(test), false),
                Item::Absence(absence) => {
                    group.absence = absence;
                    continue;
                }
                Item::Text => {
                    group.needs_text = true;
                    continue;
                }
            };
            // Groups run in order, so a variable must come from this one or an earlier one.
            let added = test.and_then(|test| {
                let later = || defined.iter().filter(|&&(_, by)| by > index);
                let is_late = |value| later().any(|&(name, _)| value == Value::Variable(name));
                if test.values().into_iter().any(is_late) {
                    return unsupported("a variable is used in a buffer that comes before its own");
                }
                if let Test::Extract { variable, .. } = test {
                    defined.push((variable, index));
                }
                group.push(test, fast_pattern)
            });
            added.map_err(|problem| (option, problem))?;
        }
        Ok(groups)
    }
}
