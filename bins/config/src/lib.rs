//! Gives a command's flags from a TOML file, so that each setting is declared and checked once.
//!
//! The key `max_connections` is the flag `--max-connections`, and a list repeats its flag. A flag on
//! the command line replaces its key. A relative path starts at the file's folder.

mod file;
mod manual;

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow, bail};
use clap::error::ContextKind;
use clap::parser::ValueSource;
use clap::{Arg, ArgMatches, Parser};

pub use file::File;
pub use manual::Manual;

/// The flag that names the file.
const FLAG: &str = "config";

/// A program's command line. Each parse reads the settings file afresh, which allows reloads.
pub struct CommandLine {
    words: Vec<OsString>,
    pick: fn(&str, &ArgMatches) -> Option<PathBuf>,
    managed: Option<Managed>,
}

/// An administrator's settings for one subcommand. If the file exists, it replaces all but a few of the user's.
pub struct Managed {
    /// The subcommand.
    pub command: &'static str,
    /// The file.
    pub path: PathBuf,
    /// The keys that the user may still set, unless the file does.
    pub personal: &'static [&'static str],
}

impl CommandLine {
    /// Creates a command line from `words`, the first of which is the program. `--config` names the
    /// file.
    pub fn new(words: impl IntoIterator<Item = impl Into<OsString>>) -> Self {
        Self {
            words: words.into_iter().map(Into::into).collect(),
            pick: |_, matches| named(matches).next(),
            managed: None,
        }
    }

    /// Uses `pick` to find the settings file from the subcommand's name and flags.
    pub fn finding_file(self, pick: fn(&str, &ArgMatches) -> Option<PathBuf>) -> Self {
        Self { pick, ..self }
    }

    /// Puts an administrator's file above the flags and the user's file.
    pub fn managed(self, managed: Managed) -> Self {
        Self { managed: Some(managed), ..self }
    }

    /// Parses the flags and the file. An error in the flags themselves is a [`clap::Error`].
    pub fn parse<T: Parser>(&self) -> Result<T> {
        let mut command = T::command();
        command.build();
        let lenient = T::command().ignore_errors(true).try_get_matches_from(&self.words)?;
        let found = lenient.subcommand().and_then(|(name, given)| {
            let subcommand = command.find_subcommand(name)?;
            subcommand.get_arguments().find(|flag| flag.get_id() == FLAG)?;
            Some((subcommand, given))
        });
        let Some((subcommand, given)) = found else {
            return Ok(T::try_parse_from(&self.words)?);
        };

        let is_given = |flag: &Arg| {
            flag.get_id() != FLAG
                && given.ids().any(|id| id == flag.get_id())
                && given.value_source(flag.get_id().as_str()) == Some(ValueSource::CommandLine)
        };
        let read = |path: &Path| File::read(path)?.settings(subcommand);
        let own = (self.pick)(subcommand.get_name(), given);
        let mut settings = own.as_deref().map(read).transpose()?.unwrap_or_default();
        settings.retain(|setting| !is_given(setting.flag));
        // A file that cannot be looked for may be there.
        if let Some(Managed { command, path, personal }) = &self.managed
            && *command == subcommand.get_name()
            && path.try_exists().unwrap_or(true)
        {
            let managed = read(path)?;
            let is_personal = |flag: &Arg| {
                personal.contains(&&*file::key_of(flag))
                    && managed.iter().all(|own| own.flag != flag)
            };
            if let Some(flag) =
                subcommand.get_arguments().find(|flag| is_given(flag) && !is_personal(flag))
            {
                bail!(
                    "--{} cannot be given, as {} manages this machine",
                    flag.get_long().unwrap_or_default(),
                    path.display()
                );
            }
            settings.retain(|setting| is_personal(setting.flag));
            settings.extend(managed);
        }
        let added = settings.iter().flat_map(|setting| &setting.words);
        T::try_parse_from(self.words.iter().chain(added)).map_err(|error| {
            let culprit = error.get(ContextKind::InvalidArg).map(ToString::to_string);
            match settings.iter().find(|setting| Some(setting.flag.to_string()) == culprit) {
                Some(setting) => anyhow!("{}: {}", setting.place, setting.explain(&error)),
                None => error.into(),
            }
        })
    }
}

/// The files that `--config` names.
pub fn named(matches: &ArgMatches) -> impl Iterator<Item = PathBuf> {
    matches.get_raw(FLAG).into_iter().flatten().map(PathBuf::from)
}

/// Whether a file's name says that it is TOML.
pub fn is_toml(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("toml"))
}

/// Forgives an output whose reader has gone, as under `| head`.
pub fn ignore_broken_pipe(outcome: Result<()>) -> Result<()> {
    outcome.or_else(|error| match error.downcast_ref::<std::io::Error>() {
        Some(cause) if cause.kind() == std::io::ErrorKind::BrokenPipe => Ok(()),
        _ => Err(error),
    })
}

/// Prints any error with its causes. A clap error, such as `--help`, exits as clap does.
pub fn exit_code(outcome: Result<()>) -> std::process::ExitCode {
    let Err(error) = outcome else { return std::process::ExitCode::SUCCESS };
    if let Some(error) = error.downcast_ref::<clap::Error>() {
        error.exit();
    }
    eprintln!("error: {error:#}");
    std::process::ExitCode::FAILURE
}
