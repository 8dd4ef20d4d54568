//! Reads the people to invite from a CSV file, as a spreadsheet saves it.

use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use bb_devices::Invitee;

const MAX_LEN: u64 = 32 << 20;

/// The headings that the people's column may have, the likeliest first.
const USER_HEADINGS: [&str; 4] = ["user", "username", "email", "name"];

/// The people in the file at `path`. A row with no group is in `default_group`.
pub fn read(path: &Path, default_group: Option<&str>) -> Result<Vec<Invitee>> {
    let (name, text) = (path.display(), bb_files::read_text(path, MAX_LEN)?);
    // Excel names its separator on a line of its own, and takes it from the locale.
    let is_preamble =
        |line: &&str| line.trim().is_empty() || line.trim_matches('"').starts_with("sep=");
    let preamble = Vec::from_iter(text.split_inclusive('\n').take_while(is_preamble));
    let text = &text[preamble.concat().len()..];
    let separator =
        text.lines().next().unwrap_or_default().bytes().find(|byte| b",;\t".contains(byte));
    let mut builder = csv::ReaderBuilder::new();
    builder.delimiter(separator.unwrap_or(b',')).flexible(true).trim(csv::Trim::All);
    let mut reader = builder.from_reader(text.as_bytes());

    let headings = reader.headers()?.clone();
    let column =
        |wanted: &str| headings.iter().position(|heading| heading.eq_ignore_ascii_case(wanted));
    let user = USER_HEADINGS.into_iter().find_map(column);
    let user = user.with_context(|| {
        format!("{name}: its first line must name the columns, as in `user,group`")
    })?;
    let group = column("group");
    ensure!(
        group.is_some() || default_group.is_some(),
        "{name} has no column `group`; add one, or give --group"
    );

    let mut people = Vec::new();
    for row in reader.records() {
        let row = row.with_context(|| format!("cannot read {name}"))?;
        let line = row.position().map_or(0, csv::Position::line) + preamble.len() as u64;
        if row.iter().all(str::is_empty) {
            continue;
        }
        ensure!(
            row.iter().skip(headings.len()).all(str::is_empty),
            "{name}:{line}: it has more cells than there are headings; put quotes round a name with a comma"
        );
        let group =
            group.and_then(|nth| row.get(nth)).filter(|cell| !cell.is_empty()).or(default_group);
        let cells = [row.get(user), group].map(Option::unwrap_or_default);
        ensure!(!cells.concat().contains('\n'), "{name}:{line}: a quote is not closed");
        let invitee = Invitee::new(cells[0], cells[1]);
        people.push(invitee.map_err(|cause| anyhow!("{name}:{line}: {cause}"))?);
    }
    ensure!(!people.is_empty(), "{name} has headings, and no one below them");
    Ok(people)
}
