//! Logs what a client reports of its time away from the network.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use bb_address::Target;
use bb_classifier::{Protocol, Via};
use bb_engine::Finding;
use bb_https::Reason;
use bb_https::wire::AwayTerms;
use bb_manifest::Direction;
use bb_public::{Absence, AwayMatch, Tally};

use crate::{Connection, Decision, Logs};

/// A client's terms are those for a site that no line of the classifier names (RFC 6761).
const UNNAMED_SITE: &str = "away.invalid";

impl Connection {
    /// Logs the client's `absence`, and returns the terms for its next one, if any rule is to run then.
    /// The report rests on the client's word, so it changes no bit, no count and no classification.
    pub fn check_in(
        &self,
        absence: Option<&Absence>,
    ) -> Result<Option<AwayTerms>, bb_https::Error> {
        let (inspector, flow) = (self.inspector(), self.log_context().flow);
        let facts = self.facts(Target::new(UNNAMED_SITE, 443)?, Via::Link, Protocol::Tls);
        let decision = Decision::new(self.latest(), facts, None);
        let mut tally = inspector.rules.reports().map(|index| {
            Tally::new(index.clone(), flow, inspector.enforcement, decision.exceptions.clone())
        });
        if let Some(absence) = absence {
            let (count, now) = (absence.matches.len() as u32, self.logs().now());
            if tally.as_mut().is_some_and(|tally| !tally.spend(Direction::ToServer, count, now)) {
                return Err(Reason::Limit.into());
            }
            self.log_absence(absence)?;
        }
        let terms = tally.filter(|_| decision.runs_rules()).map(|tally| tally.terms_for_absence());
        let (previewing, blocks_unopened) = (inspector.previewing, inspector.blocks_unopened);
        Ok(terms.map(|reports| AwayTerms { reports, previewing, blocks_unopened }))
    }

    fn log_absence(&self, absence: &Absence) -> Result<(), bb_https::Error> {
        let mut unknown = Vec::new();
        for found in &absence.matches {
            if !self.log_away_match(found)? {
                unknown.extend(found.rule.map(|(gid, sid)| format!("{gid}:{sid}")));
            }
        }
        let mut eve = self.log_context();
        let Absence { since, until, connections, uninspected, omitted, .. } = absence;
        eve.labels.extend([
            ("blindbox_seconds", until.after(*since).as_secs().to_string()),
            ("blindbox_connections", connections.to_string()),
            ("blindbox_uninspected", uninspected.to_string()),
            ("blindbox_omitted", omitted.to_string()),
        ]);
        eve.labels
            .extend((!unknown.is_empty()).then(|| ("blindbox_unknown_rules", unknown.join(" "))));
        Ok(self.logs().note(&eve, Direction::ToServer, "bypass.away", false)?)
    }

    /// Logs a match at its own time. Returns false if its rule is no longer a public one.
    fn log_away_match(&self, found: &AwayMatch) -> Result<bool, bb_https::Error> {
        let (inspector, blocks) = (self.inspector(), found.is_blocked);
        let (rules, index) = (inspector.rules.rules(), inspector.rules.reports());
        let rule = found.rule.zip(index).and_then(|(id, index)| index.find(id));
        let mut eve = self.log_context();
        eve.flow_id = found.reference % (1 << 51);
        // The client's address stays the link's, or it could raise alerts in another's name.
        eve.flow.server = found.server;
        eve.labels.extend([
            ("blindbox_host", found.site.host().to_owned()),
            ("blindbox_mode", "direct".into()),
            ("blindbox_reporter", "client".into()),
            ("blindbox_count", found.count.to_string()),
        ]);
        let finding = match (found.gap, rule.zip(index)) {
            (Some(gap), Some(_)) => Finding::Gap { gap, rule, blocks },
            (Some(gap), None) if index.is_some() => Finding::Gap { gap, rule: None, blocks },
            (_, None) => return Ok(false),
            (None, Some((rule, _)))
                if !blocks && eve.flow.suppresses(&rules[rule], found.direction) =>
            {
                return Ok(true);
            }
            (None, Some((rule, index))) => {
                let doubt =
                    ("blindbox_weakened", "its threshold or its bits were not tested".into());
                eve.labels.extend(index.needs_state(&rules[rule]).then_some(doubt));
                Finding::Alert { rule, message: None, blocks }
            }
        };
        let then = SystemTime::UNIX_EPOCH.checked_add(Duration::from_secs(found.time.0));
        let then = then.into_iter().fold(self.logs().now(), SystemTime::min);
        let logs = Logs { clock: Arc::new(move || then), ..self.logs().clone() };
        match logs.record(&eve, rules, found.direction, finding, None) {
            Ok(()) | Err(crate::Error::Blocked(_)) => Ok(true),
            Err(error) => Err(error.into()),
        }
    }
}
