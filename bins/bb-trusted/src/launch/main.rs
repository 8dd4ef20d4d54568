//! The launcher: root's program, which alone reaches the TPM.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, IoSlice, Read, Write};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::fs::{FileTypeExt, MetadataExt, PermissionsExt};
use std::os::unix::net::{UnixListener, UnixStream};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{self, ExitCode};

use anyhow::{Context, Result, ensure};
use bb_files::Access;
use bb_key_sharing::attestation::{self, Measurement, Tpm};
use clap::Parser;
use nix::unistd::User;
use rustix::fs::{MemfdFlags, SealFlags};
use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags, sendmsg};

const MAX_PROGRAM_LEN: u64 = 1 << 30;

/// Measures a program into a TPM, runs it, and makes quotes for it alone.
#[derive(Parser)]
#[command(name = "bb-launch", version)]
enum Command {
    /// Print this device's line for the file of enrolled devices
    Identity {
        /// The name to give the device
        name: String,

        #[command(flatten)]
        tpm: TpmPath,
    },
    /// Print a program's measurement, as a line for the file of enrolled devices
    Measure {
        /// The program, such as bb-trusted
        program: PathBuf,
    },
    /// Measure a program and run it
    Run(Run),
    /// Write the man pages and the shell completions
    Manual(bb_config::Manual),
}

#[derive(clap::Args)]
struct TpmPath {
    /// The TPM's device, or the socket of a simulator
    #[arg(long, value_name = "FILE", default_value = "/dev/tpmrm0")]
    tpm: PathBuf,
}

#[derive(clap::Args)]
struct Run {
    #[command(flatten)]
    tpm: TpmPath,

    /// The PCR to measure into. Nothing else may use it
    #[arg(long, value_name = "N", default_value = "15")]
    pcr: u8,

    /// The folder for the list of what has been measured. It must be emptied when the machine starts
    #[arg(long, value_name = "FOLDER", default_value = "/run/blindbox")]
    runtime: PathBuf,

    /// Run the program as this user [default: root]
    #[arg(long, value_name = "NAME")]
    user: Option<String>,

    /// Make this socket, which every user can reach, and give it to the program
    #[arg(long, value_name = "FILE")]
    socket: Option<PathBuf>,

    /// The program's file
    program: PathBuf,

    /// The program's arguments
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    arguments: Vec<OsString>,
}

impl TpmPath {
    fn open(&self) -> Result<Tpm<File>> {
        let (path, name) = (&self.tpm, self.tpm.display());
        let file = path
            .metadata()
            .with_context(|| format!("there is no TPM at {name}; name yours with --tpm"))?;
        let is_roots = |file: &fs::Metadata| {
            file.uid() == 0 && file.mode() & if file.gid() == 0 { 0o006 } else { 0o066 } == 0
        };
        // The kernel has two devices for one TPM.
        let twin = path.to_str().map(|path| path.replace("/dev/tpmrm", "/dev/tpm"));
        ensure!(
            is_roots(&file)
                && twin.and_then(|twin| fs::metadata(twin).ok()).is_none_or(|twin| is_roots(&twin)),
            "other users can reach the TPM at {name}, and could have it vouch for anything; give its devices to root alone, as 70-blindbox-tpm.rules does"
        );
        let opened = match file.file_type().is_socket() {
            true => {
                eprintln!("the TPM at {name} is simulated, and proves nothing of this machine");
                UnixStream::connect(path).map(|socket| OwnedFd::from(socket).into())
            }
            false => File::options().read(true).write(true).open(path),
        };
        Ok(Tpm(opened.with_context(|| format!("cannot open {name}; that needs root"))?))
    }
}

fn main() -> ExitCode {
    bb_config::exit_code(match Command::parse() {
        Command::Identity { name, tpm } => identify(&name, &tpm),
        Command::Measure { program } => read(&program)
            .map(|(_, measurement)| println!("measurement {}", hex::encode(measurement))),
        Command::Manual(manual) => manual.write::<Command>(),
        Command::Run(arguments) => run(&arguments),
    })
}

fn identify(name: &str, place: &TpmPath) -> Result<()> {
    let name = bb_files::words::name(name).map_err(anyhow::Error::msg)?;
    let (point, certificate) = place.open()?.endorsement()?;
    let certificate = certificate.map(|bytes| format!(" certificate={}", hex::encode(bytes)));
    let certificate = certificate.unwrap_or_default();
    Ok(writeln!(io::stdout(), "device {name} tpm={}{certificate}", hex::encode(point))?)
}

fn read(program: &Path) -> Result<(Vec<u8>, Measurement)> {
    let bytes = bb_files::read(program, MAX_PROGRAM_LEN)?;
    let measurement = attestation::measure(&bytes);
    Ok((bytes, measurement))
}

fn run(given: &Run) -> Result<()> {
    // What runs is a sealed copy of what is measured, whatever becomes of the file.
    let (bytes, measurement) = read(&given.program)?;
    let flags = MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING;
    let mut copy =
        File::from(rustix::fs::memfd_create(given.program.file_name().unwrap_or_default(), flags)?);
    copy.write_all(&{ bytes })?;
    let seals = SealFlags::WRITE | SealFlags::SHRINK | SealFlags::GROW | SealFlags::SEAL;
    rustix::fs::fcntl_add_seals(&copy, seals)?;

    fs::create_dir_all(&given.runtime)
        .with_context(|| format!("cannot make {}", given.runtime.display()))?;
    let list = given.runtime.join(format!("pcr-{}", given.pcr));
    let mut earlier = Vec::new();
    bb_files::append(&list, Access::Private)
        .map_err(io::Error::from)
        .and_then(|_| File::open(&list)?.read_to_end(&mut earlier))?;
    let record =
        |log: &[Measurement]| Ok(bb_files::replace(&list, log.as_flattened(), Access::Private)?);
    let mut tpm =
        given.tpm.open()?.measure(given.pcr, earlier.as_chunks().0.into(), measurement, record)?;

    let (own, programs) = UnixStream::pair()?;
    if let Some(path) = &given.socket {
        send_listener(path, &own).with_context(|| format!("cannot make {}", path.display()))?;
    }
    let mut command = process::Command::new(format!("/proc/self/fd/{}", copy.as_raw_fd()));
    // A variable such as LD_PRELOAD would add code that is not measured.
    command.arg0(&given.program).args(&given.arguments).env_clear().stdin(OwnedFd::from(programs));
    if let Some(name) = &given.user {
        let user = User::from_name(name)?.with_context(|| {
            format!("there is no user called {name:?}; add one with `useradd --system`")
        })?;
        command.uid(user.uid.as_raw()).gid(user.gid.as_raw());
    }
    let mut child =
        command.spawn().with_context(|| format!("cannot start {}", given.program.display()))?;
    drop((command, copy));
    forward_signals(nix::unistd::Pid::from_raw(child.id() as i32))?;
    _ = attestation::serve_quotes(&own, &mut tpm);
    ensure!(child.wait()?.success(), "{} has failed", given.program.display());
    Ok(())
}

/// Forwards SIGHUP, SIGINT and SIGTERM to the program.
fn forward_signals(program: nix::unistd::Pid) -> Result<()> {
    use nix::sys::signal::{SigSet, Signal, kill};
    let signals = SigSet::from_iter([Signal::SIGHUP, Signal::SIGINT, Signal::SIGTERM]);
    signals.thread_block()?;
    std::thread::spawn(move || {
        while let Ok(signal) = signals.wait() {
            _ = kill(program, signal);
        }
    });
    Ok(())
}

fn send_listener(path: &Path, program: &UnixStream) -> io::Result<()> {
    if path.symlink_metadata().is_ok_and(|old| old.file_type().is_socket()) {
        fs::remove_file(path)?;
    }
    let listener = UnixListener::bind(path)?;
    fs::set_permissions(path, fs::Permissions::from_mode(0o666))?;
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let sockets = [listener.as_fd()];
    let mut messages = SendAncillaryBuffer::new(&mut space);
    messages.push(SendAncillaryMessage::ScmRights(&sockets));
    Ok(sendmsg(program, &[IoSlice::new(&[0])], &mut messages, SendFlags::empty()).map(drop)?)
}
