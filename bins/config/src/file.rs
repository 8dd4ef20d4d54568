use std::any::TypeId;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use clap::error::ContextKind;
use clap::{Arg, ArgAction, Command};
use toml::de::{DeTable, DeValue};

const MAX_LEN: u64 = 1 << 20;

/// A TOML file of settings.
pub struct File {
    path: PathBuf,
    text: String,
}

/// A key of the file, translated into command-line words.
pub(crate) struct Setting<'a> {
    pub flag: &'a Arg,
    pub words: Vec<OsString>,
    /// The file and the line.
    pub place: String,
}

impl File {
    /// Reads the file at `path`, in any usual encoding.
    pub fn read(path: &Path) -> Result<Self> {
        Ok(Self { path: path.into(), text: bb_files::read_text(path, MAX_LEN)? })
    }

    /// The text as it was read.
    pub fn into_text(self) -> String {
        self.text
    }

    /// Whether the file sets `key`.
    pub fn has(&self, key: &str) -> Result<bool> {
        Ok(self.table()?.keys().any(|own| own.get_ref() == key))
    }

    pub(crate) fn settings<'a>(&self, command: &'a Command) -> Result<Vec<Setting<'a>>> {
        // A file cannot name another, unless that flag takes files of other kinds too.
        let is_key = |flag: &&Arg| match flag.get_action() {
            ArgAction::Help | ArgAction::Version => false,
            ArgAction::Append => flag.get_long().is_some(),
            _ => flag.get_long().is_some_and(|name| name != crate::FLAG),
        };
        let flags = Vec::from_iter(command.get_arguments().filter(is_key));
        let setting = |(key, value): (&toml::Spanned<_>, &toml::Spanned<DeValue<'_>>)| {
            let (place, name): (_, &std::borrow::Cow<'_, str>) =
                (self.place(key.span().start), key.get_ref());
            let flag = find(&flags, name, value.get_ref()).context(place.clone())?;
            let words = self.words(flag, value.get_ref());
            Ok(Setting { flag, words: words.with_context(|| format!("{place}: `{name}`"))?, place })
        };
        self.table()?.iter().map(setting).collect()
    }

    fn table(&self) -> Result<DeTable<'_>> {
        DeTable::parse(&self.text).map(toml::Spanned::into_inner).map_err(|error| {
            let place = self.place(error.span().map_or(0, |span| span.start));
            anyhow!("{place}: {}; write `key = \"value\"`, as in TOML", error.message())
        })
    }

    fn place(&self, at: usize) -> String {
        let line = 1 + self.text.bytes().take(at).filter(|&byte| byte == b'\n').count();
        format!("{}:{line}", self.path.display())
    }

    fn words(&self, flag: &Arg, value: &DeValue<'_>) -> Result<Vec<OsString>> {
        let name = format!("--{}", flag.get_long().unwrap_or_default());
        match (flag.get_action(), value) {
            (ArgAction::SetTrue, DeValue::Boolean(is_on)) => {
                Ok(Vec::from_iter(is_on.then(|| name.into())))
            }
            (ArgAction::SetTrue, _) => bail!("write true or false, with no quotes"),
            (ArgAction::Append, DeValue::Array(items)) => {
                // An allow list that is meant to be empty must not become its default.
                ensure!(
                    !items.is_empty() || flag.get_default_values().is_empty(),
                    "the list is empty; name something, or leave the key out for its default"
                );
                items.iter().map(|item| self.word(flag, &name, item.get_ref())).collect()
            }
            (_, DeValue::Array(_)) => bail!("it takes one value, and not a list"),
            _ => Ok(vec![self.word(flag, &name, value)?]),
        }
    }

    fn word(&self, flag: &Arg, name: &str, value: &DeValue<'_>) -> Result<OsString> {
        let text = match value {
            DeValue::String(text) => text.to_string(),
            DeValue::Integer(number) => {
                i128::from_str_radix(number.as_str(), number.radix())?.to_string()
            }
            _ => bail!("write text in quotes, or a whole number"),
        };
        let mut word = OsString::from(format!("{name}="));
        match flag.get_value_parser().type_id() == TypeId::of::<PathBuf>() && !text.is_empty() {
            true => word.push(self.path.with_file_name("").join(text)),
            false => word.push(text),
        }
        Ok(word)
    }
}

impl Setting<'_> {
    /// Rewords clap's error about this setting in terms of the file's key.
    pub fn explain(&self, error: &clap::Error) -> String {
        let context = |kind| error.get(kind).map(ToString::to_string);
        let cause = std::error::Error::source(error).map(ToString::to_string);
        let choices = context(ContextKind::ValidValue).filter(|choices| !choices.is_empty());
        let cause = cause.or(choices.map(|choices| format!("write one of {choices}")));
        let key = key_of(self.flag);
        match (context(ContextKind::InvalidValue), cause, context(ContextKind::PriorArg)) {
            (Some(value), ..) if bb_files::holds_secret(&value) => {
                format!("`{key}` cannot be a secret key")
            }
            (Some(value), Some(cause), _) => format!("`{key}` cannot be {value:?}: {cause}"),
            (.., Some(other)) => format!("`{key}` cannot be used with {other}"),
            _ => format!("`{key}`: {}", error.kind()),
        }
    }
}

fn find<'a>(flags: &[&'a Arg], key: &str, value: &DeValue<'_>) -> Result<&'a Arg> {
    if value.is_table() {
        bail!("this file has no sections; remove [{}]", key.escape_debug());
    }
    if let Some(flag) = flags.iter().find(|flag| key_of(flag) == key) {
        return Ok(flag);
    }
    let known = Vec::from_iter(flags.iter().map(|flag| key_of(flag)));
    let advice = bb_files::words::likeliest(key, known.iter().map(String::as_str));
    let advice = advice.as_deref().unwrap_or("the keys are the flags that --help lists");
    bail!("there is no key `{}`; {advice}", key.escape_debug())
}

pub(crate) fn key_of(flag: &Arg) -> String {
    flag.get_long().unwrap_or_default().replace('-', "_")
}
