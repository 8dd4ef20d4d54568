use std::fs::File;
use std::io::{self, BufReader, BufWriter, Read, Write};
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use bb_ruleset::{RuleSet, Variables};
use bb_scan::{Logs, ScanError, Scanner};

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("input").args(["rules", "keywords"]).multiple(true).required(true))]
pub struct Arguments {
    /// Snort or Suricata rules: files, or folders of .rules files
    #[arg(long, value_name = "PATH", num_args = 1..)]
    rules: Vec<PathBuf>,

    /// Lists of keywords, one a line
    #[arg(long, value_name = "FILE", num_args = 1..)]
    keywords: Vec<PathBuf>,

    /// The capture: pcap or pcapng, gzipped or not. `-` is standard input
    #[arg(long, value_name = "FILE")]
    pcap: PathBuf,

    /// How to inspect it
    #[arg(long, value_enum, default_value = "plain")]
    via: Via,

    /// Set a rule variable, as in HOME_NET=10.0.0.0/8. May be repeated
    #[arg(long, value_name = "NAME=VALUE", value_parser = Variables::assignment)]
    var: Vec<(String, String)>,

    /// Fail on a bad line, instead of warning
    #[arg(long)]
    strict: bool,

    /// Also append each alert to this file, as a line of Suricata's fast.log
    #[arg(long, value_name = "FILE")]
    fast_log: Option<PathBuf>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Via {
    /// In plaintext, with every rule that is supported
    Plain,
    /// Through a real client, middlebox and server in memory, as `bb-mbox run` would see it
    Classic,
}

pub fn run(arguments: &Arguments) -> Result<()> {
    let path = arguments.pcap.display();
    let capture: Box<dyn Read> = match arguments.pcap.as_os_str() == "-" {
        true => Box::new(io::stdin().lock()),
        false => Box::new(BufReader::new(
            File::open(&arguments.pcap).with_context(|| format!("cannot read {path}"))?,
        )),
    };
    let set = RuleSet::load(&arguments.rules, &arguments.keywords, &arguments.var)?;
    for line in set.bad_lines() {
        eprintln!("warning: {}", line.to_string().replace(char::is_control, " "));
    }
    ensure!(
        !arguments.strict || set.bad_lines().is_empty(),
        "fix the lines above, or leave out --strict to skip them"
    );
    let via = match arguments.via {
        Via::Plain => bb_scan::Via::Plain,
        Via::Classic => bb_scan::Via::Classic,
    };
    let scanner = Scanner::new(&set, via)?;
    let (running, all) = (scanner.rules().len(), set.rules().count() + set.unsupported().count());
    let weakened = scanner.rules().iter().filter(|rule| !rule.weakened.is_empty()).count();
    eprintln!(
        "rules: {} exact, {weakened} weakened, {} unsupported",
        running - weakened,
        all - running
    );
    ensure!(running > 0, "the input has no rule that can run");

    let mut eve = BufWriter::new(io::stdout().lock());
    let mut fast: Box<dyn Write> = match &arguments.fast_log {
        Some(log) => {
            let file = File::options().create(true).append(true).open(log);
            Box::new(file.with_context(|| format!("cannot open {}", log.display()))?)
        }
        None => Box::new(io::sink()),
    };
    let outcome = scanner.scan(capture, Logs { eve: &mut eve, fast: &mut fast });
    match eve.flush().map_err(ScanError::Output).and(outcome) {
        Ok(counts) => eprintln!(
            "packets: {}, of which {} could not be read",
            counts.packets, counts.unreadable
        ),
        Err(ScanError::Output(error)) if error.kind() == io::ErrorKind::BrokenPipe => {}
        Err(error) => return Err(error).with_context(|| format!("cannot finish scanning {path}")),
    }
    Ok(())
}
