//! The commands as an operator types them.

mod categories;
mod public;
mod upgrade;

use bb_harness::{Workdir, assert_contains};

const GOOD: &str = "drop http any any -> any any (http.uri; content:\"/etc/passwd\"; sid:1;)\n";

fn empty_dir() -> Workdir {
    Workdir::new(env!("CARGO_BIN_EXE_bb-rules"))
}

/// A folder with new keys, and `rules` in `a.rules`.
fn dir_with(rules: &[&str]) -> Workdir {
    let dir = empty_dir();
    dir.succeeds("keygen");
    dir.write("a.rules", rules.concat());
    dir
}

#[test]
fn every_rule_is_listed_with_its_status() {
    let weak = "alert tcp any any -> any any (content:\"12345678\"; content:\"x\"; sid:2;)\n";
    let dir = dir_with(&[GOOD, weak, "alert dns any any -> any any (sid:3;)\n"]);
    dir.write("marks.txt", "\u{feff} A watermark \r\n\r\nshort\r\n");
    let output = dir.succeeds("compile --profile classic --rules . --keywords marks.txt");
    let expected = ["2 exact, 1 weakened, 2 unsupported", "warning: marks.txt:3: left out"];
    assert_contains(&output, &expected);
    let listing = dir.succeeds("inspect --rules");
    let rows: Vec<_> =
        listing.lines().map(|row| row.split('\t').take(2).collect::<Vec<_>>().join(" ")).collect();
    let expected =
        ["1:1 exact", "1:2 weakened", "1:3 unsupported", "900:1 exact", "900:2 unsupported"];
    assert_eq!(rows, expected);
}

#[test]
fn a_bad_line_warns_or_with_strict_fails_and_keeps_the_old_bundle() {
    let dir = dir_with(&[GOOD, "drop tcp any any -> any any (content:\"open; sid:2;)\n"]);
    let warning = dir.succeeds("compile --rules a.rules");
    let pointer = format!("|{}^^^", " ".repeat(30));
    assert_contains(&warning, &["a quoted value is never closed", "a.rules:2:30\n", &pointer]);
    let old = dir.read("rules.bundle");
    dir.fails("compile --rules a.rules --strict", "leave out --strict");
    let typo = GOOD.replace("content", "contnet").replace("sid:1", "sid:2");
    dir.write("typo.rules", [GOOD, &typo].concat());
    let cause = "typo.rules:2: left out, as the keyword `contnet`";
    dir.fails("compile --rules typo.rules --strict", cause);
    dir.write("empty.rules", "# nothing\n");
    dir.fails("compile --rules empty.rules", "no rule that can run");
    assert_eq!(dir.read("rules.bundle"), old);
}

#[test]
fn no_command_overwrites_a_key_or_an_input() {
    let dir = dir_with(&[GOOD]);
    let key = dir.read("signing.key");
    dir.fails("keygen", "never overwritten");
    dir.fails("compile --rules a.rules --out signing.key", "is not a bundle");
    dir.fails("compile --rules a.rules --out a.rules", "is not a bundle");
    assert_eq!((dir.read("signing.key"), dir.read("a.rules")), (key, GOOD.into()));
}

#[test]
fn a_wrong_key_and_a_damaged_bundle_name_the_next_step() {
    let dir = dir_with(&[GOOD]);
    dir.fails("compile --rules a.rules --key middlebox.key", "give the signing.key");
    dir.fails("compile --rules a.rules --middlebox signing.pub", "give the middlebox.pub");
    dir.fails("compile --rules a.rules --deployment a/b", "letters, digits");
    dir.succeeds("compile --rules a.rules --valid-for 0s");
    assert!(dir.succeeds("inspect").contains("EXPIRED"));
    dir.write("rules.bundle", &dir.read("rules.bundle")[..200]);
    dir.fails("inspect", "damaged or cut short; copy it again");
}

#[test]
fn a_report_needs_no_key_and_follows_the_profile_and_the_privacy_level() {
    let dir = empty_dir();
    let regex = GOOD.replace("sid:1", "content:\"qzx7_kw93\"; pcre:\"/x/\"; sid:2");
    let short = GOOD.replace("sid:1", "content:\"x\"; sid:3");
    dir.write("a.rules", [GOOD, &regex, &short, "alert dns any any -> any any (sid:4;)"].concat());
    for (flags, statuses) in [
        ("--profile plain", "exact exact exact unsupported"),
        ("--profile classic", "exact unsupported weakened unsupported"),
        ("--privacy exact-match", "exact unsupported exact unsupported"),
        ("--privacy probable-cause", "exact exact exact unsupported"),
    ] {
        let report = dir.succeeds(&format!("report --rules a.rules --response-depth 2MB {flags}"));
        let found: Vec<_> = report.lines().filter_map(|line| line.split('\t').nth(1)).collect();
        assert_eq!(found.join(" "), statuses);
        let protocols = report.lines().filter(|line| line.starts_with("  Protocol"));
        let shares: Vec<_> = protocols.filter_map(|line| line.split(' ').next_back()).collect();
        assert_eq!(shares, ["33.33%", "66.67%", "100.00%"]);
        assert_contains(&report, &["all of an upload, 2 MiB of a response, 64 KiB of an image"]);
    }
    dir.fails("report --rules a.rules --media-depth 0", "write `all`");
    dir.fails("report --rules a.rules --tokens delimiter", "for the classic profile");
    dir.fails("report --rules a.rules --profile classic --preset lean", "for the screened profile");
}

#[test]
fn a_list_is_strictly_fine_and_a_variable_is_checked() {
    let dir = dir_with(&[]);
    dir.write("hosts", "0.0.0.0 ads.example\n");
    dir.succeeds("compile --strict --rules hosts");
    dir.fails("compile --strict --rules hosts --var HOME_NTE=any", "nothing uses $HOME_NTE");
    dir.fails("compile --rules hosts --var HOME_NET=10.0.0.0/33", "is not an address");
}

const ON_BODY: &str = "drop http any any -> any any (http.response_body; content:\"zq-staff-portal\"; pcre:\"/x/\"; sid:2;)\n";

#[test]
fn compile_tells_the_price_and_whether_users_must_agree() {
    let dir = dir_with(&[GOOD, ON_BODY]);
    let output = dir.succeeds("compile --rules a.rules");
    assert!(output.contains("screened, table suite, exact-match"), "{output}");
    assert!(!output.contains("endpoints refuse"), "{output}");
    let output = dir.succeeds("compile --rules a.rules --privacy probable-cause");
    let expected = ["2 exact", "MB for each preparation", "endpoints refuse this bundle"];
    assert_contains(&output, &expected);
    assert_contains(&output, &["about 3.0 bytes for each byte of a response"]);
    assert_contains(&output, &["Openable    to_client:http.response_body\n"]);
    let lean = dir.succeeds("compile --rules a.rules --privacy probable-cause --preset lean");
    assert!(lean.contains("about 1.0 bytes"));
}

#[test]
fn no_scan_or_opening_is_signed_for_what_is_common_here() {
    let rule =
        |sid, tests| format!("alert http any any -> any any (file.data; {tests} sid:{sid};)\n");
    let common = [
        rule(3, r#"content:"function"; content:"=";"#),
        rule(4, r#"content:"</script>"; pcre:"/x/";"#),
        r#"alert http any any -> any any (http.method; content:"POST"; http.request_body; content:"pw"; sid:5;)"#.into(),
    ];
    let dir = dir_with(&[ON_BODY, &common.concat()]);
    dir.write("page.html", "<a href=/zq-staff-portal>Staff</a>".repeat(5));
    let report = "report --summary --privacy probable-cause --rules a.rules";
    assert!(dir.succeeds(report).contains("1 exact, 0 weakened, 3 unsupported"));
    let sampled = dir.succeeds(&format!("{report} --harmless page.html"));
    assert!(sampled.contains("0 exact, 0 weakened, 4 unsupported"));
    dir.write("pages.zip", b"PK\x03\x04...");
    dir.fails(&format!("{report} --harmless pages.zip"), "unpack it");
    dir.fails(&format!("{report} --harmless missing.pcap"), "missing.pcap");
}

#[test]
fn verify_accepts_only_the_rules_that_the_manifest_commits_to() {
    let dir = dir_with(&[GOOD, ON_BODY]);
    dir.write("hosts", "casino.example\n");
    dir.write("fewer.rules", GOOD);
    dir.write("other.rules", [GOOD, &ON_BODY.replace("portal", "portai")].concat());
    dir.write("ported.rules", [GOOD, &ON_BODY.replace("any any ->", "any 81 ->")].concat());
    dir.fails("verify --rules a.rules", "`bb-rules disclose` writes an opening");
    for profile in ["classic", "screened"] {
        let compiled = dir.succeeds(&format!(
            "compile --rules a.rules hosts --privacy probable-cause --profile {profile}"
        ));
        dir.succeeds("disclose");
        let hash = compiled.lines().find(|line| line.starts_with("Manifest")).unwrap();
        assert!(dir.succeeds("verify --rules a.rules hosts").contains(hash));
        dir.fails("verify --rules a.rules", "give the same domain lists");
        for rules in ["fewer.rules hosts", "other.rules hosts"] {
            dir.fails(&format!("verify --rules {rules}"), "does not commit to these rules");
        }
    }
    dir.fails("verify --rules ported.rules hosts", "does not commit to these rules");
    dir.fails("disclose --out rules.bundle", "is not a rule-opening");
    let other = dir_with(&[]);
    dir.write("other.pub", other.read("signing.pub"));
    dir.fails("verify --rules a.rules hosts --trust other.pub", "not signed by the trusted key");
}

#[test]
fn strict_fails_on_a_weakened_drop_unless_only_the_proxy_weakens_it() {
    let dir = dir_with(&[]);
    let write = |start: &str, options: &str| {
        dir.write("a.rules", format!("{start} any any -> any any ({options} sid:1;)"));
    };
    write("drop http", r#"content:"HTTP/1.1"; file.data; content:"EVILMARKER123";"#);
    let cause = "a.rules:1: this `drop` rule is weakened: to_server";
    dir.fails("compile --strict --rules a.rules", cause);
    assert!(!dir.path("rules.bundle").exists());
    write("drop http", r#"http.header; content:"USER-AGENT: zq-agent";"#);
    dir.fails("compile --strict --rules a.rules", "on HTTP/2 and HTTP/3 only");
    write("drop http", r#"file.data; content:"EVILMARKER123";"#);
    dir.succeeds("compile --strict --rules a.rules");
    write("drop tls", r#"ja3.hash; content:"0123456789abcdef";"#);
    assert!(dir.succeeds("compile --strict --rules a.rules").contains("warning: a.rules:1"));
    assert!(dir.succeeds("inspect --rules").contains("weakened\ta.rules:1\tthrough bb-proxy only"));
}
