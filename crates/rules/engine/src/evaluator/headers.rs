//! Evaluates the rules that read only the header of a packet or a frame.

use std::time::UNIX_EPOCH;

use bb_fields::FrameSummary;
use bb_manifest::Direction;
use bb_rule::Packet;

use super::Evaluator;
use crate::Finding;

impl Evaluator {
    /// Evaluates the rules on a packet's header, before any of its data.
    pub(crate) fn packet(
        &mut self,
        direction: Direction,
        packet: Packet,
        findings: &mut Vec<Finding>,
    ) {
        self.facts.packets[direction] = Some(packet);
        let now = self.now.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs() as u32;
        let [first, age] = self.facts.age.get_or_insert([now, 0]);
        *age = now.saturating_sub(*first);
        let program = self.program.clone();
        for &clause in &program.on_packets[direction] {
            findings.extend(self.judge_header(program.clauses[clause].rule, direction));
        }
    }

    /// Evaluates the rules on `frames`, before the steps that come with them. Each matches once a call.
    pub fn frames(
        &mut self,
        direction: Direction,
        frames: &[FrameSummary],
        findings: &mut Vec<Finding>,
    ) {
        if !self.program.reads_frames || self.has_passed {
            return;
        }
        let program = self.program.clone();
        let mut waiting = program.on_frames[direction].clone();
        for &frame in frames {
            let known = self.facts.frames.get_or_insert_default();
            known.firsts.extend(frame.message.map(|message| ((direction, message), frame)));
            known.current = Some(frame);
            waiting.retain(|&clause| {
                let finding = self.judge_header(program.clauses[clause].rule, direction);
                findings.extend(finding);
                finding.is_none()
            });
        }
    }

    fn judge_header(&mut self, rule: usize, direction: Direction) -> Option<Finding> {
        let program = self.program.clone();
        self.applies(&program.rules()[rule], direction).then(|| self.act(rule, direction, None))?
    }
}
