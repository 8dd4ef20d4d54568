//! What an operator changes under running clients: a rule's action, the bundle, the keys.

use std::sync::Arc;
use std::time::Duration;

use bb_blind_engine::RuleIndex;
use bb_engine::{Override, Overrides};
use bb_manifest::{ManifestError, Privacy, SecretKey, Trust};
use bb_rule::RuleId;
use bb_ruleset::Choices;

use super::*;

const RULES: &str = r#"
alert tcp any any -> any any (content:"suspected-word"; flowbits:set,seen; sid:1;)
drop tcp any any -> any any (content:"forbidden-word"; sid:2;)
drop tcp any any -> any any (content:"following-word"; flowbits:isset,seen; sid:3;)
drop tcp any any -> any any (content:"patterned-word"; pcre:"/word \d+/"; sid:4;)
"#;

/// Sends `text` line by line. Returns whether it is blocked, and the number of events.
fn outcome(lab: &Lab, text: &str) -> (bool, usize) {
    let connection = sent_in_turn(lab, Mode::Solo, text.split_inclusive('\n'));
    assert_eq!(is_blocked(&connection), connection.server.received != text.as_bytes());
    let is_finding = |event: &&serde_json::Value| {
        event.get("alert").is_some() || event.to_string().contains("probable_cause")
    };
    (is_blocked(&connection), lab.events.take().iter().filter(is_finding).count())
}

#[test]
fn an_override_changes_one_rule_and_a_silenced_one_opens_nothing() {
    for choices in [Choices::classic(), Choices::default()] {
        let mut lab = Lab::probable_cause(&rule_set(RULES), bb_engine::Enforcement::Exact, choices);
        let mut under = |sid, change, text| {
            let overrides = Overrides([(RuleId(1, sid), change)].into());
            let rules = RuleIndex::adjusted(&lab.bundle, &[], overrides, Arc::default());
            let logs = lab.inspector.logs.clone();
            lab.inspector = bb_gateway::Inspector::of(rules, bb_engine::Enforcement::Exact, logs);
            outcome(&lab, text)
        };
        assert_eq!(under(1, Override::Drop, "a suspected-word \n"), (true, 1));
        assert_eq!(under(2, Override::Alert, "a forbidden-word \n"), (false, 1));
        assert_eq!(under(2, Override::Silence, "a forbidden-word \n"), (false, 0));
        assert_eq!(under(1, Override::Silence, "a forbidden-word \n"), (true, 1));
        assert!(under(1, Override::Silence, "a suspected-word \na following-word \n").0);
        assert_ne!(under(1, Override::Silence, "a patterned-word 7 \n").1, 0);
        assert_eq!(under(4, Override::Silence, "a patterned-word 7 \n"), (false, 0));
    }
}

/// Puts the lab under a bundle that is signed a minute later, with an hour's grace.
fn renew(lab: &mut Lab) {
    lab.now = lab.now + Duration::from_secs(60);
    let bundle = lab.sign(RULES, lab.now, |settings| settings.grace = Duration::from_secs(3600));
    let new = lab.new_middlebox(&bundle);
    lab.middlebox = new.sharing_state_of(&lab.middlebox).with_earlier(lab.middlebox.clone(), false);
}

fn version_used(lab: &Lab) -> Result<u64, Error> {
    let mut connection = lab.connect(Mode::Solo);
    match connection.run().client.error() {
        Some(error) => Err(error.clone()),
        None => Ok(lab.client.rules_in_force().unwrap().version),
    }
}

#[test]
fn a_prepared_client_keeps_the_earlier_bundle_until_the_grace_ends() {
    let mut lab = Lab::screened(RULES, Privacy::ExactMatch);
    let first = version_used(&lab).unwrap();
    renew(&mut lab);
    assert_eq!(version_used(&lab).unwrap(), first);
    lab.now = lab.now + Duration::from_secs(3600);
    assert!(version_used(&lab).unwrap() > first);
}

#[test]
fn a_new_signing_key_serves_only_those_who_trust_it_and_an_expired_one_nobody() {
    let mut lab = Lab::screened(RULES, Privacy::ExactMatch);
    let first = version_used(&lab).unwrap();
    lab.signing_key = SecretKey::generate();
    renew(&mut lab);
    assert_eq!(version_used(&lab).unwrap(), first);
    lab.now = lab.now + Duration::from_secs(3600);
    assert!(matches!(version_used(&lab), Err(Error::Manifest(_))));

    lab.trust = lab.trust.with_next_key(lab.signing_key.public());
    lab.reset_endpoints();
    assert!(version_used(&lab).unwrap() > first);
    lab.signing_key = lab.signing_key.until(Some(lab.now));
    lab.trust = Trust::new(lab.signing_key.public(), "lab");
    lab.reset_endpoints();
    assert!(matches!(version_used(&lab), Err(Error::Manifest(ManifestError::KeyExpired(..)))));
}
