use std::path::PathBuf;

use anyhow::{Result, ensure};
use bb_compiler::Model;
use bb_manifest::limits::MAX_STRIDE;
use bb_manifest::{Depth, Privacy, Profile, Shape};
use bb_ruleset::Choices;

/// How rules are to run.
#[derive(clap::Args)]
pub struct ProfileFlags {
    /// What a blind middlebox may learn: `exact-match`, only where keywords occur; or
    /// `probable-cause`, also text that has a rule's keywords, so that regexes and scripts run
    /// [default: exact-match, but probable-cause for `scan --via screened`]
    #[arg(long, value_name = "LEVEL")]
    privacy: Option<Privacy>,

    /// Under `screened`: how many tags a body gets [default: full]
    #[arg(long, value_enum)]
    preset: Option<Preset>,

    /// Under `screened`: the widest stride at which tags are cut. A stride saves tags, and lets an
    /// endpoint that knows a part of a keyword learn the rest; 1 prevents that [default: 32]
    #[arg(long, value_name = "BYTES", value_parser = clap::value_parser!(u8).range(1..=i64::from(MAX_STRIDE)))]
    max_stride: Option<u8>,

    /// Under `screened`: samples of this network's harmless traffic, so that text that is common there
    /// is not mistaken for rare. Documents, captures of HTTP with no TLS, or folders of them
    #[arg(long, value_name = "PATH", num_args = 1..)]
    harmless: Vec<PathBuf>,

    /// Under `classic`: where endpoints cut tokens [default: window]
    #[arg(long, value_enum)]
    tokens: Option<Tokens>,

    /// How clients prepare the middlebox's keys [default: table, but garbled under `classic`]
    #[arg(long, value_enum)]
    suite: Option<Suite>,

    /// Leave out weakened rules, except those weakened only on HTTP/2 and HTTP/3 or through bb-proxy
    #[arg(long)]
    exact_only: bool,

    /// How much of each upload is inspected, once decoded: a size such as 512KiB, or `all`
    #[arg(long, value_name = "SIZE", default_value = "all", value_parser = size)]
    upload_depth: u64,

    /// How much of each response is inspected
    #[arg(long, value_name = "SIZE", default_value = "1MiB", value_parser = size)]
    response_depth: u64,

    /// How much of an image, audio or video response is inspected
    #[arg(long, value_name = "SIZE", default_value = "64KiB", value_parser = size)]
    media_depth: u64,

    /// How much of a response that starts as text is searched for the keywords of lists, if that is more
    #[arg(long, value_name = "SIZE", default_value = "all", value_parser = size)]
    keyword_depth: u64,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Preset {
    /// 3 bytes of tags for each byte of a body
    Full,
    /// 1 byte of tags for each byte of a body. A rule on a body then needs a content of 8 bytes
    Lean,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Suite {
    /// From a table: under 1 kB for each entry. Not with probable cause under `classic`
    Table,
    /// By garbled circuits, as in the paper: 166 kB for each entry
    Garbled,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Tokens {
    /// At every offset, which finds a keyword anywhere
    Window,
    /// At the edges of words, which sends fewer tags, shows word lengths, and weakens many rules
    Delimiter,
}

impl ProfileFlags {
    /// The choices and harmless-traffic model for `profile`. `usual` is the default privacy level.
    pub fn choices(&self, profile: Profile, usual: Privacy) -> Result<(Choices, Model)> {
        let is_classic = profile == Profile::Classic;
        ensure!(
            is_classic || self.tokens.is_none(),
            "--tokens is for the classic profile; leave it out, or choose that"
        );
        ensure!(
            !is_classic
                || (self.preset.is_none() && self.max_stride.is_none() && self.harmless.is_empty()),
            "--preset, --max-stride and --harmless are for the screened profile; leave them out, or choose that"
        );
        let mut choices = if is_classic { Choices::classic() } else { Choices::default() };
        (choices.privacy, choices.exact_only) = (self.privacy.unwrap_or(usual), self.exact_only);
        choices.depth = Depth {
            upload: self.upload_depth,
            response: self.response_depth,
            media: self.media_depth,
            keywords: self.keyword_depth,
        };
        choices.is_lean = self.preset == Some(Preset::Lean);
        choices.max_stride = self.max_stride.unwrap_or(choices.max_stride);
        choices.uses_table = self.suite.map_or(choices.uses_table, |suite| suite == Suite::Table);
        if self.tokens == Some(Tokens::Delimiter) {
            choices.shape = Shape::Delimited;
        }
        Ok((choices, Model::with_samples(&self.harmless)?))
    }
}

fn size(text: &str) -> Result<u64, &'static str> {
    let (digits, unit) =
        text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
    // As in suricata.yaml, a kB is 1,024 bytes.
    let shift = match unit.trim().to_ascii_lowercase().as_str() {
        "all" if digits.is_empty() => return Ok(Depth::ALL),
        "" | "b" => Some(0),
        "k" | "kb" | "kib" => Some(10),
        "m" | "mb" | "mib" => Some(20),
        "g" | "gb" | "gib" => Some(30),
        _ => None,
    };
    match shift.and_then(|shift| digits.parse::<u64>().ok()?.checked_mul(1 << shift)) {
        Some(0) => Err("0 would inspect nothing; for no limit, write `all`"),
        size => size.ok_or("write a whole number of bytes, KiB, MiB or GiB, or `all`"),
    }
}
