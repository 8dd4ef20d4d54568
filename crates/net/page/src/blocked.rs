//! The one block page, in words that a child can follow.

use bb_manifest::{Block, BlockCause, Operator};
use http::StatusCode;

use crate::Page;

impl Page {
    /// The gateway's page for a `block` of traffic with `site`.
    pub fn blocked(block: Block, site: &str, operator: &Operator) -> Self {
        let cause = match (block.category, block.cause) {
            (Some(category), _) => format!(
                "You cannot open this page on {site}. It is on a list of blocked pages, called \"{category}\"."
            ),
            (_, BlockCause::Policy) => format!("You cannot open {site} on this network."),
            (_, BlockCause::Undecided) => format!(
                "Something that was sent to {site}, or that came from it, could not be checked. It was stopped to be safe."
            ),
            _ => format!(
                "Something that was sent to {site}, or that came from it, is against this network's rules. It may be harmful, or too private to share."
            ),
        };
        let help = match operator.contact.trim() {
            "" => "If you think this is a mistake, ask the people who run this network.".into(),
            contact => format!("If you think this is a mistake, ask for help: {contact}"),
        };
        let mut page = Self::of_gateway(StatusCode::FORBIDDEN, "Blocked by this network", cause);
        if !operator.name.trim().is_empty() {
            page.title = format!("Blocked by {}", operator.name.trim());
        }
        page.paragraphs.extend(operator.message.lines().map(|line| line.trim().to_owned()));
        page.paragraphs.extend([help, format!("Give them the reference {}.", block.reference)]);
        Self { block: Some(block.into()), ..page }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_words_of_the_operator_and_of_the_traffic_stay_text() {
        let [name, contact, message] = ["<i>School", "<i>IT", "<i>One\n<i>Two"].map(String::from);
        let mut block = Block::new(BlockCause::Rule, 42);
        block.category = Some("games".into());
        let html = Page::blocked(block, "<i>site", &Operator { name, contact, message }).body(true);
        for part in ["School", "IT", "One", "Two", "site"] {
            assert!(html.contains(&format!("&lt;i&gt;{part}")), "{html}");
        }
        assert!(
            html.contains("games") && html.contains("reference 42") && !html.contains("<i>"),
            "{html}"
        );
    }
}
