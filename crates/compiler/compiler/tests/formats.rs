//! The forms in which other tools' rules, settings and lists come.

use bb_compiler::{Effect, Inputs, RuleSet};
use bb_rule::{Action, List, Rule, SetBuilder};

/// Loads files by their names: `.conf` is a filter, and `.yaml` and `.config` are settings.
fn load(files: &[(&str, &str)]) -> RuleSet {
    let (folder, mut inputs) = (tempfile::tempdir().unwrap(), Inputs::default());
    for (name, text) in files {
        let path = folder.path().join(name);
        std::fs::write(&path, text).unwrap();
        match name.split_once('.').unwrap() {
            ("modify", _) => inputs.filters.push((Effect::Modify, path)),
            ("disable", _) => inputs.filters.push((Effect::Disable, path)),
            (_, "yaml" | "config") => inputs.configs.push(path),
            (_, "rules" | "txt") => inputs.rules.push(path),
            _ => {}
        }
    }
    RuleSet::load(&inputs).unwrap()
}

#[track_caller]
fn sids(set: &RuleSet) -> Vec<u32> {
    assert_eq!((set.bad_lines(), set.unsupported().next()), (&[][..], None));
    set.rules().map(|rule| rule.sid).collect()
}

#[track_caller]
fn assert_fault(files: &[(&str, &str)], place: &str, cause: &str) {
    let faults = Vec::from_iter(load(files).bad_lines().iter().map(ToString::to_string));
    assert!(
        faults.first().is_some_and(|own| own.contains(place) && own.contains(cause)),
        "{faults:?}"
    );
}

fn rule(options: &str, sid: u32) -> String {
    format!(
        "alert http $HOME_NET any -> any any (http.uri; content:\"/old\"; {options} sid:{sid}; rev:2;)\n"
    )
}

fn is_from(header: &bb_rule::Header, client: &str) -> bool {
    header.matches(
        (client.parse::<std::net::IpAddr>().unwrap(), 9).into(),
        ([192, 0, 2, 1], 80).into(),
        None,
    )
}

#[test]
fn snort3_has_comments_and_rules_on_several_lines() {
    let [two, three] = [2, 3].map(|sid| rule("", sid));
    let text = format!(
        "alert tcp any any -> any 80\n(\n  msg:\"a; /* b (c)\"; # why\n  # content:\"no\";\n  content:\"x\"; /* or\n y */ sid:1;\n)\n/*\n{two}*/\n#begin\n{three}#end\n{} # a remark\n",
        rule("", 4).trim()
    );
    let set = load(&[("a.rules", &text)]);
    assert_eq!(sids(&set), [1, 4]);
    assert_eq!(set.rules().next().unwrap().message, "a; /* b (c)");
    assert_fault(&[("a.rules", &format!("{two}/* old\n{three}"))], "a.rules:2", "never closed");
    let unclosed = load(&[("a.rules", &format!("{}\n{three}", two.replace(')', "")))]);
    assert_eq!((unclosed.bad_lines().len(), unclosed.rules().count()), (1, 1));
}

#[test]
fn suppress_takes_every_address_and_variables_take_ranges_and_netmasks() {
    let settings = "ipvar HOME_NET [10.0.0.5-10.0.0.9,10.1.0.0/255.255.0.0]\n\
        suppress gen_id 1, sig_id 1, track by_src, ip 10.0.0.5,10.0.0.6, 10.1.0.0/24\n";
    let set = load(&[("a.rules", &rule("", 1)), ("a.config", settings)]);
    let Rule { header, suppressed, .. } = set.rules().next().unwrap();
    let clients = ["10.0.0.4", "10.0.0.6", "10.0.0.9", "10.0.0.10", "10.1.0.3", "10.1.9.9"];
    assert_eq!(clients.map(|own| is_from(header, own)), [false, true, true, false, true, true]);
    assert_eq!(
        clients.map(|own| is_from(&suppressed[0], own)),
        [false, true, false, false, true, false]
    );
}

#[test]
fn yaml_is_read_as_suricata_reads_it_and_a_fault_has_its_line() {
    let (rules, vars) =
        (rule("", 1), "vars:\n  address-groups:\n    HOME_NET: \"[203.0.113.0/24]\"\n");
    let odd = format!(
        "%YAML 1.1\n---\nflow: 1\nflow: 2\nlog:\n  - eve:\n      keys: [a,\n      b]\n{vars}"
    );
    let set = load(&[("a.rules", &rules), ("a.yaml", &odd)]);
    assert!(sids(&set) == [1] && is_from(&set.rules().next().unwrap().header, "203.0.113.9"));
    for (text, place, cause) in [
        (format!("{vars}stream:\n\tmemcap: 1\n"), "a.yaml:5", "not valid YAML"),
        ("stream: [1\nflow: 2\n".into(), "a.yaml:2", "not valid YAML"),
        (vars.replace("113.0", "113.300"), "a.yaml:3", "HOME_NET is not valid"),
    ] {
        assert_fault(&[("a.rules", &rules), ("a.yaml", &text)], place, cause);
    }
}

#[test]
fn filters_take_each_form_of_suricata_update() {
    let (web, mail) = (rule("", 1) + &rule("", 2), rule("", 3));
    let with = |filter| load(&[("web.rules", &web), ("mail.rules", &mail), filter]);
    for (line, left) in [("*", &[][..]), ("1:1:2, 1:2:1", &[2, 3]), ("web.rules", &[3])] {
        assert_eq!(sids(&with(("disable.conf", line))), left, "{line}");
    }
    assert_fault(
        &[("web.rules", &web), ("disable.conf", "1\ngroup:wbe")],
        "disable.conf:2",
        "names none",
    );

    let changes = r##"1 "^alert" "drop" # now
        re:old "\$HOME_NET (any)" "198.51.100.0/24 \\1"
        modifysid 2, 3 "sid:(\d)" | "msg:\"was ${1}\"; sid:${1}"
        group:mail "^" "#""##;
    let set = with(("modify.conf", changes));
    let found = Vec::from_iter(set.rules().map(|rule| (rule.action, &*rule.message)));
    assert_eq!(
        (sids(&set), found),
        (vec![1, 2], vec![(Action::Drop, ""), (Action::Alert, "was 2")])
    );
    assert!(set.rules().all(|rule| is_from(&rule.header, "198.51.100.1")));
}

#[test]
fn a_commented_out_setter_is_named_or_revived() {
    let text = format!("#{}{}", rule("flowbits:set,seen;", 1), rule("flowbits:isset,seen;", 2));
    assert_fault(&[("a.rules", &text)], "a.rules:2", "a.rules:1, which is commented out");
    let set = load(&[("a.rules", &text), ("disable.conf", "77")]);
    assert_eq!((sids(&set), set.revived()), (vec![1, 2], 1));
}

#[test]
fn a_message_names_the_true_cause() {
    assert_fault(&[("a.rules", &rule("\u{200b}nocase;", 1))], ":1", "invisible character U+200B");
    assert_fault(&[("a.rules", &rule("depth:2;", 1))], ":1", "content of 4 bytes");
    assert_fault(&[("a.txt", "ads*.one.example\npx*.two.example\n")], ":1", "a pattern");
    let with_set = rule("dataset:isset,s,type md5,load s.lst;", 1);
    assert_fault(&[("a.rules", &with_set), ("s.lst", "\nabc\n")], "s.lst:2", "32 hex digits");
    assert_fault(
        &[("a.rules", &with_set.replace("s.lst", "../s.lst"))],
        ":1",
        "in its rule file's folder",
    );
}

#[test]
fn a_dataset_is_read_in_each_format() {
    let uses = [
        "type string,load a.lst",
        "type string,load a.json,format json,array_key hits,value_key ioc.path",
        "type string,load a.ndjson,format ndjson,value_key path",
        "memcap 1mb",
    ];
    let rules =
        (1..).zip(uses).map(|(sid, rest)| rule(&format!("dataset:isset,s{sid},{rest};"), sid));
    let set = load(&[
        ("a.rules", &String::from_iter(rules)),
        ("a.yaml", "datasets:\n  s4:\n    type: string\n    load: a.lst\n"),
        ("a.lst", "L29sZA==\r\n"),
        ("a.json", r#"{"hits": [{"ioc": {"path": "/old"}}]}"#),
        ("a.ndjson", "{\"path\": \"/x\"}\n{\"path\": \"/old\"}\n"),
    ]);
    assert_eq!(sids(&set), [1, 2, 3, 4]);
    let mut members = set.rules().map(|rule| &rule.datasets().next().unwrap().members);
    assert!(members.all(|own| own.contains(b"/old") && !own.contains(b"/new")));
}

#[test]
fn a_list_blocks_the_same_in_each_form() {
    let hosts = ["shop.example", "www.shop.example", "help.shop.example", "news.example"];
    for text in [
        "[Adblock Plus 2.0]\n! c\n||shop.example^$important\n@@||help.shop.example^\nnews.example##.ad\n@@||shop.example^$generichide",
        "address=/shop.example/other.example/0.0.0.0\nserver=/help.shop.example/#",
        "server:\n local-zone: \"shop.example.\" refuse\n local-zone: \"help.shop.example\" always_transparent",
        "$TTL 1h\n$ORIGIN rpz.local.\n@ IN SOA a. b. (\n 1 ; serial\n 2 )\n IN NS a.\nshop.example 60 IN CNAME .\n\
         *.shop.example.rpz.local. CNAME .\nhelp.shop.example CNAME rpz-passthru.",
    ] {
        let list = List::read(text, SetBuilder::default());
        assert!(List::is_list(text) && list.bad_lines.is_empty(), "{text}: {:?}", list.bad_lines);
        assert_eq!(
            hosts.map(|host| list.domains.covers(host.as_bytes())),
            [true, true, false, false],
            "{text}"
        );
    }
    for (text, host, is_covered) in [
        (".zip", "a.zip", true),
        ("zip\nmov", "a.zip", true),
        ("||zip^", "a.zip", true),
        ("a.example\ncom", "a.com", false),
        ("0.0.0.0 .com", "a.com", false),
        ("||a.example^$third-party", "a.example", false),
        ("||a.example^$script,important", "a.example", false),
        ("|https://a.example/|", "a.example", false),
        (".com/", "a.com", false),
        ("*.a.example CNAME .", "a.example", false),
        ("*.a.example CNAME .\na.example CNAME rpz-passthru.", "b.a.example", true),
        ("a.example CNAME safe.a.example.", "a.example", false),
        ("address=/a.example/192.0.2.1", "a.example", false),
        ("server=/a.example/0.0.0.0", "a.example", true),
        ("CAFÉ.example", "xn--caf-dma.example", true),
        ("@@||a.example^\n||b.a.example^", "b.a.example", false),
        ("server=/a.example/#\nlocal=/b.a.example/", "b.a.example", true),
    ] {
        assert_eq!(
            List::read(text, SetBuilder::default()).domains.covers(host.as_bytes()),
            is_covered,
            "{text}"
        );
    }
}

#[test]
fn a_list_of_networks_is_one_rule_and_an_address_among_names_is_none() {
    let set = load(&[(
        "a.txt",
        "; c\n10.0.0.0/8 ; ref\n10.1.0.0/16\n192.0.2.9\t192.0.2.11\t30\n2001:db8::1\t7\n01.2.3.4\n",
    )]);
    let networks = set.rules().find_map(Rule::networks).unwrap();
    let addresses = ["10.200.0.1", "11.0.0.0", "192.0.2.8", "::ffff:192.0.2.11", "2001:db8::1"];
    assert_eq!(
        addresses.map(|own| networks.contains(own.parse().unwrap())),
        [true, false, false, true, true]
    );
    assert!(
        load(&[("a.txt", "a.example\n192.0.2.9\n")]).rules().all(|rule| rule.networks().is_none())
    );
}

#[test]
fn a_public_rule_cannot_publish_a_secret_dataset_or_a_file_elsewhere() {
    let [own, other] = [(); 2].map(|()| tempfile::tempdir().unwrap());
    let write = |name, text: &str| {
        std::fs::write(own.path().join(name), text).unwrap();
        own.path().join(name)
    };
    write("s.lst", "L29sZA==");
    std::fs::write(other.path().join("s.lst"), "L29sZA==").unwrap();
    std::os::unix::fs::symlink(other.path(), own.path().join("link")).unwrap();
    let public =
        rule("dataset:isset,s;", 2) + &rule("dataset:isset,t,type string,load link/s.lst;", 3);
    let set = RuleSet::load(&Inputs {
        rules: vec![write("a.rules", &rule("dataset:isset,s,type string,load s.lst;", 1))],
        public_rules: vec![write("b.rules", &public)],
        ..Inputs::default()
    })
    .unwrap();
    assert_eq!((set.rules().count(), set.bad_lines().len()), (1, 2));
}

#[test]
fn a_short_keyword_is_told_the_length_that_is_enough() {
    let reasons = ["zq#k", "zq#kx"].map(|keyword| {
        let mut set = RuleSet::default();
        set.add_keywords("a.txt", keyword);
        let fitting = bb_compiler::fit(&set, &Default::default(), &Default::default()).unwrap();
        fitting.unsupported.first().map(|rule| rule.reason.clone())
    });
    assert!(
        reasons[0].as_ref().unwrap().ends_with("has 4 bytes, and its buffer needs 5"),
        "{reasons:?}"
    );
    assert_eq!(reasons[1], None);
}
