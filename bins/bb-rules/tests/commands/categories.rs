//! Lists in folders, as UT1 ships them.

use super::*;

fn with_lists(files: &[(&str, &str)]) -> Workdir {
    let dir = dir_with(&[]);
    files.iter().for_each(|(name, text)| add(&dir, name, text));
    dir
}

fn add(dir: &Workdir, name: &str, text: &str) {
    std::fs::create_dir_all(dir.path(name).parent().unwrap()).unwrap();
    dir.write(name, text);
}

/// The rows of the report that come from `file`.
fn rows(dir: &Workdir, options: &str, file: &str) -> Vec<String> {
    let report = dir.succeeds(&format!("report --rules ut1{options}"));
    report
        .lines()
        .filter(|row| row.starts_with("902:") && row.contains(file))
        .map(Into::into)
        .collect()
}

#[test]
fn a_category_keeps_its_ids_when_others_come_and_go() {
    let dir = with_lists(&[("ut1/games/domains", "play.example\n")]);
    let alone = rows(&dir, "", "games");
    assert_eq!(alone.len(), 2);
    add(&dir, "ut1/adult/domains", "adult.example\n");
    assert_eq!(
        [rows(&dir, "", "games"), rows(&dir, " --categories games", "")],
        [alone.clone(), alone]
    );
    dir.fails("report --rules ut1 --categories gmaes", "games");
}

#[test]
fn an_allow_category_never_blocks_and_each_unread_file_is_named() {
    let dir = with_lists(&[
        ("ut1/games/domains", "play.example\n"),
        ("ut1/games/expressions", "(poker)\n"),
        ("ut1/malware/domains", "# the download has failed\n"),
        ("ut1/liste_blanche/domains", "school.example\n"),
        ("ut1/liste_blanche/usage", "white\n"),
    ]);
    assert_eq!(rows(&dir, "", "liste_blanche"), [""; 0]);
    assert_contains(
        &dir.succeeds("compile --rules ut1"),
        &["expressions", "they list nothing", "never block"],
    );
}

#[test]
fn two_lists_that_become_one_category_are_named() {
    let dir = with_lists(&[("block.ads", "ads.example\n"), ("block.malware", "bad.example\n")]);
    let said = dir.succeeds("compile --rules block.ads --rules block.malware");
    assert_contains(&said, &["block.ads and block.malware are both the category block"]);
}
