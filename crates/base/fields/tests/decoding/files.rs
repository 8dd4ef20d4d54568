//! The files of uploads, however their bytes are split.

use bb_fields::Decoder;
use bb_manifest::{Buffer, Depth, Direction, Step};

/// Each file as its name, a colon and its data.
fn files(body: &str, chunk_len: usize) -> Vec<String> {
    let request = format!(
        "POST /a/../path?query HTTP/1.1\r\nContent-Type: Multipart/Form-Data; boundary=cut\r\n\
         Content-Length: {}\r\n\r\n{body}",
        body.len()
    );
    let mut decoder = Decoder::new(Depth::default()).marking_copies().with_files(|_| true);
    let mut files = Vec::new();
    for chunk in request.as_bytes().chunks(chunk_len) {
        let visit = |step, text: &[u8]| {
            let (Step::Piece(piece), shown) = (step, String::from_utf8_lossy(text)) else { return };
            match piece.buffer {
                Buffer::FileName => files.push(format!("{shown}:")),
                Buffer::File => files.last_mut().unwrap().push_str(&shown),
                _ => {}
            }
            assert!(
                piece.copy_of.is_none_or(|at| request.as_bytes()[at as usize..].starts_with(text))
            );
        };
        decoder.decode_all(Direction::ToServer, chunk, visit).unwrap();
    }
    files
}

#[test]
fn files_do_not_depend_on_how_the_body_is_split() {
    let long = "0123456789".repeat(9);
    for (body, expected) in [
        (
            "--cut\r\n@a\r\n\r\nx\r\n\r\n--cut\r\n@b\r\n\r\n\r\n--cut--\r\nend",
            &["a:x\r\n", "b:"][..],
        ),
        ("--cut\n@a\n\nx\n--cut \t\n@\"b;\"\n\ny\n--cut--", &["a:x", "b;:y"]),
        (
            "--cut\r\n@a\r\n\r\n--cutx\r\n--cu\r\n--cut-\r\n--cut--x\r",
            &["a:--cutx\r\n--cu\r\n--cut-\r\n--cut--x\r"],
        ),
        (
            "--cut\r\nContent-Disposition: form-data; name=a\r\n\r\nfield\r\n--cut\r\n@\"\"\r\n\r\n\r\n--cut--",
            &[],
        ),
        (
            "--cut\r\ncontent-disposition: x;\r\n FILENAME = a\r\n\r\n--cut\r\n--cut\r\n\r\ny",
            &["a:", ":y"],
        ),
        ("no boundary\r\n", &["/path:no boundary\r\n"]),
        (
            &format!("--cut\r\n@a\r\n\r\n{long}\r\n--cut\r\n@b\r\n\r\n{long}"),
            &[&format!("a:{long}"), &format!("b:{long}")],
        ),
    ] {
        let body = body.replace('@', "Content-Disposition: form-data; filename=");
        for chunk_len in 1..body.len() + 120 {
            assert_eq!(files(&body, chunk_len), expected, "{body:?} in chunks of {chunk_len}");
        }
    }
}

#[test]
fn endless_headers_hide_no_file() {
    let filler = "x".repeat(bb_fields::limits::MAX_PART_HEADERS_LEN);
    let body =
        format!("--cut\r\nContent-Disposition: form-data; name={filler}; filename=a\r\n\r\nsecret");
    assert!(files(&body, 999)[0].ends_with("secret"));
}
