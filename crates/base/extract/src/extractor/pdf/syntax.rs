//! Reads PDF's objects and operators (ISO 32000-1, section 7.3). lopdf's own parser has no budget, so that
//! a file of a few kilobytes can make it allocate gigabytes, and it gives up at a page's first fault.

use lopdf::{Object, StringFormat};

/// Lists and dictionaries inside each other.
const MAX_NESTING: usize = 32;

pub enum Token<'a> {
    Object(Object),
    /// An operator, a keyword or a closing bracket.
    Word(&'a [u8]),
}

pub struct Lexer<'a> {
    pub rest: &'a [u8],
    /// How many more objects may be read. The input seems to end with the last.
    pub budget: usize,
}

impl<'a> Lexer<'a> {
    pub fn token(&mut self) -> Option<Token<'a>> {
        self.nested(0)
    }

    fn nested(&mut self, depth: usize) -> Option<Token<'a>> {
        while let [first @ (b'%' | ..=b' '), ..] = self.rest {
            self.take_while(
                |byte| if *first == b'%' { !b"\r\n".contains(&byte) } else { byte <= b' ' },
            );
        }
        self.budget = self.budget.checked_sub(1)?;
        let word = match self.rest {
            [b'<', b'<', ..] | [b'>', b'>', ..] => self.rest.split_off(..2)?,
            [first, ..] if is_regular(*first) => self.take_while(is_regular),
            _ => self.rest.split_off(..1)?,
        };
        Some(Token::Object(match word {
            b"/" => Object::Name(unescape_name(self.take_while(is_regular))),
            b"(" => Object::String(self.literal(), StringFormat::Literal),
            b"<" => Object::String(self.hex(), StringFormat::Hexadecimal),
            b"[" if depth < MAX_NESTING => Object::Array(self.items(depth + 1)),
            b"<<" if depth < MAX_NESTING => {
                let mut items = self.items(depth + 1).into_iter();
                let mut entries = lopdf::Dictionary::new();
                while let (Some(Object::Name(key)), Some(value)) = (items.next(), items.next()) {
                    entries.set(key, value);
                }
                Object::Dictionary(entries)
            }
            b"true" | b"false" => Object::Boolean(word == b"true"),
            b"null" => Object::Null,
            _ => return Some(number(word).map_or(Token::Word(word), Token::Object)),
        }))
    }

    /// Reads objects up to the next word, which is their closing bracket unless they are damaged.
    fn items(&mut self, depth: usize) -> Vec<Object> {
        let mut items = Vec::new();
        loop {
            match (self.nested(depth), &items[..]) {
                (Some(Token::Object(item)), _) => items.push(item),
                (
                    Some(Token::Word(b"R")),
                    [.., Object::Integer(id), Object::Integer(generation)],
                ) => {
                    let reference = Object::Reference((*id as u32, *generation as u16));
                    items.splice(items.len() - 2.., [reference]);
                }
                _ => return items,
            }
        }
    }

    fn literal(&mut self) -> Vec<u8> {
        let (mut text, mut open) = (Vec::new(), 0usize);
        loop {
            text.extend(self.take_while(|byte| !matches!(byte, b'(' | b')' | b'\\')));
            match self.rest.split_off_first() {
                Some(b'\\') => text.extend(self.escape()),
                Some(&bracket) if bracket == b'(' || open > 0 => {
                    open = if bracket == b'(' { open + 1 } else { open - 1 };
                    text.push(bracket);
                }
                _ => return text,
            }
        }
    }

    /// The byte that an escape stands for, after its backslash. A line ending stands for none.
    fn escape(&mut self) -> Option<u8> {
        let len = self.rest.iter().take(3).take_while(|byte| (b'0'..=b'7').contains(byte)).count();
        let len = if self.rest.starts_with(b"\r\n") { 2 } else { len.max(1) };
        match self.rest.split_off(..len)? {
            digits @ [b'0'..=b'7', ..] => {
                Some(digits.iter().fold(0, |byte, digit| byte << 3 | (digit - b'0')))
            }
            [b'\r' | b'\n', ..] => None,
            b"n" => Some(b'\n'),
            b"r" => Some(b'\r'),
            b"t" => Some(b'\t'),
            b"b" => Some(8),
            b"f" => Some(12),
            other => other.first().copied(),
        }
    }

    fn hex(&mut self) -> Vec<u8> {
        let digits =
            Vec::from_iter(self.take_while(|byte| byte != b'>').iter().filter_map(hex_digit));
        self.rest.split_off_first();
        digits.chunks(2).map(|pair| pair[0] << 4 | pair.get(1).unwrap_or(&0)).collect()
    }

    fn take_while(&mut self, test: impl Fn(u8) -> bool) -> &'a [u8] {
        let taken;
        (taken, self.rest) =
            self.rest.split_at(self.rest.iter().take_while(|&&byte| test(byte)).count());
        taken
    }
}

fn is_regular(byte: u8) -> bool {
    byte > b' '
        && !matches!(byte, b'(' | b')' | b'<' | b'>' | b'[' | b']' | b'{' | b'}' | b'/' | b'%')
}

fn hex_digit(byte: &u8) -> Option<u8> {
    char::from(*byte).to_digit(16).map(|digit| digit as u8)
}

fn number(word: &[u8]) -> Option<Object> {
    matches!(word, [b'0'..=b'9' | b'+' | b'-' | b'.', ..]).then_some(())?;
    let word = str::from_utf8(word).ok()?;
    word.parse().map(Object::Integer).or_else(|_| word.parse().map(Object::Real)).ok()
}

fn unescape_name(mut name: &[u8]) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(name.len());
    while let Some(&byte) = name.split_off_first() {
        match (byte, name.first().and_then(hex_digit), name.get(1).and_then(hex_digit)) {
            (b'#', Some(high), Some(low)) => {
                bytes.push(high << 4 | low);
                name = &name[2..];
            }
            _ => bytes.push(byte),
        }
    }
    bytes
}
