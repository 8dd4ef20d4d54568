use std::time::{Duration, Instant, SystemTime};

use bb_decrypt::Packet;
use bb_engine::{Flow, FlowLogContext};
use bb_files::EventLog;
use bb_manifest::Direction;

const PERIOD: Duration = Duration::from_secs(1);

/// Logs the packets that a function turns away: at most one a second, with the count since the last.
pub struct Reporter {
    log: EventLog,
    name: &'static str,
    last: Option<Instant>,
    count: u64,
}

impl Reporter {
    /// A reporter whose events are the anomaly `blindbox.NAME`.
    pub fn new(log: &EventLog, name: &'static str) -> Self {
        Self { log: log.clone(), name, last: None, count: 0 }
    }

    /// Counts a refused packet, and logs it if an event is due. The event has only the packet's addresses.
    pub fn report(&mut self, direction: Direction, packet: &[u8], now: Instant) {
        self.count += 1;
        let is_due = self.last.is_none_or(|last| now - last >= PERIOD);
        let Some([source, destination]) = Packet::hosts(packet).filter(|_| is_due) else {
            return;
        };
        let parsed = Packet::parse(packet);
        let [sender, receiver] = parsed
            .and_then(|packet| packet.ends())
            .unwrap_or([(source, 0).into(), (destination, 0).into()]);
        let (client, server) =
            if direction == Direction::ToServer { (sender, receiver) } else { (receiver, sender) };
        let mut eve = FlowLogContext::new(0, Flow::new(client, server));
        eve.carrier = Some(match parsed {
            Some(Packet::Tcp(_)) => "tcp",
            Some(Packet::Udp(_)) => "udp",
            _ => "ip",
        });
        eve.labels.push(("blindbox_packets", std::mem::take(&mut self.count).to_string()));
        self.last = Some(now);
        // The packet does not pass in either case.
        _ = self.log.write(eve.anomaly(SystemTime::now(), direction, self.name, true));
    }
}
