use bb_compiler::RuleSet;
use bb_engine::{Enforcement, Finding, Flow, Plaintext, TextRules};
use bb_manifest::{Depth, Direction};

pub fn load(rules: &str) -> RuleSet {
    let mut set = RuleSet::default();
    set.add_rules("test", rules);
    assert_eq!((set.bad_lines(), set.unsupported().next()), (&[][..], None));
    set
}

/// Makes connections from a given client, all under one program.
pub fn connector(set: &RuleSet, enforcement: Enforcement) -> impl Fn(&str) -> Plaintext + use<> {
    let rules = TextRules::new(set.rules().cloned().collect(), Depth::default());
    move |client| {
        let flow = Flow::new(client.parse().unwrap(), "192.0.2.1:443".parse().unwrap());
        rules.connect(flow, enforcement)
    }
}

pub fn judge(
    set: &RuleSet,
    enforcement: Enforcement,
    writes: &[(Direction, impl AsRef<[u8]>)],
) -> Vec<Finding> {
    let mut plaintext = connector(set, enforcement)("10.0.0.1:5000");
    writes
        .iter()
        .flat_map(|(direction, text)| plaintext.inspect(*direction, text.as_ref()).unwrap())
        .collect()
}
