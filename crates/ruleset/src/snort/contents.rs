//! `content`, its modifiers, and the buffers in their three spellings.

use bb_manifest::{Buffer, Direction};

use super::{Problem, number, syntax, unsupported};
use crate::{Content, Keyword, limits};

const MODIFIERS: [&str; 9] = [
    "nocase",
    "offset",
    "depth",
    "distance",
    "within",
    "startswith",
    "endswith",
    "fast_pattern",
    "rawbytes",
];

/// A buffer as a rule names it.
#[derive(Clone, Copy, PartialEq)]
enum Named {
    Any(Buffer),
    Only(Direction, Buffer),
    Files,
}

/// The buffer that a keyword names, and whether it applies to the contents after it ("sticky")
/// rather than to the one before.
fn buffer(name: &str) -> Option<(Named, bool)> {
    let request = |buffer| Named::Only(Direction::ToServer, buffer);
    let named = match name {
        "pkt_data" | "raw_data" => return Some((Named::Any(Buffer::Raw), true)),
        "file_data" | "file.data" => return Some((Named::Files, true)),
        "http.uri" | "http_uri" => request(Buffer::Uri),
        "http.uri.raw" | "http_raw_uri" => request(Buffer::RawUri),
        "http.host" | "http_host" => request(Buffer::Host),
        "http.header" | "http_header" => Named::Any(Buffer::Header),
        "http.header.raw" | "http_raw_header" => Named::Any(Buffer::RawHeader),
        "http.request_body" | "http_client_body" => request(Buffer::Body),
        "http.response_body" | "http_server_body" => Named::Only(Direction::ToClient, Buffer::Body),
        _ => return None,
    };
    Some((named, name.contains('.')))
}

/// Whether [`Contents::apply`] takes this keyword.
pub fn reads(name: &str) -> bool {
    matches!(name, "content" | "uricontent") || MODIFIERS.contains(&name) || buffer(name).is_some()
}

/// Collects a rule's contents, option by option.
pub struct Contents {
    /// In Snort 3 every buffer is sticky.
    snort3: bool,
    sticky: Named,
    drafts: Vec<Draft>,
}

struct Draft {
    content: Content,
    named: Named,
    absolute: bool,
}

pub struct Found {
    pub contents: Vec<Content>,
    /// The directions that have all the buffers.
    pub directions: Vec<Direction>,
    pub reads_files: bool,
}

impl Contents {
    pub fn new(options: &[(&str, &str)]) -> Self {
        let is_old_buffer = |name| buffer(name).is_some_and(|(_, sticky)| !sticky);
        let mut before_contents = options.iter().take_while(|(name, _)| !name.ends_with("content"));
        let snort3 = before_contents.any(|(name, _)| is_old_buffer(name))
            || (options.iter()).any(|&(name, value)| {
                name == "service" || (name == "content" && !value.ends_with('"'))
            });
        Self { snort3, sticky: Named::Any(Buffer::Raw), drafts: Vec::new() }
    }

    pub fn apply(&mut self, name: &str, value: &str) -> Result<(), Problem> {
        match (name, buffer(name)) {
            ("content", _) => self.add(self.sticky, value)?,
            ("uricontent", _) => self.add(Named::Only(Direction::ToServer, Buffer::Uri), value)?,
            (_, Some(_)) if !value.is_empty() => {
                return unsupported(format!("`{name}` with an argument is not supported"));
            }
            (_, Some((named, sticky))) if sticky || self.snort3 => self.sticky = named,
            (_, Some((named, _))) => self.last(name)?.named = named,
            _ => self.last(name)?.modify(name, value)?,
        }
        Ok(())
    }

    pub fn finish(self) -> Result<Found, Problem> {
        let mut found = Found {
            contents: Vec::new(),
            directions: Direction::BOTH.to_vec(),
            reads_files: false,
        };
        for Draft { mut content, named, .. } in self.drafts {
            content.buffer = match named {
                Named::Any(buffer) => buffer,
                Named::Only(direction, buffer) => {
                    found.directions.retain(|&kept| kept == direction);
                    buffer
                }
                Named::Files => {
                    found.reads_files = true;
                    Buffer::Body
                }
            };
            let Keyword { text, fold } = &mut content.keyword;
            if *fold {
                text.make_ascii_lowercase();
            }
            if content.span.is_some_and(|span| (span as usize) < text.len()) {
                return Err(
                    "a `depth` or `within` is shorter than its content; make it larger".into()
                );
            }
            if content.buffer == Buffer::Host && text.iter().any(u8::is_ascii_uppercase) {
                return Err("the host is always in lower case; write its content so".into());
            }
            found.contents.push(content);
        }
        Ok(found)
    }

    fn add(&mut self, named: Named, value: &str) -> Result<(), Problem> {
        let positive = value.strip_prefix('!').map_or(value, str::trim_start);
        let (text, modifiers) = syntax::quoted(positive)?;
        let text = syntax::content_bytes(text)?;
        if text.is_empty() {
            return Err("a content is empty; give it text or remove it".into());
        }
        if text.len() > limits::MAX_CONTENT_LEN || self.drafts.len() == limits::MAX_CONTENTS {
            return unsupported("it has over 128 contents, or one of over 4096 bytes");
        }
        let mut content = Content::anywhere(Keyword { text, fold: false }, Buffer::Raw);
        content.negated = value.starts_with('!');
        let mut draft = Draft { content, named, absolute: false };
        let mut modifiers = modifiers.split(',').map(str::trim);
        if modifiers.next() != Some("") {
            return Err("a content runs into the next option; add the missing `;`".into());
        }
        for modifier in modifiers {
            let (name, value) = modifier.split_once(' ').unwrap_or((modifier, ""));
            draft.modify(name, value.trim())?;
        }
        self.drafts.push(draft);
        Ok(())
    }

    fn last(&mut self, name: &str) -> Result<&mut Draft, String> {
        self.drafts
            .last_mut()
            .ok_or_else(|| format!("`{name}` has no content before it; move it after one"))
    }
}

impl Draft {
    fn modify(&mut self, name: &str, value: &str) -> Result<(), Problem> {
        let content = &mut self.content;
        let position = |lowest: i64| match number::<i64>(name, value)? {
            position if position < lowest => {
                Err(format!("`{name}` is too small; make it {lowest} or more").into())
            }
            position if position > limits::MAX_POSITION => {
                unsupported("a position is beyond 1 MiB")
            }
            position => Ok(position),
        };
        match name {
            "nocase" => content.keyword.fold = true,
            "offset" => content.from = position(0)?,
            "distance" => content.from = position(-limits::MAX_POSITION)?,
            "depth" | "within" => content.span = Some(position(1)? as u32),
            "startswith" => content.span = Some(content.keyword.text.len() as u32),
            "endswith" => content.at_end = true,
            "fast_pattern" => content.fast_pattern = true,
            "rawbytes" | "fast_pattern_offset" | "fast_pattern_length" => {}
            _ => {
                return unsupported(format!(
                    "the modifier `{}` is not supported",
                    name.escape_debug()
                ));
            }
        }
        content.relative |= matches!(name, "distance" | "within");
        self.absolute |= matches!(name, "offset" | "depth" | "startswith");
        if content.relative && self.absolute {
            return unsupported("a content has both an absolute and a relative position");
        }
        Ok(())
    }
}
