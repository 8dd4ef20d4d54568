//! Builds a deployment from the settings and the files that they name. [`Files`] is read again at each
//! reload, while [`PersistentState`] lasts for the life of the process.

use std::net::{SocketAddr, ToSocketAddrs};
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use bb_blind_engine::{RuleIndex, UnenforcedDrops};
use bb_chain::Fixtures;
use bb_classifier::Marks;
use bb_devices::{FleetStore, Presence, Registry};
use bb_engine::{Enforcement, Memory};
use bb_fleet::{Fleet, SharedStore};
use bb_gateway::{Deployment, EventLog, Inspector, UpstreamProxy};
use bb_https::{Middlebox, Preparations};
use bb_inspector::Logs;
use bb_key_sharing::{Certificate, Credential, Grantee};
use bb_manifest::{Manifest, PublicKey, SecretKey, Timestamp};
use bb_rule::Protocol;
use bb_ruleset::Bundle;
use bb_tunnel::Terms;

use crate::bundles;
use crate::lists::OwnLists;
use crate::settings::{Fixed, Settings, can_be_file};
use crate::steering::LoadedClassifier;
use crate::syslog::Syslog;

pub const ROLE: &str = "mbox";

type MiddleboxKey = SecretKey<bb_manifest::Middlebox>;

/// The key, the bundle and the classifier, loaded and checked against each other.
pub struct Files {
    pub terms: Option<Terms>,
    pub key: MiddleboxKey,
    bundle: Bundle,
    middlebox: Middlebox,
    grantee: Option<Grantee>,
    classifier: LoadedClassifier,
    lists: OwnLists,
    upstream: Option<UpstreamProxy>,
}

/// The state that survives a reload.
pub struct PersistentState {
    pub fixed: Fixed,
    has_queues: bool,
    pub logs: Logs,
    pub fleet: Option<Arc<Fleet>>,
    pub fixtures: Fixtures,
    pub registry: Arc<Registry>,
    pub presence: Arc<Presence>,
    marks: Arc<Marks>,
    /// The admin and chain-return addresses, which clients must not reach.
    own: Vec<SocketAddr>,
    memory: Arc<Memory>,
}

/// The manifest, key and certificate, kept to warn of their expiry.
pub struct Dates {
    manifest: Manifest,
    key: PublicKey<bb_manifest::Middlebox>,
    certificate: Option<Certificate>,
}

impl Dates {
    pub fn warnings(&self) -> impl Iterator<Item = String> {
        let now = Timestamp::now();
        let of_bundle = [self.manifest.expiry_warning(now), self.manifest.clock_warning(now)];
        let of_certificate = self.certificate.as_ref().and_then(|own| own.expiry_warning(now));
        of_bundle.into_iter().chain([self.key.expiry_warning(now), of_certificate]).flatten()
    }
}

impl Files {
    pub fn read(settings: &Settings) -> Result<Self> {
        let (bundle, key) = (Bundle::load(&settings.bundle)?, SecretKey::load(&settings.key)?);
        let now = Timestamp::now();
        key.public()
            .check_date(now)
            .with_context(|| format!("cannot use {}", settings.key.display()))?;
        let middlebox = bb_gateway::middlebox(&bundle, &key, now)
            .with_context(|| format!("cannot use {}", settings.bundle.display()))?;
        let credential = settings.modes.credential.as_deref();
        let grantee = credential.map(|path| grantee(path, &key, now)).transpose()?;
        let classifier = LoadedClassifier::read(&settings.modes)?;
        let mut lists = OwnLists::read(&settings.lists, &bundle)?;
        lists.warnings.extend(lists.check_names(&classifier.classifier, &bundle)?);
        Ok(Self {
            terms: settings.attested.terms(bundle.signer())?,
            key,
            bundle,
            middlebox,
            grantee,
            classifier,
            lists,
            upstream: settings.upstream.load()?,
        })
    }

    pub fn dates(&self) -> Dates {
        let certificate = self.grantee.as_ref().map(|own| own.certificate().clone());
        Dates { manifest: self.bundle.manifest().clone(), key: self.key.public(), certificate }
    }

    fn summary(&self, settings: &Settings) -> String {
        let doing =
            if settings.enforcement() == Enforcement::Alert { "alerting on" } else { "enforcing" };
        let Manifest { deployment, version, expires, .. } = self.bundle.manifest();
        let count = self.bundle.secret().rules.len();
        let own =
            match self.lists.blocking.iter().filter(|rule| rule.protocol == Protocol::Http).count()
            {
                0 => String::new(),
                categories => format!(", and {categories} of its own lists"),
            };
        format!(
            "{doing} {count} rules of the deployment {deployment}, version {version}, until {expires}{own}"
        )
    }

    /// What the settings and the lists name in vain.
    fn warnings(&self, settings: &Settings) -> Result<Vec<String>> {
        let overrides = settings.overrides()?;
        let mut unused = overrides.unused(&self.bundle.secret().written);
        let unlisted = overrides.unused(&self.lists.blocking);
        unused.retain(|rule| unlisted.contains(rule));
        let unused = unused.into_iter().map(|rule| {
            format!("the bundle has no alert or drop rule {rule}, so its setting changes nothing")
        });
        Ok(unused.chain(self.lists.warnings.iter().cloned()).collect())
    }
}

/// Validates the settings, and returns the text that `check` prints.
pub fn check(settings: &Settings) -> Result<String> {
    let fixed = &settings.fixed;
    fixed.inline_listeners()?;
    fixed.store()?;
    fixed.user.as_deref().map(crate::privileges::check_user).transpose()?;
    for log in fixed.eve.iter().chain(&fixed.fast_log) {
        let name = log.display();
        ensure!(can_be_file(log), "cannot log to {name}: name a file in a folder that exists");
    }
    let (files, mut text) = (Files::read(settings)?, String::new());
    files.classifier.check(fixed, settings.layout().is_some())?;
    for warning in files.dates().warnings().chain(files.warnings(settings)?) {
        text += &format!("warning: {warning}\n");
    }
    Ok(text + &format!("The settings are valid: {}.\n", files.summary(settings)))
}

impl PersistentState {
    pub fn open(settings: &Settings, files: &Files, own: Vec<SocketAddr>) -> Result<Self> {
        let (fixed, has_queues) = (&settings.fixed, settings.layout().is_some());
        let mut logs = Logs::new(match &fixed.eve {
            Some(path) => EventLog::open_for_group(path)?,
            None => EventLog::new(std::io::stdout()),
        });
        if let Some(syslog) = fixed.syslog.clone() {
            logs.eve = logs.eve.with_copy(syslog.start(logs.metrics.clone()));
        }
        logs.describes_http = true;
        logs.fast = fixed.fast_log.as_deref().map(EventLog::open_for_group).transpose()?;
        let fleet = fixed.store()?.map(|address| Arc::new(Fleet::join(address, &files.key)));
        let memory = fleet.clone().map_or_else(Memory::default, |fleet| Memory::shared(fleet));
        let folder = fixed.state.folder.of(ROLE)?;
        let store = fleet.clone().map(|fleet| fleet as Arc<dyn FleetStore>);
        let registry = Registry::open(&folder, store.clone())?.into();
        let presence = Presence::open(&folder, store).into();
        let (fixtures, marks) = Default::default();
        let fixed = fixed.clone();
        Ok(Self {
            fixed,
            has_queues,
            logs,
            fleet,
            fixtures,
            registry,
            presence,
            marks,
            own,
            memory: memory.into(),
        })
    }

    /// Builds a deployment to replace `running`. This indexes the rules, which takes a while.
    pub fn deploy(
        &self,
        settings: &Settings,
        mut files: Files,
        running: Option<&Deployment>,
    ) -> Result<Deployment> {
        files.classifier.check(&self.fixed, self.has_queues)?;
        let grantee =
            match (files.grantee.take(), running.map(|running| &running.settings().grantee)) {
                (Some(new), None) if self.fixed.launched => Some(crate::linux::attested(new)?),
                (Some(new), Some(Some(earlier))) => Some(new.with_attester_of(earlier)),
                (new, _) => new,
            };
        let middlebox = match running.map(Deployment::middlebox) {
            Some(running) => {
                check_order(running.manifest(), files.bundle.manifest())?;
                files.middlebox.clone().sharing_state_of(running)
            }
            None => self.with_storage(files.middlebox.clone())?,
        };
        let overrides = settings.overrides()?;
        let inspector = |bundle| {
            let rules = RuleIndex::adjusted(
                bundle,
                &files.lists.blocking,
                overrides.clone(),
                self.memory.clone(),
            );
            Inspector::of(rules, settings.enforcement(), self.logs.clone())
                .blocking_unopened(settings.block_unopened)
        };
        let mut policy = settings.access();
        policy.forbidden.extend(self.own.iter().copied().chain(files.classifier.forbidden()));
        policy.forbidden.extend(self.fleet.iter().flat_map(|fleet| fleet.addresses()));
        policy.forbidden.extend(self.fixed.syslog.iter().flat_map(Syslog::addresses));
        policy.allow_lists.clone_from(&files.lists.allowed);
        if let Some(proxy) = files.upstream.as_ref().map(UpstreamProxy::address) {
            // A client that reached the proxy could go on from there to any server.
            let addresses = (proxy.host(), proxy.port()).to_socket_addrs();
            policy.forbidden.extend(addresses.into_iter().flatten());
        }
        let middlebox = middlebox.with_budget(settings.budget());
        let steering =
            std::mem::take(&mut files.classifier).start(&self.fixtures, self.marks.clone())?;
        let mut deployment = Deployment::new(middlebox, inspector(&files.bundle))
            .with_policy(policy)
            .with_steering(steering)
            .with_devices(self.registry.clone(), self.presence.clone())
            .with_upstream_proxy(files.upstream.take())
            .with_grantee(grantee.map(Arc::new));
        if self.has_queues {
            deployment.settings().index_for_plaintext();
        }

        let (folder, now) = (self.fixed.state.folder.of(ROLE)?, Timestamp::now());
        let earlier = bundles::earlier(&folder, &files.bundle, now);
        if let Some(earlier) = &earlier {
            let version = earlier.manifest().version;
            match bb_gateway::middlebox(earlier, &files.key, now) {
                Ok(middlebox) => {
                    deployment = deployment.with_earlier(middlebox, inspector(earlier));
                    let until = files.bundle.manifest().grace_ends();
                    tracing::info!("version {version} works too, until {until}");
                }
                Err(cause) => tracing::warn!("version {version} gets no grace period: {cause}"),
            }
        }

        files.warnings(settings)?.into_iter().for_each(|warning| tracing::warn!("{warning}"));
        bundles::remember(&folder, &files.bundle, earlier.as_ref());
        if let Some(fleet) = &self.fleet {
            fleet.rekey(&files.key);
        }
        deployment.middlebox().set_connection_memory(settings.connection_memory());
        self.logs.metrics.set_key_expiry(files.key.public().expires());
        tracing::info!("{}", files.summary(settings));
        let unenforced = UnenforcedDrops::count(&files.bundle, settings.enforcement(), &overrides);
        self.logs.metrics.set_unenforced_drops(unenforced);
        if unenforced.unsupported + unenforced.weakened > 0 {
            tracing::warn!(
                "`drop` rules that do not block on all HTTPS: {} unsupported and {} weakened; `bb-rules inspect --rules` names them",
                unenforced.unsupported,
                unenforced.weakened
            );
        }
        Ok(deployment)
    }

    fn with_storage(&self, middlebox: Middlebox) -> Result<Middlebox> {
        let state = &self.fixed.state;
        let (own, lifetime) = (state.folder.store(ROLE)?, state.keep_preparations);
        let middlebox = middlebox.with_preparations(match &self.fleet {
            Some(fleet) => Preparations::new(SharedStore::new(fleet.clone(), own), lifetime),
            None => Preparations::new(own, lifetime),
        });
        Ok(match self.fixed.danger_record_input.as_deref().map(EventLog::open).transpose()? {
            Some(recording) => {
                middlebox.danger_record_input(move |bytes| _ = recording.write(bytes))
            }
            None => middlebox,
        })
    }
}

fn grantee(path: &Path, key: &MiddleboxKey, now: Timestamp) -> Result<Grantee> {
    let (name, grantee) = (path.display(), Grantee::new(key.clone(), Credential::load(path)?));
    let grantee = grantee
        .with_context(|| format!("cannot use {name}: it was issued for another middlebox.pub"))?;
    let expires = grantee.certificate().expires();
    ensure!(
        now < expires,
        "cannot use {name}: it expired at {expires}; `bb-rules issue` makes the next"
    );
    Ok(grantee)
}

fn check_order(running: &Manifest, new: &Manifest) -> Result<()> {
    // Like clients, allow a lower version after a bundle that was signed under a fast clock.
    let is_misdated = running.issued.is_ahead_of(Timestamp::now());
    ensure!(
        running.deployment != new.deployment || new.version >= running.version || is_misdated,
        "the bundle's version {} is older than the running {}, so clients would refuse it; check the clock of the machine that signed it, and compile its rules again",
        new.version,
        running.version
    );
    Ok(())
}
