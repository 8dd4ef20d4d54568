//! The operator's commands for invitations.

use bb_harness::{Workdir, assert_contains};

fn folder() -> Workdir {
    let dir = Workdir::new(env!("CARGO_BIN_EXE_bb-mbox"));
    dir.write("enrolment.toml", "trust_key = \"unread\"\n");
    dir
}

fn people(dir: &Workdir) -> Vec<String> {
    let list: Vec<serde_json::Value> =
        serde_json::from_str(&dir.succeeds("clients --json")).unwrap();
    let row = |own: &serde_json::Value| {
        ["user", "group", "state"].map(|key| own[key].as_str().unwrap()).join("|")
    };
    list.iter().map(row).collect()
}

#[test]
fn a_roster_gives_the_same_people_however_a_spreadsheet_saves_it() {
    let plain = "user,group\n\"Roy, Zoë\",staff\nbo,year 7\n";
    let wide = Vec::from_iter(format!("\u{feff}{plain}").encode_utf16().flat_map(u16::to_le_bytes));
    for roster in [
        plain.as_bytes(),
        &wide,
        "\u{feff}sep=;\r\nGroup;Email;Room\r\nstaff;Roy, Zoë;1\r\n;;\r\nyear\u{a0}7; bo ;\r\n"
            .as_bytes(),
        "user\tgroup\nRoy, Zoë\tstaff\nbo\tyear 7".as_bytes(),
    ] {
        let dir = folder();
        dir.write("people.csv", roster);
        dir.succeeds("invite --csv people.csv");
        assert_eq!(people(&dir), ["bo|year 7|invited", "Roy, Zoë|staff|invited"]);
    }
}

#[test]
fn a_bad_row_is_named_and_no_one_is_invited() {
    let dir = folder();
    for (roster, message) in [
        ("user,group\nada,staff\nRoy, Zoe,staff\n", "people.csv:3: it has more cells"),
        ("user,group\nada,staff\nbo,\n", "people.csv:3: the group is missing"),
        ("ada,staff\n", "must name the columns"),
    ] {
        dir.write("people.csv", roster);
        dir.fails("invite --csv people.csv", message);
    }
    assert!(people(&dir).is_empty() && !dir.path("invitations").exists());
}

#[test]
fn a_misspelt_name_changes_no_one() {
    let dir = folder();
    for user in ["adam", "../bo"] {
        dir.succeeds(&format!("invite {user} --group staff"));
    }
    assert_eq!(dir.path("invitations").read_dir().unwrap().count(), 2);
    assert_contains(&dir.fails("revoke ../bo adan", "nothing has changed"), &["adam"]);
    dir.succeeds("revoke ADAM");
    dir.succeeds("regroup ../bo --group leavers");
    assert_eq!(people(&dir), ["../bo|leavers|invited", "adam|staff|revoked"]);
}
