//! A middlebox in your own program, which logs to standard output: `middlebox [PAIRED-HOST:PORT]`.
//! This example needs `rules.bundle` and `middlebox.key`, from `bb-rules`.

use anyhow::Result;
use bb_engine::Enforcement;
use bb_gateway::{Deployment, Entrance, EventLog, Gateway, Inspector, Policy};
use bb_manifest::{SecretKey, Timestamp};
use bb_ruleset::Bundle;
use tokio::net::TcpListener;

#[tokio::main]
async fn main() -> Result<()> {
    let bundle = Bundle::load("rules.bundle".as_ref())?;
    let key = SecretKey::load("middlebox.key".as_ref())?;
    let middlebox = bb_gateway::middlebox(&bundle, &key, Timestamp::now())?;
    let inspector = Inspector::new(&bundle, Enforcement::Exact, EventLog::new(std::io::stdout()));
    let mut policy = Policy::default();
    policy.paired =
        std::env::args().skip(1).map(|server| server.parse()).collect::<Result<_, _>>()?;

    let gateway = Gateway::new(Deployment::new(middlebox, inspector).with_policy(policy));
    let listener = TcpListener::bind("127.0.0.1:8440").await?;
    eprintln!("listening on {}", listener.local_addr()?);
    gateway.serve(listener, Entrance::Explicit).await;
    Ok(())
}
