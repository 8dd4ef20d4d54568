//! The `byte_` keywords, and those on lengths.

use bb_rule::{Bounds, Comparison, Jump, Operator, Read, Test, Value};

use super::syntax::{self, named};
use super::{Problem, number};

pub const KEYWORDS: [&str; 8] = [
    "byte_test",
    "byte_jump",
    "byte_extract",
    "byte_math",
    "isdataat",
    "base64_decode",
    "asn1",
    "ftpbounce",
];

/// The variables that a rule has defined so far.
#[derive(Default)]
pub struct Variables(Vec<String>);

impl Variables {
    pub fn value(&self, option: &str, text: &str) -> Result<Value, Problem> {
        match self.0.iter().position(|name| name == text) {
            Some(variable) => Ok(Value::Variable(variable)),
            None => Ok(Value::Number(integer(option, text)?)),
        }
    }

    fn define(&mut self, name: &str) -> usize {
        self.0.push(name.to_owned());
        self.0.len() - 1
    }
}

fn integer(option: &str, text: &str) -> Result<i64, String> {
    let hex = text.strip_prefix("0x").or(text.strip_prefix("0X"));
    hex.and_then(|digits| u64::from_str_radix(digits, 16).ok())
        .map_or_else(|| number(option, text), |n| Ok(n as i64))
}

pub fn parse(name: &str, value: &str, variables: &mut Variables) -> Result<Test, Problem> {
    let arguments = syntax::arguments(value);
    let has = |flag| named(&arguments, flag).is_some();
    let required = |option| {
        named(&arguments, option).ok_or_else(|| format!("`{name}` needs `{option}`; add it"))
    };
    if has("dce") {
        return Err(Problem::OtherProtocol("dce".into()));
    }
    Ok(match (name, &arguments[..]) {
        ("byte_test", [len, operator, value, offset, options @ ..]) => {
            let (comparison, negated) = comparison(operator)?;
            let read = read(name, len, offset, options, variables)?;
            Test::Compare { read, comparison, negated, value: variables.value(name, value)? }
        }
        ("byte_jump", [len, offset, options @ ..]) => Test::Jump {
            read: read(name, len, offset, options, variables)?,
            base: match (has("from_beginning"), has("from_end")) {
                (true, _) => Jump::FromStart,
                (_, true) => Jump::FromEnd,
                _ => Jump::FromNumber,
            },
            post_offset: variables.value(name, named(options, "post_offset").unwrap_or("0"))?,
        },
        ("byte_extract", [len, offset, variable, options @ ..]) => {
            let read = read(name, len, offset, options, variables)?;
            Test::Extract { read, math: None, variable: variables.define(variable) }
        }
        ("byte_math", options) => Test::Extract {
            read: read(name, required("bytes")?, required("offset")?, options, variables)?,
            math: Some((operator(required("oper")?)?, variables.value(name, required("rvalue")?)?)),
            variable: variables.define(required("result")?),
        },
        ("isdataat", [offset, ..]) => Test::DataAt {
            offset: variables.value(name, offset.trim_start_matches(['!', ' ']))?,
            negated: offset.starts_with('!'),
            relative: has("relative"),
        },
        ("base64_decode", options) => Test::Base64 {
            len: number(name, named(options, "bytes").unwrap_or("0"))?,
            offset: number(name, named(options, "offset").unwrap_or("0"))?,
            relative: has("relative"),
        },
        ("asn1", options) => Test::Asn1 {
            offset: number(
                name,
                named(options, "absolute_offset")
                    .or(named(options, "relative_offset"))
                    .unwrap_or("0"),
            )?,
            relative: has("relative_offset"),
            oversize: named(options, "oversize_length").map(|len| number(name, len)).transpose()?,
            bitstring_overflow: has("bitstring_overflow"),
            double_overflow: has("double_overflow"),
        },
        ("ftpbounce", _) => Test::FtpBounce,
        _ => return Err(format!("`{name}` has too few arguments; add the missing ones").into()),
    })
}

fn read(
    name: &str,
    len: &str,
    offset: &str,
    options: &[&str],
    variables: &Variables,
) -> Result<Read, Problem> {
    let words = || options.iter().flat_map(|option| option.split_whitespace());
    let has = |flag: &str| words().any(|word| word.eq_ignore_ascii_case(flag));
    let radix = [("hex", 16), ("oct", 8)].into_iter().find(|(flag, _)| has(flag));
    let radix = radix.map_or(10, |(_, radix)| radix);
    let or = |option, default| {
        named(options, option).map_or(Ok(default), |text| integer(name, text).map(|n| n as u64))
    };
    Ok(Read {
        len: variables.value(name, len)?,
        offset: variables.value(name, offset)?,
        relative: has("relative"),
        little_endian: has("little"),
        radix: has("string").then_some(radix),
        mask: or("bitmask", u64::MAX)?,
        multiplier: or("multiplier", 1)?,
        align: if named(options, "align") == Some("") { 4 } else { or("align", 1)?.max(1) },
    })
}

/// The comparison, and whether it is negated.
fn comparison(text: &str) -> Result<(Comparison, bool), Problem> {
    let (comparison, is_opposite) = match text.trim_start_matches(['!', ' ']) {
        "<" => (Comparison::Less, false),
        ">=" => (Comparison::Less, true),
        ">" => (Comparison::Greater, false),
        "<=" => (Comparison::Greater, true),
        "=" | "" => (Comparison::Equal, false),
        // An exclusive or is non-zero where the two differ.
        "^" => (Comparison::Equal, true),
        "&" => (Comparison::SharesBits, false),
        _ => {
            return Err(
                format!("{text:?} is not a comparison; write one of < > = <= >= & ^").into()
            );
        }
    };
    Ok((comparison, is_opposite != text.starts_with('!')))
}

fn operator(text: &str) -> Result<Operator, Problem> {
    Ok(match text {
        "+" => Operator::Add,
        "-" => Operator::Subtract,
        "*" => Operator::Multiply,
        "/" => Operator::Divide,
        "<<" => Operator::ShiftLeft,
        ">>" => Operator::ShiftRight,
        _ => return Err(format!("{text:?} is not an operator; write one of + - * / << >>").into()),
    })
}

/// Parses bounds on a length: `5`, `>5`, `<=5`, `!5`, `5<>9` (exclusive) or `5<=>9` (inclusive).
pub fn bounds(name: &str, text: &str) -> Result<Bounds, Problem> {
    let length = |text: &str| amount(name, text);
    if let Some((low, high)) = text.split_once("<=>") {
        return Ok(Bounds { range: (length(low)?, length(high)?), negated: false });
    }
    if let Some((low, high)) = text.split_once("<>").or(text.split_once('-')) {
        return Ok(Bounds {
            range: (length(low)? + 1, length(high)?.saturating_sub(1)),
            negated: false,
        });
    }
    let digits = text.trim_start_matches(['<', '>', '=', '!']);
    let len = length(digits)?;
    let (range, negated) = match &text[..text.len() - digits.len()] {
        "" | "=" | "==" => ((len, len), false),
        "!" | "!=" => ((len, len), true),
        ">" => ((0, len), true),
        "<=" => ((0, len), false),
        "<" => ((len, u64::MAX), true),
        ">=" => ((len, u64::MAX), false),
        _ => return Err(format!("`{name}` needs a length such as 5, >5 or 5<>9").into()),
    };
    Ok(Bounds { range, negated })
}

/// A number, which may be in hex or have a unit such as `kb`.
pub fn amount(name: &str, text: &str) -> Result<u64, String> {
    let lower = text.trim().to_ascii_lowercase();
    if let Some(number) =
        lower.strip_prefix("0x").and_then(|digits| u32::from_str_radix(digits, 16).ok())
    {
        return Ok(number.into());
    }
    let units = [("kb", 10), ("kib", 10), ("mb", 20), ("mib", 20), ("gb", 30), ("gib", 30)];
    let with_unit =
        units.iter().find_map(|(unit, shift)| Some((lower.strip_suffix(unit)?, *shift)));
    let (digits, shift) = with_unit.unwrap_or((text, 0));
    Ok(u64::from(number::<u32>(name, digits.trim())?) << shift)
}
