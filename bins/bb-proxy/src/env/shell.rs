//! Each shell's syntax for setting and removing a variable.

use clap::ValueEnum;

use super::Change;

/// PowerShell ends a single-quoted string at any of these.
const POWERSHELL_QUOTES: [char; 5] = ['\'', '\u{2018}', '\u{2019}', '\u{201a}', '\u{201b}'];

#[derive(Clone, Copy, ValueEnum)]
pub enum Shell {
    /// sh, bash or zsh: eval "$(bb-proxy env)"
    #[value(alias = "bash", alias = "zsh")]
    Sh,
    /// bb-proxy env --shell fish | source
    Fish,
    /// bb-proxy env --shell powershell | Out-String | Invoke-Expression
    #[value(alias = "pwsh")]
    Powershell,
}

impl Shell {
    /// Returns the line that makes one change. The shell expands nothing in the value.
    pub fn command(self, (name, value): &Change) -> String {
        match (self, value.as_deref().map(|value| self.escape(value))) {
            (Self::Sh, Some(value)) => format!("export {name}='{value}';\n"),
            (Self::Sh, None) => format!("unset {name};\n"),
            (Self::Fish, Some(value)) => format!("set -gx {name} '{value}';\n"),
            (Self::Fish, None) => format!("set -e -g {name};\n"),
            (Self::Powershell, Some(value)) => format!("$env:{name} = '{value}';\n"),
            (Self::Powershell, None) => {
                format!("Remove-Item Env:{name} -ErrorAction SilentlyContinue;\n")
            }
        }
    }

    /// Escapes text that goes between single quotes.
    fn escape(self, text: &str) -> String {
        match self {
            Self::Sh => text.replace('\'', r"'\''"),
            Self::Fish => text.replace('\\', r"\\").replace('\'', r"\'"),
            Self::Powershell => POWERSHELL_QUOTES
                .iter()
                .fold(text.into(), |text, &quote| text.replace(quote, &format!("{quote}{quote}"))),
        }
    }
}
