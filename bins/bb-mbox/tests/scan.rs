//! `bb-mbox scan` as an operator types it.

use std::fs;
use std::process::Command;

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

#[test]
fn statistics_count_the_exchange_and_overwrite_nothing_else() {
    let (dir, request) = (tempfile::tempdir().unwrap(), b"GET /zq-anchor/?id=7 HTTP/1.1\r\n\r\n");
    let rule = r#"alert http any any -> any any (http.uri; content:"/zq-anchor/"; content:"id="; pcre:"/\d/"; sid:1;)"#;
    fs::write(dir.path().join("a.rules"), rule).unwrap();
    fs::write(dir.path().join("a.pcap"), capture(request)).unwrap();
    let scan = |flags: &str| {
        let line = format!("scan --rules a.rules --pcap a.pcap {flags}");
        Command::new(env!("CARGO_BIN_EXE_bb-mbox"))
            .args(line.split(' '))
            .current_dir(&dir)
            .output()
            .unwrap()
    };
    for _ in 0..2 {
        assert!(
            String::from_utf8(scan("--via screened --stats s.json").stdout)
                .unwrap()
                .contains(r#""signature_id":1"#)
        );
    }
    let stats: serde_json::Value =
        serde_json::from_slice(&fs::read(dir.path().join("s.json")).unwrap()).unwrap();
    let count = |key: &str| stats[key].as_u64().unwrap() as usize;
    assert_eq!(
        ["flows", "flows_opened", "flows_openable", "text_bytes", "revealed_bytes"].map(count),
        [1, 1, 1, request.len(), 14]
    );
    assert!(
        stats["round_trips"]["4"] == 1
            && count("prep_bytes") > 10_000
            && count("overhead_bytes") > 100,
        "{stats}"
    );

    for flags in ["--via screened --stats a.pcap", "--stats s.json", "--preset lean"] {
        assert!(!scan(flags).status.success());
    }
    assert_eq!(fs::read(dir.path().join("a.pcap")).unwrap(), capture(request));
}

#[cfg(unix)]
#[test]
fn the_fast_log_has_local_time_and_the_eve_log_has_utc() {
    let dir = tempfile::tempdir().unwrap();
    let rule = r#"alert tcp any any -> any any (content:"marker"; sid:1;)"#;
    fs::write(dir.path().join("a.rules"), rule).unwrap();
    fs::write(dir.path().join("a.pcap"), capture(b"a marker\n")).unwrap();
    let done = Command::new(env!("CARGO_BIN_EXE_bb-mbox"))
        .args("scan --rules a.rules --pcap a.pcap --fast-log fast.log".split(' '))
        .env("TZ", "IST-5:30")
        .current_dir(&dir)
        .output()
        .unwrap();
    assert!(String::from_utf8(done.stdout).unwrap().contains("1970-01-01T00:00:00.000000+0000"));
    let line = fs::read_to_string(dir.path().join("fast.log")).unwrap();
    assert!(line.starts_with("01/01/1970-05:30:00.000000  [**] [1:1:"), "{line}");
}
