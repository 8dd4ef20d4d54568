//! Gathers a rule's tests by the buffer that each reads.

use bb_manifest::{Buffer, Direction};
use bb_rule::{Absence, Test, Value, Variant};

use super::buffers::{self, Named};
use super::bytes::{self, Variables};
use super::contents::{Draft, MODIFIERS};
use super::groups::{Group, View};
use super::syntax::Opt;
use super::{Fault, Problem, pcre, syntax, unsupported};
use crate::limits;

const OWN_KEYWORDS: [&str; 12] = [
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
    [&OWN_KEYWORDS[..], &MODIFIERS, &bytes::KEYWORDS].iter().any(|names| names.contains(&name))
        || buffers::lookup(name).is_some()
        || buffers::transform(name).is_some()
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
    /// Each item, with its buffer and the option that it came from.
    items: Vec<(View, Item, &'a str)>,
    variables: Variables,
}

pub struct Found {
    pub variant: Variant,
    /// The directions that have all the buffers.
    pub directions: Vec<Direction>,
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
            items: Vec::new(),
            variables: Variables::default(),
        }
    }

    /// Makes the rule wait for a buffer's whole text.
    pub fn require(&mut self, named: Named, option: &'a str) {
        self.items.push((named.into(), Item::Text, option));
    }

    pub fn apply(&mut self, option: &Opt<'a>) -> Result<(), Problem> {
        let (name, value) = (option.name.as_str(), option.value);
        if self.items.len() > limits::MAX_CONTENTS {
            return unsupported("it has over 128 tests");
        }
        let request = |buffer| View::from(Named::Only(Direction::ToServer, buffer));
        let sticky = self.sticky.clone();
        let entry = match name {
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
            "app-layer-event" if bb_fields::ODDITIES.contains(&value) => {
                let draft = Draft::parse(&format!("\"|0a|{value}|0a|\""), &self.variables)?;
                (Named::Any(Buffer::Oddities).into(), Item::Content(draft))
            }
            "app-layer-event" => {
                let event = value.escape_debug();
                return unsupported(format!("the event `{event}` is not supported"));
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
        match (buffers::lookup(name), buffers::transform(name)) {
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
            (_, Some(transform)) => self.sticky.transforms.push(transform),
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

    pub fn finish(self) -> Result<Found, Fault<'a>> {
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
        let variant = Variant::of(Direction::ToServer, Vec::new());
        let mut found = Found { variant, directions: Direction::BOTH.to_vec() };
        for group in groups {
            if let Named::Only(direction, _) = group.view.named {
                found.directions.retain(|&kept| kept == direction);
            }
            group.add_to(&mut found.variant);
        }
        Ok(found)
    }
}
