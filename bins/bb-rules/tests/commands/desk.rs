//! A folder in which to run `bb-rules`.

use std::fs;
use std::process::Command;

use tempfile::TempDir;

pub struct Desk(pub TempDir);

impl Desk {
    pub fn with_keys() -> Self {
        let desk = Self(tempfile::tempdir().unwrap());
        desk.succeeds("keygen");
        desk
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::write(self.0.path().join(name), contents).unwrap();
    }

    pub fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.0.path().join(name)).unwrap()
    }

    /// Whether the command succeeded, and all that it printed.
    pub fn run(&self, line: &str) -> (bool, String) {
        let done = Command::new(env!("CARGO_BIN_EXE_bb-rules"))
            .args(line.split(' '))
            .current_dir(&self.0)
            .output();
        let done = done.unwrap();
        (done.status.success(), String::from_utf8([done.stdout, done.stderr].concat()).unwrap())
    }

    #[track_caller]
    pub fn succeeds(&self, line: &str) -> String {
        let (is_success, output) = self.run(line);
        assert!(is_success, "{output}");
        output
    }

    #[track_caller]
    pub fn fails(&self, line: &str, message: &str) {
        let (is_success, output) = self.run(line);
        assert!(!is_success && output.contains(message), "{output}");
    }
}
