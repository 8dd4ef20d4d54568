//! The local API: a program writes key log lines to a Unix socket, and reads one reply line for each.

use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::path::Path;
use std::{fs, io};

use bb_files::FileError;
use bb_key_sharing::Entry;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{UnixListener, UnixStream};
use zeroize::Zeroizing;

use crate::following::Lines;
use crate::{Agent, TICK};

impl Agent {
    /// Serves the local API on a socket that only this user can reach. Needs a Tokio runtime.
    pub fn serve_api(&self, path: &Path) -> Result<(), FileError> {
        let listener = bind(path).map_err(|cause| FileError::new("listen on", path, cause))?;
        let agent = self.clone();
        tokio::spawn(async move {
            loop {
                match listener.accept().await {
                    Ok((socket, _)) => drop(tokio::spawn(agent.clone().serve_program(socket))),
                    Err(_) => tokio::time::sleep(TICK).await,
                }
            }
        });
        Ok(())
    }

    async fn serve_program(self, mut socket: UnixStream) -> io::Result<()> {
        let (mut buffer, mut lines) = (Zeroizing::new([0; 1024]), Lines::default());
        while let len @ 1.. = socket.read(&mut *buffer).await? {
            let mut replies = String::new();
            lines.push(&buffer[..len], |line| {
                replies +=
                    &match Entry::read(line).map(|entry| entry.map(|entry| self.register(entry))) {
                        Ok(_) => "ok\n".into(),
                        Err(cause) => format!("error: {cause}\n"),
                    }
            });
            socket.write_all(replies.as_bytes()).await?;
        }
        Ok(())
    }
}

fn bind(path: &Path) -> io::Result<UnixListener> {
    if std::os::unix::net::UnixStream::connect(path).is_ok() {
        return Err(io::Error::other("another agent is running there"));
    } else if path.symlink_metadata().is_ok_and(|old| old.file_type().is_socket()) {
        fs::remove_file(path)?;
    }
    let listener = UnixListener::bind(path)?;
    fs::set_permissions(path, fs::Permissions::from_mode(0o600)).map(|()| listener)
}
