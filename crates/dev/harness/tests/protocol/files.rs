//! Each file of an upload is judged by itself, with its name and its request's head.

use bb_fields::http2_frame::frame;
use bb_manifest::Direction::{ToClient, ToServer};

use super::everywhere::*;

const FORM: &str = "Content-Type: multipart/form-data; boundary=\"=cut=\"\r\n";

fn body(parts: &[(Option<&str>, &str)]) -> String {
    let part = |(name, data): &(Option<&str>, &str)| {
        let name = name.map_or(String::new(), |name| format!("; filename=\"{name}\""));
        format!("--=cut=\r\nContent-Disposition: form-data; name=\"f\"{name}\r\n\r\n{data}\r\n")
    };
    parts.iter().map(part).collect::<String>() + "--=cut=--\r\n"
}

fn form(path: &str, parts: &[(Option<&str>, &str)]) -> Write {
    request(path, FORM, &body(parts))
}

#[test]
fn a_files_name_and_places_are_its_own() {
    let rules = Everywhere::new(
        r#"drop http any any -> any any (flow:to_server; http.uri; content:"/zq-upload-here"; file.name; content:"zq-payroll.exe";
           file.data; content:"ZQ-MAGIC-START-OF-FILE"; startswith; content:"ZQ-SECOND-CONTENT"; sid:1;)"#
            .replace('\n', "")
            .as_str(),
    );
    let (name, data) = (Some("zq-payroll.exe"), "ZQ-MAGIC-START-OF-FILE, ZQ-SECOND-CONTENT");
    let (other, late) = (Some("notes.txt"), &format!(" {data}")[..]);
    for parts in [
        &[(name, "harmless"), (other, data)][..],
        &[(other, data), (name, "harmless")],
        &[(name, ""), (None, data)],
        &[(name, late)],
        &[(name, "ZQ-MAGIC-START-OF-FILE"), (name, "ZQ-SECOND-CONTENT")],
    ] {
        rules.assert(&[form("/zq-upload-here", parts)], &[], false);
    }
    rules.assert(&[form("/elsewhere", &[(name, data)])], &[], false);
    for parts in [
        &[(name, data)][..],
        &[(name, data), (other, "harmless")],
        &[(None, "field"), (name, late), (name, "ZQ-MAGIC-START-OF-FILE"), (name, data)],
    ] {
        rules.assert(&[form("/zq-upload-here", parts)], &[1], true);
    }
    rules.assert(&[request("/zq-upload-here/zq-payroll.exe?x", "", data)], &[1], true);
    rules.assert(&[request("/zq-upload-here?zq-payroll.exe", "", data)], &[], false);
}

#[test]
fn a_pattern_reads_one_file_and_a_rule_alerts_once_for_each_upload() {
    let rules = Everywhere::new(
        r#"alert http any any -> any any (file.data; content:"zq-secret-serial-number"; pcre:"/^zq[a-z-]+ \d+$/"; sid:1;)"#,
    );
    let [hit, miss] =
        ["zq-secret-serial-number 12", "zq-secret-serial-number x"].map(|data| (Some("a"), data));
    rules.assert(&[form("/", &[miss, miss])], &[], false);
    rules.assert(&[form("/", &[miss, hit, hit, miss]), form("/", &[hit])], &[1, 1], false);
}

#[test]
fn the_byte_that_completes_a_match_in_a_later_file_never_arrives() {
    let rules = Everywhere::new(
        r#"drop http any any -> any any (file.data; content:"EVILMARKER123"; startswith; sid:1;)"#,
    );
    let parts = [
        (Some("a"), "-EVILMARKER123"),
        (None, "EVILMARKER123"),
        (Some("b"), "EVILMARKER123 and more"),
    ];
    let (_, bytes) = form("/", &parts);
    let end = bytes.len() - " and more\r\n--=cut=--\r\n".len();
    rules.assert(
        &Vec::from_iter(bytes[..end].chunks(1).map(|byte| (ToServer, byte.into()))),
        &[1],
        true,
    );
}

#[test]
fn interleaved_uploads_keep_their_files_apart() {
    let rules = Everywhere::new(
        r#"alert http any any -> any any (fileext:"ZQ-Program"; file.data; content:"EVILMARKER123"; sid:1;)"#,
    );
    let kind = [("content-type", "multipart/form-data; boundary==cut=")];
    for (last, sids) in [("a.zq-program.txt", &[][..]), ("a.zq-program", &[1])] {
        let bodies = [
            body(&[(Some("b"), "x"), (Some("b.zq-program"), &"harmless ".repeat(9))]),
            body(&[(Some("c"), "x"), (Some(last), "EVILMARKER123")]),
        ];
        let mut writes =
            vec![http2_preface(), http2_head(1, "/", &kind), http2_head(3, "/", &kind)];
        for at in (0..300).step_by(25) {
            for (stream, body) in [1, 3].into_iter().zip(&bodies) {
                let data = &body.as_bytes()[at.min(body.len())..(at + 25).min(body.len())];
                writes.push((ToServer, frame(0, u8::from(at == 275), stream, data)));
            }
        }
        rules.assert(&writes, sids, false);
    }
}

#[test]
fn a_download_is_named_by_its_disposition_or_else_by_its_path() {
    let rules =
        Everywhere::new(r#"alert http any any -> any any (filename:"zq-setup-tool.exe"; sid:1;)"#);
    let get = |path: &str| (ToServer, format!("GET {path} HTTP/1.1\r\n\r\n").into());
    let named = |name: &str| {
        let head = format!("HTTP/1.1 200 OK\r\nContent-Disposition: attachment; {name}\r\n");
        (ToClient, (head + "Content-Length: 2\r\n\r\nMZ").into())
    };
    rules.assert(&[get("/zq-setup%2Dtool.exe"), response("MZ")], &[1], false);
    rules.assert(&[get("/zq-setup-tool.exe"), response("")], &[], false);
    rules.assert(&[get("/zq-setup-tool.exe"), named("filename=a.txt")], &[], false);
    rules.assert(&[get("/"), named("filename*=UTF-8''zq-setup%2Dtool.exe")], &[1], false);
    rules.assert(
        &[get("/"), named("x=\"; filename=a\"; filename=\"zq-setup-tool.exe\"")],
        &[1],
        false,
    );
}

#[test]
fn a_file_past_the_limit_is_undecided() {
    let rules = Everywhere::new(
        r#"drop http any any -> any any (file.data; content:"EVILMARKER123"; sid:1;)"#,
    );
    let most = bb_fields::limits::MAX_FILES as usize;
    rules.assert(&[form("/", &vec![(Some("a"), "x"); most])], &[], false);
    rules.assert(&[form("/", &vec![(Some("a"), "x"); most + 1])], &[], true);
}
