//! Makes an error's text fit for a user. The log keeps the whole text.

/// `text` without the system's error numbers, without backticks, and without advice that names a command
/// or a flag. Errors give their advice last, after a semicolon.
pub fn plain(text: &str) -> String {
    let is_technical =
        |&(at, _): &(usize, &str)| text[at..].contains('`') || text[at..].contains(" --");
    let mut text = match text.match_indices("; ").find(is_technical) {
        Some((at, _)) => {
            format!("{}{}", &text[..at], if text.ends_with(['.', '?']) { "." } else { "" })
        }
        None => text.into(),
    };
    while let Some(start) = text.find(" (os error ") {
        let end = text[start..].find(')').map_or(text.len(), |len| start + len + 1);
        text.replace_range(start..end, "");
    }
    text.replace('`', "")
}

#[cfg(test)]
mod tests {
    use super::plain;

    #[test]
    fn only_what_a_user_can_act_on_stays() {
        let refused =
            "No link: Connection refused (os error 111); check that `bb-mbox run` listens.";
        assert_eq!(plain(refused), "No link: Connection refused.");
        assert_eq!(plain("Not paired; list it with --paired"), "Not paired");
        assert_eq!(
            plain("No such `name`; check its spelling."),
            "No such name; check its spelling."
        );
    }
}
