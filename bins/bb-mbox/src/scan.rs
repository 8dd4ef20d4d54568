use std::fs::File;
use std::io::{self, BufReader, Read};
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use bb_gateway::{EventLog, Logs};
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
    let mut logs = Logs::new(EventLog::new(io::stdout()));
    logs.fast = arguments.fast_log.as_deref().map(EventLog::open).transpose()?;
    let set = arguments.rules.load()?;
    let via = match arguments.via {
        Via::Plain => bb_scan::Via::Plain,
        Via::Classic => bb_scan::Via::Classic,
    };
    let all = set.rules().count() + set.unsupported().count();
    let scanner = Scanner::new(set, via, &arguments.profile.choices())?;
    let (running, weakened) =
        (scanner.rules().count(), scanner.rules().filter(|rule| !rule.weakened.is_empty()).count());
    eprintln!(
        "rules: {} exact, {weakened} weakened, {} unsupported; `bb-rules report` lists them",
        running - weakened,
        all - running
    );
    ensure!(running > 0, "the input has no rule that can run");

    match scanner.scan(capture, logs) {
        Ok(counts) => eprintln!(
            "packets: {}, of which {} could not be read",
            counts.packets, counts.unreadable
        ),
        Err(ScanError::Output(error)) if error.kind() == io::ErrorKind::BrokenPipe => {}
        Err(error) => return Err(error).with_context(|| format!("cannot finish scanning {path}")),
    }
    Ok(())
}
