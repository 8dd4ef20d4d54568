//! Writes the fuzz targets' first inputs under the folder that is named.

use std::path::PathBuf;
use std::{env, fs, io};

fn main() -> io::Result<()> {
    let corpus = PathBuf::from(env::args_os().nth(1).ok_or(io::Error::other("name a folder"))?);
    for (name, _, seeds) in bb_harness::fuzzing::TARGETS {
        fs::create_dir_all(corpus.join(name))?;
        for (nth, seed) in seeds().iter().enumerate() {
            fs::write(corpus.join(name).join(format!("seed-{nth}")), seed)?;
        }
    }
    Ok(())
}
