//! The `evidence` command. It only prints: the user decides who gets the text.

use std::io::{self, Write};
use std::time::Duration;

use anyhow::{Result, ensure};
use bb_daemon::Folder;
use bb_proxying::{EvidenceRecord, EvidenceStore};

use crate::settings::ROLE;

#[derive(clap::Args)]
pub struct Arguments {
    /// Print the evidence for this reference as JSON. It is on the block page, and is the `flow_id` in the
    /// operator's log
    references: Vec<u64>,

    #[command(flatten)]
    folder: Folder,
}

pub fn print(Arguments { references, folder }: &Arguments) -> Result<()> {
    // Each record has its own expiry.
    let (folder, out) = (folder.of(ROLE)?, &mut io::stdout().lock());
    let mut records = EvidenceStore::new(&folder, Duration::MAX).records(None);
    for reference in references {
        ensure!(
            records.iter().any(|record| record.reference == *reference),
            "{} has no evidence for the reference {reference}; it may have expired, or be another computer's",
            folder.display()
        );
    }
    if !references.is_empty() {
        records.retain(|record| references.contains(&record.reference));
        return Ok(out.write_all(EvidenceRecord::export(&records).as_bytes())?);
    } else if records.is_empty() {
        writeln!(out, "There is no evidence in {}.", folder.display())?;
    }
    for record in records.iter().rev() {
        let EvidenceRecord { time, reference, method, url, .. } = record;
        let line = format!(
            "{time}  {reference:16}  {}  {} {url}",
            record.outcome(),
            method.as_deref().unwrap_or("-")
        );
        writeln!(out, "{}", line.replace(char::is_control, " "))?;
    }
    Ok(())
}
