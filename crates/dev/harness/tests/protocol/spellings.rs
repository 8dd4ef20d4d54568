//! Other spellings of a host or a path match the same rules and lists.

use bb_compiler::RuleSet;

use super::everywhere::*;

#[test]
fn a_hosts_final_dot_changes_nothing() {
    let rules = Everywhere::new(
        r#"drop http any any -> any any (http.host; content:"listed.test"; endswith; sid:1;)"#,
    );
    for host in ["listed.test.", "www.Listed.test.:8443", "listed.test.."] {
        rules.assert(&[request("/", &format!("Host: {host}\r\n"), "")], &[1], true);
        rules.assert(&[http2_preface(), http2_head(1, "/", &[(":authority", host)])], &[1], true);
    }
    rules.assert(&[request("/", "Host: listed.test.org\r\n", "")], &[], false);
}

#[test]
fn a_content_that_ends_with_a_dot_matches_a_hosts_final_one() {
    let rules = Everywhere::new(
        r#"drop http any any -> any any (http.host; content:"ip-lookup."; sid:1;)"#,
    );
    for (host, sids) in
        [("ip-lookup.test", &[1][..]), ("www.IP-Lookup.:8443", &[1]), ("ip-lookup", &[])]
    {
        rules.assert(&[request("/", &format!("Host: {host}\r\n"), "")], sids, !sids.is_empty());
    }
}

#[test]
fn rules_and_lists_see_a_path_as_suricata_normalises_it() {
    let rule = r#"drop http any any -> any any (http.uri; content:"/admin/secret"; sid:1;)"#;
    let listed = 1_690_754_853;
    for (rules, sid) in
        [(rule, 1), ("site.test/admin/secret", listed), ("site.test/admin%5csecret", listed)]
    {
        let rules = Everywhere::new(rules);
        let get = |path| [request(path, "Host: site.test.\r\n", "")];
        for path in [
            r"/admin\secret",
            "/admin%5csecret",
            "/%u0061dmin/secret",
            r"/x\..\admin%c0%afsecret",
            "/%ef%bd%81dmin%u2215secret",
        ] {
            rules.assert(&get(path), &[sid], true);
        }
        rules.assert(&get("/admin%255csecret"), &[], false);
    }
}

#[test]
fn a_keyword_that_normalising_changes_is_still_found_in_a_path() {
    let mut set = RuleSet::default();
    set.add_keywords("keywords", "CORP\\secret-plan\nżółć\n");
    let rules = Everywhere::of(&set);
    rules.assert(&[request("/CORP%5Csecret-plan", "", "")], &[1], true);
    rules.assert(&[request("/%C5%BC%C3%B3%C5%82%C4%87", "", "")], &[2], true);
}
