//! Joins a file's lines into rules and settings, and leaves out its comments.

use bb_rule::starts_with_action;

/// Each setting of a file with its first line's number. A final backslash continues a line.
pub fn logical_lines(text: &str) -> Vec<(usize, String)> {
    join((1..).zip(text.lines()), |_| false)
}

/// Each rule of a file with its first line's number. As in Snort 3, a rule goes on to its closing
/// parenthesis, and `/* */` and `#begin` to `#end` are comments. One that is never closed is given as a line.
pub fn rule_lines(text: &str) -> Vec<(usize, String)> {
    let mut comments = Comments::default();
    let lines =
        (1..).zip(text.lines()).map(|(number, line)| (number, comments.strip(number, line)));
    let mut rules = join(lines, |rule| starts_with_action(rule) && !is_closed(rule));
    rules.extend(comments.open.map(|(number, mark)| (number, mark.into())));
    rules
}

/// The comments that may be rules, without their `#`. Rule sets ship some switched off that way.
pub fn commented_rules(text: &str) -> Vec<(usize, String)> {
    let uncommented = text.lines().map(|line| {
        line.trim_start().strip_prefix('#').map_or("", |rest| rest.trim_start_matches(['#', ' ']))
    });
    let mut lines = join((1..).zip(uncommented), |_| false);
    lines.retain(|(_, line)| line.contains("sid:"));
    lines
}

/// Joins each line to the one before it, if that ends with a backslash or `is_unfinished`.
fn join(
    lines: impl Iterator<Item = (usize, impl AsRef<str>)>,
    is_unfinished: impl Fn(&str) -> bool,
) -> Vec<(usize, String)> {
    let (mut joined, mut continues) = (Vec::<(usize, String)>::new(), false);
    for (number, line) in lines {
        let line = line.as_ref().trim_end();
        let text = line.strip_suffix('\\').unwrap_or(line);
        match joined.last_mut() {
            Some((_, last)) if continues => last.push_str(text),
            _ if line.is_empty() || line.trim_start().starts_with('#') => continue,
            Some((_, last)) if is_unfinished(last) && !starts_with_action(line) => {
                last.extend([" ", text.trim_start()])
            }
            _ => joined.push((number, text.into())),
        }
        continues = line.ends_with('\\');
    }
    joined
}

fn is_closed(rule: &str) -> bool {
    rule.trim_end_matches([';', ' ', '\t']).ends_with(')')
}

#[derive(Default)]
struct Comments {
    /// The line and the mark that began the comment that is open.
    open: Option<(usize, &'static str)>,
}

impl Comments {
    /// The part of a line that is no comment.
    fn strip(&mut self, number: usize, mut line: &str) -> String {
        let is_mark = |mark: &str| line.trim().eq_ignore_ascii_case(mark);
        match self.open {
            Some((_, "#begin")) => {
                self.open.take_if(|_| is_mark("#end"));
                return String::new();
            }
            None if is_mark("#begin") => {
                self.open = Some((number, "#begin"));
                return String::new();
            }
            // Real rules have unpaired quotes, so a whole one is searched only if it must be.
            None if starts_with_action(line) && is_closed(line) && !line.contains("/*") => {
                return line.into();
            }
            _ => {}
        }
        let mut kept = String::new();
        loop {
            if self.open.is_some() {
                let Some((_, after)) = line.split_once("*/") else { return kept };
                (self.open, line) = (None, after);
            }
            let (before, comment) = line.split_at(comment_start(line));
            kept.push_str(before);
            let Some(inside) = comment.strip_prefix("/*") else { return kept };
            (self.open, line) = (Some((number, "/*")), inside);
        }
    }
}

/// Where a comment starts, or else the line's length. One can start only between options.
fn comment_start(line: &str) -> usize {
    let (mut is_quoted, mut is_between) = (false, true);
    let mut bytes = line.bytes().enumerate();
    while let Some((at, byte)) = bytes.next() {
        match byte {
            b'#' if is_between => return at,
            b'/' if is_between && line[at..].starts_with("/*") => return at,
            b' ' | b'\t' => continue,
            b'\\' => _ = bytes.next(),
            b'"' => is_quoted = !is_quoted,
            _ => {}
        }
        is_between = !is_quoted && b";()".contains(&byte);
    }
    line.len()
}
