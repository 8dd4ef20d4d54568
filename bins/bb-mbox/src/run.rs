//! The `run` command: starts the service, reloads it on SIGHUP, and drains it on SIGTERM or for a successor.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use bb_daemon::{Request, Signals, StateLock};
use bb_gateway::{Entrance, Gateway};
use tokio::task::{JoinSet, block_in_place};
use tokio::time::{interval, sleep, timeout};

use crate::handover::{self, Offer, Predecessor};
use crate::listeners::Listeners;
use crate::loading::{Dates, Files, PersistentState, ROLE};
use crate::settings::Settings;
use crate::{Command, admin, keeper, linux, people, privileges};

/// How long the last connections that were accepted before a hand-over have to themselves, before the drain.
const SETTLING_TIME: Duration = Duration::from_secs(2);

pub fn run(settings: Settings) -> Result<()> {
    bb_daemon::return_large_blocks();
    bb_daemon::start()?;
    let fixed = &settings.fixed;
    let listeners = Listeners::open(&settings)?;
    let queues = linux::Sockets::open(&settings)?;
    let keeper = keeper::start(&settings)?;
    let has_queues = settings.layout().is_some();
    privileges::drop_privileges(fixed.user.as_deref(), !fixed.inline.is_empty(), has_queues)?;
    bb_daemon::run(serve(settings, listeners, queues, keeper))
}

async fn serve(
    mut settings: Settings,
    listeners: Listeners,
    queues: linux::Sockets,
    keeper: Option<keeper::Started>,
) -> Result<()> {
    let mut signals = Signals::new()?;
    let mut files = Files::read(&settings)?;
    let all_sockets = listeners.copy_all()?;
    let service_sockets = listeners.copy_services()?;
    let Listeners { clients, admin, returns, mut predecessor } = listeners;
    let folder = settings.fixed.state.folder.of(ROLE)?;
    let state_lock = match predecessor.as_mut().and_then(Predecessor::take_lock) {
        Some(file) => StateLock::inherit(file, &folder, ROLE),
        None => settings.fixed.state.folder.lock(ROLE)?,
    };
    let mut dates = files.dates();
    let own = service_sockets.iter().filter_map(|socket| socket.local_addr().ok()?.as_socket());
    let persistent = PersistentState::open(&settings, &files, own.collect())?;
    let mut accepting = JoinSet::new();
    if let Some(socket) = returns {
        let returns = persistent.fixtures.returns.clone();
        returns.serve_siblings().context("cannot open the return port's Unix socket")?;
        accepting.spawn(returns.serve(bb_daemon::listen(socket, "return port")?));
    }
    let tunnelling = (files.key.clone(), files.terms.take(), persistent.logs.eve.clone());
    let gateway = Gateway::new(persistent.deploy(&settings, files, None)?);
    let mut offer = Offer::open(&folder);
    for (socket, entrance) in clients {
        let what = if entrance == Entrance::Explicit { "middlebox" } else { "inline gateway" };
        accepting.spawn(gateway.serve(bb_daemon::listen(socket, what)?, entrance));
    }
    // A revocation must reach the connections that still drain after a hand-over.
    tokio::spawn(people::keep_refreshing(persistent.registry.clone()));
    accepting.spawn(people::keep_publishing(persistent.presence.clone()));
    let services = queues.start(&gateway, &settings, tunnelling)?;
    let mut forwarding = tokio::spawn(services.clone().run());
    if let Some(predecessor) = predecessor {
        block_in_place(|| predecessor.dismiss());
    }
    let mut keeper = match keeper {
        Some(keeper) => Some(keeper.attach(&gateway).await?),
        None => None,
    };
    if let Some(socket) = admin {
        let listener = bb_daemon::listen(socket, "admin")?;
        let fleet = persistent.fleet.clone();
        accepting.spawn(admin::serve(listener, gateway.clone(), fleet, services.clone()));
    }
    handover::notify_ready();

    let mut warnings = interval(bb_daemon::WARNING_PERIOD);
    let successor = loop {
        let request = tokio::select! {
            request = signals.next() => request,
            successor = offer.successor(Some(&state_lock), &all_sockets) => break Some(successor),
            failure = &mut forwarding => bail!("the packet path has failed: {}", failure?),
            _ = warnings.tick() => {
                dates.warnings().for_each(|warning| tracing::warn!("{warning}"));
                continue;
            }
        };
        if request == Request::Stop {
            break None;
        }
        let outcome = block_in_place(|| reload(&gateway, &persistent, &services));
        persistent.logs.metrics.count_reload(outcome.is_ok());
        match outcome {
            Ok(reloaded) => {
                (settings, dates) = reloaded;
                if let Some(keeper) = &mut keeper {
                    keeper.load().await;
                }
                tracing::info!("reloaded");
                warnings.reset_immediately();
            }
            Err(error) => tracing::error!("the reload failed, and nothing has changed: {error:#}"),
        }
    };

    // A successor may start: this process writes only preparations from here on, which can be shared.
    drop(state_lock);
    drop(all_sockets);
    let is_replaced = successor.is_some();
    if is_replaced {
        accepting.shutdown().await;
        tracing::info!("a successor has taken over");
    }
    let retiring = async {
        if let Some(keeper) = keeper {
            keeper.stop().await;
        }
        let successor = match successor {
            Some(successor) => successor,
            // One that starts during the drain needs the admin and return ports.
            None => offer.successor(None, &service_sockets).await,
        };
        accepting.shutdown().await;
        drop((successor, offer, service_sockets));
        std::future::pending().await
    };
    let draining = async {
        if is_replaced {
            sleep(SETTLING_TIME).await;
        }
        tracing::info!("draining {} connections", gateway.connections());
        // Proxies send a successor's requests on their connections to this process too.
        let returns = &persistent.fixtures.returns;
        if is_replaced {
            tokio::join!(gateway.drain(), returns.close());
        } else {
            gateway.drain().await;
            returns.close().await;
        }
    };
    // A service manager sends its one SIGTERM even to a process that has been replaced.
    let interrupted = async {
        for _ in 0..=u8::from(is_replaced) {
            while signals.next().await != Request::Stop {}
        }
    };
    tokio::select! {
        _ = timeout(settings.limits.drain_timeout, draining) => {}
        () = retiring => {}
        () = interrupted => {}
    }
    services.stop();
    if gateway.connections() > 0 {
        tracing::warn!("{} connections are cut", gateway.connections());
    }
    Ok(())
}

fn reload(
    gateway: &Gateway,
    persistent: &PersistentState,
    services: &linux::Services,
) -> Result<(Settings, Dates)> {
    // First, so that bad settings do not keep a rotated file in use.
    for log in [&persistent.logs.eve].into_iter().chain(&persistent.logs.fast) {
        _ = log.reopen().inspect_err(|error| tracing::error!("{error}; the old file stays in use"));
    }
    let Command::Run(settings) = crate::command()? else { bail!("the command has changed") };
    let mut files = Files::read(&settings)?;
    let (dates, apply) = (files.dates(), services.prepare(files.terms.take())?);
    gateway.replace(persistent.deploy(&settings, files, Some(&gateway.deployment()))?);
    apply();
    if settings.fixed != persistent.fixed {
        tracing::warn!(
            "changes to the listeners, the queues, the user, the logs, the state or the store need a restart"
        );
    }
    Ok((settings, dates))
}
