//! The extraction of an upload's text.

use std::io::{Read, Write};

use bb_extract::limits::PADDING;

/// The text must be UTF-8 and padded. libFuzzer stops at a panic even where the extractor would catch it.
pub fn upload(input: &[u8]) {
    let mut text = String::new();
    bb_extract::extract(&input.into(), b"")
        .text
        .reader()
        .read_to_string(&mut text)
        .expect("it is UTF-8");
    assert_eq!(text.len() as u64 % PADDING, 0);
    assert_eq!(bb_extract::query_text(input), bb_extract::query_text(input));
}

pub fn seeds() -> Vec<Vec<u8>> {
    let texts = [
        r#"{"a":["b\u00e9\ud835\udc02","data:a/b;base64,YT1iK2MmZD0lQzMlQTklMjBl"]}"#,
        "From: a\nContent-Type: multipart/mixed; boundary=b\n\n--b\nContent-Transfer-Encoding: quoted-printable\n\n=C3=\n=A9\n--b--",
        r#"<d xmlns="http://schemas.openxmlformats.org/"><p><t>a&amp;</t><delText>b</delText></p><![CDATA[c]]><!--d--></d>"#,
        "\u{feff}<p a='&#233;'>\u{fb01}<b>x</b>",
        "%PDF-1.4\n1 0 obj<</Type/Catalog/Pages 2 0 R>>endobj\n2 0 obj<</Type/Pages/Kids[3 0 R]>>endobj\n\
         3 0 obj<</Type/Page/Contents 4 0 R/Resources<</Font<</F<</Type/Font/Widths[1]/DescendantFonts[<</W[1[2]3 4 5]>>]>>>>>>>>endobj\n\
         4 0 obj<</Length 39>>stream\nq BT /F 9 Tf [(a) 9 <62>] TJ (c) ' ET Q\nendstream endobj\ntrailer<</Root 1 0 R>>",
        "PK\x03\x04\x0a\0\0\0\0\0\0\0\0\0\0\0\0\0\x01\0\0\0\x01\0\0\0\x01\0\0\0ab",
    ];
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::none());
    gzip.write_all(texts[0].as_bytes()).expect("a Vec takes any length");
    texts.map(Vec::from).into_iter().chain(gzip.finish()).collect()
}
