//! The `extract` command: prints the text that keywords and rules would read in an uploaded file.

use std::fs::File;
use std::io::{self, Read, Write};
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use bb_extract::Spool;
use bb_extract::limits::MAX_UPLOAD_LEN;
use clap::Args;

#[derive(Args)]
pub struct Arguments {
    /// A document, an archive or any other file
    file: PathBuf,
}

pub fn run(Arguments { file }: &Arguments, out: &mut impl Write) -> Result<()> {
    let (mut upload, name) = (Spool::default(), file.display());
    File::open(file)
        .and_then(|own| {
            io::copy(
                &mut io::BufReader::with_capacity(64 << 10, own.take(MAX_UPLOAD_LEN + 1)),
                &mut upload,
            )
        })
        .with_context(|| format!("cannot read {name}"))?;
    ensure!(
        upload.len() <= MAX_UPLOAD_LEN,
        "{name} is over {} GiB, the most that is opened",
        MAX_UPLOAD_LEN >> 30
    );
    let extracted = bb_extract::extract(&upload, b"");
    io::copy(&mut io::BufReader::with_capacity(64 << 10, extracted.text.reader()), out)?;
    let causes = Vec::from_iter(extracted.unopened.iter().map(ToString::to_string));
    ensure!(causes.is_empty(), "a part of {name} was not opened: {}", causes.join(", "));
    Ok(())
}
