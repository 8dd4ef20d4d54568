//! The trusted half of a client's tunnel. It holds the tunnel's key, runs the functions on each packet in
//! both directions, and encrypts. It has no file or network access of its own.
//!
//! For a function of your own, build a program that calls [`run`] with it, and allow its measurement.

mod agents;
mod events;
mod half;
mod sandbox;

use std::io::{self, IoSliceMut, Read, Write};
use std::mem::MaybeUninit;
use std::os::fd::AsFd;
use std::os::unix::net::{UnixListener, UnixStream};
use std::process::ExitCode;
use std::time::Instant;

use anyhow::{Context, Result};
use bb_files::frames;
pub use bb_functions::{Direction, Function, Kinds, Output, Surroundings};
use bb_key_sharing::attestation::Launcher;
use bb_tunnel::limits;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, recvmsg};

use agents::Agents;
use half::Half;

/// Runs until the untrusted half exits. Standard input must be the launcher's socket, and standard
/// output the untrusted half's. The process's first argument is the key that signs the functions.
pub fn run(kinds: &Kinds) -> ExitCode {
    bb_config::exit_code(serve(kinds))
}

fn serve(kinds: &Kinds) -> Result<()> {
    let launcher =
        Launcher::of_this_process().context("this is the trusted half of `bb-proxy tunnel`")?;
    let signer = std::env::args()
        .nth(1)
        .and_then(|digits| bb_tunnel::wire::decode(&hex::decode(digits).ok()?));
    let signer = signer.context("the launcher has named no signer")?;
    let untrusted = UnixStream::from(io::stdout().as_fd().try_clone_to_owned()?);
    let mut agents = Agents::new(receive_listener(&launcher.0)?)?;
    let mut half = Half::new(Box::new(launcher), kinds, signer)?;
    sandbox::enter().context("cannot enter the sandbox")?;
    let mut input = frames::Reader::new(limits::MAX_PUBLICATION_LEN + 64);
    let timeout = Timespec::try_from(limits::TICK)?;
    let mut last_tick = Instant::now();
    loop {
        (&untrusted).write_all(&half.output)?;
        half.output.clear();
        let all = [untrusted.as_fd()].into_iter().chain(agents.sockets());
        let mut sockets = Vec::from_iter(all.map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN)));
        rustix::io::retry_on_intr(|| poll(&mut sockets, Some(&timeout)))?;
        let [has_frames, has_agents] = [&sockets[..1], &sockets[1..]]
            .map(|each| each.iter().any(|socket| !socket.revents().is_empty()));
        let now = Instant::now();
        if has_frames {
            match input.fill(|chunk| (&untrusted).read(chunk)) {
                Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => return Ok(()),
                outcome => outcome?,
            }
        }
        while let Some(frame) = input.next_value()? {
            half.handle_frame(frame, now);
        }
        if has_agents {
            agents.read(|subject, keys| half.handle_session(subject, keys, now));
        }
        if now - last_tick >= limits::TICK {
            last_tick = now;
            half.tick(now);
        }
        half.asks().into_iter().for_each(|(subject, message)| agents.send(subject, &message));
    }
}

/// Receives the agents' listener from the launcher, so the untrusted half cannot intercept keys.
fn receive_listener(launcher: &UnixStream) -> Result<UnixListener> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut messages = RecvAncillaryBuffer::new(&mut space);
    recvmsg(launcher, &mut [IoSliceMut::new(&mut [0])], &mut messages, RecvFlags::DONTWAIT)
        .context("the launcher was given no --socket")?;
    let listener = messages.drain().find_map(|message| {
        if let RecvAncillaryMessage::ScmRights(mut all) = message { all.next() } else { None }
    });
    Ok(listener.context("the launcher has sent no socket")?.into())
}
