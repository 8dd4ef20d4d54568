//! Sorts one buffer's tests into those that need its text and those that don't.

use bb_manifest::Buffer;
use bb_rule::{Absence, BufferTests, Content, Keyword, Test, Transform, Value, Variant};

use super::Problem;
use super::buffers::Named;

/// A buffer after its transforms.
#[derive(Clone, PartialEq)]
pub struct View {
    pub named: Named,
    pub transforms: Vec<Transform>,
    /// Tells apart the places where a rule names the buffer.
    pub mention: usize,
}

impl From<Named> for View {
    fn from(named: Named) -> Self {
        Self { named, transforms: Vec::new(), mention: 0 }
    }
}

impl View {
    /// Whether the tests of both views form one group. Each mention of a list may match another item.
    pub fn joins(&self, other: &Self) -> bool {
        (self.named, &self.transforms) == (other.named, &other.transforms)
            && (self.mention == other.mention || !self.named.buffer().is_list())
    }
}

pub struct Group {
    pub view: View,
    pub absence: Absence,
    pub needs_text: bool,
    /// Each test, with whether it is the `fast_pattern`.
    tests: Vec<(Test, bool)>,
}

impl Group {
    pub fn new(view: View) -> Self {
        Self { view, absence: Absence::Fails, needs_text: false, tests: Vec::new() }
    }

    pub fn push(&mut self, mut test: Test, fast_pattern: bool) -> Result<(), Problem> {
        if let Test::Content { keyword, .. } = &mut test
            && self.view.named.buffer() == Buffer::Text
            && self.view.transforms.is_empty()
        {
            // A line feed stands for the end of a value.
            let values = keyword.text.split(|&byte| byte == b'\n').map(bb_extract::normalise);
            *keyword = Keyword { text: Vec::from_iter(values).join(&b'\n'), fold: true };
            if keyword.text.is_empty() {
                return Err("the text of uploads has no invisible characters; give its content a visible one".into());
            }
        }
        if let Test::Content { keyword, .. } = &test
            && self.view.named.buffer() == Buffer::Host
            && self.view.transforms.is_empty()
            && keyword.text.iter().any(u8::is_ascii_uppercase)
        {
            return Err("the host is always in lower case; write its content so".into());
        }
        self.tests.push((test, fast_pattern));
        Ok(())
    }

    pub fn add_to(self, variant: &mut Variant) {
        let buffer = self.view.named.buffer();
        let contents = self.as_contents(buffer);
        if contents.is_some() || (self.sees_whole(buffer) && self.absence == Absence::Fails) {
            variant.sizes.extend(self.before_decoding().filter_map(|(test, _)| match test {
                Test::Size(bounds) => Some((buffer, *bounds)),
                _ => None,
            }));
        }
        if let Some(contents) = contents {
            return variant.contents.extend(contents);
        }
        variant.contents.extend(self.prerequisites(buffer));
        let tests = self.tests.into_iter().map(|(test, _)| test).collect();
        variant.buffer_tests.push(BufferTests {
            buffer,
            transforms: self.view.transforms,
            absence: self.absence,
            tests,
        });
    }

    /// The tests as contents, if keywords and lengths decide them as the stream passes.
    fn as_contents(&self, buffer: Buffer) -> Option<Vec<Content>> {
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
            let content = Content {
                negated,
                relative,
                from,
                span,
                at_end,
                fast_pattern,
                ..Content::anywhere(keyword, buffer)
            };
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
        let is_plain =
            self.view.transforms.is_empty() && self.absence == Absence::Fails && !self.needs_text;
        // One keyword within a line is in some header exactly if it is in all of them together.
        let is_in_any_line = |content: &Content| {
            let anywhere = Content {
                fast_pattern: content.fast_pattern,
                ..Content::anywhere(content.keyword.clone(), Buffer::HeaderLines)
            };
            *content == anywhere && !content.keyword.text.iter().any(|byte| b"\r\n".contains(byte))
        };
        let ignores_items = !buffer.is_list()
            || (self.tests.len() == 1 && contents.first().is_some_and(is_in_any_line));
        (is_plain && ignores_items).then_some(contents)
    }

    /// Contents that the untransformed buffer must hold, so that the buffer tests are seldom run.
    fn prerequisites(&self, buffer: Buffer) -> Vec<Content> {
        let (mut contents, mut cursor) = (Vec::new(), Cursor::AtStart);
        for (test, fast_pattern) in
            self.before_decoding().filter(|_| self.absence == Absence::Fails)
        {
            let &Test::Content { ref keyword, negated: false, relative, from, span, at_end } = test
            else {
                if matches!(
                    test,
                    Test::Regex { negated: false, .. } | Test::Jump { .. } | Test::Extract { .. }
                ) {
                    cursor = Cursor::Unknown;
                }
                continue;
            };
            let Some(keyword) = self.untransformed(keyword) else { continue };
            let mut content =
                Content { fast_pattern: *fast_pattern, ..Content::anywhere(keyword, buffer) };
            let base = if relative { cursor } else { Cursor::AtStart };
            let is_placed = match base {
                Cursor::AtStart => self.sees_whole(buffer),
                Cursor::AfterContent => self.view.transforms.is_empty(),
                Cursor::Unknown => false,
            };
            if let Some(from) = number(from).filter(|_| is_placed) {
                (content.relative, content.from) = (base == Cursor::AfterContent, from);
                content.span = span.and_then(number).map(|span| span as u32);
            }
            content.at_end = at_end && self.sees_whole(buffer);
            contents.push(content);
            cursor = Cursor::AfterContent;
        }
        contents
    }

    fn untransformed(&self, keyword: &Keyword) -> Option<Keyword> {
        let keyword = match self.view.transforms[..] {
            [] => keyword.clone(),
            [Transform::Dotprefix] => Keyword {
                text: keyword.text.strip_prefix(b".").unwrap_or(&keyword.text).to_vec(),
                ..*keyword
            },
            [Transform::ToLowercase | Transform::ToUppercase | Transform::HeaderLowercase] => {
                Keyword { text: keyword.text.to_ascii_lowercase(), fold: true }
            }
            _ => return None,
        };
        (!keyword.text.is_empty()).then_some(keyword)
    }

    fn before_decoding(&self) -> impl Iterator<Item = &(Test, bool)> {
        self.tests.iter().take_while(|(test, _)| !matches!(test, Test::Base64 { .. }))
    }

    /// Whether the tests' text starts and ends where the field does.
    fn sees_whole(&self, buffer: Buffer) -> bool {
        self.view.transforms.is_empty() && !buffer.is_list() && buffer != Buffer::Raw
    }
}

/// What a relative test counts from.
#[derive(Clone, Copy, PartialEq)]
enum Cursor {
    AtStart,
    AfterContent,
    Unknown,
}

fn number(value: Value) -> Option<i64> {
    if let Value::Number(number) = value { Some(number) } else { None }
}
