//! Opens an upload layer by layer. Each child module has the layers of one family of formats.

mod archive;
mod base64;
mod escapes;
mod json;
mod markup;
mod mime;
mod office;
mod pdf;

use std::collections::BTreeSet;
use std::io::{self, Read};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Instant;

use bb_manifest::Unopened;
use encoding_rs::Encoding;

use crate::runs::Class;
use crate::sniff::Format;
use crate::text::Text;
use crate::{Spool, limits};

/// The printable characters in a row that count as text in a binary file.
const MIN_STRING_LEN: usize = 8;

/// With zeros, a run may be UTF-16.
static PRINTABLE: Class = Class::alphanumeric_and(&[(b' ', b'~'), (b'\t', b'\r'), (0, 0)]);

/// The clock is read once in this many checks.
const CHECKS_PER_READING: u32 = 64;

/// The text of an upload.
pub struct Extracted {
    /// The normal form of each value, with line feeds between them and as [padding](limits::PADDING).
    pub text: Spool,
    /// Why parts of the upload are not in the text.
    pub unopened: BTreeSet<Unopened>,
}

type Outcome = Result<(), Unopened>;

struct Extractor {
    text: Text,
    unopened: BTreeSet<Unopened>,
    depth: u8,
    /// The bytes that may still be decompressed.
    inflation: u64,
    /// `None` for a query, whose text must depend on its bytes alone. No container is opened there.
    deadline: Option<Instant>,
    checks: u32,
}

/// Extracts the text of a request's `body`. The `content_type` gives only a multipart body's boundary.
///
/// It can take seconds, and use the disk.
pub fn extract(body: &Spool, content_type: &[u8]) -> Extracted {
    let len = body.len();
    let mut extractor = Extractor {
        inflation: limits::MAX_INFLATION
            .min(limits::FREE_INFLATION + len * limits::INFLATION_RATIO),
        deadline: Some(
            Instant::now() + limits::FREE_TIME + limits::TIME_PER_MEGABYTE * (len >> 20) as u32,
        ),
        ..Extractor::new()
    };
    _ = extractor.open_typed(body, content_type);
    extractor.finish()
}

/// The text of a target's `query`, which is padded like a body's.
pub fn query_text(query: &[u8]) -> Vec<u8> {
    let mut extractor = Extractor::new();
    _ = extractor.form(&query.into());
    let text = extractor.finish().text;
    text.start()[..text.start().len().min(limits::MAX_QUERY_TEXT_LEN)].to_vec()
}

impl Extractor {
    fn new() -> Self {
        let (text, unopened) = Default::default();
        Self { text, unopened, depth: 0, inflation: 0, deadline: None, checks: 0 }
    }

    fn finish(mut self) -> Extracted {
        let (text, outcome) = self.text.finish();
        self.unopened.extend(outcome.err());
        Extracted { text, unopened: self.unopened }
    }

    /// Adds the text of one value. It fails only once the whole upload is over a budget.
    fn open(&mut self, data: &Spool) -> Outcome {
        if data.is_empty() { Ok(()) } else { self.open_as(data, Format::of(data.start())) }
    }

    /// Opens the value that `data` has collected, and empties that for the next.
    fn open_and_clear(&mut self, data: &mut Spool) -> Outcome {
        let outcome = self.open(data);
        data.clear();
        outcome
    }

    fn open_as(&mut self, data: &Spool, format: Format<'_>) -> Outcome {
        let may_go_deeper = self.depth < limits::MAX_DEPTH;
        self.depth += 1;
        let outcome = match format {
            _ if format.is_container() && !(may_go_deeper && self.deadline.is_some()) => {
                self.strings(data).and(Err(Unopened::TooDeep))
            }
            _ if !may_go_deeper => self.literal(data),
            _ => {
                let depth = self.depth;
                let outcome = catch_unwind(AssertUnwindSafe(|| self.layer(data, format)));
                self.depth = depth;
                outcome.unwrap_or(Err(Unopened::Damaged))
            }
        };
        self.depth -= 1;
        self.text.end_value();
        self.note(outcome)
    }

    fn layer(&mut self, data: &Spool, format: Format<'_>) -> Outcome {
        match format {
            Format::Zip => self.zip(data),
            Format::Gzip => self.gzip(data),
            Format::Tar => self.tar(data),
            Format::Pdf => self.pdf(data),
            Format::Compound => self.compound(data),
            Format::Encrypted => self.literal(data).and(Err(Unopened::Encrypted)),
            Format::OtherArchive => self.strings(data).and(Err(Unopened::UnknownFormat)),
            Format::Utf16(encoding) => self.recode(data, encoding),
            Format::Multipart(boundary) => self.multipart(data, boundary),
            Format::Mail => self.mailbox(data),
            Format::Binary => self.strings(data),
            Format::Json => self.json(data),
            Format::Markup if office::is_office(&data.start()[..data.start().len().min(4096)]) => {
                self.office(data)
            }
            Format::Markup => self.markup(data),
            Format::Form => self.form(data),
            Format::SpacedForm => self.literal(data).and_then(|()| self.form(data)),
            Format::QuotedPrintable => {
                self.literal(data)?;
                self.base64_runs(data)?;
                self.markup(&escapes::undo_quoted_printable(data.reader())?)
            }
            Format::Plain => self.literal(data).and_then(|()| self.base64_runs(data)),
        }
    }

    /// Records why a part was not opened, and says whether the other parts can still be.
    fn note(&mut self, outcome: Outcome) -> Outcome {
        self.unopened.extend(outcome.err());
        self.check().inspect_err(|&cause| _ = self.unopened.insert(cause))
    }

    /// Fails once the upload is over its time, or its text over its length.
    fn check(&mut self) -> Outcome {
        self.checks += 1;
        if self.checks >= CHECKS_PER_READING {
            if self.deadline.is_some_and(|deadline| Instant::now() > deadline) {
                return Err(Unopened::TooSlow);
            }
            self.checks = 0;
        }
        self.text.check()
    }

    /// Opens what `reader` decompresses. After a fault, that is the part before it.
    fn inflate(&mut self, reader: impl Read) -> Outcome {
        let mut data = Spool::default();
        let mut reader = io::BufReader::with_capacity(64 << 10, reader.take(self.inflation));
        let copied = io::copy(&mut reader, &mut data);
        self.inflation = reader.get_ref().limit();
        self.open(&data)?;
        self.note(if self.inflation == 0 {
            Err(Unopened::TooLarge)
        } else {
            copied.map(drop).map_err(Into::into)
        })
    }

    /// Adds a value as it is.
    fn literal(&mut self, data: &Spool) -> Outcome {
        self.push_all(data)?;
        self.text.end_value();
        Ok(())
    }

    fn push_all(&mut self, data: &Spool) -> Outcome {
        data.try_for_each(|part| {
            self.text.push(part);
            self.check()
        })
    }

    /// Adds the printable runs of a file whose format is not known.
    fn strings(&mut self, data: &Spool) -> Outcome {
        let mut is_first = true;
        PRINTABLE.visit_runs(data, MIN_STRING_LEN, |part, is_last| {
            let is_whole = std::mem::replace(&mut is_first, is_last) && is_last;
            if !is_whole || part.iter().filter(|&&byte| byte != 0).count() >= MIN_STRING_LEN {
                self.text.push(part);
            }
            if is_last {
                self.text.end_value();
            }
            self.check()
        })
    }

    fn recode(&mut self, data: &Spool, encoding: &'static Encoding) -> Outcome {
        let (mut decoder, mut recoded) = (encoding.new_decoder(), Spool::default());
        data.try_for_each(|part| {
            let mut text = String::with_capacity(2 * part.len() + 8);
            _ = decoder.decode_to_string(part, &mut text, false);
            recoded.push(text.as_bytes())
        })?;
        self.open(&recoded)
    }
}
