//! PDF: the text of pages and forms, the strings of its dictionaries, its metadata and its attachments.

mod font;
mod loading;
mod page;
mod syntax;

use std::io::Read;
use std::time::Instant;

use bb_manifest::Unopened;
use lopdf::{DecompressError, Dictionary, Document, Error, Object, Stream};
use parking_lot::{Condvar, Mutex};

use super::{Extractor, Outcome};
use crate::Spool;
use crate::limits::{MAX_ITEM_LEN, MAX_OPEN_PDFS, MAX_PDF_LEN};
use font::Fonts;
use page::Page;

/// The ancestors of a page that are searched for its resources.
const MAX_ANCESTORS: usize = 32;

/// How many PDFs are in memory.
static OPEN: (Mutex<usize>, Condvar) = (Mutex::new(0), Condvar::new());

/// The right to have one PDF in memory.
struct Permit;

impl Permit {
    fn wait() -> Self {
        let mut open = OPEN.0.lock();
        OPEN.1.wait_while(&mut open, |open| *open >= MAX_OPEN_PDFS);
        *open += 1;
        Self
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        *OPEN.0.lock() -= 1;
        OPEN.1.notify_one();
    }
}

impl Extractor {
    pub(super) fn pdf(&mut self, data: &Spool) -> Outcome {
        // Attachments wait until the document is freed, as they may be PDFs too.
        let mut attachments = (Spool::default(), Vec::new());
        let outcome = self.document(data, &mut attachments);
        if outcome == Err(Unopened::Damaged) {
            self.strings(data)?;
        }
        let mut reader = attachments.0.reader();
        attachments.1.iter().try_for_each(|&len| self.inflate((&mut reader).take(len)))?;
        outcome
    }

    /// Adds a document's own text. Its attachments go to a spool, with a list of their lengths.
    fn document(&mut self, data: &Spool, attachments: &mut (Spool, Vec<u64>)) -> Outcome {
        (data.len() <= MAX_PDF_LEN).then_some(()).ok_or(Unopened::TooLarge)?;
        let (asked, _permit) = (Instant::now(), Permit::wait());
        // The wait for other uploads is not this one's time.
        self.deadline = self.deadline.map(|deadline| deadline + asked.elapsed());
        let mut bytes = Vec::with_capacity(data.len() as usize);
        data.reader().read_to_end(&mut bytes)?;
        let document = self.load(bytes)?;
        let mut fonts = Fonts::new(&document);
        let dictionaries =
            document.objects.iter().filter_map(|(&id, own)| Some((id, own.as_dict().ok()?)));
        let pages = Vec::from_iter(dictionaries.filter(|(_, own)| own.has_type(b"Page")));
        for &(id, page) in &pages {
            let streams = document.get_page_contents(id).into_iter();
            let streams = streams.filter_map(|id| document.get_object(id).ok()?.as_stream().ok());
            self.draw(streams, resources(&document, page), &mut fonts)?;
        }
        for object in document.objects.values() {
            self.object_strings(object);
            self.check()?;
            let Object::Stream(stream) = object else { continue };
            let is = |key: &[u8], name: &[u8]| {
                stream.dict.get(key).and_then(Object::as_name).is_ok_and(|own| own == name)
            };
            if is(b"Subtype", b"Form") {
                self.draw([stream].into_iter(), resources(&document, &stream.dict), &mut fonts)?;
            } else if (is(b"Type", b"Metadata")
                || is(b"Type", b"EmbeddedFile")
                || stream.dict.has(b"Params"))
                && let Some(bytes) = self.decompress(stream)?
            {
                attachments.0.push(&bytes)?;
                attachments.1.push(bytes.len() as u64);
            }
        }
        if pages.is_empty() { Err(Unopened::Damaged) } else { Ok(()) }
    }

    /// Adds the text that the content `streams` of one page or form draw.
    fn draw<'a>(
        &mut self,
        streams: impl Iterator<Item = &'a Stream>,
        resources: Option<&'a Dictionary>,
        fonts: &mut Fonts<'a>,
    ) -> Outcome {
        let mut page = Page::new(resources, fonts);
        for stream in streams {
            let content = self.decompress(stream)?.unwrap_or_default();
            let mut rest = &content[..];
            while !rest.is_empty() {
                self.text.push(page.run(&mut rest).as_bytes());
                self.check()?;
            }
        }
        // A sentence may go on from one page to the next.
        self.text.push(b" ");
        Ok(())
    }

    /// The contents of a stream. If it cannot be read, the cause is noted.
    fn decompress(&mut self, stream: &Stream) -> Result<Option<Vec<u8>>, Unopened> {
        let most = self.inflation.min(MAX_ITEM_LEN as u64);
        let outcome =
            stream.get_plain_content_with_limit(most as usize).map_err(|error| cause(&error));
        self.inflation -= match &outcome {
            Ok(bytes) => most.min(bytes.len() as u64),
            Err(Unopened::TooLarge) => most,
            Err(_) => 0,
        };
        self.note(outcome.as_ref().map(drop).map_err(|&cause| cause))?;
        Ok(outcome.ok())
    }

    /// Adds the strings in an object: titles, comments, the values of fields and the like.
    fn object_strings(&mut self, object: &Object) {
        match object {
            Object::String(..) => {
                self.text.push(lopdf::decode_text_string(object).unwrap_or_default().as_bytes());
                self.text.end_value();
            }
            Object::Dictionary(entries) => {
                entries.iter().for_each(|(_, value)| self.object_strings(value))
            }
            // The strings in a list are tables of colours and other data.
            Object::Array(items) => items
                .iter()
                .filter(|item| item.as_dict().is_ok())
                .for_each(|item| self.object_strings(item)),
            _ => {}
        }
    }
}

fn resources<'a>(document: &'a Document, page: &'a Dictionary) -> Option<&'a Dictionary> {
    let get = |node: &'a Dictionary, key: &[u8]| node.get_deref(key, document).ok()?.as_dict().ok();
    let ancestors = std::iter::successors(Some(page), |node| get(node, b"Parent"));
    ancestors.take(MAX_ANCESTORS).find_map(|node| get(node, b"Resources"))
}

fn cause(error: &Error) -> Unopened {
    match error {
        Error::Decompress(DecompressError::MemoryLimitExceeded { .. }) => Unopened::TooLarge,
        _ => Unopened::Damaged,
    }
}
