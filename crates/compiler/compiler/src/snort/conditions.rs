//! The keywords on packets, on the stream's size and protocol, and on the state of TLS.

use bb_manifest::Direction;
use bb_rule::{Application, Condition, PacketTest, Phase, Sender};

use super::{Problem, bytes, syntax, unsupported};

pub const KEYWORDS: [&str; 14] = [
    "app-layer-protocol",
    "flow.age",
    "flags",
    "tcp.flags",
    "seq",
    "tcp.seq",
    "ack",
    "tcp.ack",
    "window",
    "tcp.window",
    "stream_size",
    "tls.version",
    "ssl_version",
    "ssl_state",
];

pub fn parse(name: &str, value: &str) -> Result<Condition, Problem> {
    let arguments = syntax::arguments(value);
    Ok(match name.trim_start_matches("tcp.") {
        "flags" => Condition::Packet(flags(value)?),
        "seq" => Condition::Packet(PacketTest::Sequence(bytes::bounds(name, value)?)),
        "ack" => Condition::Packet(PacketTest::Acknowledgement(bytes::bounds(name, value)?)),
        "window" => Condition::Packet(PacketTest::Window(bytes::bounds(name, value)?)),
        "stream_size" => {
            // Suricata puts the sender first, and Snort 3 last.
            let sender = arguments.iter().find_map(|word| sender(word)).unwrap_or(Sender::Either);
            let size: String =
                arguments.iter().filter(|word| self::sender(word).is_none()).copied().collect();
            Condition::StreamSize(sender, bytes::bounds(name, &size)?)
        }
        "app-layer-protocol" => application(&arguments)?,
        "flow.age" => Condition::Age(bytes::bounds(name, value)?),
        "ssl_state" => Condition::TlsState(choices(name, value, handshake_type)?),
        _ => {
            let mut versions = choices(name, value, version)?;
            // A negation at the start is one of the whole list.
            let is_negated = versions[0].1;
            versions.iter_mut().for_each(|(_, negated)| *negated |= is_negated);
            Condition::TlsVersion(versions)
        }
    })
}

fn application(arguments: &[&str]) -> Result<Condition, Problem> {
    let (name, mode) = match *arguments {
        [name] => (name, "direction"),
        [name, mode] => (name, mode),
        _ => return Err("`app-layer-protocol` takes a protocol, and perhaps a mode".into()),
    };
    let phase = match mode {
        "direction" => Phase::Own,
        "to_server" => Phase::Of(Direction::ToServer),
        "to_client" => Phase::Of(Direction::ToClient),
        "original" => Phase::Original,
        "final" => Phase::Final,
        "either" => Phase::Either,
        _ => return Err(format!("{mode:?} is not a mode of `app-layer-protocol`").into()),
    };
    let application = match name.trim_start_matches('!') {
        "http" => Application::Http,
        "http1" => Application::Http1,
        "http2" => Application::Http2,
        "websocket" => Application::WebSocket,
        "tls" => Application::Tls,
        "ssh" => Application::Ssh,
        other => {
            return unsupported(format!(
                "the protocol `{}` is not recognised",
                other.escape_debug()
            ));
        }
    };
    Ok(Condition::Application(application, phase, name.starts_with('!')))
}

/// Parses TCP flags such as `SA`, `A+` or `S,12`. Flags after the comma are ignored in the packet.
fn flags(value: &str) -> Result<PacketTest, Problem> {
    let bits = |letters: &str| {
        let letters = letters.chars().filter(|letter| !" +*!0".contains(*letter));
        let bit = |letter: char| {
            "FSRPAUEC".find(letter.to_ascii_uppercase()).or("21".find(letter).map(|at| at + 6))
        };
        letters.map(bit).try_fold(0u8, |bits, at| Some(bits | 1 << at?))
    };
    let (tested, ignored) = value.split_once(',').unwrap_or((value, ""));
    let (wanted, ignored) = bits(tested)
        .zip(bits(ignored))
        .ok_or("`flags` takes the letters FSRPAUEC, as in `flags:SA;`")?;
    Ok(match tested.chars().find(|mark| "+*!".contains(*mark)) {
        Some('+') => PacketTest::Flags { mask: wanted, wanted, equal: true },
        Some('*') => PacketTest::Flags { mask: wanted, wanted: 0, equal: false },
        Some(_) => PacketTest::Flags { mask: wanted, wanted, equal: false },
        None => PacketTest::Flags { mask: !ignored, wanted: wanted & !ignored, equal: true },
    })
}

fn sender(word: &str) -> Option<Sender> {
    Some(match word {
        "client" | "to_server" => Sender::Client,
        "server" | "to_client" => Sender::Server,
        "both" => Sender::Both,
        "either" => Sender::Either,
        _ => return None,
    })
}

/// Each choice, and whether it is negated.
fn choices<T>(
    name: &str,
    value: &str,
    read: fn(&str) -> Option<T>,
) -> Result<Vec<(T, bool)>, Problem> {
    let choice = |word: &str| match read(&word.trim_start_matches('!').to_ascii_lowercase()) {
        Some(choice) => Ok((choice, word.starts_with('!'))),
        None => unsupported(format!("this value of `{name}` is not supported")),
    };
    value.split([',', '|']).map(|word| word.trim_matches([' ', '"'])).map(choice).collect()
}

fn version(word: &str) -> Option<u16> {
    match word.trim_start_matches("tls") {
        "sslv2" => Some(0x0002),
        "sslv3" => Some(0x0300),
        number @ ("1.0" | "1.1" | "1.2" | "1.3") => Some(0x0301 + number[2..].parse::<u16>().ok()?),
        number => u16::from_str_radix(number.strip_prefix("0x")?, 16).ok(),
    }
}

fn handshake_type(word: &str) -> Option<u8> {
    let types =
        [("client_hello", 1), ("server_hello", 2), ("server_keyx", 12), ("client_keyx", 16)];
    types.into_iter().find(|(name, _)| *name == word).map(|(_, number)| number)
}
