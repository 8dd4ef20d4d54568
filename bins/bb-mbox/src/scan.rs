use std::fs::{self, File};
use std::io::{self, BufReader, Read, Write};
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use bb_gateway::EventLog;
use bb_inspector::Logs;
use bb_key_sharing::{Entry, Secrets};
use bb_manifest::{Privacy, Profile, Timestamp};
use bb_rule_cli::{ProfileFlags, RuleFlags};
use bb_scan::{ScanError, Scanner};

const MAX_KEY_LOG_LEN: u64 = 256 << 20;

const DEFAULT_MEBIBYTES: NonZeroUsize =
    NonZeroUsize::new(bb_scan::limits::FLOW_MEMORY >> 20).unwrap();

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    rules: RuleFlags,

    /// The capture: pcap or pcapng, gzipped or not. `-` is standard input
    #[arg(long, value_name = "FILE")]
    pcap: PathBuf,

    /// Decrypt with this key log: an SSLKEYLOGFILE, Wireshark's SSH key log, or its esp_sa. May be repeated
    #[arg(long, value_name = "FILE")]
    keylog: Vec<PathBuf>,

    /// Append all that is decrypted to this file, as lines of JSON
    #[arg(long, value_name = "FILE", requires = "keylog")]
    plaintext: Option<PathBuf>,

    /// How to inspect the capture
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

    /// The memory that the open flows may hold. Past it the quietest is closed, and that is logged
    #[arg(long, value_name = "MiB", default_value_t = DEFAULT_MEBIBYTES)]
    flow_memory: NonZeroUsize,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Via {
    /// In plaintext, with every rule that is supported
    Plain,
    /// Through a real client, middlebox and server in memory, as `bb-mbox run` would see it
    Screened,
    /// Like `screened`, but under the classic profile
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
    logs.describes_http = true;
    logs.fast = arguments.fast_log.as_deref().map(EventLog::open_for_group).transpose()?;
    let is_measurable = arguments.stats.is_none() || arguments.via != Via::Plain;
    ensure!(is_measurable, "--stats measures a blind scan; add `--via screened`");
    let secrets = read_secrets(&arguments.keylog)?;
    let set = arguments.rules.load()?;
    let (via, profile, privacy) = match arguments.via {
        Via::Plain => (bb_scan::Via::Plain, Profile::Classic, Privacy::ExactMatch),
        Via::Screened => (bb_scan::Via::Blind, Profile::Screened, Privacy::ProbableCause),
        Via::Classic => (bb_scan::Via::Blind, Profile::Classic, Privacy::ExactMatch),
    };
    let (choices, harmless) = arguments.profile.choices(profile, privacy)?;
    let all = set.rules().count() + set.unsupported().count();
    let flow_memory = arguments.flow_memory.get().saturating_mul(1 << 20);
    let mut scanner = Scanner::new(set, via, &choices, harmless)?.with_flow_memory(flow_memory);
    // Opened now, so that a wrong path doesn't cost a whole scan.
    let stats_file = arguments.stats.as_deref().map(open_stats).transpose()?;
    if stats_file.is_some() {
        scanner = scanner.measuring();
    }
    if !arguments.keylog.is_empty() {
        scanner = scanner
            .decrypting(secrets, arguments.plaintext.as_deref().map(EventLog::open).transpose()?);
    }
    let running = scanner.rules().count();
    let weakened = scanner.rules().filter(|rule| !rule.weakened.is_empty()).count();
    let same = match arguments.via {
        Via::Plain => "--profile plain".into(),
        _ => format!("--profile {profile} --privacy {}", choices.privacy),
    };
    eprintln!(
        "rules: {} exact, {weakened} weakened, {} unsupported; `bb-rules report {same}` lists them",
        running - weakened,
        all - running
    );
    ensure!(running > 0, "the input has no rule that can run");

    match scanner.scan(capture, logs) {
        Ok((counts, stats)) => {
            let (packets, unreadable) = (counts.packets, counts.unreadable);
            eprintln!("packets: {packets}, of which {unreadable} could not be read");
            let skipped = counts.skipped.iter().map(|(reason, count)| format!("{reason}: {count}"));
            if !counts.skipped.is_empty() {
                eprintln!("not inspected: {}", Vec::from_iter(skipped).join(", "));
            }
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

/// Reads key logs. Real ones have half-written lines, so a bad line is only reported.
fn read_secrets(paths: &[PathBuf]) -> Result<Secrets> {
    let mut secrets = Secrets::default();
    for path in paths {
        let text = bb_files::read_text(path, MAX_KEY_LOG_LEN)?;
        let mut count = 0;
        let mut faults = Vec::new();
        for (number, line) in (1..).zip(text.lines()) {
            match Entry::read(line) {
                Ok(entry) => {
                    count += entry.map(|entry| secrets.add(entry, Timestamp(0))).iter().count()
                }
                Err(cause) => faults.push((number, cause)),
            }
        }
        let first =
            faults.first().map(|(number, cause)| format!("{}:{number}: {cause}", path.display()));
        ensure!(count > 0, first.unwrap_or_else(|| format!("{} has no keys", path.display())));
        if let Some(first) = first {
            eprintln!("warning: {first}; lines passed over: {}", faults.len());
        }
    }
    Ok(secrets)
}

/// Opens the statistics file, unless that would overwrite anything but an earlier scan's statistics.
fn open_stats(path: &Path) -> Result<File> {
    let name = path.display();
    ensure!(path != "-", "standard output has the events; give --stats a file");
    let is_stats = |text: Vec<u8>| {
        serde_json::from_slice(&text)
            .is_ok_and(|old: serde_json::Value| old.get("flows_opened").is_some())
    };
    let len = fs::metadata(path).ok().filter(fs::Metadata::is_file).map_or(0, |old| old.len());
    let may_overwrite = len == 0 || (len < 1 << 20 && fs::read(path).is_ok_and(is_stats));
    ensure!(may_overwrite, "{name} exists and holds no statistics; choose another name");
    let file = File::options().write(true).create(true).truncate(false).open(path);
    file.with_context(|| format!("cannot write {name}"))
}
