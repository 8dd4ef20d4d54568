//! A gateway's metrics, for Prometheus. No label holds text from traffic.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bb_address::EnrolledDevice;
use bb_blind_engine::UnenforcedDrops;
use bb_manifest::{Manifest, Timestamp};
use parking_lot::Mutex;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::registry::{Metric, Registry};

/// Refusals for one cause are logged no more often, so that a flood cannot fill a disk.
const REFUSAL_LOG_PERIOD: Duration = Duration::from_secs(1);

/// Counters and gauges. Clones share them.
#[derive(Clone, Default)]
pub struct Metrics(Arc<Series>);

type Labelled = Family<[(&'static str, String); 1], Counter>;

/// What the metrics say of an enrolled device that this middlebox has seen.
pub struct DeviceSeries<'a> {
    /// The device.
    pub device: &'a EnrolledDevice,
    /// The version of BlindBox that it ran last.
    pub release: &'a str,
    /// The version of the rules that it used last.
    pub rules_version: Option<u64>,
    /// Its open connections.
    pub connections: u32,
    /// When it last had one.
    pub last_seen: Timestamp,
}

type ByDevice = Family<[(&'static str, String); 5], Gauge>;

#[derive(Default)]
struct Series {
    devices: Family<[(&'static str, &'static str); 1], Gauge>,
    device_connections: ByDevice,
    devices_seen: ByDevice,
    connections: Labelled,
    ended: Labelled,
    refused: Labelled,
    alerts: Labelled,
    bypasses: Labelled,
    decisions: Labelled,
    function_failures: Labelled,
    functions_up: Family<[(&'static str, String); 1], Gauge>,
    unenforced_drops: Family<[(&'static str, &'static str); 1], Gauge>,
    keys: Labelled,
    reloads: Labelled,
    preparations: Counter,
    log_failures: Counter,
    syslog_losses: Counter,
    open: Gauge,
    memory: Gauge,
    ready: Gauge,
    version: Gauge,
    bundle_expiry: Gauge,
    key_expiry: Mutex<Option<Timestamp>>,
    store_is_up: Mutex<Option<bool>>,
    refusals_logged: Mutex<HashMap<&'static str, Instant>>,
}

fn count(family: &Labelled, label: &'static str, value: &str) {
    family.get_or_create(&[(label, value.to_owned())]).inc();
}

fn signed(number: impl TryInto<i64>) -> i64 {
    number.try_into().unwrap_or(i64::MAX)
}

impl Metrics {
    /// Counts a reload.
    pub fn count_reload(&self, has_worked: bool) {
        count(&self.0.reloads, "outcome", if has_worked { "done" } else { "failed" });
    }

    /// Sets how many `drop` rules of the current bundle do not block.
    pub fn set_unenforced_drops(&self, counts: UnenforcedDrops) {
        for (reason, count) in [
            ("unsupported", counts.unsupported),
            ("weakened", counts.weakened),
            ("overridden", counts.overridden),
            ("alert_policy", counts.alert_policy),
        ] {
            self.0.unenforced_drops.get_or_create(&[("reason", reason)]).set(signed(count));
        }
    }

    /// Sets how many bytes the linked connections hold of their budget.
    pub fn set_connection_memory(&self, bytes: usize) {
        self.0.memory.set(signed(bytes));
    }

    /// Sets how many devices are in each state, and what is known of those that have been seen.
    pub fn set_devices<'a>(
        &self,
        states: impl IntoIterator<Item = (&'static str, usize)>,
        seen: impl IntoIterator<Item = DeviceSeries<'a>>,
    ) {
        for (state, count) in states {
            self.0.devices.get_or_create(&[("state", state)]).set(signed(count));
        }
        self.0.device_connections.clear();
        self.0.devices_seen.clear();
        for DeviceSeries { device, release, rules_version, connections, last_seen } in seen {
            let labels = [
                ("user", device.user.clone()),
                ("group", device.group.clone()),
                ("device", device.id.to_string()),
                ("release", release.into()),
                ("rules_version", rules_version.map(|own| own.to_string()).unwrap_or_default()),
            ];
            self.0.device_connections.get_or_create(&labels).set(connections.into());
            self.0.devices_seen.get_or_create(&labels).set(signed(last_seen.0));
        }
    }

    /// Sets when the middlebox's key expires.
    pub fn set_key_expiry(&self, expires: Option<Timestamp>) {
        *self.0.key_expiry.lock() = expires;
    }

    /// Sets whether the fleet's store answers and accepts writes.
    pub fn set_store_is_up(&self, is_up: bool) {
        *self.0.store_is_up.lock() = Some(is_up);
    }

    /// All metrics, in the OpenMetrics text format.
    pub fn to_text(&self) -> String {
        fn add(registry: &mut Registry, name: &str, help: &str, metric: &(impl Metric + Clone)) {
            registry.register(name, help, metric.clone());
        }
        let (all, registry) = (&*self.0, &mut Registry::with_prefix("blindbox"));
        add(registry, "connections", "Connections that reached a server", &all.connections);
        add(registry, "connections_ended", "Connections that the middlebox ended", &all.ended);
        add(registry, "connections_refused", "Connections that got no link", &all.refused);
        add(registry, "connections_open", "Connections now", &all.open);
        add(registry, "connection_memory_bytes", "What links hold of their budget", &all.memory);
        add(registry, "devices", "Invitations and devices", &all.devices);
        add(registry, "device_connections", "A device's connections now", &all.device_connections);
        add(
            registry,
            "device_last_seen_timestamp_seconds",
            "When it last had one",
            &all.devices_seen,
        );
        add(registry, "alerts", "Matches of rules", &all.alerts);
        add(registry, "bypasses", "TLS connections that avoided BlindBox", &all.bypasses);
        add(registry, "decisions", "What the classifier picked", &all.decisions);
        add(
            registry,
            "function_failures",
            "Messages that a function could not take",
            &all.function_failures,
        );
        add(
            registry,
            "function_up",
            "Whether a function passes its health check",
            &all.functions_up,
        );
        add(
            registry,
            "drop_rules_not_blocking",
            "Drop rules that do not block on all HTTPS",
            &all.unenforced_drops,
        );
        add(registry, "session_keys", "Sessions whose keys were asked for", &all.keys);
        add(registry, "preparations", "Preparations that were completed", &all.preparations);
        add(registry, "reloads", "Reloads", &all.reloads);
        add(registry, "log_failures", "Events that could not be logged", &all.log_failures);
        add(registry, "syslog_losses", "Events that syslog did not get", &all.syslog_losses);
        add(registry, "ready", "Whether it should be sent new clients", &all.ready);
        add(registry, "bundle_version", "The version of the current bundle", &all.version);
        add(registry, "bundle_expiry_timestamp_seconds", "When it expires", &all.bundle_expiry);
        let key_expiry = all.key_expiry.lock().map(|expires| signed(expires.0));
        for (name, help, value) in [
            ("key_expiry_timestamp_seconds", "When the middlebox's key expires", key_expiry),
            (
                "store_up",
                "Whether the store answers and takes writes",
                all.store_is_up.lock().map(i64::from),
            ),
        ] {
            if let Some(value) = value {
                registry.register(name, help, ConstGauge::new(value));
            }
        }
        let mut text = String::new();
        // Writing to a string cannot fail.
        _ = prometheus_client::encoding::text::encode(&mut text, registry);
        text
    }

    /// Sets the gauges of a gateway with `open` connections.
    pub fn set_state(&self, open: usize, is_ready: bool, manifest: &Manifest) {
        self.0.open.set(signed(open));
        self.0.ready.set(is_ready.into());
        self.0.version.set(signed(manifest.version));
        self.0.bundle_expiry.set(signed(manifest.expires.0));
    }

    pub(crate) fn count_connection(&self, mode: &str) {
        count(&self.0.connections, "mode", mode);
    }

    pub(crate) fn count_keys(&self, outcome: &str) {
        count(&self.0.keys, "outcome", outcome);
    }

    pub(crate) fn count_decision(&self, mode: &str) {
        count(&self.0.decisions, "mode", mode);
    }

    pub(crate) fn count_function_failure(&self, function: &str) {
        count(&self.0.function_failures, "function", function);
    }

    /// Sets which functions pass their health checks.
    pub fn set_functions<'a>(&self, health: impl Iterator<Item = (&'a str, bool)>) {
        self.0.functions_up.clear();
        for (function, is_up) in health {
            let label = [("function", function.to_owned())];
            self.0.functions_up.get_or_create(&label).set(is_up.into());
        }
    }

    /// Counts a connection that the middlebox has ended.
    pub fn count_end(&self, reason: &str) {
        count(&self.0.ended, "reason", reason);
    }

    /// Counts a client that gets no connection, and says whether to log it.
    pub fn count_refusal(&self, reason: &'static str) -> bool {
        count(&self.0.refused, "reason", reason);
        let mut logged = self.0.refusals_logged.lock();
        let is_due = logged.get(reason).is_none_or(|last| last.elapsed() >= REFUSAL_LOG_PERIOD);
        if is_due {
            logged.insert(reason, Instant::now());
        }
        is_due
    }

    pub(crate) fn count_alert(&self, blocks: bool) {
        count(&self.0.alerts, "action", action(blocks));
    }

    /// Counts TLS that has avoided BlindBox.
    pub fn count_bypass(&self, blocks: bool) {
        count(&self.0.bypasses, "action", action(blocks));
    }

    /// Counts a completed preparation.
    pub fn count_preparation(&self) {
        self.0.preparations.inc();
    }

    /// Counts an event that did not reach syslog.
    pub fn count_syslog_loss(&self) {
        self.0.syslog_losses.inc();
    }

    pub(crate) fn count_log_failure(&self) {
        self.0.log_failures.inc();
    }
}

fn action(blocks: bool) -> &'static str {
    if blocks { "blocked" } else { "allowed" }
}
