//! An endpoint's answers to asks, and what it tells its user about them.

use std::collections::HashSet;
use std::sync::Arc;

use bb_asks::{Answer, Ask, Respondent, Want};
use bb_manifest::{Field, PerDirection};

use crate::Error;

/// A report of an ask to the endpoint's user. Each kind and field is reported once for a
/// connection. Of refused asks, only the first of each kind is reported.
///
/// An endpoint cannot tell whether the middlebox could read the answer: that takes a signed keyword
/// in the right place.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Asked {
    /// The server as the client dialled it. A server reports only its port, after a colon.
    pub site: String,
    /// The [hash](crate::RulesInForce::manifest) of the rules' manifest.
    pub manifest: [u8; 32],
    /// The kind of ask.
    pub kind: AskKind,
    /// The field that was asked about.
    pub field: Field,
    /// Whether the endpoint refused.
    pub is_refused: bool,
}

/// The kinds of ask that a middlebox can make.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum AskKind {
    /// Whether a rule's rarest keyword is at one place.
    Confirm,
    /// Where a rule's other keywords are.
    Scan,
    /// The field's text.
    Open,
}

pub type OnAsk = Arc<dyn Fn(&Asked) + Send + Sync>;

pub struct Answering {
    pub respondents: PerDirection<Respondent>,
    report: Box<dyn Fn(AskKind, Field, bool) + Send + Sync>,
    reported: HashSet<(AskKind, Option<Field>)>,
}

impl Answering {
    pub fn new(
        respondents: PerDirection<Respondent>,
        on_ask: OnAsk,
        site: String,
        manifest: [u8; 32],
    ) -> Self {
        let report = move |kind, field, is_refused| {
            on_ask(&Asked { site: site.clone(), manifest, kind, field, is_refused })
        };
        Self { respondents, report: Box::new(report), reported: HashSet::new() }
    }

    /// The answer that a sender must give, which a paired receiver works out too.
    pub fn answer(&mut self, ask: &Ask) -> Result<Answer, Error> {
        let outcome = self.respondents[ask.direction].answer(ask)?;
        let kind = match ask.want {
            Want::Confirm(_) => AskKind::Confirm,
            Want::Scan(_) => AskKind::Scan,
            Want::Open(..) => AskKind::Open,
        };
        for field in
            ask.buffers().into_iter().map(|buffer| Field { direction: ask.direction, buffer })
        {
            if self.reported.insert((kind, outcome.is_ok().then_some(field))) {
                (self.report)(kind, field, outcome.is_err());
            }
        }
        Ok(outcome.map_or(Answer::Refused, Answer::Sealed))
    }
}
