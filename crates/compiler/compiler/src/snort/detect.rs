//! Joins a rule's detection options into its variants.

use bb_manifest::{Buffer, Direction};
use bb_rule::{
    Action, Condition, Packet, PacketTest, Protocol, RateKind, Rule, Script, Variant, Weakness,
};

use super::payload::{self, Payload};
use super::syntax::Opt;
use super::{Context, Fault, Problem, buffers, conditions, unsupported};

const OWN_KEYWORDS: [&str; 5] = ["flow", "service", "ip_proto", "lua", "luajit"];

pub fn apply<'a>(
    rule: &mut Rule,
    line: &'a str,
    options: &[Opt<'a>],
    context: &Context<'_>,
) -> Result<(), Fault<'a>> {
    // First, as the other options may use a variable that an unknown keyword defines.
    options.iter().try_for_each(|option| {
        check_known(&option.name).map_err(|problem| (option.text, problem))
    })?;
    let mut directions = Direction::BOTH.to_vec();
    let mut payload = Payload::new(options);
    let mut other_service = None;
    for option in options {
        let Opt { name, value, text } = option;
        let mut elements = value.split(',').map(str::trim);
        let outcome = match name.as_str() {
            "flow" => elements.try_for_each(|element| flow(element, rule, &mut directions)),
            // Snort 3 runs a rule by its ports where it finds no service, as it does here.
            "service" if !elements.any(|service| service == "http") => {
                other_service = Some(*value);
                Ok(())
            }
            "service" => {
                rule.protocol = Protocol::Http;
                Ok(())
            }
            "ip_proto" if matches!(*value, "6" | "tcp") => Ok(()),
            "ip_proto" => Err(Problem::OtherProtocol(format!("ip_proto {value}"))),
            "lua" | "luajit" => script(value, rule, &mut payload, text, context),
            name if conditions::KEYWORDS.contains(&name) => {
                conditions::parse(name, value).map(|condition| rule.conditions.push(condition))
            }
            _ => payload.apply(option),
        };
        outcome.map_err(|problem| (*text, problem))?;
    }
    let found = payload.finish()?;
    directions.retain(|direction| found.directions.contains(direction));
    let variant = |direction| Variant { direction, ..found.variant.clone() };
    rule.variants = directions.into_iter().map(variant).collect();
    conclude(rule, other_service).map_err(|problem| (line, problem))
}

fn check_known(name: &str) -> Result<(), Problem> {
    if OWN_KEYWORDS.contains(&name) || conditions::KEYWORDS.contains(&name) || payload::reads(name)
    {
        return Ok(());
    }
    match name.split(['.', '_']).next() {
        Some(protocol @ ("dce" | "dns" | "sip" | "smb" | "ssh")) => {
            Err(Problem::OtherProtocol(protocol.into()))
        }
        _ => unsupported(format!("the keyword `{name}` is not supported")),
    }
}

fn conclude(rule: &mut Rule, other_service: Option<&str>) -> Result<(), Problem> {
    let Some(first) = rule.variants.first() else {
        return unsupported("it reads both a request and a response");
    };
    let is_raw = first.buffers().all(|buffer| buffer == Buffer::Raw);
    let is_on_tls = |c: &Condition| matches!(c, Condition::TlsVersion(_) | Condition::TlsState(_));
    let reads_tls = first.buffers().any(|buffer| matches!(buffer, Buffer::Tls(_)))
        || rule.conditions.iter().any(is_on_tls);
    let reads_web = first.buffers().any(|buffer| !matches!(buffer, Buffer::Raw | Buffer::Tls(_)));
    match other_service {
        _ if reads_web && (reads_tls || rule.protocol == Protocol::Tls) => {
            return unsupported("it reads both HTTP and TLS");
        }
        _ if reads_tls => rule.protocol = Protocol::Tls,
        Some(service) if !is_raw => return Err(Problem::OtherProtocol(service.into())),
        _ => {}
    }
    let reads_text = first.reads_previews();
    let reads_stream =
        |buffer: Buffer| (buffer.is_streamed() || buffer.is_of_file()) && buffer != Buffer::Text;
    if reads_text
        && (first.buffers().any(reads_stream)
            || !rule.bits.is_empty()
            || rule.action == Action::Pass)
    {
        return unsupported(
            "`http.request_text` is judged apart from the stream, so it goes only with a head's buffers, and with no bits and no `pass`",
        );
    }
    crate::files::place(rule);
    let counts = rule.rates.iter().any(|rate| rate.kind != RateKind::Limit && rate.count > 1);
    let reads_packets =
        rule.is_bare() && rule.conditions.iter().any(|c| matches!(c, Condition::Packet(_)));
    if counts && is_raw && rule.protocol == Protocol::Any && !reads_packets {
        rule.weakened
            .push(Weakness::everywhere("outside HTTP, it counts one match for each connection"));
    }
    if reads_text {
        let mut in_query = rule.variants[0].clone();
        in_query.replace_buffer(Buffer::Text, Buffer::QueryText);
        rule.variants.push(in_query);
    }
    crate::adapt::apply(rule);
    Ok(())
}

fn flow(element: &str, rule: &mut Rule, directions: &mut Vec<Direction>) -> Result<(), Problem> {
    match element.to_ascii_lowercase().as_str() {
        "to_server" | "from_client" => *directions = vec![Direction::ToServer],
        "to_client" | "from_server" => *directions = vec![Direction::ToClient],
        "established" | "stateless" | "only_stream" | "no_stream" | "no_frag" => {}
        "not_established" => {
            let syn = Packet::SYN.flags;
            rule.conditions.push(Condition::Packet(PacketTest::Flags {
                mask: syn,
                wanted: syn,
                equal: true,
            }));
        }
        "only_frag" => return unsupported("its `flow` is about IP fragments"),
        _ => {
            let advice = "try `to_server` or `established`";
            return Err(format!("{element:?} is not a flow option; {advice}").into());
        }
    }
    Ok(())
}

fn script<'a>(
    value: &str,
    rule: &mut Rule,
    payload: &mut Payload<'a>,
    text: &'a str,
    context: &Context<'_>,
) -> Result<(), Problem> {
    if rule.script.is_some() {
        return unsupported("it calls more than one script");
    }
    let name = value.trim_matches(['!', ' ', '"']);
    let source = (context.script)(name)?;
    if ["SCLog", "SCFlow", "SCPacket", "require("].iter().any(|call| source.contains(call)) {
        return unsupported("its script uses Suricata's own functions or libraries");
    }
    let needs =
        bb_script::needs(&source).map_err(|error| format!("{name} cannot be used: {error}"))?;
    if needs.is_empty() {
        let advice = "have `init` return a table with a key such as \"http.uri\"";
        return Err(format!("{name} names no field; {advice}").into());
    }
    let mut fields = Vec::new();
    for need in needs {
        let Some(named) = buffers::for_script(&need) else {
            let need = need.escape_debug();
            return unsupported(format!("its script needs `{need}`, which is no buffer"));
        };
        payload.require(named, text);
        fields.push((need, named.buffer()));
    }
    rule.script = Some(Box::new(Script { source, fields, negated: value.starts_with('!') }));
    Ok(())
}
