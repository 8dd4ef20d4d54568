//! Each format gives up a phrase that its bytes hide, and what cannot be opened is named.

use std::io::{Cursor, Read, Seek, SeekFrom, Write};

use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD, Engine};
use bb_extract::{Spool, extract, limits, normalise, query_text};
use bb_manifest::Unopened;
use lopdf::{Document, Object, Stream, dictionary};
use proptest::prelude::*;

const MARK: &str = "company confidential";

fn open(bytes: impl AsRef<[u8]>) -> (String, Vec<Unopened>) {
    let extracted = extract(&bytes.as_ref().into(), b"");
    let mut text = String::new();
    extracted.text.reader().read_to_string(&mut text).unwrap();
    assert_eq!(text.len() % 256, 0);
    (text, extracted.unopened.into_iter().collect())
}

#[track_caller]
fn assert_marked(bytes: impl AsRef<[u8]>) {
    let (text, unopened) = open(bytes);
    assert!(text.contains(MARK) && unopened.is_empty(), "{:.400?} {unopened:?}", text.trim_end());
}

fn zip(entries: &[(&str, &[u8])]) -> Vec<u8> {
    let mut writer = zip::ZipWriter::new(Cursor::new(Vec::new()));
    for (name, bytes) in entries {
        writer.start_file(*name, zip::write::SimpleFileOptions::default()).unwrap();
        writer.write_all(bytes).unwrap();
    }
    writer.finish().unwrap().into_inner()
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut writer = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::default());
    writer.write_all(bytes).unwrap();
    writer.finish().unwrap()
}

fn office(body: &str) -> Vec<u8> {
    let xml = format!(
        r#"<?xml version="1.0"?><w:d xmlns:w="http://schemas.openxmlformats.org/x">{body}</w:d>"#
    );
    zip(&[("word/footer1.xml", xml.as_bytes())])
}

/// A PDF of one page. Its font `F` is a plain one, and `G` has codes of its own, each 500 wide.
fn pdf(content: &str, change: impl FnOnce(&mut Document)) -> Vec<u8> {
    let mut document = Document::with_version("1.5");
    let map = "/CIDInit /ProcSet findresource begin 12 dict begin begincmap /CMapName /X def /CMapType 2 def \
        1 begincodespacerange <0000> <FFFF> endcodespacerange 1 beginbfrange <0001> <001A> <0061> endbfrange \
        endcmap CMapName currentdict /CMap defineresource pop end end";
    let map = document.add_object(Stream::new(dictionary! {}, map.into()));
    let fonts = dictionary! {
        "F" => dictionary! { "Type" => "Font", "Subtype" => "Type1", "Encoding" => "WinAnsiEncoding" },
        "G" => dictionary! {
            "Type" => "Font", "Subtype" => "Type0", "Encoding" => "Identity-H", "ToUnicode" => map,
            "DescendantFonts" => vec![dictionary! { "W" => vec![1.into(), 26.into(), 500.into()] }.into()],
        },
    };
    let content =
        document.add_object(Stream::new(dictionary! {}, format!("{content}{:999}", "").into()));
    let pages = document.new_object_id();
    let page = document
        .add_object(dictionary! { "Type" => "Page", "Parent" => pages, "Contents" => content });
    let tree = dictionary! {
        "Type" => "Pages", "Kids" => vec![page.into()], "Count" => 1, "Resources" => dictionary! { "Font" => fonts },
    };
    document.objects.insert(pages, tree.into());
    let root = document.add_object(dictionary! { "Type" => "Catalog", "Pages" => pages });
    document.trailer.set("Root", root);
    change(&mut document);
    document.compress();
    let mut bytes = Vec::new();
    document.save_to(&mut bytes).unwrap();
    bytes
}

#[test]
fn text_is_normalised_as_people_type_it() {
    for (typed, normal) in [
        ("Company \t\r\n\u{a0}\u{2003}CONFI\u{200b}DEN\u{ad}TIAL", MARK),
        ("\u{ff23}ompany con\u{fb01}dential", MARK),
        ("STRA\u{1e9e}E Stra\u{df}e", "strasse strasse"),
        (
            "SOCIE\u{301}T\u{c9} \u{421}\u{415}\u{41a}\u{420}\u{415}\u{422}",
            "soci\u{e9}t\u{e9} \u{441}\u{435}\u{43a}\u{440}\u{435}\u{442}",
        ),
    ] {
        assert_eq!(normalise(typed.as_bytes()), normal.as_bytes());
        // Wherever a portion ends.
        for offset in (32 << 10) - 40..32 << 10 {
            assert!(
                open(format!("{} {typed}", "x".repeat(offset))).0.contains(normal),
                "{typed} {offset}"
            );
        }
    }
    assert_eq!(normalise(b"SOCI\xc9T\xc9"), "soci\u{e9}t\u{e9}".as_bytes());
}

#[test]
fn escapes_are_undone() {
    let utf16 = |to_bytes: fn(u16) -> [u8; 2], start: &str| {
        Vec::from_iter(
            format!("{start}Notes: Company Confidential").encode_utf16().flat_map(to_bytes),
        )
    };
    for text in [
        "a=1&note=Company+Confidential",
        "note=Company%20Confidential and more",
        r#"{"a":[1,"Company\u0020Confi\u200bdential"]}"#,
        r#"{"a":"\ud835\udc02ompany\nconfidential"}"#,
        r#"payload=%7B%22a%22%3A%22Company%5CnConfidential%22%7D"#,
        r#"{"html":"<p>Company&nbsp;<b>Conf</b>&#105;dential<\/p>"}"#,
        r#"<img alt="Company&#x20;Confidential"> a < b"#,
        "if a <b && \"Company Confidential",
        "[log] Company Confidential",
        "<script>for(i=0;i<n;i++){} // don't</script>Company <b>Confidential",
        r#""C:\tCompany Confidential","2""#,
        "html=<b>x</b>&b=Company+Confidential",
        "From a\nContent-Transfer-Encoding: base64\n\nYQ==\n\nFrom b\n\nCompany Confidential",
        "It is Company=20Confi=\r\ndential, sadly",
    ] {
        assert_marked(text);
    }
    assert_marked(b"<p>caf\xe9</p><p>Company&nbsp;Confidential");
    for start in ["", "\u{feff}"] {
        assert_marked(utf16(u16::to_le_bytes, start));
        assert_marked(utf16(u16::to_be_bytes, start));
    }
    assert_marked([&[1; 999][..], &utf16(u16::to_le_bytes, ""), &[1; 9]].concat());
    assert!(
        query_text(b"q=Company+Confidential&x=1").starts_with(b"q\ncompany confidential\nx\n1\n")
    );
}

#[test]
fn no_phrase_is_made_of_two_values() {
    let cells = office("<si><t>Company</t></si><si><t> Confidential</t></si>");
    for bytes in [&br#"["Company ","Confidential"]"#[..], b"a=Company+&Confidential", &cells] {
        assert!(!open(bytes).0.contains(MARK));
    }
}

#[test]
fn archives_mail_and_base64_are_opened_inside_each_other() {
    let file = zip(&[
        ("a.txt", b"other"),
        ("b.txt", (" ".repeat(500_000) + "Company Confidential").as_bytes()),
    ]);
    let mut tar = tar::Builder::new(Vec::new());
    let mut header = tar::Header::new_gnu();
    header.set_size(file.len() as u64);
    tar.append_data(&mut header, "a.zip", &file[..]).unwrap();
    let packed = gzip(&tar.into_inner().unwrap());
    let encoded = BASE64_STANDARD.encode(&packed);
    let wrapped =
        Vec::from_iter(encoded.as_bytes().chunks(76).map(|line| str::from_utf8(line).unwrap()))
            .join("\r\n");
    let mail = format!(
        "From: a@example.com\r\nContent-Type: multipart/mixed;\r\n boundary=\"b 1\"\r\n\r\nHello\r\n--b 1\r\n\
         Content-Transfer-Encoding: BASE64\r\n\r\n{wrapped}\r\n--b 1--\r\n"
    );
    assert_marked(&packed);
    assert_marked(&mail);
    assert_marked(format!("See this:\n{wrapped}\n"));
    assert_marked(format!(r#"{{"raw":"{}"}}"#, BASE64_URL_SAFE_NO_PAD.encode(&mail)));
    assert_marked(format!(
        r#"{{"url":"data:a/b;charset=x;base64,{}"}}"#,
        encoded.replace('/', "\\/")
    ));
    assert_marked(
        [b"--x\r\nContent-Disposition: form-data\r\n\r\n", &file[..], b"\r\n--x--\r\n"].concat(),
    );
    assert_marked("Subject: =?UTF-8?Q?Company_Confidential?=\nContent-Type: text/plain\n\nHello");
}

#[test]
fn a_phrase_is_joined_across_an_editors_runs() {
    for body in [
        r#"<w:p><w:r><w:t>Comp</w:t></w:r><w:proofErr/><w:r><w:rPr><w:b/></w:rPr><w:t>any</w:t></w:r>
           <w:r><w:t xml:space="preserve"> </w:t></w:r><w:del><w:r><w:delText>not</w:delText></w:r></w:del>
           <w:r><w:t>Confidential</w:t></w:r></w:p>"#,
        "<text:p>Company<text:s/><text:span>Conf</text:span>idential</text:p>",
        "<a:p><a:r><a:t>Company</a:t></a:r></a:p><a:p><a:r><a:t>Confidential</a:t></a:r></a:p>",
        r#"<v:textpath string="Company Confidential"/>"#,
    ] {
        assert_marked(office(body));
    }
}

#[test]
fn a_pdfs_text_is_read_however_it_is_placed() {
    let glyphs = |word: &str| {
        String::from_iter(
            word.bytes().map(|letter| format!("<{:04x}> Tj 5 0 Td ", letter - b'a' + 1)),
        )
    };
    for content in [
        "BT /F 10 Tf [(Com) 40 (pany) -300 (Conf) -20 <6964656e7469616c>] TJ ET".into(),
        "BI /W 1 ID (< EI 1 0 0 1 0 0 % a comment\n cm ] BT /F 9 Tf (Comp\\141ny Conf\\\nidential) Tj ET".into(),
        "BT /F 10 Tf 12 TL (Company) Tj (Confidential) ' ET".into(),
        format!(
            "0 1 -1 0 0 0 cm BT /G 10 Tf {} 3 0 Td {} ET",
            glyphs("company"),
            glyphs("confidential")
        ),
    ] {
        assert_marked(pdf(&content, |_| ()));
    }
    let title =
        Vec::from_iter("\u{feff}Company Confidential".encode_utf16().flat_map(u16::to_be_bytes));
    assert_marked(pdf("", |own| {
        _ = own.add_object(dictionary! { "Title" => Object::string_literal(title) })
    }));
    let inner = pdf("BT /F 9 Tf (Company Confidential) Tj ET", |_| ());
    let attach = |bytes| {
        pdf("", |own| {
            _ = own.add_object(Stream::new(dictionary! { "Type" => "EmbeddedFile" }, bytes))
        })
    };
    assert_marked([b"junk\n", &inner[..]].concat());
    assert_marked(attach(attach(inner)));
}

#[test]
fn a_pdf_is_decrypted_unless_it_needs_a_password() {
    let locked = |user_password| {
        pdf("BT /F 9 Tf (Company Confidential) Tj ET", |document| {
            document.trailer.set("ID", vec![Object::string_literal("a"); 2]);
            let permissions = lopdf::Permissions::empty();
            let version = lopdf::EncryptionVersion::V2 {
                document,
                owner_password: "o",
                user_password,
                key_length: 128,
                permissions,
            };
            let state = lopdf::EncryptionState::try_from(version).unwrap();
            document.encrypt(&state).unwrap();
        })
    };
    assert_marked(locked(""));
    assert_eq!(open(locked("secret")).1, [Unopened::Encrypted]);
}

#[test]
fn a_pdfs_packed_objects_are_read_within_one_budget() {
    let packed = |object: String| {
        let mut stream = Stream::new(dictionary! {}, format!("90 0 {object}").into());
        stream.compress().unwrap();
        let filter = if stream.is_compressed() { "/Filter/FlateDecode" } else { "" };
        let head = format!("\n80 0 obj<</Type/ObjStm/First 5{filter}>>stream\n");
        [&pdf("", |_| ())[..], head.as_bytes(), &stream.content, b"\nendstream"].concat()
    };
    assert_marked(packed("<</Title(Company Confidential)>>".into()));
    assert_eq!(
        open(packed(format!("[{}]", "0 ".repeat(limits::MAX_PDF_OBJECTS)))).1,
        [Unopened::TooLarge]
    );
}

#[test]
fn what_is_not_opened_is_named_and_spoils_no_other_part() {
    let mut locked = zip(&[("a", b"text")]);
    let index = locked.windows(4).position(|magic| magic == b"PK\x01\x02").unwrap();
    locked[index + 8] |= 1;
    let deep = (0..limits::MAX_DEPTH).fold(b"text".to_vec(), |inner, _| gzip(&inner));
    let bomb = gzip(&gzip(&vec![0; 1 << 20]).repeat(100));
    let nested =
        format!("%PDF-1.4\n1 0 obj\n{}\nendobj\ntrailer<</Root 1 0 R>>", "[".repeat(200_000));
    for (part, cause) in [
        (&locked[..], Unopened::Encrypted),
        (b"7z\xbc\xaf\x27\x1c\0\0", Unopened::UnknownFormat),
        (&gzip(&[7; 999])[..14], Unopened::Damaged),
        (&deep, Unopened::TooDeep),
        (&bomb, Unopened::TooLarge),
    ] {
        let form = [b"--x\nContent-Type: a/b\n\n", part, b"\r\n--x\n\nCompany Confidential\n--x--"]
            .concat();
        let (text, unopened) = open(form);
        assert_eq!((text.contains(MARK), unopened), (true, vec![cause]));
    }
    assert!(!open(nested).0.contains(MARK));
    let whole = zip(&[("a", b"Company Confidential")]);
    let (text, unopened) = open(&whole[..whole.len() - 30]);
    assert_eq!((text.contains(MARK), unopened), (true, vec![Unopened::Damaged]));
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 32, rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn a_spool_gives_back_its_bytes_from_anywhere(lens in prop::collection::vec(0..200_000usize, 1..8), from: prop::sample::Index) {
        let (mut spool, mut bytes) = (Spool::default(), vec![0]);
        spool.push(&bytes).unwrap();
        for len in lens {
            let part = Vec::from_iter((bytes.len()..).take(len).map(|at| (at % 251) as u8));
            spool.push(&part).unwrap();
            bytes.extend(part);
        }
        let (mut reader, mut read, from) = (spool.reader(), Vec::new(), from.index(bytes.len()));
        reader.seek(SeekFrom::Start(from as u64)).unwrap();
        reader.read_to_end(&mut read).unwrap();
        prop_assert!(read == bytes[from..]);
    }
}
