//! What a font's codes stand for, and how wide they are (ISO 32000-1, sections 9.6 and 9.7).

use std::collections::{BTreeMap, HashMap};
use std::rc::Rc;

use lopdf::{Dictionary, Document, Encoding, Object};

/// Bytes in a font's map to Unicode. One for all of Chinese has about 500 kB.
const MAX_MAP_LEN: usize = 4 << 20;

/// Fonts that are kept once they are read.
const MAX_KEPT: usize = 1024;

/// The width of a glyph whose font states none, in thousandths of the font's size.
const USUAL_WIDTH: f32 = 500.0;

/// The fonts of one document.
pub struct Fonts<'a> {
    document: &'a Document,
    known: HashMap<*const Dictionary, Rc<Font<'a>>>,
}

pub struct Font<'a> {
    encoding: Option<Encoding<'a>>,
    pub code_len: usize,
    /// For the first code of each range, the last code and their width.
    widths: BTreeMap<u32, (u32, f32)>,
    default_width: f32,
    /// The font's size for each unit of a width.
    scale: f32,
}

impl<'a> Fonts<'a> {
    pub fn new(document: &'a Document) -> Self {
        Self { document, known: HashMap::new() }
    }

    /// The font that `resources` have under `name`.
    pub fn get(&mut self, resources: &'a Dictionary, name: &[u8]) -> Option<Rc<Font<'a>>> {
        let document = self.document;
        let fonts = resources.get_deref(b"Font", document).ok()?.as_dict().ok()?;
        let font = fonts.get_deref(name, document).ok()?.as_dict().ok()?;
        if self.known.len() > MAX_KEPT {
            self.known.clear();
        }
        Some(self.known.entry(font).or_insert_with(|| Font::read(document, font).into()).clone())
    }
}

impl Default for Font<'_> {
    fn default() -> Self {
        Self {
            encoding: None,
            code_len: 1,
            widths: BTreeMap::new(),
            default_width: USUAL_WIDTH,
            scale: 0.001,
        }
    }
}

impl<'a> Font<'a> {
    fn read(document: &'a Document, font: &'a Dictionary) -> Self {
        let direct =
            |object: &'a Object| document.dereference(object).map_or(object, |(_, own)| own);
        let list = |font: &'a Dictionary, key: &[u8]| -> &'a [Object] {
            font.get_deref(key, document).and_then(Object::as_array).map_or(&[], Vec::as_slice)
        };
        let number = |object: &'a Object| direct(object).as_float().unwrap_or_default();
        let each = |first: u32, widths: &'a [Object]| {
            (first..=u32::MAX).zip(widths).map(move |(code, width)| (code, (code, number(width))))
        };
        let mut own = Self {
            encoding: font.get_font_encoding_with_limit(document, MAX_MAP_LEN).ok(),
            ..Self::default()
        };
        own.scale = list(font, b"FontMatrix").first().map_or(own.scale, number);
        own.widths
            .extend(each(font.get(b"FirstChar").map_or(0.0, number) as u32, list(font, b"Widths")));
        if let Some(Ok(composite)) =
            list(font, b"DescendantFonts").first().map(|font| direct(font).as_dict())
        {
            (own.code_len, own.default_width) = (2, composite.get(b"DW").map_or(1000.0, number));
            let mut items = list(composite, b"W").iter().map(direct);
            while let (Some(first), Some(next)) = (items.next(), items.next()) {
                match next {
                    Object::Array(widths) => own.widths.extend(each(number(first) as u32, widths)),
                    last => {
                        _ = own.widths.insert(
                            number(first) as u32,
                            (number(last) as u32, items.next().map_or(0.0, number)),
                        )
                    }
                }
            }
        }
        own
    }

    /// Appends the text of a string's `codes`.
    pub fn decode(&self, codes: &[u8], out: &mut String) {
        if self
            .encoding
            .as_ref()
            .is_none_or(|encoding| encoding.write_to_string(codes, out).is_err())
        {
            out.extend(codes.iter().copied().map(char::from));
        }
    }

    /// The width of one glyph, as a share of the font's size.
    pub fn width(&self, code: &[u8]) -> f32 {
        let code = code.iter().fold(0, |code, &byte| code << 8 | u32::from(byte));
        let range = self.widths.range(..=code).next_back().filter(|(_, (last, _))| code <= *last);
        range.map_or(self.default_width, |(_, (_, width))| *width) * self.scale
    }
}
