//! `bb-mbox scan` as an operator types it.

use bb_harness::Workdir;

const SCAN: &str = "scan --rules a.rules --pcap a.pcap";

/// A capture of raw IP with one segment, to port 80.
fn capture(data: &[u8]) -> Vec<u8> {
    let len = 40 + data.len() as u8;
    let file = [
        0xd4, 0xc3, 0xb2, 0xa1, 2, 0, 4, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff, 0, 0, 101, 0, 0, 0,
    ];
    let record = [0, 0, 0, 0, 0, 0, 0, 0, len, 0, 0, 0, len, 0, 0, 0];
    let ip = [0x45, 0, 0, len, 0, 0, 0, 0, 64, 6, 0, 0, 10, 0, 0, 1, 10, 0, 0, 2];
    let tcp = [0xc0, 0, 0, 80, 0, 0, 0, 1, 0, 0, 0, 1, 0x50, 0x18, 0xff, 0xff, 0, 0, 0, 0];
    [&file[..], &record, &ip, &tcp, data].concat()
}

/// A folder with one rule, and a capture of `data`.
fn dir_with(rule: &str, data: &[u8]) -> Workdir {
    let dir = Workdir::new(env!("CARGO_BIN_EXE_bb-mbox"));
    dir.write("a.rules", rule);
    dir.write("a.pcap", capture(data));
    dir
}

/// Scans the capture in a time zone that is not UTC, and returns the EVE log.
fn scan(dir: &Workdir, flags: &str) -> String {
    let done = dir.command(&format!("{SCAN} {flags}")).env("TZ", "IST-5:30").output().unwrap();
    String::from_utf8(done.stdout).unwrap()
}

#[test]
fn statistics_count_the_exchange_and_overwrite_nothing_else() {
    let request = b"GET /zq-anchor/?id=7 HTTP/1.1\r\n\r\n";
    let rule = r#"alert http any any -> any any (http.uri; content:"/zq-anchor/"; content:"id="; pcre:"/\d/"; sid:1;)"#;
    let dir = dir_with(rule, request);
    for _ in 0..2 {
        assert!(scan(&dir, "--via screened --stats s.json").contains(r#""signature_id":1"#));
    }
    let stats: serde_json::Value = serde_json::from_slice(&dir.read("s.json")).unwrap();
    let count = |key: &str| stats[key].as_u64().unwrap() as usize;
    let names = ["flows", "flows_opened", "flows_openable", "text_bytes", "revealed_bytes"];
    assert_eq!(names.map(count), [1, 1, 1, request.len(), 14]);
    assert!(stats["round_trips"]["4"] == 1, "{stats}");
    assert!(count("prep_bytes") > 10_000, "{stats}");
    assert!(count("overhead_bytes") > 100, "{stats}");

    for flags in ["--via screened --stats a.pcap", "--stats s.json", "--preset lean"] {
        dir.fails(&format!("{SCAN} {flags}"), "error");
    }
    assert_eq!(dir.read("a.pcap"), capture(request));
}

#[cfg(unix)]
#[test]
fn the_fast_log_has_local_time_and_the_eve_log_has_utc() {
    let dir = dir_with(r#"alert tcp any any -> any any (content:"marker"; sid:1;)"#, b"a marker\n");
    assert!(scan(&dir, "--fast-log fast.log").contains("1970-01-01T00:00:00.000000+0000"));
    let line = String::from_utf8(dir.read("fast.log")).unwrap();
    assert!(line.starts_with("01/01/1970-05:30:00.000000  [**] [1:1:"), "{line}");
}
