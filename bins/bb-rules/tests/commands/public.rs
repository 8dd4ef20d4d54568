//! The commands with public rules beside secret ones.

use bb_harness::assert_contains;

use super::{GOOD, ON_BODY, dir_with};

const SHORT: &str = "alert http any any -> any any (http.uri; content:\"a\"; sid:3;)\n";

#[test]
fn reports_count_each_kind_and_list_each_rule_once() {
    let dir = dir_with(&[]);
    dir.write("secret.rules", [&GOOD.replace("sid", "flowbits:isset,a; sid"), SHORT].concat());
    let setter = GOOD.replace("sid:1", "flowbits:set,a; sid:4");
    dir.write("public.rules", [ON_BODY, &setter, "alert dns any any -> any any (sid:5;)"].concat());
    dir.write("hosts", "casino.example\n");
    let inputs = "--rules secret.rules --public-rules public.rules hosts";
    let compiled = dir.succeeds(&format!("compile {inputs}"));
    let report = dir.succeeds(&format!("report {inputs}"));
    for output in [&compiled, &report, &dir.succeeds("inspect")] {
        assert_contains(
            output,
            &[
                "Rules       4 exact, 0 weakened, 3 unsupported\n",
                "Public      1 exact, 0 weakened, 2 unsupported\n",
                "Secret      3 exact, 0 weakened, 1 unsupported\n",
                "2 kept secret: lists of domains",
                "1 unsupported only as secret: it would run as a public rule",
                "bytes of public rules",
            ],
        );
        assert!(!output.contains("no preparation"), "{output}");
    }

    let listing = dir.succeeds("inspect --rules");
    assert!(report.starts_with(&listing), "{report}");
    let rows = listing.lines().map(|row| {
        let [id, status, _place, _reason, kind, note] = Vec::from_iter(row.split('\t'))[..] else {
            panic!("{row}")
        };
        // The list's sids depend on the name of the temporary folder.
        let id = if id.starts_with("902:") { "list" } else { id };
        format!("{id} {status} {kind}{}", if note.is_empty() { "" } else { " noted" })
    });
    let expected = [
        "1:1 exact secret",
        "1:2 unsupported public",
        "1:3 unsupported secret noted",
        "1:4 exact public",
        "1:5 unsupported public",
        "list exact secret noted",
        "list exact secret noted",
    ];
    assert_eq!(Vec::from_iter(rows), expected);
}

#[test]
fn compile_says_what_publishing_would_save_and_publishing_saves_it() {
    let dir = dir_with(&[]);
    dir.write("a.rules", ON_BODY);
    let secret = dir.succeeds("compile --privacy probable-cause --rules a.rules");
    assert_contains(&secret, &["would save", "3.0 bytes of tags for each byte of a response"]);

    let public = dir.succeeds("compile --privacy probable-cause --public-rules a.rules");
    assert_contains(&public, &["no preparation and no tags", "endpoints refuse this bundle"]);
    assert!(["would save", "Overhead", "Lane"].iter().all(|text| !public.contains(text)));

    let domains = Vec::from_iter((0..5000).map(|nth| format!("site-{nth}.example\n")));
    dir.write("hosts", domains.concat());
    assert!(!dir.succeeds("check --rules hosts").contains("would save"));
}

#[test]
fn strict_fails_on_a_public_drop_rule_that_cannot_run() {
    let dir = dir_with(&[]);
    dir.write("a.rules", [GOOD, ON_BODY].concat());
    dir.fails("compile --strict --public-rules a.rules", "`--privacy probable-cause`");
    dir.succeeds("compile --strict --public-rules a.rules --privacy probable-cause");
}

#[test]
fn a_settings_file_names_public_files_from_its_own_folder() {
    let dir = dir_with(&[]);
    std::fs::create_dir(dir.path("etc")).unwrap();
    dir.write("etc/a.rules", GOOD);
    dir.write("etc/b.rules", SHORT);
    dir.write("etc/words", "ab\n");
    dir.write(
        "etc/rules.toml",
        "public_rules = ['a.rules', 'b.rules']\npublic_keywords = 'words'\n",
    );
    assert_contains(&dir.succeeds("report --config etc/rules.toml"), &["Public      3 exact"]);
}

#[test]
fn verify_names_the_public_rule_that_differs() {
    let dir = dir_with(&[]);
    dir.write("marks", "watermark-1\n");
    dir.write("words", "ab\n");
    dir.write("renamed", "ab\n");
    dir.write("a.rules", [GOOD, SHORT].concat());
    dir.succeeds("compile --keywords marks --public-keywords words --public-rules a.rules");
    dir.succeeds("disclose");
    let verify = "verify --keywords marks --public-keywords renamed --public-rules a.rules";
    assert_contains(&dir.succeeds(verify), &["of 1 of these 4 rules, to a public part with 3"]);
    for (rules, message) in [
        (GOOD.into(), "rule 1:3 is in the part, and is not among them"),
        ([GOOD, &SHORT.replace("\"a\"", "\"b\"")].concat(), "rule 1:3 is different in the part"),
        ([GOOD, SHORT, &SHORT.replace('3', "4")].concat(), "rule 1:4 is missing from the part"),
    ] {
        dir.write("a.rules", rules);
        dir.fails(verify, message);
    }
    dir.succeeds("compile --rules a.rules");
    dir.succeeds("disclose");
    dir.fails("verify --public-rules a.rules", "rule 1:1 is missing from the part");
}

#[test]
fn a_drop_rule_that_will_not_block_is_signed_and_then_fails_its_check() {
    let dir = dir_with(&[]);
    let exact = r#"drop http any any -> any any (http.uri; content:"/zq-exact-path"; sid:1;)"#;
    dir.write("a.rules", exact);
    dir.succeeds("compile --public-rules a.rules");
    dir.succeeds("inspect --check-drops");
    dir.write(
        "a.rules",
        format!("{exact}\ndrop dns any any -> any any (dns.query; content:\"a\"; sid:2;)"),
    );
    dir.succeeds("compile --public-rules a.rules");
    dir.fails("inspect --check-drops", "a.rules:2: the `drop` rule 1:2 will not block");
}
