//! The XML inside Office's and OpenDocument's files.
//!
//! Editors split a phrase over many elements, so tags within a line are dropped. What is not shown
//! with its line is set aside, and follows the text.

use std::borrow::Cow;
use std::io::Read;

use bb_manifest::Unopened;
use html_escape::decode_html_entities;
use memchr::memmem::find;
use quick_xml::Reader;
use quick_xml::events::Event;

use super::{Extractor, Outcome};
use crate::Spool;
use crate::limits::MAX_ITEM_LEN;

/// The starts of the namespaces of Office and OpenDocument.
const OFFICE_NAMESPACES: [&[u8]; 3] = [
    b"://schemas.openxmlformats.org/",
    b"://purl.oclc.org/ooxml/",
    b"urn:oasis:names:tc:opendocument:",
];

/// What a tag means for the text around it.
#[derive(Clone, Copy, PartialEq)]
enum Effect {
    None,
    Space,
    Hyphen,
    EndsValue,
    /// The element's text is not shown with that around it, as with a deletion or a field's code.
    Hides,
    /// The tag's attributes have text, as with Word's watermarks and the names of sheets.
    Describes,
    /// The element's own text, if it has any, is a value.
    Other,
    Encrypts,
}

fn effect(name: &str) -> Effect {
    match name {
        "t" | "r" | "span" | "a" => Effect::None,
        "p" | "h" | "br" | "cr" | "tab" | "s" | "line-break" => Effect::Space,
        "noBreakHyphen" => Effect::Hyphen,
        "si" | "is" | "tc" | "table-cell" | "comment" => Effect::EndsValue,
        "delText" | "instrText" | "posOffset" | "rPh" => Effect::Hides,
        "textpath" | "docPr" | "cNvPr" | "sheet" | "table" => Effect::Describes,
        "encryption-data" => Effect::Encrypts,
        _ => Effect::Other,
    }
}

/// Whether markup that starts so is a part of an Office or OpenDocument file.
pub fn is_office(head: &[u8]) -> bool {
    head.strip_prefix("\u{feff}".as_bytes()).unwrap_or(head).trim_ascii_start().starts_with(b"<")
        && OFFICE_NAMESPACES.iter().any(|namespace| find(head, namespace).is_some())
}

impl Extractor {
    pub(super) fn office(&mut self, data: &Spool) -> Outcome {
        let mut aside = Spool::default();
        match self.elements(data, &mut aside) {
            Err(Unopened::Damaged) => return self.markup(data),
            other => other?,
        }
        self.text.end_value();
        self.literal(&aside)?;
        // Only a file that is all XML has its attachments in base64.
        let head = &data.start()[..data.start().len().min(8192)];
        let is_flat =
            [&b"xmlPackage"[..], b"office:mimetype"].iter().any(|mark| find(head, mark).is_some());
        if is_flat { self.base64_runs(data) } else { Ok(()) }
    }

    fn elements(&mut self, data: &Spool, aside: &mut Spool) -> Outcome {
        let mut reader = Reader::from_reader(data.reader().take(0));
        let config = reader.config_mut();
        (config.check_end_names, config.allow_unmatched_ends) = (false, true);
        let (mut buffer, mut is_hidden, mut has_text) = (Vec::new(), false, false);
        loop {
            buffer.clear();
            reader.get_mut().set_limit(MAX_ITEM_LEN as u64);
            let event = reader.read_event_into(&mut buffer).map_err(|_| Unopened::Damaged)?;
            (reader.get_ref().limit() > 0).then_some(()).ok_or(Unopened::Damaged)?;
            let text = match &event {
                Event::Start(tag) | Event::Empty(tag) => {
                    // A pivot table keeps each value in an attribute.
                    let effect = effect(tag.local_name().as_ref());
                    if effect == Effect::Describes || tag.starts_with("s v=") {
                        aside.push(format!(" {} ", decode_html_entities(&**tag)).as_bytes())?;
                    }
                    is_hidden |= effect == Effect::Hides && matches!(event, Event::Start(_));
                    has_text = false;
                    self.apply(effect);
                    continue;
                }
                Event::End(tag) => {
                    let effect = effect(tag.local_name().as_ref());
                    is_hidden &= effect != Effect::Hides;
                    let ends_value = std::mem::take(&mut has_text) && effect == Effect::Other;
                    self.apply(if ends_value { Effect::EndsValue } else { effect });
                    continue;
                }
                // Indentation is no part of a document's text.
                Event::Text(text) if text.trim_ascii().is_empty() && text.contains('\n') => {
                    continue;
                }
                Event::Text(text) => Cow::Borrowed(&**text),
                Event::CData(text) => Cow::Borrowed(&**text),
                Event::GeneralRef(name) => {
                    decode_html_entities(&format!("&{};", &**name)).into_owned().into()
                }
                Event::Eof => return Ok(()),
                _ => continue,
            };
            if is_hidden {
                aside.push(text.as_bytes())?;
            } else {
                self.text.push(text.as_bytes());
                has_text = true;
            }
            self.check()?;
        }
    }

    fn apply(&mut self, effect: Effect) {
        match effect {
            Effect::Space => self.text.push(b" "),
            Effect::Hyphen => self.text.push(b"-"),
            Effect::EndsValue => self.text.end_value(),
            Effect::Encrypts => _ = self.unopened.insert(Unopened::Encrypted),
            Effect::None | Effect::Hides | Effect::Describes | Effect::Other => {}
        }
    }
}
