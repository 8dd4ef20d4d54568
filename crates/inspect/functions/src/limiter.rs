//! `limit packets=N bytes=N per=host`: what goes over a rate, in either direction, leaves by the second output.

use std::net::IpAddr;
use std::time::{Duration, Instant};

use bb_decrypt::{Packet, Segment};
use bb_files::words::Setting;
use foldhash::HashMap;

use crate::{Direction, Function, Output, Reporter, Surroundings};

/// A second's worth may come at once.
const BURST: Duration = Duration::from_secs(1);

/// Past this, further hosts share one allowance.
const MAX_HOSTS: usize = 1 << 16;

const UNITS: [&str; 3] = ["packets", "bytes", "connections"];

struct Limiter {
    /// The allowance per second of each of [`UNITS`].
    rates: [Option<u32>; 3],
    is_per_host: bool,
    /// For each unit, when all that has passed will have been paid for.
    debts: HashMap<(Direction, Option<IpAddr>), [Instant; 3]>,
    reporter: Reporter,
}

pub fn build(words: &[String], surroundings: &Surroundings) -> Result<Box<dyn Function>, String> {
    let (mut rates, mut is_per_host) = ([None; 3], false);
    Setting::each(words, &[&UNITS[..], &["per"]].concat(), |setting| {
        match (UNITS.iter().position(|unit| *unit == setting.key), setting.plain_value()?) {
            (Some(nth), rate) => {
                let rate = rate.parse().ok().filter(|&rate| rate > 0);
                rates[nth] = Some(rate.ok_or("write how many may pass in a second")?)
            }
            (None, whom @ ("host" | "all")) => is_per_host = whom == "host",
            (None, _) => return Err("write host or all".into()),
        }
        Ok(())
    })?;
    rates.iter().flatten().next().ok_or("give a rate, like packets=1000")?;
    let reporter = Reporter::new(&surroundings.log, "rate_limited");
    Ok(Box::new(Limiter { rates, is_per_host, debts: HashMap::default(), reporter }))
}

impl Function for Limiter {
    fn take(&mut self, direction: Direction, packet: Vec<u8>, out: &mut Output) {
        let hosts = Packet::hosts(&packet).filter(|_| self.is_per_host);
        let far = hosts.map(|hosts| hosts[1 - direction as usize]);
        let has_room = self.debts.len() < MAX_HOSTS || self.debts.contains_key(&(direction, far));
        let key = (direction, far.filter(|_| has_room));
        let is_new = matches!(Packet::parse(&packet), Some(Packet::Tcp(segment)) if segment.has(Segment::SYN) && !segment.has(Segment::ACK));
        let debts = self.debts.entry(key).or_insert([out.now; 3]);
        let amounts = [1, packet.len() as u32, is_new.into()];
        let is_over = (0..3).any(|nth| amounts[nth] > 0 && debts[nth] >= out.now + BURST);
        if is_over {
            self.reporter.report(direction, &packet, out.now);
        }
        for (nth, rate) in self.rates.iter().enumerate().filter(|_| !is_over) {
            debts[nth] = debts[nth].max(out.now)
                + rate.map_or(Duration::ZERO, |rate| BURST * amounts[nth] / rate);
        }
        out.emit(is_over.into(), direction, packet);
    }

    fn tick(&mut self, out: &mut Output) {
        self.debts.retain(|_, debts| debts.iter().any(|&debt| debt > out.now));
    }
}
