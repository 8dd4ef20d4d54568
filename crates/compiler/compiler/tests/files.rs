//! Rules, lists and configuration, as they come on disk.

use std::path::PathBuf;

use bb_compiler::{Inputs, RuleSet};
use bb_rule::{Rule, Test};
use tempfile::TempDir;

const RULE: &str = r#"alert http $HOME_NET any -> any $HTTP_PORTS (http.uri; content:"/a"; classtype:Bad; sid:1;)"#;
const CLASSES: &str =
    "# name, description, priority\nconfig classification: bad,Bad, and worse, 1\n";
const SCRIPT: &str = "function init() return {payload = 1} end function match() end";

fn folder(files: &[(&str, &str)]) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    for (name, text) in files {
        let path = folder.path().join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, text).unwrap();
    }
    folder
}

fn load(rules: PathBuf, configs: &[PathBuf]) -> RuleSet {
    RuleSet::load(&Inputs { rules: vec![rules], configs: configs.into(), ..Inputs::default() })
        .unwrap()
}

fn causes(set: &RuleSet) -> Vec<String> {
    set.bad_lines().iter().map(|line| format!("{}: {}", line.place.line, line.cause)).collect()
}

fn applies(rule: &Rule, from: &str, port: u16) -> bool {
    let client = (from.parse::<std::net::IpAddr>().unwrap(), 5000);
    rule.header.matches(client.into(), ([192, 0, 2, 1], port).into(), None)
}

#[test]
fn an_archive_gives_what_its_folder_gives() {
    let scripted =
        "alert tcp any any -> any any (lua:lua/s.lua; priority:4; classtype:bad; sid:2;)";
    let folder = folder(&[
        ("rules/a.rules", RULE),
        ("rules/b.rules", scripted),
        ("rules/lua/s.lua", SCRIPT),
        ("rules/classification.config", CLASSES),
        ("rules/._a.rules", "\0"),
        ("LICENSE", "text"),
    ]);
    let mut tar = tar::Builder::new(flate2::write::GzEncoder::new(Vec::new(), Default::default()));
    tar.append_dir_all(".", folder.path()).unwrap();
    let bytes = tar.into_inner().unwrap().finish().unwrap();
    let archive = folder.path().join("all.tar.gz");
    std::fs::write(&archive, &bytes).unwrap();
    for path in [folder.path().into(), archive.clone()] {
        let set = load(path, &[]);
        let describe = |rule: &Rule| (rule.category.clone(), rule.severity, rule.script.is_some());
        let class = String::from("Bad, and worse");
        assert_eq!(set.bad_lines(), []);
        let found = Vec::from_iter(set.rules().map(describe));
        assert_eq!(found, [(class.clone(), 1, false), (class, 4, true)]);
    }
    std::fs::write(&archive, &bytes[..bytes.len() / 2]).unwrap();
    let error = RuleSet::load(&Inputs { rules: vec![archive], ..Inputs::default() }).err().unwrap();
    assert!(error.to_string().contains("cut short"), "{error}");
}

#[test]
fn both_kinds_of_configuration_set_variables_and_http_ports_reach_https() {
    let yaml = "%YAML 1.1\n---\nvars:\n  address-groups:\n    HOME_NET: [10.1.0.0/16, \"!10.1.1.1\"]\n  port-groups:\n    HTTP_PORTS: 80\n\
                classification-file: /etc/elsewhere/classes\n";
    let conf = "ipvar HOME_NET [10.1.0.0/16, \\\n !10.1.1.1] # ours\nportvar HTTP_PORTS [80,81]\nvar ETC .\n\
                preprocessor frag3_global: max_frags 65536\ninclude $ETC/classes\ninclude $RULE_PATH/gone.rules\n";
    let folder = folder(&[
        ("a.rules", RULE),
        ("suricata.yaml", yaml),
        ("snort.conf", conf),
        ("classes", CLASSES),
    ]);
    for config in ["suricata.yaml", "snort.conf"] {
        let set = load(folder.path().join("a.rules"), &[folder.path().join(config)]);
        let rule = set.rules().next().unwrap();
        assert_eq!((causes(&set), rule.severity), (vec![], 1), "{config}");
        assert_eq!([80, 443, 22].map(|port| applies(rule, "10.1.0.1", port)), [true, true, false]);
        assert!(!applies(rule, "10.1.1.1", 80) && !applies(rule, "10.2.0.1", 80));
    }
}

#[test]
fn thresholds_are_tuned_and_what_cannot_be_used_is_said() {
    let tuning = "threshold gen_id 1, sig_id 1, type limit, track by_src, count 3, seconds 60\n\
                  suppress gen_id 0, sig_id 0, track by_src, ip [10.0.0.1,10.0.0.2]\n\
                  suppress gen_id 1, sig_id 7\nsuppress gen_id 1\nrate_filter gen_id 1\ninclude missing\nsupress gen_id 1\n";
    let escaping = "alert tcp any any -> any any (lua:../s.lua; sid:2;)";
    let folder = folder(&[
        ("r/a.rules", RULE),
        ("r/b.rules", escaping),
        ("s.lua", SCRIPT),
        ("t.config", tuning),
        ("loop", "include loop"),
        ("snort.lua", "HOME_NET = 'any'"),
        ("y", "vars: [\n"),
    ]);
    let configs = ["t.config", "loop", "snort.lua", "y"].map(|name| folder.path().join(name));
    let set = load(folder.path().join("r"), &configs);
    let rule = set.rules().next().unwrap();
    assert_eq!((rule.rates[0].count, rule.suppressed.len()), (3, 1));
    let expected = [
        "4: `sig_id`",
        "5: `rate_filter`",
        "6: cannot read",
        "7: \"supress\"",
        "include itself",
        "not a suricata.yaml",
        "not valid YAML",
        "in its rule file's folder",
    ];
    assert_eq!(causes(&set).len(), expected.len(), "{:?}", causes(&set));
    for (cause, part) in causes(&set).iter().zip(expected) {
        assert!(cause.contains(part), "{cause}");
    }
}

#[test]
fn a_folders_thresholds_use_the_variables_of_the_configuration_and_of_flags() {
    let suppress = "suppress gen_id 1, sig_id 1, track by_src, ip [$HOME_NET,$OTHER]";
    let folder = folder(&[
        ("r/a.rules", RULE),
        ("r/threshold.config", suppress),
        ("c", "ipvar HOME_NET 10.1.1.1\nipvar OTHER 10.9.9.9"),
    ]);
    let (rules, configs) = (vec![folder.path().join("r")], vec![folder.path().join("c")]);
    let variables = vec![("OTHER".into(), "10.2.2.2".into())];
    let set = RuleSet::load(&Inputs { rules, configs, variables, ..Inputs::default() }).unwrap();
    let rule = set.rules().next().unwrap();
    let suppressed = Rule { header: rule.suppressed[0].clone(), ..rule.clone() };
    let clients = ["10.1.1.1", "10.2.2.2", "10.9.9.9"];
    assert_eq!(clients.map(|from| applies(&suppressed, from, 1)), [true, true, false]);
}

#[test]
fn every_form_of_list_names_the_same_hosts() {
    for (name, text) in [
        ("ut1/games/domains", "a_b.example\nc.example\n"),
        (
            "hosts",
            "127.0.0.1 localhost\n::1 ip6-localhost\n0.0.0.0 0.0.0.0\n0.0.0.0\tA_B.example c.example # ads\n",
        ),
        ("list.txt", "# mine\n*.a_b.example.\n  https://c.example:443/ \n"),
    ] {
        let folder = folder(&[(name, text)]);
        let path = if name.contains('/') { folder.path().into() } else { folder.path().join(name) };
        let set = load(path, &[]);
        assert_eq!((causes(&set), set.rules().count()), (vec![], 2));
        for rule in set.rules() {
            let [Test::Listed(domains)] = &rule.variants[0].buffer_tests[0].tests[..] else {
                panic!("{rule:?}")
            };
            assert!(domains.covers(b"a_b.example") && domains.covers(b"WWW.c.example."));
            for host in ["abc.example", "example", "c.example.org", "localhost", "0.0.0.0"] {
                assert!(!domains.covers(host.as_bytes()), "{host}");
            }
            assert!(rule.message.ends_with(name.trim_start_matches("ut1/")));
        }
    }
    let folder = folder(&[(
        "list",
        "a.example\nb.example/path\nc.example\nbücher.example\ntwo words\nd.example\ne.example\nf.example\n10.0.0.0/8\ng.example/#/x",
    )]);
    let set = load(folder.path().join("list"), &[]);
    assert_eq!((set.rules().count(), causes(&set).len(), set.unsupported().count()), (4, 1, 1));
    assert!(causes(&set)[0].starts_with("5: "));
}

#[test]
fn suricata_updates_filters_enable_disable_and_drop() {
    use bb_compiler::Effect::{Disable, Drop, Enable};
    let folder = tempfile::tempdir().unwrap();
    let write = |name: &str, text: &str| {
        std::fs::write(folder.path().join(name), text).unwrap();
        folder.path().join(name)
    };
    let rule = |sid: u32, more: &str| {
        format!("alert tcp any any -> any any (content:\"word{sid}\"; {more} sid:{sid};)\n")
    };
    let web = [
        rule(1, "msg:\"Heartbleed\";"),
        format!("# {}", rule(2, "metadata:deployment Perimeter, created_at 2020;")),
        format!("#{}", rule(3, "flowbits:set,deep;")),
        rule(4, "flowbits:isset,deep; flowbits:set,near;"),
        "# A comment with sid: in it\n".into(),
    ];
    write("web.rules", &web.concat());
    write("games.rules", &[rule(5, "flowbits:isset,near;"), rule(6, "noalert;")].concat());
    let load = |filters: &[(bb_compiler::Effect, &str)]| {
        let file = |&(effect, text): &(_, &str)| (effect, write(&format!("{effect:?}.conf"), text));
        let filters = filters.iter().map(file).collect();
        let inputs = Inputs { rules: vec![folder.path().into()], filters, ..Inputs::default() };
        RuleSet::load(&inputs).unwrap()
    };
    // A quiet rule is in brackets, and one that drops has a mark.
    let loaded = |filters: &[_]| {
        let set = load(filters);
        assert_eq!(set.bad_lines(), []);
        let show = |rule: &bb_rule::Rule| match (rule.silent, rule.action) {
            (_, bb_rule::Action::Drop) => format!("{}!", rule.sid),
            (true, _) => format!("({})", rule.sid),
            _ => rule.sid.to_string(),
        };
        Vec::from_iter(set.rules().map(show)).join(" ")
    };

    assert_eq!(loaded(&[(Disable, "# nothing")]), "1 (3) 4 5 (6)");
    assert_eq!(loaded(&[(Disable, "# why\r\n1:1 # noisy\r\n4\r\n")]), "(3) (4) 5 (6)");
    assert_eq!(loaded(&[(Disable, "group:games\nre:heartBLEED")]), "(3) 4");
    assert_eq!(loaded(&[(Disable, "filename:*/*.rules"), (Enable, "1, 3")]), "1 3");
    assert_eq!(loaded(&[(Enable, "metadata: deployment perimeter")]), "1 2 (3) 4 5 (6)");
    assert_eq!(loaded(&[(Drop, "re:.")]), "1! (3) 4! 5! (6)");
    assert_eq!(loaded(&[(Drop, "multi:group:w*.rules;re:flowbits;")]), "1 (3) 4! 5 (6)");
    let set = load(&[(Disable, "re:(\nheartbleed\n12x\nre:\nmulti:")]);
    assert_eq!(Vec::from_iter(set.bad_lines().iter().map(|line| line.place.line)), [1, 2, 3, 4, 5]);
}

#[test]
fn the_stock_classes_are_built_in_and_a_file_overrides_them() {
    let rules = ["trojan-activity;", "Bad-Unknown;", "bad-unknown; priority:4;", "own-class;"];
    let rule =
        |(sid, class)| format!("alert tcp any any -> any any (classtype:{class} sid:{sid};)\n");
    let folder = folder(&[
        ("a.rules", &(1..).zip(rules).map(rule).collect::<String>()),
        ("classes", "config classification: trojan-activity,Our own words,2\n"),
    ]);
    let classes = |configs: &[PathBuf]| {
        let set = load(folder.path().join("a.rules"), configs);
        Vec::from_iter(set.rules().map(|rule| format!("{} {}", rule.severity, rule.category)))
    };
    let others = ["2 Potentially Bad Traffic", "4 Potentially Bad Traffic", "3 own-class"];
    assert_eq!(classes(&[]), [&["1 A Network Trojan was detected"], &others[..]].concat());
    let own = classes(&[folder.path().join("classes")]);
    assert_eq!(own, [&["2 Our own words"], &others[..]].concat());
}
