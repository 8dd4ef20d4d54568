//! Which line a connection meets, and what a bad file is told.

use std::path::Path;
use std::time::{Duration, Instant};

use bb_classifier::{Classifier, Facts, MarkScope, Marks, Protocol, Treatment, Trigger, Via};

fn read(policy: &str) -> Result<Classifier, String> {
    let files = |path: &Path, _| match path.to_str().unwrap() {
        "etc/policy" => Ok(policy.to_owned()),
        "etc/banks" => Ok("# Banks\n0.0.0.0 bank.example\n".into()),
        "etc/urls" => Ok("a.example\nb.example/path\n".into()),
        "etc/labels" => {
            Ok("video name=*.video.example\nshop 'subject=O=A Shop, CN'\ncall sizes=c100-200,s50"
                .into())
        }
        other => Err(format!("cannot read {other}")),
    };
    Classifier::read(Path::new("etc/policy"), &files).map_err(|fault| fault.to_string())
}

fn to(target: &str) -> Facts {
    let mut facts = Facts::new(target.parse().unwrap(), Via::Inline, Protocol::Tls);
    facts.client = "::ffff:10.1.2.3".parse().ok();
    facts
}

#[test]
fn each_condition_is_met_by_its_fact_alone() {
    type Change = fn(&mut Facts);
    let cases: [(&str, Change); 14] = [
        ("client=192.0.2.0/24,fd00::/8", |facts| facts.client = "fd00::1".parse().ok()),
        ("client!=10.0.0.0/8", |facts| facts.client = "192.0.2.1".parse().ok()),
        ("server=192.0.2.1", |facts| facts.server = "192.0.2.1".parse().ok()),
        ("port=22,8000-8999", |facts| *facts = to("a.example:8999")),
        ("interface=eth1", |facts| facts.interface = Some("eth1".into())),
        ("via=link", |facts| facts.via = Via::Link),
        ("protocol=silent", |facts| facts.protocol = Protocol::Silent),
        ("name=*.A.example", |facts| *facts = to("b.a.example:443")),
        ("name=none", |facts| *facts = to("192.0.2.1:443")),
        ("list=banks", |facts| *facts = to("www.BANK.example.:443")),
        ("alpn=h2", |facts| facts.protocols = vec!["x".into(), "h2".into()]),
        ("ech=yes", |facts| facts.has_ech = true),
        ("ja4=t13d", |facts| facts.ja4 = Some("t13d1516h2_0_0".into())),
        ("label=video", |facts| *facts = to("a.video.example:443")),
    ];
    for (nth, (condition, _)) in cases.iter().enumerate() {
        let classifier = read(&format!("labels labels\n\npass {condition} # why\nblock")).unwrap();
        let met = cases.iter().map(|(_, change)| {
            let mut facts = to("a.example:443");
            change(&mut facts);
            classifier.decide(&facts, &Marks::default(), Instant::now()).treatment
                == Treatment::Pass
        });
        let met = Vec::from_iter(met.enumerate().filter_map(|(nth, is_met)| is_met.then_some(nth)));
        let also: &[usize] = match nth {
            0 | 1 => &[0, 1],
            2 => &[2, 8],
            _ => &[nth],
        };
        assert_eq!(met, also, "{condition}");
    }
}

#[test]
fn a_label_can_come_from_a_certificate_or_from_sizes() {
    let (classifier, mut facts) = (read("labels labels").unwrap(), to("a.example:443"));
    facts.sizes = vec![517, -150, 50, 150];
    assert_eq!(classifier.label(&facts), None);
    facts.sizes.push(-50);
    assert_eq!(classifier.label(&facts), Some("call"));
    facts.subject = Some("C=NL, O=a shop, CN=x".into());
    assert_eq!(classifier.label(&facts), Some("shop"));
}

#[test]
fn a_mark_moves_one_destination_for_its_time_and_never_past_an_earlier_line() {
    let classifier = read("metadata list=banks\nsplit after=alert:7 for=10s").unwrap();
    let (marks, now, alert) =
        (Marks::default(), Instant::now(), "alert:1:7".parse::<Trigger>().unwrap());
    let mode = |facts: &Facts, seconds| {
        classifier.decide(facts, &marks, now + Duration::from_secs(seconds)).treatment
    };
    let [bank, site, other] = ["bank.example:443", "a.example:443", "a.example:8443"].map(to);
    assert!(classifier.reacts_to(&alert) && !classifier.reacts_to(&"alert:8".parse().unwrap()));
    [&bank, &site]
        .into_iter()
        .for_each(|facts| _ = marks.set(MarkScope::All, alert.clone(), facts, now));
    let modes = [mode(&bank, 1), mode(&site, 9), mode(&site, 10), mode(&other, 1)];
    assert_eq!(modes, [Treatment::Metadata, Treatment::Split, Treatment::Blind, Treatment::Blind]);

    let [mut reporter, mut bystander] = ["c.example:443"; 2].map(to);
    (reporter.client, bystander.client) = ("10.0.0.1".parse().ok(), "10.0.0.2".parse().ok());
    marks.set(MarkScope::Client, alert.clone(), &reporter, now);
    assert_eq!([mode(&reporter, 1), mode(&bystander, 1)], [Treatment::Split, Treatment::Blind]);

    let [mut forged, mut honest] = ["b.example:443"; 2].map(to);
    (forged.server, honest.server) = ("192.0.2.66".parse().ok(), "192.0.2.1".parse().ok());
    forged.is_name_unproven = true;
    marks.set(MarkScope::All, alert, &forged, now);
    assert_eq!([mode(&forged, 1), mode(&honest, 1)], [Treatment::Split, Treatment::Blind]);
}

#[test]
fn a_fault_names_its_line_and_the_next_step() {
    for (policy, fault) in [
        ("\nspilt", "etc/policy:2: there is no statement `spilt`; did you mean `split`?"),
        ("pass nmae=a.example", "did you mean `name`?"),
        ("pass name = a.example", "KEY=VALUE, with no spaces"),
        ("pass name=a.example, b.example", "no space after a comma"),
        ("pass name=a.example name=b.example", "given twice"),
        ("pass name=192.0.2.1", "after server="),
        ("pass port=9-1", "write ports like"),
        ("pass subject=x", "there is no key `subject`"),
        ("pass list=urls", "etc/urls:2: a handshake shows no path"),
        ("pass list=gone", "cannot read etc/gone"),
        ("pass label=video", "declare it above"),
        ("pass 'name=a", "quote is not closed"),
        ("pass\nblock port=1", "no connection gets this far, as all meet etc/policy:1: pass"),
        ("split after=alert:1", "go together"),
        ("chain web\nsplit chain=wbe", "there is no chain `wbe`"),
        ("chain web\npass chain=web", "only `split`"),
        ("function a proxy localhost", "write it like"),
        ("function a icap 127.0.0.1:1344", "like icap://"),
        ("function a proxy 127.0.0.1:1 timeout=0s", "write a time"),
        ("function a proxy 127.0.0.1:1\nmetadata tap=a", "not a tap"),
        ("function a tap x\nfunction a tap y", "already"),
        ("function '<b>' tap x", "is not a name"),
    ] {
        let said = read(policy).err().unwrap_or_default();
        assert!(said.contains(fault), "{policy:?}: {said}");
    }
}

#[test]
fn only_addresses_ports_and_interfaces_choose_between_the_two_paths() {
    let is_taken = |text: &str| Classifier::read("f".as_ref(), &|_, _| Ok(text.into())).is_ok();
    for text in [
        "shared-keys",
        "pass name=a.example\nshared-keys",
        "shared-keys client=10.0.0.0/8 name=a.example\nblock client=10.0.0.0/8\nblind",
        "split port=8443 name=a.example\nblind port=8443\nshared-keys",
        "blind via=link\nshared-keys interface=lan\nsplit",
    ] {
        assert!(is_taken(text), "{text}");
    }
    for text in [
        "shared-keys name=a.example",
        "split alpn=h2\nshared-keys",
        "shared-keys client=10.0.0.0/8 protocol=ssh\nblock client=10.0.0.0/9\nblind",
        "split port=1-9 server=::/0 name=a.example\nblind port!=9\nshared-keys",
    ] {
        assert!(!is_taken(text), "{text}");
    }
}
