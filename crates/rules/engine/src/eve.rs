use std::collections::BTreeMap;
use std::time::SystemTime;

use bb_manifest::Direction;
use bb_rule::{Action, Protocol, Rule};
use chrono::{DateTime, Local};
use serde_json::{Value, json};

use crate::{Finding, Flow, Heads};

/// Writes one connection's events as lines of Suricata's EVE JSON.
///
/// Suricata's schema allows no unknown key, so what is BlindBox's own goes in `alert.metadata`, or for
/// other events in `metadata.flowvars`.
#[derive(Clone, Debug)]
pub struct FlowLogContext {
    /// Names the connection in every event. Readers keep 51 bits.
    pub flow_id: u64,
    /// The connection's addresses.
    pub flow: Flow,
    /// The `app_proto` of an alert on the raw stream, if it is known.
    pub carrier: Option<&'static str>,
    /// Added to the metadata of each event.
    pub labels: Vec<(&'static str, String)>,
}

impl FlowLogContext {
    /// A context with no carrier and no label.
    pub fn new(flow_id: u64, flow: Flow) -> Self {
        Self { flow_id, flow, carrier: None, labels: Vec::new() }
    }

    /// A new, random flow id.
    pub fn new_flow_id() -> u64 {
        u64::from_le_bytes(bb_manifest::random()) >> (64 - 51)
    }

    /// A finding's event, and for an alert its line of `fast.log`. `rules` are those that it refers to.
    /// With `heads`, an alert has the `http` object of its exchange.
    pub fn lines(
        &self,
        now: SystemTime,
        direction: Direction,
        finding: Finding,
        rules: &[Rule],
        heads: Option<&Heads>,
    ) -> (String, Option<String>) {
        match finding {
            Finding::Alert { rule, message, blocks } => {
                let rule = &rules[rule];
                let mut event = self.alert(now, direction, rule, message, blocks);
                if let Some(head) = heads.and_then(|heads| heads.of(message)) {
                    event["http"] = head.to_eve(rule);
                }
                (format!("{event}\n"), Some(self.fast(now, direction, rule, blocks)))
            }
            Finding::Opened { rule } => {
                let name = format!("probable_cause.{}.{}", rules[rule].gid, rules[rule].sid);
                (self.anomaly(now, direction, &name, false), None)
            }
            Finding::Gap { gap, rule, blocks } => {
                let mut eve = self.clone();
                if let Some(Rule { gid, sid, message, .. }) = rule.map(|rule| &rules[rule]) {
                    eve.labels.push(("blindbox_rule", format!("{gid}:{sid}")));
                    eve.labels.push(("blindbox_signature", message.clone()));
                }
                if let Some(limit) = gap.limit() {
                    eve.labels.push(("blindbox_limit", limit.name().into()));
                    eve.labels.push(("blindbox_reason", limit.to_string()));
                }
                (eve.anomaly(now, direction, &gap.to_string(), blocks), None)
            }
        }
    }

    /// An `alert` event. `message` is the HTTP message's number, if the rule reads one.
    fn alert(
        &self,
        now: SystemTime,
        direction: Direction,
        rule: &Rule,
        message: Option<u64>,
        blocked: bool,
    ) -> Value {
        let mut metadata = BTreeMap::<&str, Vec<&str>>::new();
        // A weakness that can only cause a miss casts no doubt on a match.
        let doubts = rule.weakened.iter().filter(|how| !how.still_blocks && how.affects(direction));
        let doubts = Vec::from_iter(doubts.map(ToString::to_string));
        let pairs = (rule.metadata.iter().map(|(key, value)| (key.as_str(), value)))
            .chain(self.labels.iter().map(|(key, value)| (*key, value)))
            .chain(doubts.iter().map(|how| ("blindbox_weakened", how)));
        pairs.for_each(|(key, value)| metadata.entry(key).or_default().push(value));

        let mut event = self.event(now, "alert", direction);
        let protocol = match rule.protocol {
            Protocol::Http2 => Some("http2"),
            Protocol::WebSocket => Some("websocket"),
            Protocol::Tls if rule.is_for_quic() => Some("quic"),
            Protocol::Tls => Some("tls"),
            any if any.is_any() && message.is_none() => self.carrier.filter(|own| *own != "udp"),
            _ => Some("http"),
        };
        if let Some(protocol) = protocol {
            event["app_proto"] = json!(protocol);
        }
        if let Some(message) = message {
            event["tx_id"] = json!(message);
        }
        event["alert"] = json!({
            "action": if blocked { "blocked" } else { "allowed" },
            "gid": rule.gid,
            "signature_id": rule.sid,
            "rev": rule.rev,
            "signature": rule.message,
            "category": rule.category,
            "severity": rule.severity,
            "metadata": metadata,
        });
        event
    }

    /// An `anomaly` event: traffic that was not judged, or a connection that was refused.
    pub fn anomaly(
        &self,
        now: SystemTime,
        direction: Direction,
        name: &str,
        blocked: bool,
    ) -> String {
        let anomaly = json!({ "type": "applayer", "event": format!("blindbox.{name}"), "layer": "proto_parser" });
        let verdict = json!({ "action": if blocked { "drop" } else { "alert" } });
        self.labelled(
            self.event(now, "anomaly", direction),
            [("anomaly", anomaly), ("verdict", verdict)],
        )
    }

    /// An event on the whole connection, such as `tls` or `flow`, with its `details`.
    pub fn record(&self, now: SystemTime, kind: &str, details: Value) -> String {
        let protocol = self.carrier.map(|protocol| ("app_proto", json!(protocol)));
        let event = self.event(now, kind, Direction::ToServer);
        self.labelled(event, protocol.into_iter().chain([(kind, details)]))
    }

    /// Formats `time` as EVE's `timestamp`.
    pub fn timestamp(time: SystemTime) -> String {
        humantime::format_rfc3339_micros(time).to_string().replace('Z', "+0000")
    }

    fn labelled<'a>(
        &self,
        mut event: Value,
        parts: impl IntoIterator<Item = (&'a str, Value)>,
    ) -> String {
        parts.into_iter().for_each(|(key, part)| event[key] = part);
        if !self.labels.is_empty() {
            let variables = self.labels.iter().map(|(name, value)| json!({ *name: value }));
            event["metadata"] = json!({ "flowvars": Vec::from_iter(variables) });
        }
        format!("{event}\n")
    }

    /// An alert as a line of Suricata's `fast.log`.
    fn fast(&self, now: SystemTime, direction: Direction, rule: &Rule, blocked: bool) -> String {
        // The format has no zone, and its readers take it for local time.
        let time = DateTime::<Local>::from(now).format("%m/%d/%Y-%H:%M:%S%.6f");
        let action = match rule.action {
            Action::Drop if blocked => "[Drop] ",
            Action::Drop => "[wDrop] ",
            _ => "",
        };
        let Rule { gid, sid, rev, message, category, severity, .. } = rule;
        let (sender, receiver) = self.flow.parties(direction);
        let [from, to] = [sender, receiver]
            .map(|party| format!("{}:{}", party.ip().to_canonical(), party.port()));
        let line = format!(
            "{time}  {action}[**] [{gid}:{sid}:{rev}] {message} [**] \
             [Classification: {category}] [Priority: {severity}] {{{}}} {from} -> {to}",
            self.transport()
        );
        line.replace(char::is_control, " ") + "\n"
    }

    fn transport(&self) -> &'static str {
        match self.carrier {
            Some("esp") if self.flow.server.port() == 0 => "ESP",
            Some("esp" | "quic" | "udp") => "UDP",
            Some("ip") => "IP",
            _ => "TCP",
        }
    }

    fn event(&self, now: SystemTime, kind: &str, direction: Direction) -> Value {
        let (sender, receiver) = self.flow.parties(direction);
        json!({
            "timestamp": Self::timestamp(now),
            "flow_id": self.flow_id,
            "event_type": kind,
            "src_ip": sender.ip().to_canonical(),
            "src_port": sender.port(),
            "dest_ip": receiver.ip().to_canonical(),
            "dest_port": receiver.port(),
            "proto": self.transport(),
            "direction": direction.to_string(),
        })
    }
}

#[cfg(test)]
mod tests {
    use std::time::{Duration, UNIX_EPOCH};

    use bb_compiler::RuleSet;

    use super::*;

    #[test]
    fn an_alert_is_one_line_in_suricatas_form() {
        let mut set = RuleSet::default();
        set.add_rules("f", r#"drop http any any -> any any (msg:"a \"b\""; content:"x"; metadata:k v w; sid:5; rev:2;)"#);
        let flow =
            Flow::new("[::ffff:10.0.0.5]:50000".parse().unwrap(), "192.0.2.7:443".parse().unwrap());
        let eve = FlowLogContext {
            flow_id: 9,
            flow,
            carrier: None,
            labels: vec![("blindbox_host", "line\nbreak".into())],
        };
        let now = UNIX_EPOCH + Duration::from_micros(86_400_000_006);
        let line = eve.fast(now, Direction::ToServer, set.rules().next().unwrap(), false);
        // What comes before the fraction depends on the time zone.
        assert_eq!(
            &line["01/02/1970-00:00:00".len()..],
            ".000006  [wDrop] [**] [1:5:2] a \"b\" [**] [Classification: ] [Priority: 3] {TCP} 10.0.0.5:50000 -> 192.0.2.7:443\n"
        );
        assert_eq!(
            eve.alert(now, Direction::ToClient, set.rules().next().unwrap(), Some(1), true)
                .to_string(),
            concat!(
                r#"{"timestamp":"1970-01-02T00:00:00.000006+0000","flow_id":9,"event_type":"alert","#,
                r#""src_ip":"192.0.2.7","src_port":443,"dest_ip":"10.0.0.5","dest_port":50000,"proto":"TCP","#,
                r#""direction":"to_client","app_proto":"http","tx_id":1,"alert":{"action":"blocked","gid":1,"#,
                r#""signature_id":5,"rev":2,"signature":"a \"b\"","category":"","severity":3,"#,
                r#""metadata":{"blindbox_host":["line\nbreak"],"k":["v w"]}}}"#,
            )
        );
    }
}
