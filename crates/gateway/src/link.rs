//! A connection from `bb-proxy` or the library, once it has named its server.

use std::sync::Arc;

use bb_classifier::{Protocol, Treatment, Via};
use bb_https::{Dialled, Error, Generation, Judge, Mode, Network, Quiet, Reason, Target};

use crate::connection::{Connection, Server};
use crate::judge::BlindJudge;
use crate::pass_through::NameCheck;
use crate::stages::{Mirroring, Stages};

pub struct Link(pub Arc<Connection>);

impl Network for Link {
    fn mode(&self, target: &Target) -> Mode {
        if self.0.aim_at(target) { Mode::Paired } else { Mode::Solo }
    }

    async fn dial(
        &self,
        target: &Target,
        mode: Mode,
        generation: Generation,
    ) -> Result<Dialled, Error> {
        let connection = &self.0;
        connection.bind(generation)?;
        let protocol = if mode == Mode::Cleartext { Protocol::Http } else { Protocol::Tls };
        let decision =
            connection.decide(connection.facts(target.clone(), Via::Link, protocol)).await?;
        let decision = connection.adopt(decision)?;
        let (treatment, is_own_tls) = (decision.line.treatment, mode == Mode::PassThrough);
        let is_blind = treatment == Treatment::Blind;
        if treatment == Treatment::Split {
            return Err(Reason::SplitRequired.into());
        } else if is_blind && is_own_tls && !connection.latest().policy.passes_through(target) {
            return Err(Reason::PassThroughRefused.into());
        }
        let (socket, address) = connection.connect(decision, is_own_tls).await?;
        let seen_as = if is_blind { mode.to_string() } else { treatment.to_string() };
        connection.settle(Server { address, mode: seen_as });
        if is_blind && is_own_tls {
            connection.note("pass_through", None, false)?;
        }
        // Indexing may take a while, and a set-up is polled on the blocking pool.
        let judge: Box<dyn Judge> = if is_blind && matches!(mode, Mode::Solo | Mode::Paired) {
            let mirroring = decision.tap().map(|tap| Mirroring::new(connection, &tap));
            Box::new(BlindJudge::new(connection.inspector(), connection.eve()).mirrored(mirroring))
        } else {
            let name_check = is_own_tls.then(|| NameCheck::new(target.clone()));
            Box::new(Stages::unopened(connection, decision, name_check)?)
        };
        connection.deployment.middlebox.attach(socket, mode, judge).await
    }

    fn prepared(&self) {
        tracing::info!("prepared the rules with {}", self.0.client);
        self.0.logs().metrics.count_preparation();
    }

    fn check_offer(&self) -> Result<(), Reason> {
        self.0.check_offer(&self.0.latest())
    }

    async fn outdated(&self) {
        self.0.outdated().await;
    }

    fn dismissal(&self, quiet: Quiet) -> Option<Reason> {
        self.0.dismissal(quiet)
    }
}
