//! The page of evidence, from which a user exports what an analyst asks for.

use bb_page::escape;

use super::frame;
use super::search::Search;
use crate::{EvidenceRecord, EvidenceStore};

/// The characters of a URL that a row shows. An export has it whole.
const MAX_URL_LEN: usize = 200;

pub fn evidence(store: &EvidenceStore, query: &str) -> String {
    let search = Search::parse(query);
    let introduction = match store.lifetime().as_secs().div_ceil(24 * 60 * 60) {
        0 => "This proxy is set to keep no evidence.".into(),
        days => format!(
            "These are the recent blocks, and the matches of public rules. They stay on this computer, and each is erased within {days} {}. The network's operator does not have these addresses or excerpts, unless the traffic was not encrypted. If you are asked for a reference, search for it, read what it holds, and choose whether to export it.",
            if days == 1 { "day" } else { "days" }
        ),
    };
    let mut records = store.records(None);
    records.retain(|own| {
        search.finds(|| {
            format!(
                "{} {} {} {}",
                own.reference,
                own.url,
                own.outcome(),
                own.program.as_deref().unwrap_or_default()
            )
        })
    });
    frame::html("/evidence", &search.html(&introduction, records, |record| row(&record)))
}

/// One record, as the inside of a list's item.
pub fn row(record: &EvidenceRecord) -> String {
    let EvidenceRecord { reference, time, program, method, url, excerpt, .. } = record;
    let mut url = url.chars();
    let shown = String::from_iter(url.by_ref().take(MAX_URL_LEN)) + url.next().map_or("", |_| "…");
    format!(
        "<b>{}</b><br>{} {}{}{}<small>. {}Reference {reference}. <a href=\"/evidence.json?reference={reference}\" download>Export</a></small>",
        escape(&record.outcome()),
        escape(method.as_deref().unwrap_or_default()),
        escape(&shown),
        excerpt.as_ref().map_or("<br>".into(), |text| format!("<code>{}</code>", escape(text))),
        frame::time(time),
        program.as_ref().map_or(String::new(), |name| format!("Program: {}. ", escape(name))),
    )
}
