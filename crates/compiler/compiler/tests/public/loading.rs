//! Which kind a rule gets from its file.

use std::fs;

use bb_compiler::{Effect, Inputs, RuleSet};

use super::{load, on_uri, sids};

#[test]
fn public_keywords_and_lists_move_no_secret_rules_number() {
    let folder = tempfile::tempdir().unwrap();
    let write = |name: &str, text: &str| {
        fs::write(folder.path().join(name), text).unwrap();
        vec![folder.path().join(name)]
    };
    let secret = Inputs {
        rules: write("z.txt", "secret.example/a\n"),
        keywords: write("z-marks.txt", "watermark-1\nwatermark-2\n"),
        ..Inputs::default()
    };
    let both = Inputs {
        public_rules: write("a.txt", "public.example/a\n"),
        public_keywords: write("a-marks.txt", "x\n"),
        ..secret.clone()
    };
    let (public, kept): (Vec<_>, Vec<_>) =
        RuleSet::load(&both).unwrap().into_rules().into_iter().partition(|rule| rule.is_public);
    assert_eq!(kept, RuleSet::load(&secret).unwrap().into_rules());
    let urls = bb_rule::RuleId::of_category("a".into()).1 + 4;
    assert_eq!(Vec::from_iter(public.iter().map(|rule| rule.id())), [(900, 3), (902, urls)]);
}

#[test]
fn a_public_keywords_message_names_no_folder() {
    for file in ["/srv/merger/words.txt", "/srv/merger/urls", "merger/domains"] {
        let mut set = RuleSet::default();
        set.add_public_keywords(file, "confidential\n");
        let name = file.rsplit('/').next().unwrap();
        assert_eq!(set.into_rules()[0].message, format!("Keyword on line 1 of {name}"));
    }
}

#[test]
fn of_two_rules_with_one_sid_the_winner_keeps_its_own_kind() {
    let revision = |rev, message| [on_uri(1, "drop", &format!("msg:\"{message}\"; rev:{rev};"))];
    for (secret_rev, public_rev, winner) in [(2, 1, "secret"), (1, 2, "public")] {
        let set = load(&revision(secret_rev, "secret"), &revision(public_rev, "public"));
        let [rule] = &set.into_rules()[..] else { panic!("one rule must win") };
        assert_eq!((&rule.message[..], rule.is_public), (winner, winner == "public"));
    }
    let mut set = load(&revision(1, "secret"), &[]);
    set.add_public_rules("public.rules", &revision(1, "public").concat());
    assert!(set.bad_lines()[0].cause.contains("the same sid and rev"));
    assert!(!set.into_rules()[0].is_public);
}

#[test]
fn a_file_that_is_given_as_both_stays_secret() {
    let folder = tempfile::tempdir().unwrap();
    let path = |name| folder.path().join(name);
    fs::create_dir(path("lists")).unwrap();
    fs::write(path("community.rules"), on_uri(1, "alert", "")).unwrap();
    fs::write(path("own.rules"), on_uri(2, "drop", "")).unwrap();
    fs::write(path("lists/urls"), "secret.example/a\n").unwrap();
    fs::write(path("marks.txt"), "watermark-1\n").unwrap();
    let set = RuleSet::load(&Inputs {
        rules: vec![path("lists/../own.rules"), path("lists")],
        keywords: vec![path("marks.txt")],
        public_rules: vec![folder.path().into()],
        public_keywords: vec![path("lists/../marks.txt")],
        ..Inputs::default()
    })
    .unwrap();
    assert_eq!((set.rules().count(), set.bad_lines()), (4, &[][..]));
    let public = set.rules().filter(|rule| rule.is_public);
    assert_eq!(Vec::from_iter(public.map(|rule| rule.id())), [(1, 1)]);
}

#[test]
fn a_disabled_setter_that_is_needed_keeps_its_files_kind() {
    let folder = tempfile::tempdir().unwrap();
    let write = |name: &str, text: String| {
        fs::write(folder.path().join(name), text).unwrap();
        folder.path().join(name)
    };
    let pair = |first, set, tested| {
        on_uri(first, "alert", &format!("flowbits:set,{set};"))
            + &on_uri(first + 1, "drop", &format!("flowbits:isset,{tested};"))
    };
    let set = RuleSet::load(&Inputs {
        rules: vec![write("secret.rules", pair(1, "a", "b"))],
        public_rules: vec![write("public.rules", pair(3, "b", "a"))],
        filters: vec![(Effect::Disable, write("disable.conf", "1\n3\n".into()))],
        ..Inputs::default()
    })
    .unwrap();
    assert_eq!(sids(set.rules().filter(|rule| rule.silent)), [1, 3]);
    assert_eq!(sids(set.rules().filter(|rule| rule.is_public)), [3, 4]);
}
