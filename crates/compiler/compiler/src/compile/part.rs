//! What endpoints need for a fitted rule set: its public part, and whether they send tags and hosts.

use bb_manifest::HostReports;
use bb_manifest::limits::MAX_PUBLIC_PART_LEN;
use bb_public::limits::MAX_UNPACKED_LEN;
use bb_public::part;
use bb_rule::{Action, Rule, Stage};
use postcard::ser_flavors::Size;

use super::{CompileError, Fitting};

impl Fitting {
    /// The public rules that run, in the order of the public part.
    pub fn public_rules(&self) -> impl Iterator<Item = &Rule> {
        self.rules.iter().filter(|rule| rule.is_public)
    }

    /// The public part, if there is a public rule. It fails if endpoints would refuse its size.
    pub fn public_part(&self) -> Result<Option<Vec<u8>>, CompileError> {
        let published = Vec::from_iter(self.public_rules().map(part::published));
        if published.is_empty() {
            return Ok(None);
        }
        pack(&published, MAX_UNPACKED_LEN, MAX_PUBLIC_PART_LEN as usize).map(Some)
    }

    /// Whether endpoints must prepare and send tags. If they have nothing to report, they always do.
    pub fn is_tagged(&self) -> bool {
        let has_reports =
            self.public_rules().next().is_some() || self.host_reports() != HostReports::Never;
        !has_reports || self.on_tags().next().is_some()
    }

    /// When endpoints report the hosts of requests.
    pub fn host_reports(&self) -> HostReports {
        if !self.reports_hosts && self.rules.iter().all(|rule| rule.stage != Stage::Hosts) {
            HostReports::Never
        } else if self.on_tags().any(|rule| rule.action == Action::Pass) {
            HostReports::Always
        } else {
            HostReports::Once
        }
    }

    /// The rules and copies that need tags.
    fn on_tags(&self) -> impl Iterator<Item = &Rule> {
        let running = self.rules.iter().chain(&self.copies);
        running.filter(|rule| matches!(rule.stage, Stage::Tags | Stage::Plaintext))
    }
}

fn pack(published: &[Rule], most_unpacked: usize, most: usize) -> Result<Vec<u8>, CompileError> {
    let check = |form, len, limit| match len <= limit {
        true => Ok(()),
        false => Err(CompileError::PublicPartTooLarge { form, len, limit }),
    };
    let unpacked_len = postcard::serialize_with_flavor(published, Size::default());
    check("unpacked", unpacked_len.expect("counting cannot fail"), most_unpacked)?;
    let packed = part::pack(published);
    check("packed", packed.len(), most)?;
    Ok(packed)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::RuleSet;

    #[test]
    fn a_part_may_reach_either_limit_and_not_pass_it() {
        let mut set = RuleSet::default();
        set.add_public_keywords("list", &"confidential\n".repeat(20));
        let rules = Vec::from_iter(set.rules().map(part::published));
        let unpacked = postcard::to_stdvec(&rules).unwrap().len();
        let packed = pack(&rules, unpacked, usize::MAX).unwrap().len();
        assert!(pack(&rules, unpacked, packed).is_ok());

        let error = pack(&rules, unpacked - 1, packed).unwrap_err().to_string();
        assert!(error.contains(&format!("take {unpacked} bytes unpacked")), "{error}");
        let error = pack(&rules, unpacked, packed - 1).unwrap_err().to_string();
        assert!(error.contains(&format!("take {packed} bytes packed")), "{error}");
    }
}
