//! A connection from `bb-proxy` or the library, once it has named its server.

use std::sync::Arc;
use std::time::Duration;

use bb_address::{EnrolledDevice, Target};
use bb_classifier::{Protocol, Treatment, Via};
use bb_https::wire::{Absence, AwayTerms};
use bb_https::{
    Dialled, Error, Generation, IdleState, Introduction, Judge, Mode, Network, Reason, Welcome,
};
use bb_inspector::Inspection;
use bb_manifest::Timestamp;
use bb_net::Transport;
use tokio::time::sleep;

use crate::accepted::Accepted;

/// A client is told this long before its bundle's time is over, so that no request is on its way then.
const NOTICE: Duration = Duration::from_secs(5);

struct Link(Arc<Accepted>);

pub async fn serve(
    accepted: &Arc<Accepted>,
    io: impl Transport,
) -> Result<(), bb_inspector::Error> {
    let client = accepted.connection.client.ip();
    let link = Arc::new(Link(accepted.clone()));
    accepted.deployment.middlebox.serve(io, client, link).await.map_err(bb_inspector::Error::Link)
}

impl Network for Link {
    fn welcome(&self) -> Option<Welcome> {
        let settings = self.0.connection.latest();
        Some(Welcome {
            operator: settings.policy.operator.clone(),
            // A classifier's decisions are logged too, each with its site.
            logs_connections: settings.policy.logs_connections || settings.has_lines(),
            reference: self.0.connection.reference(),
        })
    }

    fn admit(
        &self,
        introduction: &Introduction,
        rules_version: u64,
    ) -> Result<Option<EnrolledDevice>, Reason> {
        let Accepted { connection, deployment, permit, .. } = &*self.0;
        if let Some(proof) = &introduction.device {
            let registry = deployment.registry.as_ref().ok_or(Reason::UnknownInvitation)?;
            let device = registry.admit(proof, Timestamp::now()).map_err(|refusal| {
                refusal.device.into_iter().for_each(|device| connection.identify(device));
                refusal.reason
            })?;
            let has_room = permit.move_to(device.id);
            connection.identify(device);
            if !has_room {
                return Err(Reason::TooManyConnections);
            }
        }
        connection.check_identity().map_err(reason)?;
        self.0.note_presence(Some((&introduction.release, rules_version)));
        Ok(connection.device().cloned())
    }

    fn mode(&self, target: &Target) -> Mode {
        if self.0.connection.aim_at(target) { Mode::Paired } else { Mode::Solo }
    }

    async fn dial(
        &self,
        target: &Target,
        mode: Mode,
        generation: Generation,
    ) -> Result<Dialled, Error> {
        let (accepted, connection) = (&self.0, &self.0.connection);
        // A preparation may have taken minutes.
        accepted.check_device()?;
        connection.bind(generation)?;
        let protocol = if mode == Mode::Cleartext { Protocol::Http } else { Protocol::Tls };
        let facts = connection.facts(target.clone(), Via::Link, protocol);
        let decision =
            connection.adopt(accepted.decide(&accepted.gateway.deployment(), facts).await?)?;
        let (treatment, is_own_tls) = (decision.line.treatment, mode == Mode::PassThrough);
        let is_blind = treatment == Treatment::Blind;
        if treatment == Treatment::Split {
            return Err(Reason::SplitRequired.into());
        } else if is_blind && is_own_tls && !connection.latest().policy.passes_through(target) {
            return Err(Reason::PassThroughRefused.into());
        }
        let (socket, server) = accepted.connect(decision, is_own_tls).await?;
        let seen_as = if is_blind { mode.to_string() } else { treatment.to_string() };
        accepted.establish(server, seen_as);
        if is_blind && is_own_tls {
            connection.note("pass_through", None, false)?;
        }
        // Indexing may take a while, and a set-up is polled on the blocking pool.
        let judge: Box<dyn Judge> = if is_blind && matches!(mode, Mode::Solo | Mode::Paired) {
            connection.blind_judge(decision)
        } else {
            Box::new(Inspection::new(connection, decision, is_own_tls.then(|| target.clone())))
        };
        accepted.deployment.middlebox.attach(socket, mode, judge).await
    }

    fn check_in(
        &self,
        absence: Option<&Absence>,
        generation: Generation,
    ) -> Result<Option<AwayTerms>, Error> {
        self.0.connection.bind(generation)?;
        self.0.connection.check_in(absence)
    }

    fn prepared(&self) {
        tracing::info!("prepared the rules with {}", self.0.connection.client);
        self.0.connection.logs().metrics.count_preparation();
    }

    fn check_offer(&self) -> Result<(), Reason> {
        self.0.connection.check_offer(&self.0.connection.latest()).map_err(reason)
    }

    async fn outdated(&self) {
        let connection = &self.0.connection;
        tokio::select! {
            () = connection.replaced() => {}
            () = sleep(connection.rules_remaining().saturating_sub(NOTICE)) => {}
        }
    }

    fn dismissal(&self, quiet: IdleState) -> Option<Reason> {
        self.0.dismissal(quiet).map(reason)
    }
}

fn reason(error: bb_inspector::Error) -> Reason {
    Error::from(error).reason()
}
