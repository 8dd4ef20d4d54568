//! Replays the fuzz targets' seeds, and each input that once broke one.

use std::fs;
use std::path::Path;

use bb_harness::fuzzing::TARGETS;

#[test]
fn seeds_and_findings_break_no_target() {
    let findings = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../fuzz/findings");
    for (name, target, seeds) in TARGETS {
        let files = fs::read_dir(findings.join(name)).into_iter().flatten();
        let inputs =
            [seeds(), files.map(|file| fs::read(file.unwrap().path()).unwrap()).collect()].concat();
        assert!(!inputs.is_empty(), "{name}");
        inputs.iter().for_each(|input| target(input));
    }
}
