//! `flowbits`, `xbits`, `hostbits`, `flowint`, `noalert`, `threshold` and `detection_filter`.

use bb_rule::{BitOperation, BitUse, Rate, RateKind, Rule, Track};

use super::{Problem, bytes, number, syntax, unsupported};

pub const KEYWORDS: [&str; 7] =
    ["flowbits", "xbits", "hostbits", "flowint", "noalert", "threshold", "detection_filter"];

/// How long a host's bit stays set, if the rule doesn't say. This is Suricata's default.
const BIT_SECONDS: u64 = 30;

/// How long Suricata keeps a bit of `hostbits`.
const HOST_BIT_SECONDS: u64 = 300;

pub fn apply(rule: &mut Rule, name: &str, value: &str) -> Result<(), Problem> {
    let arguments = syntax::arguments(value);
    match name {
        _ if name == "noalert" || value == "noalert" => rule.silent = true,
        "flowbits" | "xbits" => rule.bits.push(bit_use(name, &arguments)?),
        "hostbits" => {
            let track =
                if arguments.get(2) == Some(&"dst") { Track::Destination } else { Track::Source };
            rule.bits.push(BitUse {
                track,
                seconds: HOST_BIT_SECONDS,
                ..bit_use(name, &arguments)?
            })
        }
        "flowint" => rule.bits.push(counter(&arguments)?),
        _ => rule.rates.push(rate(name, &arguments)?),
    }
    Ok(())
}

fn bit_use(name: &str, arguments: &[&str]) -> Result<BitUse, Problem> {
    let [operation, names, options @ ..] = arguments else {
        return Err(format!("`{name}` needs an operation and a name, such as `set,seen`").into());
    };
    let operation = match *operation {
        "isset" => BitOperation::IsSet,
        "isnotset" => BitOperation::IsNotSet,
        "set" => BitOperation::Set,
        "unset" => BitOperation::Unset,
        "toggle" => BitOperation::Toggle,
        _ => return unsupported(format!("this operation of `{name}` is not supported")),
    };
    if names.contains('&') && operation.is_test() {
        return unsupported("bits joined by `&` are not supported");
    }
    Ok(BitUse {
        operation,
        names: names.split(['|', '&']).map(|name| name.trim().to_owned()).collect(),
        track: if name == "xbits" { track(options)? } else { Track::Connection },
        seconds: syntax::named(options, "expire")
            .map_or(Ok(BIT_SECONDS), |value| number("expire", value))?,
    })
}

fn counter(arguments: &[&str]) -> Result<BitUse, Problem> {
    let (name, operation) = match *arguments {
        [name, "isset"] => (name, BitOperation::IsSet),
        [name, "notset" | "isnotset"] => (name, BitOperation::IsNotSet),
        [_, _, value] if value.starts_with(char::is_alphabetic) => {
            return unsupported("a `flowint` that uses another is not supported");
        }
        [name, sign @ ("+" | "-"), value] => {
            (name, BitOperation::Add(number("flowint", &format!("{sign}{value}"))?))
        }
        [name, "=", value] => (name, BitOperation::Assign(number("flowint", value)?)),
        [name, comparison, value] => (
            name,
            BitOperation::IsWithin(bytes::bounds("flowint", &format!("{comparison}{value}"))?),
        ),
        _ => {
            return Err(
                "`flowint` needs a name, an operator and a number, such as `tries,+,1`".into()
            );
        }
    };
    // A comma keeps it apart from every bit.
    Ok(BitUse {
        operation,
        names: vec![format!("flowint,{name}")],
        track: Track::Connection,
        seconds: 0,
    })
}

pub fn rate(name: &str, arguments: &[&str]) -> Result<Rate, Problem> {
    let kind = match syntax::named(arguments, "type") {
        _ if name == "detection_filter" => RateKind::Beyond,
        Some("limit") => RateKind::Limit,
        Some("threshold") => RateKind::Threshold,
        Some("both") => RateKind::Both,
        _ => return unsupported("this type of `threshold` is not supported"),
    };
    let required =
        |option| number::<u64>(option, syntax::named(arguments, option).unwrap_or_default());
    Ok(Rate {
        kind,
        track: track(arguments)?,
        count: required("count")?.max(1),
        seconds: required("seconds")?,
    })
}

fn track(arguments: &[&str]) -> Result<Track, Problem> {
    Ok(match syntax::named(arguments, "track") {
        Some("by_src" | "ip_src") => Track::Source,
        Some("by_dst" | "ip_dst") => Track::Destination,
        Some("by_both" | "ip_pair") => Track::Pair,
        Some("by_rule") => Track::Everyone,
        Some("by_flow") => Track::Connection,
        Some(_) => return unsupported("this kind of `track` is not supported"),
        None => {
            return Err(
                "an option needs to say whom to track; add `track by_src` or the like".into()
            );
        }
    })
}
