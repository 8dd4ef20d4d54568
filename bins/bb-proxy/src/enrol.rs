//! Sets a user up for a network, and undoes that.
use std::io::{self, IsTerminal, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use bb_daemon::Folder;
use bb_files::Access;
use bb_https::Welcome;
use bb_manifest::{Invitation, Privacy, Timestamp};
use bb_proxying::{Authority, EvidenceStore, Location, TransparencyLog};
use clap::{Args, Parser};

use crate::device::{self, Network};
use crate::platform::MANAGED_FILE;
use crate::settings::{
    self, Agreement, DEFAULT_LISTEN, ENROLMENT_FILE, ROLE, RouteFlags, WhenUnreachable,
};
use crate::{env, install, status, step, trust_store};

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
    let mut text = bb_files::read_text(file, MAX_LEN)?;
    let EnrolmentFile::Enrolment { agreement, mut route, .. } =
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
    if let (None, Some(kept)) = (&route.invitation, invitation_for(&agreement, &settings)) {
        text = format!("{}\ninvitation = \"{kept}\"\n", text.trim_end());
        route.invitation = Some(kept);
    }
    let network = Network::new(agreement.trust(Vec::new())?, &route.middlebox())?;
    print!("{}", describe(&agreement, &route, network.welcome().as_deref()));
    settings::expiry_warnings(&agreement.trust_key)
        .for_each(|warning| println!("Warning: {warning}."));
    if settings.exists() {
        println!("This replaces {}, which is kept as {REPLACED}.", settings.display());
    }
    if Path::new(MANAGED_FILE).exists() {
        println!(
            "This machine is managed: {} replaces all of this but an invitation.",
            MANAGED_FILE
        );
    }
    ensure!(arguments.yes || asks_and_agrees()?, "nothing has changed");

    let device = route.invitation.as_ref().map(|invitation| device::open(&folder, invitation));
    let standing = match device.transpose()?.map(|device| network.enrol(device)).transpose()? {
        Some(Some(own)) => format!(" as {}, in the group {}", own.user, own.group).replace(char::is_control, " "),
        Some(None) => " here. The middlebox has not answered, so it will enrol this device at its first connection".into(),
        None => String::new(),
    };
    let authority = Authority::open(&folder)?;
    if settings.exists() {
        bb_files::replace(
            &folder.join(REPLACED),
            &bb_files::read(&settings, MAX_LEN)?,
            Access::Private,
        )?;
    }
    bb_files::replace(&settings, text.as_bytes(), Access::Private)?;
    println!("\nYou are enrolled{standing}. The settings are in {}.\n", settings.display());
    match arguments.trust_ca {
        true => trust_store::add(authority.certificate_path())?,
        false => trust_store::explain(authority.certificate_path()),
    }
    let state = match Folder::new(None).of(ROLE).is_ok_and(|usual| usual == folder) {
        true => String::new(),
        false => format!(" --state {}", step::quoted(&folder.display().to_string())),
    };
    let start = if status::query(&folder).is_some() { "Restart" } else { "Start" };
    println!(
        "\n{start} the proxy now and at each login, as the system's proxy:\n    bb-proxy install{state}"
    );
    println!("Or run it yourself:\n    bb-proxy run{state}");
    println!(
        "and give your browser or system this automatic proxy address:\n    http://{DEFAULT_LISTEN}/proxy.pac"
    );
    println!("For curl, git, pip and other tools, run this in their shell:");
    println!("    {}", env::command(&state));
    println!("To undo all this:\n    bb-proxy unenrol{state}");
    Ok(())
}

/// The invitation in the present `settings`, if `agreement` is with the same network. A file that only brings
/// the network's next key or address must not take away the device's identity.
fn invitation_for(agreement: &Agreement, settings: &Path) -> Option<Invitation> {
    let table: toml::Table = bb_files::read_text(settings, MAX_LEN).ok()?.parse().ok()?;
    let trusted = table.get("trust_key")?;
    let mut trusted = trusted.as_array().map_or(std::slice::from_ref(trusted), |keys| keys).iter();
    let is_same = trusted.any(|key| {
        key.as_str()
            .and_then(|key| key.parse().ok())
            .is_some_and(|key| agreement.trust_key.contains(&key))
    });
    table.get("invitation").filter(|_| is_same)?.as_str()?.parse().ok()
}

fn describe(agreement: &Agreement, route: &RouteFlags, welcome: Option<&Welcome>) -> String {
    let keys = Vec::from_iter(agreement.trust_key.iter().map(|key| key.fingerprint())).join(" or ");
    let middlebox = match route.middlebox() {
        Location::At(addresses) => format!("the middlebox at {}", addresses.join(" or ")),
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
        WhenUnreachable::Direct => {
            "Off the network, traffic goes to sites directly. Public rules still run, and the network\nis later told of their matches, with the sites, and for how long you were away."
        }
    };
    let identity = match route.invitation {
        Some(_) => {
            "It knows this computer as yours, wherever you are. Its log names you beside each match.\n"
        }
        None => "",
    };
    let logging = match welcome.map(|welcome| welcome.logs_connections) {
        Some(true) => "IT KEEPS A LOG OF EVERY SITE THAT YOU CONNECT TO.",
        Some(false) => "It says that it logs only matches and failures, and not every site.",
        None => {
            "It has not answered, so it may keep a log of every site. The proxy's page will say."
        }
    };
    let passed = route
        .pass_through
        .iter()
        .map(|host| format!("Traffic to {host} is passed through, and only logged.\n"))
        .chain(
            route
                .roaming
                .pac_except
                .iter()
                .map(|host| format!("Browsers reach {host} directly.\n")),
        );
    format!(
        "Your web traffic will go through {middlebox}.\n\
         It runs the rules of the deployment {:?}, signed by the key {keys}.\n\
         Whoever holds that key chooses the keywords.\n\n\
         Privacy level: {}\n\
         It learns which sites you visit, the size and timing of your traffic, and where the\n\
         keywords of its signed rules occur. {reads}\n\
         It reads plain HTTP, as anyone on the way can.\n{identity}{logging}\n\n\
         The addresses of blocked pages, and short excerpts of matches, stay on this computer\n\
         for a week. They leave it only if you export them.\n\n{away}\n{}",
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
    install::undo(&folder)?;
    if !folder.join(ENROLMENT_FILE).exists() {
        println!("There is no enrolment in {}, so nothing has been erased.", folder.display());
        return Ok(());
    }
    let lock = state.lock(ROLE)?;
    trust_store::remove(&folder.join("ca.pem"))?;
    // Files are erased by name, as the folder may hold the user's own files too.
    let own = ["ca.key", "ca.pem", "preparations", status::ADDRESS_FILE, REPLACED, ENROLMENT_FILE];
    for name in TransparencyLog::FILES
        .into_iter()
        .chain([env::FOLDER, EvidenceStore::FOLDER, device::KEY_FILE])
        .chain(own)
    {
        erase(&folder.join(name))?;
    }
    erase(lock.path())?;
    drop(lock);
    _ = std::fs::remove_dir(&folder);
    println!(
        "The enrolment, the authority, the keys, the preparations, the log and the evidence are erased."
    );
    println!(
        "If you named the proxy in a browser's or the system's settings yourself, remove it there."
    );
    println!("In each shell that has its variables, run:\n    {}", env::command(" --undo"));
    Ok(())
}

fn erase(path: &Path) -> Result<()> {
    let outcome =
        if path.is_dir() { std::fs::remove_dir_all(path) } else { std::fs::remove_file(path) };
    let outcome = outcome
        .or_else(|error| if error.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(error) });
    outcome.with_context(|| format!("cannot erase {}", path.display()))
}
