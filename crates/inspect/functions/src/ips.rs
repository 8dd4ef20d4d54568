//! `ips`: the gateway's own packet path, with the configuration's rules and the keys of the local agent.

use std::any::Any;
use std::sync::Arc;
use std::time::Instant;

use bb_classifier::Classifier;
use bb_decrypt::{Keys, Subject};
use bb_engine::Enforcement;
use bb_files::words::Setting;
use bb_inspector::{Inspector, LiveSettings, Settings};
use bb_packets::{Action, Arrival, Path, Ticket, Verdict};
use foldhash::HashMap;

use crate::{Direction, Function, Output, Surroundings};

struct Ips {
    live: LiveSettings,
    path: Path,
    interface: Arc<str>,
    held: HashMap<u32, (Direction, Vec<u8>)>,
    count: u32,
}

pub fn build(words: &[String], surroundings: &Surroundings) -> Result<Box<dyn Function>, String> {
    let bundle = surroundings.bundle.as_ref().ok_or("it needs rules; publish with --bundle")?;
    let (mut line, mut enforcement) = (String::from("shared-keys"), Enforcement::Exact);
    Setting::each(words, &["unkeyed", "running", "policy"], |setting| {
        match (setting.key, setting.plain_value()?) {
            ("policy", "alert") => enforcement = Enforcement::Alert,
            ("policy", "enforce") => enforcement = Enforcement::Exact,
            ("policy", "enforce-weakened") => enforcement = Enforcement::Weakened,
            ("policy", _) => return Err("write alert, enforce or enforce-weakened".into()),
            _ => line += &format!(" {:?}", setting.text),
        }
        Ok(())
    })?;
    let inspector = Inspector::new(bundle, enforcement, surroundings.log.clone());
    let mut settings = Settings::new(bundle.manifest().clone(), inspector);
    let classifier = Classifier::read("ips".as_ref(), &|_, _| Ok(line.clone()));
    settings.classifier = classifier.map_err(|cause| cause.to_string())?.into();
    settings.policy.clients = ["0.0.0.0/0", "::/0"].iter().flat_map(|all| all.parse()).collect();
    // All its flows are one client's.
    settings.policy.max_connections_per_client = settings.policy.max_connections;
    settings.index_for_plaintext();
    let live = LiveSettings::new(settings.into());
    let path = Path::local(live.clone(), Instant::now());
    Ok(Box::new(Ips { live, path, interface: "tunnel".into(), held: HashMap::default(), count: 0 }))
}

impl Ips {
    fn act(&mut self, out: &mut Output) {
        for action in self.path.actions() {
            match action {
                Action::Judge(ticket, verdict) => match (self.held.remove(&ticket.id), verdict) {
                    (None, _) | (_, Verdict::Drop) => {}
                    (Some((direction, _)), Verdict::Replace(packet))
                    | (Some((direction, packet)), _) => out.emit(0, direction, packet),
                },
                Action::Send(direction, packet) => out.emit(0, direction, packet),
                Action::Tell(subject, message) => out.asks.push((subject, message)),
                // The line that `build` makes has no condition on names.
                Action::Prove(..) => {}
            }
        }
    }
}

impl Function for Ips {
    fn take(&mut self, direction: Direction, packet: Vec<u8>, out: &mut Output) {
        self.count = self.count.wrapping_add(1);
        let interfaces =
            Direction::BOTH.map(|each| (each == direction).then(|| self.interface.clone()));
        let ticket = Ticket { queue: 0, id: self.count, len: packet.len() };
        self.path.handle_packet(Arrival { ticket, bytes: &packet, interfaces }, out.now);
        self.held.insert(self.count, (direction, packet));
        self.act(out);
    }

    fn tick(&mut self, out: &mut Output) {
        self.path.tick(out.now);
        self.act(out);
    }

    /// Open flows keep their rules, as over a reload of the gateway.
    fn inherit(&mut self, earlier: Box<dyn Any>) {
        if let Ok(earlier) = earlier.downcast::<Self>() {
            earlier.live.replace(self.live.latest());
            *self = *earlier;
        }
    }

    fn hear(&mut self, subject: Subject, keys: Option<&Keys>, out: &mut Output) {
        match keys {
            Some(keys) => self.path.grant(subject, keys, out.now),
            None => out.asks.extend(self.path.asks(subject).into_iter().map(|ask| (subject, ask))),
        }
        self.act(out);
    }
}
