//! Gathers a rule's tests by buffer, and sorts them into those that need text and those that don't.

use bb_manifest::{Buffer, Direction};

use super::buffers::{self, Named};
use super::bytes::{self, Variables};
use super::contents::{Draft, MODIFIERS};
use super::{Problem, pcre, syntax, unsupported};
use crate::{Absence, Content, Keyword, Passage, Test, Transform, Value, Variant, limits};

const OWN_KEYWORDS: [&str; 8] =
    ["content", "uricontent", "pcre", "bsize", "urilen", "dsize", "base64_data", "absent"];

/// Whether [`Payload::apply`] takes this keyword.
pub fn reads(name: &str) -> bool {
    [&OWN_KEYWORDS[..], &MODIFIERS, &bytes::KEYWORDS].iter().any(|names| names.contains(&name))
        || buffers::lookup(name).is_some()
        || buffers::transform(name).is_some()
}

/// A buffer after its transforms.
#[derive(Clone, PartialEq)]
struct View {
    named: Named,
    transforms: Vec<Transform>,
}

impl From<Named> for View {
    fn from(named: Named) -> Self {
        Self { named, transforms: Vec::new() }
    }
}

enum Item {
    Content(Draft),
    Test(Test),
    Absence(Absence),
}

pub struct Payload {
    /// In Snort 3 every buffer is sticky.
    snort3: bool,
    sticky: View,
    items: Vec<(View, Item)>,
    variables: Variables,
}

pub struct Found {
    pub variant: Variant,
    /// The directions that have all the buffers.
    pub directions: Vec<Direction>,
    pub reads_files: bool,
}

/// One view's tests, each with whether it is the `fast_pattern`.
struct Group {
    view: View,
    absence: Absence,
    tests: Vec<(Test, bool)>,
}

impl Payload {
    pub fn new(options: &[(&str, &str)]) -> Self {
        let is_old_buffer = |name| buffers::lookup(name).is_some_and(|(_, sticky)| !sticky);
        let mut before_contents = options.iter().take_while(|(name, _)| !name.ends_with("content"));
        let snort3 = before_contents.any(|(name, _)| is_old_buffer(name))
            || (options.iter()).any(|&(name, value)| {
                name == "service" || (name == "content" && !value.ends_with('"'))
            });
        Self {
            snort3,
            sticky: Named::RAW.into(),
            items: Vec::new(),
            variables: Variables::default(),
        }
    }

    pub fn apply(&mut self, name: &str, value: &str) -> Result<(), Problem> {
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
            "pcre" => {
                let (test, named) = pcre::parse(value)?;
                (
                    named.filter(|&named| named != sticky.named).map_or(sticky, View::from),
                    Item::Test(test),
                )
            }
            "bsize" => (sticky, Item::Test(Test::Size(bytes::bounds(name, value)?))),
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
                    self.items.last().filter(|_| follows).map_or(sticky, |(view, _)| view.clone());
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
                Some((last, Item::Content(draft))),
            ) if view == last && !draft.is_negated() => draft.at_end = true,
            _ => self.items.push(entry),
        }
        Ok(())
    }

    /// Takes a keyword that picks a buffer, or modifies a buffer or a content.
    fn select(&mut self, name: &str, value: &str) -> Result<(), Problem> {
        let last_content = self.items.iter_mut().rev().find_map(|(view, item)| match item {
            Item::Content(draft) => Some((view, draft)),
            _ => None,
        });
        let last_content = last_content
            .ok_or_else(|| format!("`{name}` has no content before it; move it after one"));
        match (buffers::lookup(name), buffers::transform(name)) {
            (Some(_), _) if !value.is_empty() => {
                return unsupported(format!("`{name}` with an argument is not supported"));
            }
            (Some((named, sticky)), _) if sticky || self.snort3 => self.sticky = named.into(),
            (Some((named, _)), _) => *last_content?.0 = named.into(),
            (_, Some(transform)) => self.sticky.transforms.push(transform),
            _ if name == "base64_data" => {
                let decoding = self
                    .items
                    .iter()
                    .rfind(|(_, item)| matches!(item, Item::Test(Test::Base64 { .. })));
                self.sticky = decoding
                    .ok_or("`base64_data` has no `base64_decode` before it; add one")?
                    .0
                    .clone();
            }
            _ => last_content?.1.modify(name, value, &self.variables)?,
        }
        Ok(())
    }

    pub fn finish(self) -> Result<Found, Problem> {
        let mut groups: Vec<Group> = Vec::new();
        for (view, item) in self.items {
            let index = groups.iter().position(|group| group.view == view).unwrap_or(groups.len());
            if index == groups.len() {
                groups.push(Group { view, absence: Absence::Fails, tests: Vec::new() });
            }
            match item {
                Item::Content(draft) => {
                    let fast_pattern = draft.fast_pattern;
                    groups[index].tests.push((draft.finish()?, fast_pattern));
                }
                Item::Test(test) => groups[index].tests.push((test, false)),
                Item::Absence(absence) => groups[index].absence = absence,
            }
        }
        let variant = Variant {
            direction: Direction::ToServer,
            contents: Vec::new(),
            sizes: Vec::new(),
            passages: Vec::new(),
        };
        let mut found = Found { variant, directions: Direction::BOTH.to_vec(), reads_files: false };
        for group in groups {
            if let Named::Only(direction, _) = group.view.named {
                found.directions.retain(|&kept| kept == direction);
            }
            found.reads_files |= group.view.named == Named::Files;
            group.check()?;
            group.add_to(&mut found.variant);
        }
        Ok(found)
    }
}

impl Group {
    fn check(&self) -> Result<(), Problem> {
        let mut defined = Vec::new();
        for (test, _) in &self.tests {
            if test
                .values()
                .iter()
                .any(|value| matches!(value, Value::Variable(used) if !defined.contains(used)))
            {
                return unsupported("a variable is used in another buffer than its own");
            }
            match test {
                Test::Extract { variable, .. } => defined.push(*variable),
                Test::Content { keyword, .. }
                    if self.view.named.buffer() == Buffer::Host
                        && self.view.transforms.is_empty()
                        && keyword.text.iter().any(u8::is_ascii_uppercase) =>
                {
                    return Err("the host is always in lower case; write its content so".into());
                }
                _ => {}
            }
        }
        Ok(())
    }

    fn add_to(self, variant: &mut Variant) {
        let buffer = self.view.named.buffer();
        if let Some(contents) = self.as_contents(buffer) {
            variant.contents.extend(contents);
            variant.sizes.extend(self.tests.iter().filter_map(|(test, _)| match test {
                Test::Size(bounds) => Some((buffer, *bounds)),
                _ => None,
            }));
            return;
        }
        variant.contents.extend(self.prerequisites(buffer));
        let tests = self.tests.into_iter().map(|(test, _)| test).collect();
        variant.passages.push(Passage {
            buffer,
            transforms: self.view.transforms,
            absence: self.absence,
            tests,
        });
    }

    /// The tests as contents, if keywords and lengths decide them as the stream passes.
    fn as_contents(&self, buffer: Buffer) -> Option<Vec<Content>> {
        let number =
            |value: Value| if let Value::Number(number) = value { Some(number) } else { None };
        let mut contents = Vec::<Content>::new();
        for (test, fast_pattern) in &self.tests {
            let &Test::Content { ref keyword, negated, relative, from, span, at_end } = test else {
                // The raw stream has no end to measure to.
                (matches!(test, Test::Size(_)) && buffer != Buffer::Raw).then_some(())?;
                continue;
            };
            let span =
                span.map_or(Some(None), |span| number(span).map(|span| Some(span as u32)))?;
            let (keyword, from, fast_pattern) = (keyword.clone(), number(from)?, *fast_pattern);
            let content =
                Content { keyword, buffer, negated, relative, from, span, at_end, fast_pattern };
            let mut negations = contents.iter().rev().take_while(|earlier| earlier.negated);
            let waits_for_end =
                negations.any(|earlier| earlier.relative && earlier.is_open_negation());
            if (buffer == Buffer::Raw && (at_end || content.is_open_negation()))
                || (relative && !negated && waits_for_end)
            {
                return None;
            }
            contents.push(content);
        }
        (self.view.transforms.is_empty() && self.absence == Absence::Fails).then_some(contents)
    }

    /// Keywords that the untransformed buffer must hold, so that the passage is seldom run.
    fn prerequisites(&self, buffer: Buffer) -> Vec<Content> {
        let before_decoding =
            self.tests.iter().take_while(|(test, _)| !matches!(test, Test::Base64 { .. }));
        let required = |(test, fast_pattern): &(Test, bool)| {
            let Test::Content { keyword, negated: false, .. } = test else { return None };
            let keyword = match self.view.transforms[..] {
                [] => keyword.clone(),
                [Transform::Dotprefix] => Keyword {
                    text: keyword.text.strip_prefix(b".").unwrap_or(&keyword.text).to_vec(),
                    ..*keyword
                },
                _ => return None,
            };
            let is_needed = self.absence == Absence::Fails && !keyword.text.is_empty();
            is_needed.then(|| Content {
                fast_pattern: *fast_pattern,
                ..Content::anywhere(keyword, buffer)
            })
        };
        before_decoding.filter_map(required).collect()
    }
}
