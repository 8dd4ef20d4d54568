//! Runs the text operators of a content stream (ISO 32000-1, section 9.4).
//!
//! A writer may place each glyph by itself, and often draws no space. So there is a space wherever a string
//! does not start about where the last one ended.

use std::rc::Rc;

use lopdf::{Dictionary, Object};

use super::font::{Font, Fonts};
use super::syntax::{Lexer, Token};

/// A wider gap is a space, as a share of the font's size. Kerning stays below it, and narrow spaces above.
const SPACE: f32 = 0.15;

/// A longer step back, or to either side, starts another word. A superscript's is shorter.
const JUMP: f32 = 0.6;

/// Graphics states that are saved at once.
const MAX_SAVED: usize = 256;

/// Objects in the operands of one operator.
const MAX_OPERANDS: usize = 64 << 10;

type Matrix = [f32; 6];

const IDENTITY: Matrix = [1.0, 0.0, 0.0, 1.0, 0.0, 0.0];

pub struct Page<'a, 'b> {
    resources: Option<&'a Dictionary>,
    fonts: &'b mut Fonts<'a>,
    state: State<'a>,
    saved: Vec<State<'a>>,
    line_matrix: Matrix,
    text_matrix: Matrix,
    /// Where the last string ended.
    end: (f32, f32),
    operands: Vec<Object>,
    text: String,
}

#[derive(Clone)]
struct State<'a> {
    matrix: Matrix,
    font: Rc<Font<'a>>,
    size: f32,
    letter_spacing: f32,
    word_spacing: f32,
    stretch: f32,
    leading: f32,
}

impl<'a, 'b> Page<'a, 'b> {
    pub fn new(resources: Option<&'a Dictionary>, fonts: &'b mut Fonts<'a>) -> Self {
        let state = State {
            matrix: IDENTITY,
            font: Rc::default(),
            size: 1.0,
            letter_spacing: 0.0,
            word_spacing: 0.0,
            stretch: 1.0,
            leading: 0.0,
        };
        let (saved, end, operands, text) = Default::default();
        Self {
            resources,
            fonts,
            state,
            saved,
            line_matrix: IDENTITY,
            text_matrix: IDENTITY,
            end,
            operands,
            text,
        }
    }

    /// Runs the next operator of the `content`, and returns the text that it draws.
    pub fn run(&mut self, content: &mut &[u8]) -> &str {
        self.text.clear();
        let mut lexer = Lexer { rest: content, budget: MAX_OPERANDS };
        let mut operands = std::mem::take(&mut self.operands);
        while let Some(token) = lexer.token() {
            match token {
                Token::Object(operand) => operands.push(operand),
                Token::Word(operator) => {
                    self.apply(operator, &operands);
                    operands.clear();
                    if operator == b"ID" {
                        lexer.rest = after_picture(lexer.rest);
                    }
                    break;
                }
            }
        }
        // The operator may be in the page's next stream.
        operands.truncate(if lexer.budget == 0 { 0 } else { 8 });
        (*content, self.operands) = (lexer.rest, operands);
        &self.text
    }

    fn apply(&mut self, operator: &[u8], operands: &[Object]) {
        let number =
            |nth: usize| operands.get(nth).and_then(|own| own.as_float().ok()).unwrap_or_default();
        let state = &mut self.state;
        match str::from_utf8(operator).unwrap_or_default() {
            "q" if self.saved.len() < MAX_SAVED => self.saved.push(state.clone()),
            "Q" => self.saved.pop().into_iter().for_each(|saved| *state = saved),
            "cm" => state.matrix = product(std::array::from_fn(number), state.matrix),
            "BT" => (self.line_matrix, self.text_matrix) = (IDENTITY, IDENTITY),
            "Tc" => state.letter_spacing = number(0),
            "Tw" => state.word_spacing = number(0),
            "Tz" => state.stretch = number(0) / 100.0,
            "TL" => state.leading = number(0),
            "Tf" => {
                let name = operands.first().and_then(|name| name.as_name().ok());
                let font =
                    self.resources.zip(name).and_then(|(own, name)| self.fonts.get(own, name));
                (state.font, state.size) = (font.unwrap_or_default(), number(1));
            }
            "Tm" => {
                self.line_matrix = std::array::from_fn(number);
                self.move_line(0.0, 0.0);
            }
            "Td" => self.move_line(number(0), number(1)),
            "TD" => {
                state.leading = -number(1);
                self.move_line(number(0), number(1));
            }
            "T*" | "'" | "\"" => {
                self.move_line(0.0, -self.state.leading);
                operands.last().into_iter().for_each(|string| self.show(string));
            }
            "Tj" | "TJ" => operands.iter().for_each(|operand| self.show(operand)),
            _ => {}
        }
    }

    fn move_line(&mut self, x: f32, y: f32) {
        self.line_matrix = product([1.0, 0.0, 0.0, 1.0, x, y], self.line_matrix);
        self.text_matrix = self.line_matrix;
    }

    /// Shows a string, moves by a kerning, or does so for each item of a list.
    fn show(&mut self, operand: &Object) {
        let State { ref font, size, letter_spacing, word_spacing, stretch, matrix, .. } =
            self.state;
        let advance =
            |from: Matrix, by: f32| product([1.0, 0.0, 0.0, 1.0, by * stretch, 0.0], from);
        match operand {
            Object::Array(items) => items.iter().for_each(|item| self.show(item)),
            Object::String(codes, _) => {
                let [a, b, _, _, x, y] = product(self.text_matrix, matrix);
                let (dx, dy, unit) = (x - self.end.0, y - self.end.1, (a * a + b * b) * size);
                let (along, across) = ((dx * a + dy * b) / unit, (dy * a - dx * b) / unit);
                if !(-JUMP..SPACE).contains(&along) || across.abs() > JUMP {
                    self.text.push(' ');
                }
                font.decode(codes, &mut self.text);
                let width = |code: &[u8]| {
                    font.width(code) * size
                        + letter_spacing
                        + if code == b" " { word_spacing } else { 0.0 }
                };
                self.text_matrix =
                    advance(self.text_matrix, codes.chunks(font.code_len).map(width).sum());
                let [.., x, y] = product(self.text_matrix, matrix);
                self.end = (x, y);
            }
            kerning => {
                self.text_matrix = advance(
                    self.text_matrix,
                    -kerning.as_float().unwrap_or_default() * size / 1000.0,
                )
            }
        }
    }
}

/// What follows the data of a picture that stands within the content.
fn after_picture(data: &[u8]) -> &[u8] {
    let is_end = |&at: &usize| {
        at > 0 && data[at - 1] <= b' ' && data.get(at + 2).is_none_or(u8::is_ascii_whitespace)
    };
    memchr::memmem::find_iter(data, b"EI").find(is_end).map_or(&[], |at| &data[at + 2..])
}

fn product([a, b, c, d, e, f]: Matrix, m: Matrix) -> Matrix {
    let row = |x: f32, y: f32| (x * m[0] + y * m[2], x * m[1] + y * m[3]);
    let ((a, b), (c, d), (e, f)) = (row(a, b), row(c, d), row(e, f));
    [a, b, c, d, e + m[4], f + m[5]]
}
