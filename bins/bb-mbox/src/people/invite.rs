use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use bb_devices::{Invitee, id_of};
use bb_files::{Access, FileError};
use bb_manifest::{Invitation, Timestamp};

use super::{Opened, roster};
use crate::settings::Settings;

/// The characters of a person's name that a file's name has.
const MAX_STEM_LEN: usize = 48;

#[derive(clap::Args)]
pub struct Invite {
    /// The person's name, as the log is to have it
    #[arg(value_name = "USER", required_unless_present = "csv", requires = "group")]
    person: Option<String>,

    /// The person's group. With --csv, that of each row that has none
    #[arg(long, value_name = "NAME")]
    group: Option<String>,

    /// Invite everyone in this file. Its first line names the columns `user` and `group`
    #[arg(long, value_name = "FILE", conflicts_with = "person")]
    csv: Option<PathBuf>,

    /// The network's enrolment file, from `bb-mbox enrolment`. Each invitation is a copy with a token
    #[arg(long, value_name = "FILE", default_value = "enrolment.toml")]
    enrolment: PathBuf,

    /// The folder to write the invitations to
    #[arg(long, value_name = "FOLDER", default_value = "invitations")]
    out: PathBuf,

    /// How long an invitation can be used for. A device that has enrolled stays so
    #[arg(long, value_name = "TIME", default_value = "14days", value_parser = humantime::parse_duration)]
    valid_for: Duration,

    #[command(flatten)]
    settings: Settings,
}

impl Invite {
    /// Invites all or none, and returns a CSV row for each.
    pub fn run(&self) -> Result<String> {
        let people = match (&self.csv, &self.person, self.group.as_deref()) {
            (Some(path), _, group) => roster::read(path, group)?,
            (None, person, group) => {
                let invitee =
                    Invitee::new(person.as_deref().unwrap_or_default(), group.unwrap_or_default());
                vec![invitee.map_err(|cause| anyhow!(cause))?]
            }
        };
        let (shared, opened) = (self.read_enrolment()?, Opened::new(&self.settings)?);
        let people =
            Vec::from_iter(people.into_iter().map(|person| (person, Invitation::generate())));
        let paths =
            Vec::from_iter(people.iter().map(|(person, token)| self.path_for(person, token)));
        let expires = Timestamp::now() + self.valid_for;

        bb_files::create_private_dir(&self.out)?;
        let written = people
            .iter()
            .zip(&paths)
            .try_for_each(|((_, token), path)| write(path, &shared, token, expires));
        if let Err(error) = written.and_then(|()| opened.registry.invite(&people, expires)) {
            paths.iter().for_each(|path| _ = std::fs::remove_file(path));
            return Err(error).context("no one is invited");
        }
        if let Err(error) = opened.share() {
            eprintln!("warning: {error}");
        }
        eprintln!("Give each person their file, privately. It enrols one device, until {expires}.");

        let mut table = csv::Writer::from_writer(Vec::new());
        table.write_record(["user", "group", "device", "file"])?;
        for ((person, token), path) in people.iter().zip(paths) {
            table.write_record([
                person.user(),
                person.group(),
                &id_of(token).to_string(),
                &path.to_string_lossy(),
            ])?;
        }
        Ok(String::from_utf8(table.into_inner()?)?)
    }

    fn read_enrolment(&self) -> Result<String> {
        let name = self.enrolment.display();
        let file = bb_config::File::read(&self.enrolment).map_err(|error| {
            anyhow!("{error}; make it with `bb-mbox enrolment`, or name it with --enrolment")
        })?;
        ensure!(
            file.has("trust_key")?,
            "{name} is not an enrolment file; make one with `bb-mbox enrolment`"
        );
        ensure!(
            !file.has("invitation")?,
            "{name} is someone's invitation; give the file from `bb-mbox enrolment`"
        );
        Ok(file.into_text())
    }

    fn path_for(&self, person: &Invitee, token: &Invitation) -> PathBuf {
        let plain = |letter: char| if letter.is_alphanumeric() { letter } else { '_' };
        let stem = String::from_iter(person.user().chars().take(MAX_STEM_LEN).map(plain));
        self.out.join(format!("{stem}-{}.toml", id_of(token)))
    }
}

fn write(
    path: &Path,
    shared: &str,
    token: &Invitation,
    expires: Timestamp,
) -> Result<(), FileError> {
    let text = format!(
        "{}\n# This enrols one device, until {expires}. Keep it private until then.\ninvitation = \"{token}\"\n",
        shared.trim_end()
    );
    let written = bb_files::append(path, Access::Private)?.write_all(text.as_bytes());
    written.map_err(|cause| FileError::new("write", path, cause))
}
