//! Joins a rule's detection options into its variants.

use bb_manifest::{Buffer, Direction};
use bb_rule::{
    Action, Application, BitOperation, Condition, Packet, PacketTest, Phase, Protocol, RateKind,
    Rule, Script, Traffic, Variant, Weakness,
};

use super::payload::{self, Payload};
use super::syntax::Opt;
use super::{Context, Fault, Problem, buffers, conditions, frames, parts, unsupported};
use crate::sources::Attachment;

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
            "ip_proto" if matches!(*value, "6" | "tcp") => {
                only_tcp(rule);
                Ok(())
            }
            "ip_proto" => Err(Problem::OtherProtocol(format!("ip_proto {value}"))),
            "lua" | "luajit" => script(value, rule, &mut payload, text, context),
            name if conditions::KEYWORDS.contains(&name) => {
                conditions::parse(name, value).map(|condition| rule.conditions.push(condition))
            }
            name if frames::KEYWORDS.contains(&name) => {
                frames::parse(name, value).map(|(condition, protocol)| {
                    rule.conditions.push(condition);
                    rule.protocol = protocol;
                })
            }
            _ => payload.apply(option, context),
        };
        outcome.map_err(|problem| (*text, problem))?;
    }
    rule.conditions.append(&mut payload.conditions);
    parts::apply(rule, payload.finish()?, directions).map_err(|problem| (line, problem))?;
    adopt_protocol(rule);
    conclude(rule, other_service).map_err(|problem| (line, problem))
}

pub fn check_known(name: &str) -> Result<(), Problem> {
    let lists =
        [&OWN_KEYWORDS[..], &conditions::KEYWORDS, &frames::KEYWORDS, &super::state::KEYWORDS];
    if lists.iter().any(|names| names.contains(&name)) || payload::reads(name) {
        return Ok(());
    }
    match name.split(['.', '_']).next() {
        Some(protocol @ ("dce" | "dns" | "sip" | "smb" | "ssh")) => {
            Err(Problem::OtherProtocol(protocol.into()))
        }
        _ => unsupported(format!("the keyword `{name}` is not supported")),
    }
}

/// Makes a plain `app-layer-protocol` the rule's protocol, as more can run so.
fn adopt_protocol(rule: &mut Rule) {
    let (Some(Condition::Application(application, Phase::Own, false)), true) =
        (rule.conditions.last(), rule.protocol.is_any() && !rule.is_bare())
    else {
        return;
    };
    rule.protocol = match application {
        Application::Http => Protocol::Http,
        Application::Http1 => Protocol::Http1,
        Application::Http2 => Protocol::Http2,
        _ => return,
    };
    rule.conditions.pop();
}

fn conclude(rule: &mut Rule, other_service: Option<&str>) -> Result<(), Problem> {
    let Some(first) = rule.variants.first() else {
        return unsupported("it reads both a request and a response; write `=>` for its direction");
    };
    let buffers = || rule.variants.iter().flat_map(Variant::buffers);
    let reads_frames = rule.conditions.iter().any(|own| matches!(own, Condition::Frame(..)));
    if reads_frames && buffers().any(|buffer| buffer != Buffer::WebSocket) {
        return unsupported("a test on a frame goes with no buffer but `websocket.payload`");
    } else if rule.has_parts() && buffers().any(|buffer| buffer == Buffer::Text) {
        return unsupported("`http.request_text` does not go with `=>`");
    }
    let is_raw = buffers().all(|buffer| buffer == Buffer::Raw);
    let is_on_tls = |c: &Condition| matches!(c, Condition::TlsVersion(_) | Condition::TlsState(_));
    let reads_tls = buffers().any(|buffer| matches!(buffer, Buffer::Tls(_)))
        || rule.conditions.iter().any(is_on_tls);
    let reads_web = buffers().any(|buffer| !matches!(buffer, Buffer::Raw | Buffer::Tls(_)));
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
    if counts && is_raw && rule.protocol.is_any() && !reads_packets {
        rule.weakened
            .push(Weakness::everywhere("outside HTTP, it counts one match for each connection"));
    }
    let counts_itself = rule.bits.iter().any(|bit| matches!(bit.operation, BitOperation::Add(_)));
    if (counts || counts_itself) && reads_frames && rule.is_bare() {
        rule.weakened
            .push(Weakness::missing(Traffic::All, "frames that arrive together count as one"));
    }
    if reads_text {
        let mut in_query = rule.variants[0].clone();
        in_query.replace_buffer(Buffer::Text, Buffer::QueryText);
        rule.variants.push(in_query);
    }
    crate::adapt::apply(rule);
    Ok(())
}

fn only_tcp(rule: &mut Rule) {
    if rule.protocol == Protocol::Ip {
        rule.protocol = Protocol::Any;
    }
}

fn flow(element: &str, rule: &mut Rule, directions: &mut Vec<Direction>) -> Result<(), Problem> {
    match element.to_ascii_lowercase().as_str() {
        "to_server" | "from_client" => *directions = vec![Direction::ToServer],
        "to_client" | "from_server" => *directions = vec![Direction::ToClient],
        "established" => only_tcp(rule),
        "stateless" | "only_stream" | "no_stream" | "no_frag" => {}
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
    let source = (context.attachments)(name, Attachment::Script)?;
    let source =
        source.ok_or_else(|| format!("there is no script {name:?} beside the rule's file"))?;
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
