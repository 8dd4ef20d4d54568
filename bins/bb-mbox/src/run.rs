//! The `run` command: starts the service, reloads it on SIGHUP and drains it on SIGTERM.

use anyhow::{Result, bail};
use bb_daemon::{Request, Signals};
use bb_gateway::{Entrance, Gateway};
use socket2::Socket;
use tokio::task::block_in_place;
use tokio::time::{interval, timeout};

use crate::loading::{Dates, Files, PersistentState, ROLE};
use crate::settings::Settings;
use crate::{Command, admin, keeper, linux, privileges};

pub fn run(settings: Settings) -> Result<()> {
    bb_daemon::return_large_blocks();
    bb_daemon::start()?;
    let (fixed, mut sockets) = (&settings.fixed, Vec::new());
    for address in fixed.explicit_listeners() {
        sockets.push((bb_daemon::bind(address, "--listen")?, Entrance::Explicit));
    }
    for (interface, address) in fixed.inline_listeners()? {
        sockets.push((privileges::bind_inline(address)?, Entrance::Inline(interface.into())));
    }
    let admin = fixed.admin.map(|address| bb_daemon::bind(address, "--admin")).transpose()?;
    let returns =
        fixed.chain_return.map(|address| bb_daemon::bind(address, "--chain-return")).transpose()?;
    let queues = linux::Sockets::open(&settings)?;
    let keeper = keeper::start(&settings)?;
    let has_queues = settings.layout().is_some();
    privileges::drop_privileges(fixed.user.as_deref(), !fixed.inline.is_empty(), has_queues)?;
    bb_daemon::run(serve(settings, sockets, queues, keeper, admin, returns))
}

async fn serve(
    mut settings: Settings,
    sockets: Vec<(Socket, Entrance)>,
    queues: linux::Sockets,
    keeper: Option<keeper::Started>,
    admin: Option<Socket>,
    returns: Option<Socket>,
) -> Result<()> {
    let mut signals = Signals::new()?;
    let mut files = Files::read(&settings)?;
    let state_lock = settings.fixed.state.folder.lock(ROLE)?;
    let mut dates = files.dates();
    let own =
        admin.iter().chain(&returns).filter_map(|socket| socket.local_addr().ok()?.as_socket());
    let persistent = PersistentState::open(&settings, &files, own.collect())?;
    if let Some(socket) = returns {
        let listener = bb_daemon::listen(socket, "return port")?;
        tokio::spawn(persistent.fixtures.returns.clone().serve(listener));
    }
    let tunnelling = (files.key.clone(), files.terms.take(), persistent.logs.eve.clone());
    let gateway = Gateway::new(persistent.deploy(&settings, files, None)?);
    for (socket, entrance) in sockets {
        let what = if entrance == Entrance::Explicit { "middlebox" } else { "inline gateway" };
        tokio::spawn(gateway.serve(bb_daemon::listen(socket, what)?, entrance));
    }
    let services = queues.start(&gateway, &settings, tunnelling)?;
    let mut forwarding = tokio::spawn(services.clone().run());
    let mut keeper = match keeper {
        Some(keeper) => Some(keeper.attach(&gateway).await?),
        None => None,
    };
    if let Some(socket) = admin {
        let listener = bb_daemon::listen(socket, "admin")?;
        let fleet = persistent.fleet.clone();
        tokio::spawn(admin::serve(listener, gateway.clone(), fleet, services.clone()));
    }

    let mut warnings = interval(bb_daemon::WARNING_PERIOD);
    loop {
        let request = tokio::select! {
            request = signals.next() => request,
            failure = &mut forwarding => bail!("the packet path has failed: {}", failure?),
            _ = warnings.tick() => {
                dates.warnings().for_each(|warning| tracing::warn!("{warning}"));
                continue;
            }
        };
        if request == Request::Stop {
            break;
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
    }

    // A successor may start: this process writes only preparations from here on, which can be shared.
    drop(state_lock);
    drop(keeper);
    tracing::info!("draining {} connections", gateway.connections());
    tokio::select! {
        _ = timeout(settings.limits.drain_timeout, gateway.drain()) => {}
        () = async { while signals.next().await != Request::Stop {} } => {}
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
