//! Finds a PDF's objects in one pass over the file. Its index is not read, so a wrong or a hostile one does no harm.

use std::collections::HashMap;

use bb_manifest::Unopened;
use lopdf::encryption::{EncryptionState, decrypt_object};
use lopdf::{Dictionary, Document, Object, ObjectId, Stream};
use memchr::memmem::{find, rfind};

use super::syntax::{Lexer, Token};
use super::{Extractor, Outcome};
use crate::limits::MAX_PDF_OBJECTS;

struct Loading {
    document: Document,
    /// For each object, how many bytes of the file follow it. A later revision replaces an earlier one.
    ages: HashMap<ObjectId, usize>,
    budget: usize,
}

impl Extractor {
    pub(super) fn load(&mut self, bytes: Vec<u8>) -> Result<Document, Unopened> {
        let mut loading =
            Loading { document: Document::new(), ages: HashMap::new(), budget: MAX_PDF_OBJECTS };
        let mut rest = &bytes[..];
        while !rest.is_empty() && loading.budget > 0 {
            rest = loading.read_object(rest);
            self.check()?;
        }
        drop(bytes);
        loading.decrypt()?;
        let is_packed =
            |object: &Object| object.as_stream().is_ok_and(|own| own.dict.has_type(b"ObjStm"));
        for (id, packed) in
            Vec::from_iter(loading.document.objects.extract_if(.., |_, own| is_packed(own)))
        {
            let Object::Stream(stream) = packed else { continue };
            let first =
                stream.dict.get(b"First").and_then(Object::as_i64).unwrap_or_default() as usize;
            loading.unpack(
                &self.decompress(&stream)?.unwrap_or_default(),
                first,
                loading.ages[&id],
            );
        }
        self.note(if loading.budget == 0 { Err(Unopened::TooLarge) } else { Ok(()) })?;
        Ok(loading.document)
    }
}

impl Loading {
    /// Reads up to the end of the next object, and returns what follows it.
    fn read_object<'a>(&mut self, bytes: &'a [u8]) -> &'a [u8] {
        let (before, rest) = bytes.split_at(find(bytes, b"obj").unwrap_or(bytes.len()));
        if let Some(at) = rfind(before, b"trailer")
            && let (Some(Object::Dictionary(trailer)), _) =
                self.read(&before[at + b"trailer".len()..])
        {
            self.document.trailer.extend(&trailer);
        }
        let rest = rest.strip_prefix(b"obj").unwrap_or(rest);
        let words = before.rsplit(|&byte| byte <= b' ').filter(|word| !word.is_empty());
        let mut numbers = words.map(|word| str::from_utf8(word).ok()?.parse::<u32>().ok());
        let (Some(Some(generation)), Some(Some(number))) = (numbers.next(), numbers.next()) else {
            return rest;
        };
        let (Some(mut object), mut rest) = self.read(rest) else { return rest };
        if let (Object::Dictionary(entries), Some(data)) =
            (&mut object, rest.trim_ascii_start().strip_prefix(b"stream"))
        {
            let content;
            (content, rest) = split_stream(entries, data);
            if entries.has_type(b"XRef") {
                self.document.trailer.extend(entries);
            }
            // Pictures are most of a large file, and have no text.
            let is_picture =
                entries.get(b"Subtype").and_then(Object::as_name).is_ok_and(|own| own == b"Image");
            object = Stream::new(
                std::mem::take(entries),
                if is_picture { Vec::new() } else { content.into() },
            )
            .into();
        }
        self.insert((number, generation as u16), object, rest.len());
        rest
    }

    /// Reads the objects of an object stream, whose index ends at `first`.
    fn unpack(&mut self, content: &[u8], first: usize, age: usize) {
        let (index, objects) = content.split_at(first.min(content.len()));
        let words = index.split(|&byte| byte <= b' ').filter(|word| !word.is_empty());
        let mut numbers = words.map_while(|word| str::from_utf8(word).ok()?.parse::<usize>().ok());
        let mut entries = std::iter::from_fn(|| numbers.next().zip(numbers.next())).peekable();
        while let Some((number, start)) = entries.next() {
            // No two objects share their bytes.
            let end = entries.peek().map_or(objects.len(), |&(_, next)| next);
            let Some((object, _)) = objects.get(start..end).map(|own| self.read(own)) else {
                return;
            };
            object.into_iter().for_each(|object| self.insert((number as u32, 0), object, age));
        }
    }

    fn read<'a>(&mut self, rest: &'a [u8]) -> (Option<Object>, &'a [u8]) {
        let mut lexer = Lexer { rest, budget: self.budget };
        let token = lexer.token();
        self.budget = lexer.budget;
        (if let Some(Token::Object(object)) = token { Some(object) } else { None }, lexer.rest)
    }

    fn insert(&mut self, id: ObjectId, object: Object, age: usize) {
        if self.ages.get(&id).is_none_or(|&other| age <= other) {
            self.ages.insert(id, age);
            self.document.objects.insert(id, object);
        }
    }

    /// Decrypts a document that opens with no password, as one that only forbids printing does.
    fn decrypt(&mut self) -> Outcome {
        let document = &mut self.document;
        let Ok(settings) = document.trailer.get(b"Encrypt").map(|own| own.as_reference().ok())
        else {
            return Ok(());
        };
        let state = document
            .authenticate_password("")
            .and_then(|()| EncryptionState::decode(&*document, ""));
        let state = state.map_err(|_| Unopened::Encrypted)?;
        document.objects.retain(|&id, object| {
            Some(id) != settings && decrypt_object(&state, id, object).is_ok()
        });
        Ok(())
    }
}

/// Splits what follows the word `stream` into the stream's bytes and the rest.
fn split_stream<'a>(entries: &Dictionary, data: &'a [u8]) -> (&'a [u8], &'a [u8]) {
    let data = data.strip_prefix(b"\r").unwrap_or(data);
    let data = data.strip_prefix(b"\n").unwrap_or(data);
    let stated = entries.get(b"Length").and_then(Object::as_i64).ok();
    let split = stated.and_then(|len| data.split_at_checked(len as usize));
    split
        .filter(|(_, rest)| find(&rest[..rest.len().min(16)], b"endstream").is_some())
        .unwrap_or_else(|| {
            let (content, rest) = data.split_at(find(data, b"endstream").unwrap_or(data.len()));
            (content.strip_suffix(b"\r\n").or(content.strip_suffix(b"\n")).unwrap_or(content), rest)
        })
}
