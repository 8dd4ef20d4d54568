//! Which clients count as being in `HOME_NET`.

use bb_compiler::{Inputs, RuleSet};
use bb_engine::{Enforcement, Flow};
use bb_gateway::Policy;
use bb_inspector::Forwarded;
use bb_manifest::Direction;

use super::*;

const RULE: &str =
    r#"drop tcp $HOME_NET any -> $EXTERNAL_NET any (content:"forbidden-word"; sid:1;)"#;

const OUTSIDERS: [&str; 2] = ["100.64.0.5:5000", "[2001:db8::5]:5000"];

fn gateway(variables: &[(&str, &str)]) -> (Lab, Gateway) {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("lab.rules");
    std::fs::write(&path, RULE).unwrap();
    let variables = variables.iter().map(|&(name, value)| (name.into(), value.into())).collect();
    let set = RuleSet::load(&Inputs { rules: vec![path], variables, ..Inputs::default() }).unwrap();
    let lab = Lab::with(&set, Enforcement::Exact, |_| ());
    let mut policy = Policy::default();
    let networks = ["100.64.0.0/10", "2001:db8::/32"];
    policy.clients.extend(networks.map(|text| text.parse::<bb_address::Addresses>().unwrap()));
    let mut steering = Steering::default();
    steering.classifier =
        Classifier::read("policy".as_ref(), &|_, _| Ok("metadata".into())).unwrap();
    let gateway = Gateway::new(lab.deployment().with_policy(policy).with_steering(steering));
    (lab, gateway)
}

fn is_blocked(gateway: &Gateway, client: &str) -> bool {
    let flow = Flow::new(client.parse().unwrap(), "192.0.2.1:80".parse().unwrap());
    let mut connection =
        Forwarded::new(gateway.live_settings(), flow, "lan", false, false).unwrap();
    connection.classify_as(bb_classifier::Protocol::Other).unwrap();
    let outcome = connection.handle_bytes(Direction::ToServer, b"a forbidden-word", false);
    matches!(outcome, Err(bb_inspector::Error::Blocked(_)))
}

#[test]
fn an_admitted_client_is_at_home_by_default() {
    let (lab, gateway) = gateway(&[]);
    assert!(OUTSIDERS.iter().all(|client| is_blocked(&gateway, client)));
    assert!(!lab.events.take_text().contains("outside_home_net"));
}

#[test]
fn the_operators_home_net_holds_and_each_client_outside_it_is_logged_once() {
    let (lab, gateway) = gateway(&[("HOME_NET", "10.0.0.0/8")]);
    for _ in 0..2 {
        assert!(is_blocked(&gateway, "10.0.0.5:5000"));
        assert!(!OUTSIDERS.iter().any(|client| is_blocked(&gateway, client)));
    }
    let events = lab.events.take();
    let logged =
        events.iter().filter(|event| event["anomaly"]["event"] == "blindbox.outside_home_net");
    assert_eq!(Vec::from_iter(logged.map(|event| &event["src_ip"])), ["100.64.0.5", "2001:db8::5"]);
}
