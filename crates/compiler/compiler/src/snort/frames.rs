//! The keywords on the frames of HTTP/2 and WebSocket.

use bb_fields::FramePart;
use bb_rule::{Bounds, Condition, Protocol};

use super::{Problem, bytes, syntax};

pub const KEYWORDS: [&str; 8] = [
    "http2.frametype",
    "http2.errorcode",
    "http2.priority",
    "http2.window",
    "http2.settings",
    "websocket.opcode",
    "websocket.flags",
    "websocket.mask",
];

/// These lists have each name at its number.
const TYPES: &str =
    "data headers priority rststream settings pushpromise ping goaway windowupdate continuation";
const ERRORS: &str = "noerror protocolerror internalerror flowcontrolerror settingstimeout streamclosed framesizeerror refusedstream cancel compressionerror connecterror enhanceyourcalm inadequatesecurity http11required";
const SETTINGS: &str = "- headertablesize enablepush maxconcurrentstreams initialwindowsize maxframesize maxheaderlistsize - enableconnectprotocol";
const OPCODES: &str = "continuation text binary - - - - - close ping pong";

/// The condition, and the protocol that has such frames.
pub fn parse(name: &str, value: &str) -> Result<(Condition, Protocol), Problem> {
    let any = |part, bounds| Condition::Frame(part, u32::MAX, bounds);
    let condition = match name {
        "http2.frametype" => any(FramePart::Type, choice(name, value, TYPES)?),
        "http2.errorcode" => any(FramePart::ErrorCode, choice(name, value, ERRORS)?),
        "http2.priority" => any(FramePart::Priority, bytes::bounds(name, value)?),
        "http2.window" => any(FramePart::Window, bytes::bounds(name, value)?),
        "http2.settings" => {
            let (setting, test) =
                value.split_at(value.find(['<', '>', '=', '!']).unwrap_or(value.len()));
            let setting =
                choice(name, setting.to_lowercase().trim_start_matches("settings_"), SETTINGS)?
                    .range
                    .0;
            any(
                FramePart::Setting(setting as u16),
                bytes::bounds(name, if test.is_empty() { ">=0" } else { test })?,
            )
        }
        "websocket.opcode" => {
            Condition::Frame(FramePart::FirstByte, 0x0f, choice(name, value, OPCODES)?)
        }
        "websocket.mask" => any(FramePart::Mask, bytes::bounds(name, value)?),
        _ => flags(value)?,
    };
    Ok((condition, if name.starts_with("http2") { Protocol::Http2 } else { Protocol::WebSocket }))
}

/// One of `names`, perhaps negated, or else bounds on its number.
fn choice(keyword: &str, value: &str, names: &str) -> Result<Bounds, Problem> {
    let name = value.to_lowercase().replace(['!', '_', ' '], "");
    match names.split(' ').position(|known| known == name) {
        Some(number) => {
            Ok(Bounds { range: (number as u64, number as u64), negated: value.starts_with('!') })
        }
        None if name.starts_with(char::is_alphabetic) => {
            Err(format!("{value:?} is not a value of `{keyword}`").into())
        }
        None => bytes::bounds(keyword, value),
    }
}

fn flags(value: &str) -> Result<Condition, Problem> {
    let (mut mask, mut wanted) = (0, 0);
    for flag in syntax::arguments(value) {
        let bit = match flag.trim_start_matches('!') {
            "fin" => 0x80,
            "comp" => 0x40,
            _ => return Err("`websocket.flags` takes `fin` and `comp`, as in `fin,!comp`".into()),
        };
        mask |= bit;
        wanted |= if flag.starts_with('!') { 0 } else { bit };
    }
    Ok(Condition::Frame(
        FramePart::FirstByte,
        mask,
        Bounds { range: (wanted.into(), wanted.into()), negated: false },
    ))
}
