//! Runs the programs as a user does.

use std::fs;
use std::io::{BufRead, BufReader, Lines};
use std::path::PathBuf;
use std::process::{Child, ChildStderr, Command, Stdio};

/// A temporary folder, which is one program's current folder and its home.
pub struct Workdir {
    program: &'static str,
    folder: tempfile::TempDir,
}

impl Workdir {
    /// An empty folder for the executable at `program`.
    pub fn new(program: &'static str) -> Self {
        Self { program, folder: tempfile::tempdir().unwrap() }
    }

    /// The path of a file in the folder.
    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// Writes a file in the folder.
    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::write(self.path(name), contents).unwrap();
    }

    /// Reads a file in the folder.
    pub fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.path(name)).unwrap()
    }

    /// The program, with the words of `line` as its arguments.
    pub fn command(&self, line: &str) -> Command {
        let mut command = Command::new(self.program);
        command.args(line.split(' ')).current_dir(&self.folder).env("HOME", self.folder.path());
        command
    }

    /// Runs a command that must succeed, and returns all that it printed.
    #[track_caller]
    pub fn succeeds(&self, line: &str) -> String {
        self.run(line, true, "")
    }

    /// Runs a command that must fail with `message` on standard error, and returns all that it printed.
    #[track_caller]
    pub fn fails(&self, line: &str, message: &str) -> String {
        self.run(line, false, message)
    }

    #[track_caller]
    fn run(&self, line: &str, succeeds: bool, message: &str) -> String {
        let done = self.command(line).output().unwrap();
        let [out, error] = [done.stdout, done.stderr].map(|text| String::from_utf8(text).unwrap());
        assert!(done.status.success() == succeeds && error.contains(message), "{out}{error}");
        out + &error
    }
}

/// A program that runs until this is dropped.
pub struct Daemon {
    /// The program's process.
    pub child: Child,
    log: Lines<BufReader<ChildStderr>>,
}

impl Daemon {
    /// Starts a program. Also returns what it has logged by the time that it listens or has ended.
    pub fn start(command: &mut Command) -> (Self, String) {
        let mut child = command.stderr(Stdio::piped()).spawn().unwrap();
        let log = BufReader::new(child.stderr.take().unwrap()).lines();
        let mut daemon = Self { child, log };
        let logged = daemon.read_until("listening on");
        (daemon, logged)
    }

    /// Reads the log up to a line with `text`, or to its end.
    pub fn read_until(&mut self, text: &str) -> String {
        let mut logged = String::new();
        while !logged.contains(text)
            && let Some(Ok(line)) = self.log.next()
        {
            logged += &(line + "\n");
        }
        logged
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
    }
}
