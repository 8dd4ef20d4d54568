//! Replays the fuzz targets' seeds, and each input that once broke one.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use bb_harness::fuzzing::TARGETS;

#[test]
fn seeds_and_findings_break_no_target() {
    let mut findings = BTreeMap::new();
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../../fuzz/findings");
    for folder in fs::read_dir(root).unwrap().map(Result::unwrap) {
        let files = fs::read_dir(folder.path()).unwrap();
        let inputs = Vec::from_iter(files.map(|file| fs::read(file.unwrap().path()).unwrap()));
        findings.insert(folder.file_name().into_string().unwrap(), inputs);
    }
    assert!(!findings.is_empty());
    for (name, target, seeds) in TARGETS {
        let inputs = [seeds(), findings.remove(name).unwrap_or_default()].concat();
        assert!(!inputs.is_empty(), "{name}");
        inputs.iter().for_each(|input| target(input));
    }
    assert!(findings.is_empty(), "no target replays {:?}", findings.keys());
}
