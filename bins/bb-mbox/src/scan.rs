use std::fs::File;
use std::io::{self, BufReader, Read, Write};
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use bb_gateway::{EventLog, Logs};
use bb_manifest::{Privacy, Profile};
use bb_rule_cli::{ProfileFlags, RuleFlags};
use bb_scan::{ScanError, Scanner};

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    rules: RuleFlags,

    /// The capture: pcap or pcapng, gzipped or not. `-` is standard input
    #[arg(long, value_name = "FILE")]
    pcap: PathBuf,

    /// How to inspect it
    #[arg(long, value_enum, default_value = "plain")]
    via: Via,

    #[command(flatten)]
    profile: ProfileFlags,

    /// Also append each alert to this file, as a line of Suricata's fast.log
    #[arg(long, value_name = "FILE")]
    fast_log: Option<PathBuf>,

    /// Write what a blind scan cost, and what its middlebox learnt, to this file as JSON
    #[arg(long, value_name = "FILE")]
    stats: Option<PathBuf>,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Via {
    /// In plaintext, with every rule that is supported
    Plain,
    /// Through a real client, middlebox and server in memory, as `bb-mbox run` would see it
    Screened,
    /// The same, under the classic profile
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
    let mut logs = Logs::new(EventLog::new(io::stdout()));
    logs.fast = arguments.fast_log.as_deref().map(EventLog::open).transpose()?;
    ensure!(
        arguments.stats.is_none() || arguments.via != Via::Plain,
        "--stats measures a blind scan; add `--via screened`"
    );
    let set = arguments.rules.load()?;
    let (via, profile, privacy) = match arguments.via {
        Via::Plain => (bb_scan::Via::Plain, Profile::Screened, Privacy::ExactMatch),
        Via::Screened => (bb_scan::Via::Blind, Profile::Screened, Privacy::ProbableCause),
        Via::Classic => (bb_scan::Via::Blind, Profile::Classic, Privacy::ExactMatch),
    };
    let (choices, harmless) = arguments.profile.choices(profile, privacy)?;
    let all = set.rules().count() + set.unsupported().count();
    let mut scanner = Scanner::new(set, via, &choices, harmless)?;
    // Opened now, so that a wrong path doesn't cost a whole scan.
    let create = |path: &PathBuf| {
        File::options()
            .write(true)
            .create(true)
            .truncate(false)
            .open(path)
            .with_context(|| format!("cannot write {}", path.display()))
    };
    let stats_file = arguments.stats.as_ref().map(create).transpose()?;
    if stats_file.is_some() {
        scanner = scanner.measuring()?;
    }
    let (running, weakened) =
        (scanner.rules().count(), scanner.rules().filter(|rule| !rule.weakened.is_empty()).count());
    eprintln!(
        "rules: {} exact, {weakened} weakened, {} unsupported; `bb-rules report` lists them",
        running - weakened,
        all - running
    );
    ensure!(running > 0, "the input has no rule that can run");

    match scanner.scan(capture, logs) {
        Ok((counts, stats)) => {
            eprintln!(
                "packets: {}, of which {} could not be read",
                counts.packets, counts.unreadable
            );
            if let Some(mut file) = stats_file {
                let json = format!("{:#}\n", serde_json::to_value(stats)?);
                // A pipe has no length to cut.
                _ = file.set_len(0);
                file.write_all(json.as_bytes()).context("cannot write the statistics")?;
            }
        }
        Err(ScanError::Output(error)) if error.kind() == io::ErrorKind::BrokenPipe => {}
        Err(error) => return Err(error).with_context(|| format!("cannot finish scanning {path}")),
    }
    Ok(())
}
