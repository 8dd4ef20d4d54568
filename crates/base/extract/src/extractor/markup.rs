//! HTML and other XML, in any encoding and however malformed. Tags within a line are dropped, and their
//! attributes follow the text.

use std::io::{self, BufRead};

use super::escapes::{copy_until, next_if};
use super::{Extractor, Outcome};
use crate::Spool;

#[rustfmt::skip]
const INLINE: [&str; 19] = [
    "a", "abbr", "b", "big", "code", "del", "em", "font", "i", "ins", "mark", "s", "small", "span",
    "strong", "sub", "sup", "u", "wbr",
];

/// Bytes in the longest name of an entity.
const MAX_ENTITY_LEN: usize = 32;

impl Extractor {
    pub(super) fn markup(&mut self, data: &Spool) -> Outcome {
        let (mut reader, mut part, mut aside) = (data.reader(), Spool::default(), Spool::default());
        let mut is_in_tag = false;
        loop {
            let mark =
                copy_until(&mut reader, &mut part, |byte| matches!(byte, b'<' | b'>' | b'&'))?;
            match mark {
                Some(b'&') => read_entity(&mut reader, &mut part)?,
                Some(b'>') if !is_in_tag => part.push(b">")?,
                Some(b'>') => {
                    self.tag(&part, &mut aside)?;
                    part.clear();
                    is_in_tag = false;
                }
                _ => {
                    // What has begun as a tag and not ended is text, as in `a <b`.
                    self.text.push(if is_in_tag { b"<" } else { b"" });
                    self.push_all(&part)?;
                    part.clear();
                    let Some(&next) = reader.fill_buf()?.first() else { break };
                    is_in_tag = next.is_ascii_alphabetic() || b"/!?".contains(&next);
                    self.text.push(if is_in_tag { b"" } else { b"<" });
                }
            }
        }
        self.text.end_value();
        self.literal(&aside)?;
        self.base64_runs(data)
    }

    fn tag(&mut self, tag: &Spool, aside: &mut Spool) -> Outcome {
        let inside = tag.start().strip_prefix(b"/").unwrap_or(tag.start());
        let (name, rest) =
            inside.split_at(inside.iter().take_while(|byte| byte.is_ascii_alphanumeric()).count());
        let is_among =
            |names: &[&str]| names.iter().any(|own| name.eq_ignore_ascii_case(own.as_bytes()));
        if is_among(&["td", "th"]) {
            self.text.end_value();
        } else if !is_among(&INLINE) {
            self.text.push(b" ");
        }
        if rest.len() > 1 {
            tag.try_for_each(|part| aside.push(part))?;
            aside.push(b" ")?;
        }
        self.check()
    }
}

/// Adds the character that an entity stands for, or else the bytes as they are.
fn read_entity(reader: &mut impl BufRead, out: &mut Spool) -> io::Result<()> {
    let mut entity = String::from("&");
    let is_wanted = |byte: &u8| byte.is_ascii_alphanumeric() || b"#;".contains(byte);
    while entity.len() <= MAX_ENTITY_LEN
        && !entity.ends_with(';')
        && let Some(byte) = next_if(reader, is_wanted)?
    {
        entity.push(byte.into());
    }
    out.push(html_escape::decode_html_entities(&entity).as_bytes())
}
