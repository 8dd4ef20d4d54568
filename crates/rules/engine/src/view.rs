//! Whether a clause holds in the fields of one message and the raw stream.

use std::net::IpAddr;

use bb_manifest::{Buffer, MessageKind};
use bb_rule::{Absence, Bounds, BufferTests, Script, Transform, Variant};

use crate::buffer_tests::{self, Resumption, Search, Sketch};
use crate::field_state::FieldState;
use crate::message_fields::MessageFields;
use crate::program::Clause;
use crate::protocol_state::{self, ProtocolState};
use crate::{Gap, Limit, Program};

/// The fields that a clause is judged on.
pub struct View<'a> {
    pub(crate) protocol: ProtocolState,
    /// Whether the message will get no more fields.
    pub(crate) has_ended: bool,
    /// The raw stream.
    pub raw: &'a FieldState,
    /// The message's kind and its fields, unless the scope is the raw stream.
    pub message: Option<(MessageKind, &'a MessageFields)>,
}

/// How much there is of the text that a clause's buffer tests need.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Text {
    Start,
    /// All that there will be.
    All,
}

/// What asks have shown of a clause whose anchor is there.
pub enum Shown {
    /// The clause's contents hold.
    Holds {
        /// The keyword positions that replace the text of each buffer that was not opened.
        sketch: Sketch,
        /// Where each positive content on the raw stream last occurs.
        raw_starts: Vec<u64>,
    },
    /// The clause's contents hold, and its text was not asked for, as the rule does not apply.
    Contents,
    /// An ask that the clause needs had no answer.
    Unsettled(Limit),
}

impl<'a> View<'a> {
    /// Whether the clause's contents hold, by the occurrences that the fields were fed. Contents
    /// that are decided by asks are assumed to hold.
    pub(crate) fn contents_hold(&self, program: &Program, clause: &Clause) -> bool {
        let holds = |&chain: &usize| {
            self.field(program.chains[chain].buffer)
                .is_some_and(|field| field.holds(program, chain))
        };
        clause.is_asked || clause.chains.iter().all(holds)
    }

    /// How much text the clause's buffer tests have. `None` if some have none, or its protocol or
    /// sizes do not hold.
    pub(crate) fn readiness(&self, program: &Program, clause: &Clause) -> Option<Text> {
        let (protocol, variant) = (program.rule(clause).protocol, program.variant(clause));
        let applies = self.message.map_or(self.protocol.carries(protocol), |(kind, _)| {
            protocol_state::is_of(kind, protocol)
        });
        let has_size = |(buffer, bounds): &(Buffer, Bounds)| {
            self.field(*buffer).is_some_and(|field| match field.final_len() {
                Some(len) => bounds.contains(len),
                None => bounds.contains_all_from(field.len()),
            })
        };
        (applies
            && variant.versions.include(self.protocol.is_http2())
            && variant.sizes.iter().all(has_size))
        .then_some(())?;
        variant.buffer_tests.iter().try_fold(Text::All, |least, buffer_tests| {
            Some(least.min(self.text_for(buffer_tests)?))
        })
    }

    /// Whether the buffer tests and the script of a clause that is ready hold.
    pub(crate) fn text_holds(
        &self,
        program: &Program,
        clause: &Clause,
        sender: IpAddr,
        sketch: &Sketch,
        resumption: &mut Resumption,
    ) -> Result<bool, Gap> {
        let all = &program.variant(clause).buffer_tests;
        let mut search = Search::new(clause.regexes.of(all), resumption, sender, &program.datasets);
        let mut outcome = Ok(true);
        for (nth, buffer_tests) in all.iter().enumerate() {
            let Some(field) = self.field(buffer_tests.buffer) else { continue };
            // Only a header's value can be there and be empty.
            let can_be_empty = !buffer_tests.buffer.is_streamed() && !buffer_tests.buffer.is_list();
            if buffer_tests.absence != Absence::Fails
                && field.final_len() == Some(0)
                && !can_be_empty
            {
                continue;
            }
            if field.is_text_cut && buffer_tests.transforms.iter().any(Transform::is_hash) {
                return Ok(false);
            }
            let holds = match sketch.get(&buffer_tests.buffer) {
                Some(keywords) => search.holds_in_sketch(buffer_tests, field.window(), keywords),
                None => search.holds(nth, buffer_tests, field.text()),
            };
            match holds {
                _ if buffer_tests.absence == Absence::Required => return Ok(false),
                Ok(true) if field.is_text_cut && !buffer_tests::is_monotone(buffer_tests) => {
                    outcome = Err(Gap::TextTooLong)
                }
                Ok(true) => {}
                Ok(false) if field.is_text_cut => outcome = Err(Gap::TextTooLong),
                Ok(false) => return Ok(false),
                Err(gap) => outcome = Err(gap),
            }
        }
        outcome?;
        let rule = program.rule(clause);
        let run = |script| self.run(script, program.variant(clause), rule.sid);
        let holds = rule.script.as_deref().map_or(Ok(true), run)?;
        if holds {
            search.change_datasets();
        }
        Ok(holds)
    }

    fn run(&self, script: &Script, variant: &Variant, sid: u32) -> Result<bool, Gap> {
        // The rule's variants read a query in place of an upload's text, or a body in place of a file.
        let field = |buffer| match buffer {
            _ if variant.buffers().any(|own| own == buffer) => self.field(buffer),
            Buffer::Text => self.field(Buffer::QueryText),
            _ => self.field(Buffer::Body),
        };
        let fields = script
            .fields
            .iter()
            .filter_map(|(name, buffer)| Some((name.as_str(), field(*buffer)?)));
        let texts: Vec<_> = fields.clone().map(|(name, field)| (name, field.text())).collect();
        let holds = bb_script::matches(&script.source, &texts)
            .map_err(|error| Gap::ScriptFailed(sid, error.limit.map(Limit::Script)))?
            != script.negated;
        if !holds && fields.clone().any(|(_, field)| field.is_text_cut) {
            Err(Gap::TextTooLong)
        } else {
            Ok(holds)
        }
    }

    fn text_for(&self, buffer_tests: &BufferTests) -> Option<Text> {
        match self.field(buffer_tests.buffer) {
            Some(raw) if buffer_tests.buffer == Buffer::Raw => {
                (!raw.window().is_empty()).then_some(Text::All)
            }
            Some(field) if field.final_len().is_some() || field.is_text_cut => Some(Text::All),
            Some(_) => Some(Text::Start),
            None => {
                let has_head = self.message.is_some_and(|(kind, _)| kind != MessageKind::WebSocket);
                let may_follow =
                    buffer_tests.buffer.is_streamed() || buffer_tests.buffer.is_of_file();
                (has_head
                    && buffer_tests.absence != Absence::Fails
                    && (self.has_ended || !may_follow))
                    .then_some(Text::All)
            }
        }
    }

    /// The state of `buffer`, if it has begun.
    pub fn field(&self, buffer: Buffer) -> Option<&'a FieldState> {
        if buffer == Buffer::Raw { Some(self.raw) } else { self.message?.1.get(buffer) }
    }
}
