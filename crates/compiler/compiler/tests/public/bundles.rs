//! What a bundle tells endpoints.

use bb_compiler::{Disclosure, Mismatch, RuleSet, Settings, compile};
use bb_manifest::{Entry, Privacy, SecretKey, Signing, Timestamp};
use bb_public::part::{self, PartError};
use bb_rule::{Rule, RuleId};
use bb_ruleset::{Bundle, Choices, KindNote};

use super::{load, on_download, on_uri, rule, sids, with_cause};

fn sign(set: &RuleSet, choices: Choices, key: &SecretKey<Signing>) -> Bundle {
    let mut settings = Settings::new("test", vec![SecretKey::generate().public()], Timestamp(0));
    settings.choices = choices;
    compile(set, &settings, key).unwrap()
}

fn bundle(set: &RuleSet, choices: Choices) -> Bundle {
    let bytes = sign(set, choices, &SecretKey::generate()).to_bytes();
    Bundle::open(&bytes, &"bundle").unwrap()
}

fn unpacked(bundle: &Bundle) -> Vec<Rule> {
    part::unpack(bundle.public_part(), bundle.manifest()).unwrap()
}

#[test]
fn the_part_has_the_public_rules_in_the_bundles_order_and_nothing_secret() {
    let mut set = load(
        &[on_uri(7_654_321, "drop", r#"msg:"hush"; flowbits:set,a;"#)],
        &[
            on_uri(9, "drop", ""),
            on_uri(8_765_432, "drop", "flowbits:isset,a;"),
            rule(3, "drop ip", ""),
        ],
    );
    set.add_keywords("marks", "hush-watermark\n");
    set.add_public_keywords("/srv/hush/words", "confidential\n");
    set.add_public_rules("/srv/hush/list", "hush.example\npublic.example/page\n");
    let bundle = bundle(&set, Choices::default());
    let (secret, rules) = (bundle.secret(), unpacked(&bundle));

    let public = secret.rules.iter().filter(|rule| rule.is_public);
    assert_eq!(rules, Vec::from_iter(public.map(part::published)));
    let ids = Vec::from_iter(rules.iter().map(Rule::id));
    let RuleId(gid, list) = RuleId::of_category("list".into());
    assert_eq!(ids, [(1, 3), (1, 9), (900, 2), (gid, list + 4)]);
    assert!(secret.rules.is_sorted_by_key(Rule::id));
    assert_eq!(sids(secret.written.iter().filter(|rule| rule.is_public)), sids(&rules));
    assert_eq!(secret.notes[&(gid, list + 2)], KindNote::ListsDomains);

    let bytes = postcard::to_stdvec(&rules).unwrap();
    let has = |text: &[u8]| bytes.windows(text.len()).any(|window| window == text);
    assert!(has(b"public.example") && has(b"confidential") && has(b"zq-marker-9"));
    assert!(!has(b"hush") && !has(b".rules"));
    for sid in [7_654_321u32, 8_765_432] {
        assert!(!has(sid.to_string().as_bytes()) && !has(&postcard::to_stdvec(&sid).unwrap()));
    }
}

#[test]
fn only_a_bundle_with_public_rules_can_do_without_tags() {
    let on_name = || rule(1, "drop tls", r#"tls.sni; content:"a";"#);
    let public = [on_download(2, "drop", "")];
    for choices in [Choices::default(), Choices::classic()] {
        let untagged = bundle(&load(&[on_name()], &public), choices);
        assert!(!untagged.manifest().is_tagged && untagged.manifest().lanes.is_empty());
        assert!(untagged.secret().entries == [Entry::CANARY]);
        assert!(untagged.input().is_some());
        assert_eq!(untagged.preparation_bytes(), 0);

        assert!(bundle(&load(&[on_uri(1, "drop", "")], &public), choices).manifest().is_tagged);
        let secret = bundle(&load(&[on_name()], &[]), choices);
        assert!(secret.manifest().is_tagged);
        assert_eq!((secret.manifest().public_part, secret.public_part()), (None, &[][..]));
    }
}

#[test]
fn a_copy_is_laid_out_as_a_secret_rule_and_other_public_rules_cost_nothing() {
    let tester = on_uri(1, "drop", "flowbits:isset,a;");
    let setter = on_uri(2, "alert", "flowbits:set,a;");
    for choices in [Choices::default(), Choices::classic()] {
        let all_secret = bundle(&load(&[tester.clone(), setter.clone()], &[]), choices);
        let public = [setter.clone(), on_download(3, "drop", "")];
        let mixed = bundle(&load(std::slice::from_ref(&tester), &public), choices);
        assert!(mixed.secret().entries == all_secret.secret().entries);
        assert_eq!(mixed.manifest().lanes, all_secret.manifest().lanes);
        assert_eq!(mixed.secret().copies[0].variants, all_secret.secret().rules[1].variants);
    }
}

#[test]
fn the_manifest_asks_for_probable_cause_only_if_a_rule_needs_it() {
    let privacy = |options| {
        let set = load(&[], &[on_uri(1, "drop", options)]);
        bundle(&set, with_cause(Choices::default())).manifest().privacy
    };
    assert_eq!(privacy(""), Privacy::ExactMatch);
    assert_eq!(privacy(r#"pcre:"/a/";"#), Privacy::ProbableCause);
}

#[test]
fn verify_covers_copies_and_refuses_a_swapped_part() {
    let key = SecretKey::generate();
    let secret = [on_uri(1, "drop", "flowbits:isset,a;")];
    let public = |action| [on_uri(2, action, "flowbits:set,a;"), on_uri(3, "pass", "")];
    let set = load(&secret, &public("alert"));
    let own = sign(&set, Choices::default(), &key);
    let (_, rules) = Disclosure::of(&own).verify(&set, &key.public()).unwrap();
    assert_eq!(sids(&rules), [1, 2, 3]);

    let other_set = load(&secret, &public("drop"));
    let other = sign(&other_set, Choices::default(), &key);
    let stored = postcard::to_stdvec(&Disclosure::of(&own)).unwrap();
    let [old, new] =
        [&own, &other].map(|bundle| postcard::to_stdvec(bundle.public_part()).unwrap());
    let at = stored.windows(old.len()).position(|window| window == old).unwrap();
    let swapped = [&stored[..at], &new, &stored[at + old.len()..]].concat();
    let swapped: Disclosure = postcard::from_bytes(&swapped).unwrap();
    let outcome = swapped.verify(&other_set, &key.public());
    assert!(matches!(outcome, Err(Mismatch::Part(PartError::NotSigned))));
}
