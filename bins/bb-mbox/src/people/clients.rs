use anyhow::Result;
use bb_devices::{ListedClient, Snapshot};
use bb_manifest::Timestamp;

use super::Opened;
use crate::settings::Settings;

const HEADINGS: [&str; 10] = [
    "USER",
    "GROUP",
    "DEVICE",
    "NAME",
    "STATE",
    "OPEN",
    "LAST SEEN",
    "ADDRESS",
    "RELEASE",
    "RULES",
];

#[derive(clap::Args)]
pub struct Clients {
    /// Print JSON, as /clients on the admin port does
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    settings: Settings,
}

impl Clients {
    pub fn run(&self) -> Result<String> {
        let Opened { registry, folder, store } = Opened::new(&self.settings)?;
        if !registry.refresh()? {
            eprintln!(
                "warning: the fleet's store has failed, so this is only what this middlebox knows"
            );
        }
        let snapshots = Snapshot::published(&folder, store.as_deref());
        let clients = bb_devices::list(registry.entries(), snapshots, Timestamp::now());
        Ok(match (self.json, clients.is_empty()) {
            (true, _) => serde_json::to_string_pretty(&clients)? + "\n",
            (false, true) => format!(
                "No one has been invited, and no client has been seen, according to {}.\n",
                folder.display()
            ),
            (false, false) => table(clients),
        })
    }
}

fn table(clients: Vec<ListedClient>) -> String {
    fn cell(value: Option<impl ToString>) -> String {
        value.map_or("-".into(), |value| value.to_string())
    }
    let row = |client: ListedClient| {
        [
            cell(client.user),
            cell(client.group),
            cell(client.device),
            cell(client.device_name),
            client.state.into(),
            client.connections.to_string(),
            cell(client.last_seen),
            cell(client.address),
            cell(client.release),
            cell(client.rules_version),
        ]
    };
    let rows = Vec::from_iter(
        [HEADINGS.map(String::from)].into_iter().chain(clients.into_iter().map(row)),
    );
    let widths: [_; HEADINGS.len()] = std::array::from_fn(|nth| {
        rows.iter().map(|row| row[nth].chars().count()).max().unwrap_or(0)
    });
    let line = |row: &[String; HEADINGS.len()]| {
        let cells = row.iter().zip(widths).map(|(text, width)| format!("{text:width$}  "));
        String::from_iter(cells).trim_end().to_owned() + "\n"
    };
    rows.iter().map(line).collect()
}
