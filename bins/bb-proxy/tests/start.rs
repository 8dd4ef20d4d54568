//! What `bb-proxy` says when it cannot start.

use bb_harness::Workdir;
use bb_manifest::{SecretKey, Signing};

#[test]
fn each_failure_names_its_cause() {
    let dir = Workdir::new(env!("CARGO_BIN_EXE_bb-proxy"));
    let key = SecretKey::<Signing>::generate();
    key.save(&dir.path("signing.key")).unwrap();
    key.public().save(&dir.path("signing.pub")).unwrap();
    // Every run asks for this address, so that none can start and stay.
    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();

    for (arguments, cause) in [
        ("run --trust signing.key", "give the signing.pub"),
        ("run --trust signing.pub --middlebox gateway", "write it like example.com:443"),
        ("run --trust signing.pub --origin-ca signing.pub", "no whole PEM certificate"),
        (
            "serve --trust signing.pub --backend localhost:1 --cert none --key signing.key",
            "no unencrypted PEM",
        ),
    ] {
        let address = taken.local_addr().unwrap();
        dir.fails(&format!("{arguments} --state state --listen {address}"), cause);
    }
}
