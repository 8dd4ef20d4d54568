//! `bb-mbox run --take-over`.
#![cfg(target_os = "linux")]

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::os::unix::net::UnixDatagram;
use std::time::Duration;

use bb_harness::{Daemon, Lab, Workdir};
use rustix::process::{Pid, Signal, kill_process};

/// A folder with a middlebox's files, and the command that runs it on free ports.
struct Installation {
    dir: Workdir,
    line: String,
    listen: String,
    admin: String,
}

impl Installation {
    fn new() -> Self {
        let lab = Lab::default();
        let dir = Workdir::new(env!("CARGO_BIN_EXE_bb-mbox"));
        lab.middlebox_key.save(&dir.path("middlebox.key")).unwrap();
        lab.bundle.save(&dir.path("rules.bundle")).unwrap();
        dir.write("classifier", "pass");
        let free = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
        let [listen, admin] = free.map(|socket| socket.local_addr().unwrap().to_string());
        // The path of the socket in it is too long for a socket's address.
        let state = "s".repeat(120);
        let line = format!(
            "run --state {state} --classifier classifier --listen {listen} --admin {admin} --eve eve.json"
        );
        Self { dir, line, listen, admin }
    }

    /// Starts a middlebox, and waits as systemd does until it is ready.
    fn take_over(&self) -> Daemon {
        let path = self.dir.path("notify");
        _ = std::fs::remove_file(&path);
        let manager = UnixDatagram::bind(&path).unwrap();
        manager.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
        let mut command = self.dir.command(&format!("{} --take-over", self.line));
        let (daemon, logged) = Daemon::start(command.env("NOTIFY_SOCKET", path));
        assert!(logged.contains("listening on"), "{logged}");
        let mut message = [0; 7];
        manager.recv(&mut message).unwrap();
        assert_eq!(&message, b"READY=1");
        daemon
    }

    fn assert_ready(&self) {
        let mut socket = TcpStream::connect(&self.admin).unwrap();
        socket.write_all(b"GET /readyz HTTP/1.0\r\n\r\n").unwrap();
        assert!(std::io::read_to_string(socket).unwrap().ends_with("\r\nready\n"));
    }
}

#[test]
fn the_lock_passes_to_the_successor_and_a_crash_leaves_nothing_in_the_way() {
    let installation = Installation::new();
    let mut first = installation.take_over();
    let second = installation.take_over();
    assert!(first.child.wait().unwrap().success());
    installation.assert_ready();
    let elsewhere = format!("run --state {} --listen 127.0.0.1:0", "s".repeat(120));
    installation.dir.fails(&elsewhere, "another copy of this program");
    installation.dir.fails(&installation.line, "--take-over");
    drop(second);
    let _third = installation.take_over();
    installation.assert_ready();
}

#[test]
fn a_middlebox_that_drains_already_gives_up_its_admin_port() {
    let installation = Installation::new();
    let mut first = installation.take_over();
    let site = TcpListener::bind("127.0.0.1:0").unwrap();
    let mut client = TcpStream::connect(&installation.listen).unwrap();
    let request = format!("GET http://{}/ HTTP/1.1\r\n\r\n", site.local_addr().unwrap());
    client.write_all(request.as_bytes()).unwrap();
    let mut served = site.accept().unwrap().0;
    served.read_exact(&mut [0]).unwrap();

    kill_process(Pid::from_child(&first.child), Signal::TERM).unwrap();
    assert!(first.read_until("draining").contains("draining 1 connections"));
    let _second = installation.take_over();
    installation.assert_ready();
    served.write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 4\r\n\r\nlate").unwrap();
    assert!(std::io::read_to_string(client).unwrap().ends_with("late"));
}
