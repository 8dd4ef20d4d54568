//! Man pages and shell completions, from a program's own flags.

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::CommandFactory;
use clap_complete::{Shell, generate};

/// The arguments of the `manual` command.
#[derive(clap::Args)]
pub struct Manual {
    /// The folder to write under, such as /usr/local/share or ~/.local/share
    #[arg(value_name = "FOLDER")]
    share: PathBuf,
}

impl Manual {
    /// Writes the man pages and completions of the program `T` where man, bash, fish and zsh look.
    pub fn write<T: CommandFactory>(&self) -> Result<()> {
        let (command, name) = (T::command(), T::command().get_name().to_owned());
        let folder = |path: &str| {
            let path = self.share.join(path);
            fs::create_dir_all(&path).map(|()| path)
        };
        let write = || {
            clap_mangen::generate_to(command.clone(), folder("man/man1")?)?;
            for (shell, path, file) in [
                (Shell::Bash, "bash-completion/completions", name.clone()),
                (Shell::Fish, "fish/vendor_completions.d", format!("{name}.fish")),
                (Shell::Zsh, "zsh/vendor-completions", format!("_{name}")),
            ] {
                let mut script = Vec::new();
                generate(shell, &mut command.clone(), &name, &mut script);
                fs::write(folder(path)?.join(file), script)?;
            }
            std::io::Result::Ok(())
        };
        write().with_context(|| format!("cannot write under {}", self.share.display()))
    }
}
