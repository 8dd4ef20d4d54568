//! Starts every party on loopback, sends four requests, and shows what the middlebox saw.

mod view;
mod web;

use std::path::Path;
use std::sync::Arc;

use anyhow::{Result, ensure};
use bb_compiler::{Inputs, RuleSet, Settings};
use bb_driver::Site;
use bb_engine::Enforcement;
use bb_gateway::{Deployment, Entrance, EventLog, Gateway, Inspector};
use bb_harness::{Events, contains, listen};
use bb_manifest::{Buffer, SecretKey};
use bb_proxying::{Authority, Location, Proxy, Routing};
use blindbox::{Client, Timestamp, Trust};
use parking_lot::Mutex;

use view::View;

/// Each request: its title, its target, its body, and whether the rules block it.
const REQUESTS: [(&str, &str, &str, bool); 4] = [
    ("A harmless page", "/search?q=symptoms+of+a+private+matter", "", false),
    ("An attack", "/download?user=alice&file=../../etc/passwd", "", true),
    (
        "A watermarked upload",
        "/upload",
        "Merger terms. WM-7f3a9c21-CONFIDENTIAL. Price: 40M.",
        true,
    ),
    ("An attack that a public rule knows", "/team/roadmap/.git/config", "", true),
];

/// Parts of those requests that no secret rule names.
const PRIVATE: [&str; 4] = ["symptoms", "user=alice", "Merger terms", "/.git/"];

const NEXT_STEPS: &str = "\
To do the same with your own browser, in this folder:

  cargo install --locked --git \"file://$PWD\" bb-proxy bb-mbox bb-rules
  bb-rules keygen
  bb-rules compile --rules rules --keywords rules/watermarks.txt --public-rules public-rules
  bb-mbox run &
  bb-proxy run --trust signing.pub

Have the browser trust the ca.pem that bb-proxy names, set its HTTPS proxy to 127.0.0.1:8480,
and open any https:// address with ?file=/etc/passwd at its end. docs/proxy.md has the details.";

#[tokio::main]
async fn main() -> Result<()> {
    // The rule generator signs the rules, and is then out of the picture.
    let path = |name| vec![Path::new(env!("CARGO_MANIFEST_DIR")).join(name)];
    let rules = RuleSet::load(&Inputs {
        rules: path("rules"),
        keywords: path("rules/watermarks.txt"),
        public_rules: path("public-rules"),
        ..Inputs::default()
    })?;
    let (signing_key, middlebox_key) = (SecretKey::generate(), SecretKey::generate());
    let settings = Settings::new("quickstart", vec![middlebox_key.public()], Timestamp::now());
    let bundle = bb_compiler::compile(&rules, &settings, &signing_key)?;
    let count =
        |is_public| bundle.secret().rules.iter().filter(|rule| rule.is_public == is_public).count();
    println!(
        "Signed {} secret rules, which the middlebox matches on encrypted tokens,",
        count(false)
    );
    println!("and {} public rules, which the proxy runs itself and reports on.", count(true));

    // The middlebox, with all that it receives and all that it learns on record.
    let (input, view, events) =
        (Arc::new(Mutex::new(Vec::new())), View::new(&bundle), Events::default());
    let (recorded, watched) = (input.clone(), view.clone());
    let middlebox = bb_gateway::middlebox(&bundle, &middlebox_key, Timestamp::now())?
        .danger_record_input(move |bytes| recorded.lock().extend_from_slice(bytes));
    let inspector =
        Inspector::new(&bundle, Enforcement::Exact, EventLog::new(events.clone())).watch(watched);
    let (listener, middlebox_address) = listen().await;
    let gateway = Gateway::new(Deployment::new(middlebox, inspector));
    tokio::spawn(gateway.serve(listener, Entrance::Explicit));

    // An ordinary HTTPS site, and the proxy on the user's machine.
    let site = Site::default();
    let origin = web::Origin::start(site.server).await;
    let state = tempfile::tempdir()?;
    let authority = Authority::open(state.path())?;
    let (listener, proxy_address) = listen().await;
    let browser = web::Browser::new(proxy_address, authority.certificate_path())?;
    let client = Client::new(Trust::new(signing_key.public(), "quickstart"), site.client);
    let routing = Routing::through(Location::At(vec![middlebox_address.to_string()]));
    tokio::spawn(Proxy::new(client, routing, authority).run(listener));
    let site = origin.address;
    println!("browser -> proxy {proxy_address} -> middlebox {middlebox_address} -> site {site}");
    println!("A · is a byte that the middlebox could not read.");

    for (title, target, body, is_blocked) in REQUESTS {
        view.clear();
        let status = browser.send(origin.address.port(), target, body).await?;
        let (buffer, sent) =
            if body.is_empty() { (Buffer::Uri, target) } else { (Buffer::Body, body) };
        let has_arrived = origin.has_seen(sent);
        println!("\n{title}");
        println!("  sent           {sent}");
        println!("  middlebox saw  {}", view.of(buffer));
        for event in events.take() {
            let alert = &event["alert"];
            let is_reported = alert["metadata"].get("blindbox_reporter").is_some();
            let kind = if is_reported { "public, reported by the proxy" } else { "secret" };
            println!(
                "  alert          {} ({kind})",
                alert["signature"].as_str().unwrap_or_default()
            );
        }
        let reached = if has_arrived { "reached" } else { "never reached" };
        println!("  result         {status}; it {reached} the site");
        let is_right = has_arrived != is_blocked && status.is_success() != is_blocked;
        ensure!(is_right, "that was the wrong result");
    }

    let input = input.lock();
    let is_in_input = |text: &str| contains(&input, text);
    ensure!(is_in_input("localhost"), "the record of the middlebox's input is incomplete");
    ensure!(!PRIVATE.into_iter().any(is_in_input), "the middlebox received plaintext");
    println!(
        "\nThe middlebox received {:.1} MB: one preparation of the secret rules, then tags, a report and TLS records.\n\
         The site's name is in there, and none of {PRIVATE:?}.\n\n{NEXT_STEPS}",
        input.len() as f64 / 1e6,
    );
    Ok(())
}
