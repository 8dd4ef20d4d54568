//! Sets a user up for a network, and undoes that.
use std::io::{self, IsTerminal, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use bb_daemon::Folder;
use bb_files::Access;
use bb_manifest::{Privacy, Timestamp};
use bb_proxying::{Authority, Location, TransparencyLog};
use clap::{Args, Parser};

use crate::settings::{
    self, Agreement, DEFAULT_LISTEN, ENROLMENT_FILE, ROLE, RouteFlags, WhenUnreachable,
};
use crate::{env, status, trust_store};

const REPLACED: &str = "proxy.toml.old";

const MAX_LEN: u64 = 1 << 20;

#[derive(Args)]
pub struct Arguments {
    /// The enrolment file, from the network's operator
    file: PathBuf,

    /// Agree without being asked
    #[arg(long)]
    yes: bool,

    /// Also add the proxy's authority to this user's certificate store and Firefox profiles, rather than print how to
    #[arg(long)]
    trust_ca: bool,

    #[command(flatten)]
    folder: Folder,
}

/// The settings that an enrolment file may contain. It cannot name files, add an authority for sites,
/// or open the proxy to other machines.
#[derive(Parser)]
enum EnrolmentFile {
    Enrolment {
        #[arg(long)]
        config: PathBuf,
        #[command(flatten)]
        agreement: Agreement,
        #[command(flatten)]
        route: RouteFlags,
    },
}

pub fn enrol(arguments: &Arguments) -> Result<()> {
    let (file, folder) = (&arguments.file, arguments.folder.of(ROLE)?);
    let text = bb_files::read_text(file, MAX_LEN)?;
    let EnrolmentFile::Enrolment { agreement, route, .. } =
        settings::parse_file("enrolment", file)?;
    ensure!(
        text == bb_files::read_text(file, MAX_LEN)?,
        "{} changed while it was read",
        file.display()
    );
    let dated =
        agreement.trust_key.iter().map(|key| key.check_date(Timestamp::now())).reduce(Result::or);
    dated.with_context(|| {
        format!("{} has no trust_key, so it is not an enrolment file", file.display())
    })??;

    let settings = folder.join(ENROLMENT_FILE);
    print!("{}", describe(&agreement, &route));
    settings::expiry_warnings(&agreement.trust_key)
        .for_each(|warning| println!("Warning: {warning}."));
    if settings.exists() {
        println!("This replaces {}, which is kept as {REPLACED}.", settings.display());
    }
    ensure!(arguments.yes || asks_and_agrees()?, "nothing has changed");

    let authority = Authority::open(&folder)?;
    if settings.exists() {
        bb_files::replace(
            &folder.join(REPLACED),
            &bb_files::read(&settings, MAX_LEN)?,
            Access::Private,
        )?;
    }
    bb_files::replace(&settings, text.as_bytes(), Access::Private)?;
    println!("\nYou are enrolled. The settings are in {}.\n", settings.display());
    match arguments.trust_ca {
        true => trust_store::add(authority.certificate_path())?,
        false => trust_store::explain(authority.certificate_path()),
    }
    let state = match Folder::new(None).of(ROLE).is_ok_and(|usual| usual == folder) {
        true => String::new(),
        false => format!(" --state {}", trust_store::quoted(&folder.display().to_string())),
    };
    let start = if status::query(&folder).is_some() { "Restart" } else { "Start" };
    println!("\n{start} the proxy:\n    bb-proxy run{state}");
    println!(
        "Then give your browser or system this automatic proxy address:\n    http://{DEFAULT_LISTEN}/proxy.pac"
    );
    println!("For curl, git, pip and other tools, run this in their shell:");
    println!("    eval \"$(bb-proxy env{state})\"");
    println!("To undo all this:\n    bb-proxy unenrol{state}");
    Ok(())
}

fn describe(agreement: &Agreement, route: &RouteFlags) -> String {
    let keys = Vec::from_iter(agreement.trust_key.iter().map(|key| key.fingerprint())).join(" or ");
    let middlebox = match route.middlebox() {
        Location::At(address) => format!("the middlebox at {address}"),
        _ => "the network's gateway".into(),
    };
    let reads = match agreement.privacy {
        Privacy::ExactMatch => "It cannot read the rest of your HTTPS traffic.",
        _ => {
            "Where a rule's keywords occur, IT MAY READ the\nfields that the rule tests, or under the classic profile that whole connection."
        }
    };
    let away = match route.when_unreachable {
        WhenUnreachable::Block => "Off the network, nothing loads through the proxy.",
        WhenUnreachable::Direct => "Off the network, traffic goes to sites directly.",
    };
    let passed = route
        .pass_through
        .iter()
        .map(|host| format!("Traffic to {host} is passed through, and only logged.\n"));
    format!(
        "Your web traffic will go through {middlebox}.\n\
         It runs the rules of the deployment {:?}, signed by the key {keys}.\n\
         Whoever holds that key chooses the keywords.\n\n\
         Privacy level: {}\n\
         It learns which sites you visit, the size and timing of your traffic, and where the\n\
         keywords of its signed rules occur. {reads}\n\
         It reads plain HTTP, as anyone on the way can.\n\n{away}\n{}",
        agreement.deployment,
        agreement.privacy,
        passed.collect::<String>(),
    )
}

fn asks_and_agrees() -> Result<bool> {
    ensure!(io::stdin().is_terminal(), "nothing has changed; to agree with no terminal, add --yes");
    print!("\nDo you agree? [y/N] ");
    io::stdout().flush()?;
    let answer = io::stdin().lines().next().transpose()?.unwrap_or_default();
    Ok(["y", "yes"].contains(&&*answer.trim().to_lowercase()))
}

pub fn unenrol(state: &Folder) -> Result<()> {
    let folder = state.of(ROLE)?;
    if !folder.join(ENROLMENT_FILE).exists() {
        println!("There is no enrolment in {}, so nothing has changed.", folder.display());
        return Ok(());
    }
    let lock = state.lock(ROLE)?;
    trust_store::remove(&folder.join("ca.pem"))?;
    // Files are erased by name, as the folder may hold the user's own files too.
    let own = ["ca.key", "ca.pem", "preparations", status::ADDRESS_FILE, REPLACED, ENROLMENT_FILE];
    for name in TransparencyLog::FILES.into_iter().chain([env::FOLDER]).chain(own) {
        erase(&folder.join(name))?;
    }
    erase(lock.path())?;
    drop(lock);
    _ = std::fs::remove_dir(&folder);
    println!("The enrolment, the authority and its key, the preparations and the log are erased.");
    println!("Remove the proxy from your browser's or system's settings.");
    println!("In each shell that has its variables, run:\n    eval \"$(bb-proxy env --undo)\"");
    Ok(())
}

fn erase(path: &Path) -> Result<()> {
    let outcome =
        if path.is_dir() { std::fs::remove_dir_all(path) } else { std::fs::remove_file(path) };
    let outcome = outcome
        .or_else(|error| if error.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(error) });
    outcome.with_context(|| format!("cannot erase {}", path.display()))
}
