//! What the library tells an agent is what the agent reads.
#![cfg(unix)]

use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::UnixListener;

use bb_key_sharing::Entry;
use blindbox::{EspAssociation, KeyAgent};

#[test]
fn each_kind_of_key_is_a_valid_line_and_a_refusal_comes_back() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("socket");
    let hosts = [[192, 0, 2, 1].into(), [192, 0, 2, 2].into()];
    let (listener, agent) = (UnixListener::bind(&path).unwrap(), KeyAgent::at(path));
    std::thread::spawn(move || {
        for mut socket in listener.incoming().flatten() {
            let line = BufReader::new(&socket).lines().next().unwrap().unwrap();
            let is_taken = matches!(Entry::read(&line), Ok(Some(_)));
            writeln!(socket, "{}", if is_taken { "ok" } else { "error: unreadable" }).unwrap();
        }
    });
    agent.register_tls("CLIENT_TRAFFIC_SECRET_0", &[1; 32], &[2; 32]).unwrap();
    agent.register_ssh(&[3; 16], &[4; 32], "example.com").unwrap();
    let encryption = ("AES_GCM_16", &[5; 20][..]);
    agent
        .register_esp(&EspAssociation { hosts, index: 4096, encryption, integrity: None })
        .unwrap();
    let refusal = agent.register_tls("CLIENT_RANDOM", &[1], &[2]).unwrap_err();
    assert_eq!(refusal.to_string(), "unreadable");
}
