//! Writes a model of the samples that are named to standard output. `build_model.py` runs it.

use std::io::Write;
use std::path::PathBuf;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let samples: Vec<_> = std::env::args_os().skip(1).map(PathBuf::from).collect();
    Ok(std::io::stdout().write_all(&bb_harmless::train(&samples)?)?)
}
