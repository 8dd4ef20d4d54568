//! Public rules: how they are loaded, fitted beside secret ones, and put in a bundle.

mod bundles;
mod dependencies;
mod fitting;
mod loading;

use bb_compiler::{Fitting, Model, RuleSet, fit};
use bb_manifest::Privacy;
use bb_rule::{Rule, Unsupported};
use bb_ruleset::Choices;

/// A rule that starts with `start`, such as `drop http`, for any addresses.
fn rule(sid: u32, start: &str, options: &str) -> String {
    format!("{start} any any -> any any ({options} sid:{sid};)\n")
}

/// A rule on a request's URI, with a content that is rare enough for tags.
fn on_uri(sid: u32, action: &str, options: &str) -> String {
    let options = format!("http.uri; content:\"/zq-marker-{sid}\"; {options}");
    rule(sid, &format!("{action} http"), &options)
}

/// Such a rule on a response's body.
fn on_download(sid: u32, action: &str, options: &str) -> String {
    let options = format!("http.response_body; content:\"zq-marker-{sid}\"; {options}");
    rule(sid, &format!("{action} http"), &options)
}

fn load(secret: &[String], public: &[String]) -> RuleSet {
    let mut set = RuleSet::default();
    set.add_rules("secret.rules", &secret.concat());
    set.add_public_rules("public.rules", &public.concat());
    assert_eq!((set.bad_lines(), set.unsupported().next()), (&[][..], None));
    set
}

fn with_cause(choices: Choices) -> Choices {
    Choices { privacy: Privacy::ProbableCause, ..choices }
}

fn fitted(secret: &[String], public: &[String]) -> Fitting {
    fitted_under(Choices::default(), secret, public)
}

fn fitted_under(choices: Choices, secret: &[String], public: &[String]) -> Fitting {
    fit(&load(secret, public), &choices, &Model::default()).unwrap()
}

#[track_caller]
fn running(fitting: &Fitting, sid: u32) -> &Rule {
    let found = fitting.rules.iter().find(|rule| rule.sid == sid);
    found.unwrap_or_else(|| panic!("{sid} does not run: {:?}", fitting.unsupported))
}

#[track_caller]
fn left_out(fitting: &Fitting, sid: u32) -> &Unsupported {
    fitting.unsupported.iter().find(|rule| rule.sid == sid).expect("the rule runs")
}

fn sids<'a>(rules: impl IntoIterator<Item = &'a Rule>) -> Vec<u32> {
    rules.into_iter().map(|rule| rule.sid).collect()
}
