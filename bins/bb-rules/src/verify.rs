use std::io::Write;
use std::path::PathBuf;

use anyhow::Result;
use bb_compiler::Disclosure;
use bb_manifest::PublicKey;
use bb_rule_cli::RuleFlags;

use crate::inspect;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    rules: RuleFlags,

    /// The manifest and its opening, from `bb-rules disclose`
    #[arg(long, value_name = "FILE", default_value = "rules.opening")]
    opening: PathBuf,

    /// The rule generator's public key, as endpoints have it
    #[arg(long, value_name = "FILE", default_value = "signing.pub")]
    trust: PathBuf,
}

pub fn run(arguments: &Arguments, out: &mut impl Write) -> Result<()> {
    let disclosure = Disclosure::load(&arguments.opening)?;
    let signer = PublicKey::load(&arguments.trust)?;
    let set = arguments.rules.load()?;
    let (manifest, rules) = disclosure.verify(&set, &signer)?;
    inspect::identity(&manifest, disclosure.signed_manifest(), out)?;
    inspect::profile(&manifest, out)?;
    let total = set.rules().count() + set.unsupported().count();
    let public = rules.iter().filter(|rule| rule.is_public).count();
    let secret = rules.len() - public;
    let in_part =
        if public > 0 { format!("to a public part with {public} others, ") } else { String::new() };
    Ok(writeln!(
        out,
        "\nThe manifest commits to the keywords of {secret} of these {total} rules, {in_part}and to nothing else.\n\
         Compare its hash with the one on bb-proxy's transparency page."
    )?)
}
