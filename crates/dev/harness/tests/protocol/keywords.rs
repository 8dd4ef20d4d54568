//! Secret keyword lists: what they cost, how deep they read, and that near misses pass.

use bb_compiler::{CompileError, RuleSet};
use bb_engine::Enforcement;
use bb_manifest::Direction::{ToClient, ToServer};
use bb_manifest::{Buffer, Direction, Field, Shape};
use bb_ruleset::{Choices, PriceCause};

use super::everywhere::Everywhere;
use super::*;

const MARK: &str = "WM-7f3a9c21-b04e5d68-qzx";

const ON_BODIES: &str =
    r#"alert http any any -> any any (http.response_body; content:"zq-anchor"; sid:1;)"#;

fn list(keywords: &str) -> RuleSet {
    let mut set = RuleSet::default();
    set.add_keywords("marks", keywords);
    set
}

fn lab_of(set: &RuleSet) -> Lab {
    Lab::under(set, Enforcement::Exact, Choices::default())
}

/// The width and the stride of each lane of a field.
fn grids(lab: &Lab, direction: Direction, buffer: Buffer) -> Vec<(u8, u8)> {
    let lanes = lab.bundle.manifest().lanes_of(Field { direction, buffer });
    let grid = |shape| {
        if let Shape::Padded { width, stride } = shape { (width, stride) } else { panic!() }
    };
    lanes.map(|(_, lane)| grid(lane.shape)).collect()
}

/// The line and the cause that set the price of the first lane.
fn price_setter(lab: &Lab) -> (usize, PriceCause) {
    let setter = lab.bundle.secret().screening.price_setters[0].as_ref().unwrap();
    (setter.place.line, setter.cause)
}

fn response(kind: &str, coding: &str, body: impl AsRef<[u8]>) -> Vec<u8> {
    let body = encode(coding, body.as_ref());
    let len = body.len();
    let head = format!(
        "HTTP/1.1 200 OK\r\nContent-Type: {kind}\r\nContent-Encoding: {coding}\r\nContent-Length: {len}\r\n\r\n"
    );
    [head.into(), body].concat()
}

fn download(lab: &Lab, mode: Mode, response: &[u8]) -> Connection {
    let mut connection = sent(lab, mode, "GET / HTTP/1.1\r\n\r\n");
    connection.server.send(response);
    connection.run();
    connection
}

#[test]
fn a_lane_gets_the_widest_stride_that_its_shortest_anchor_allows() {
    for (len, grid) in [(15, (6, 1)), (16, (12, 5)), (24, (12, 13))] {
        let lab = lab_of(&list(&format!("{MARK}-and-8c1f-more\n{}", &MARK[..len])));
        assert_eq!(grids(&lab, ToClient, Buffer::Body), [grid]);
        assert_eq!(price_setter(&lab), (2, PriceCause::Length));
    }
    let rule = ON_BODIES.replace("zq-anchor", MARK);
    assert_eq!(grids(&lab_of(&rule_set(&rule)), ToClient, Buffer::Body), [(12, 13)]);
    // Both directions share the 13 windows, and each has one lock.
    assert_eq!(lab_of(&list(MARK)).bundle.secret().entries.len(), 1 + 13 + 2 * 3);
}

#[test]
fn a_common_window_is_never_signed_and_the_operator_can_limit_the_stride() {
    let lab = lab_of(&list("qzx7f3a9c21b04e5d68function(){return "));
    let [(12, stride)] = grids(&lab, ToClient, Buffer::Body)[..] else { panic!() };
    assert!((8..26).contains(&stride) && price_setter(&lab) == (1, PriceCause::Common));
    let mut connection = lab.connect(Mode::Solo);
    let asks = record(&mut connection, |_, frame| matches!(frame, Frame::Ask(_)).then_some(()));
    connection.client.send("function(){return 1};".repeat(32));
    assert!(!is_blocked(connection.run()) && asks.take().is_empty());

    for (max_stride, grid) in [(1, (6, 1)), (4, (12, 4))] {
        let lab = Lab::under(
            &list(MARK),
            Enforcement::Exact,
            Choices { max_stride, ..Choices::default() },
        );
        assert_eq!(grids(&lab, ToClient, Buffer::Body), [grid]);
        assert_eq!(price_setter(&lab).1, PriceCause::Limit);
    }
}

#[test]
fn a_keyword_is_found_at_every_offset_and_split_and_its_last_byte_is_not_delivered() {
    let lab = lab_of(&list(MARK));
    for (offset, write_size) in
        (0..14).flat_map(|offset| [1, 7, 13, 30, 999].map(|size| (offset, size)))
    {
        let mut connection = lab.connect(MODES[offset % 2]);
        connection.client.write_size = write_size;
        connection.client.send(format!(
            "\0{}{}, and more",
            "-".repeat(offset),
            MARK.to_uppercase()
        ));
        assert!(is_blocked(connection.run()), "{offset} {write_size}");
        assert!(connection.server.received.len() < 1 + offset + MARK.len());
    }
}

#[test]
fn the_tags_of_a_text_depend_only_on_its_length() {
    let lab = lab_of(&list(MARK));
    let tag_bytes = |text: &str| {
        let mut connection = lab.connect(Mode::Solo);
        let sizes = record(&mut connection, |_, frame| match frame {
            Frame::Batch(batch) => Some(batch.tags.len()),
            _ => None,
        });
        connection.client.send(format!("\0{}", text.repeat(6000 / text.len())));
        connection.run();
        sizes.take().into_iter().sum::<usize>()
    };
    let sizes = ["a", "some plain words", &MARK[..20]].map(tag_bytes);
    assert!(sizes == [sizes[0]; 3] && sizes[0] < 6000 / 4, "{sizes:?}");
}

#[test]
fn a_table_with_most_of_many_keywords_on_every_row_passes_with_one_confirmation_for_each_place() {
    let numbered = String::from_iter((0..200).map(|nth| format!("QZX-7f3a9c21-b04e5d-{nth:04}\n")));
    let rows =
        String::from_iter((0..20_000).map(|nth| format!("<td>QZX-7f3a9c21-b04e5d-x{nth}\n")));
    // A short keyword makes the lane dense.
    for keywords in [numbered.clone(), numbered + "zq-short"] {
        let lab = lab_of(&list(&keywords));
        for (mode, coding) in MODES.into_iter().zip(["gzip", "identity"]) {
            let harmless = response("text/html", coding, &rows);
            assert!(download(&lab, mode, &harmless).client.received == harmless);
            assert_eq!(logged(&lab), [""; 0]);
            let marked = response("text/html", coding, format!("{rows}QZX-7f3a9c21-b04e5d-0199"));
            assert!(is_blocked(&download(&lab, mode, &marked)));
            assert_eq!(logged(&lab), ["200"]);
        }
    }

    let lab =
        lab_of(&list(&String::from_iter((0..200).map(|nth| format!("{}{nth:03}\n", &MARK[..21])))));
    let mut connection = lab.connect(Mode::Solo);
    let places = record(&mut connection, |_, frame| match frame {
        Frame::Ask(ask) => Some(ask.locations.len()),
        _ => None,
    });
    connection.client.send(format!("\0{}", format!("{}xyz.", &MARK[..21]).repeat(13)));
    assert!(!is_blocked(connection.run()));
    assert!((10..=13).contains(&places.take().iter().sum::<usize>()));
}

#[test]
fn no_window_stands_for_over_eight_places_and_text_of_shared_windows_alone_passes() {
    for prefix in ["zq7f3a9c21b04e5d68x", "zq7f3a9"] {
        let keyword =
            |nth: usize| format!("{prefix}{}", &format!("{:x}", scrambled(nth))[..4 + nth]);
        let lab = lab_of(&list(&String::from_iter((0..20).map(|nth| keyword(nth) + "\n"))));
        assert_eq!(lab.bundle.secret().unsupported, []);
        assert!(lab.bundle.manifest().lanes.iter().all(|lane| (1..=8).contains(&lane.places)));
        let harmless = response("text/plain", "gzip", prefix.repeat(30_000));
        assert!(download(&lab, Mode::Paired, &harmless).client.received == harmless);
        (0..20).for_each(|nth| assert!(is_blocked(&sent(&lab, Mode::Solo, keyword(nth)))));
    }
    let runs = String::from_iter((6..16).map(|len| "~".repeat(len) + "\n"));
    let lab = lab_of(&list(&runs));
    let left_out = &lab.bundle.secret().unsupported;
    assert!(left_out.len() == 2 && left_out[0].reason.contains("eight other"), "{left_out:?}");
}

/// A number with well mixed digits.
fn scrambled(nth: usize) -> u128 {
    (nth as u128 + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15_f39c_c060_5ced_c835) | 1 << 127
}

#[test]
fn keywords_read_a_response_that_starts_as_text_to_its_end_and_rules_do_not() {
    let mut set = rule_set(ON_BODIES);
    set.add_keywords("marks", MARK);
    let lab = lab_of(&set);
    assert_eq!(grids(&lab, ToClient, Buffer::BodyRest), [(12, 13)]);
    let filler = |len| "line of text\n".repeat(len / 13 + 1)[..len].to_owned();
    for (kind, coding, depth) in
        [("text/html", "gzip", 1 << 20), ("image/png", "identity", 64 << 10)]
    {
        for (mode, before) in MODES.into_iter().zip([depth - 10, depth + 300_000]) {
            let marked = response(kind, coding, format!("{}{MARK}zq-anchor", filler(before)));
            let connection = download(&lab, mode, &marked);
            assert!(is_blocked(&connection) && !contains(&connection.client.received, MARK));
            assert_eq!(logged(&lab), ["bypass.past_depth", "1"]);
        }
    }
    let image = [&b"\x89PNG\r\n\x1a\n"[..], &[0; 70_000], MARK.as_bytes()].concat();
    let image = response("image/png", "identity", image);
    assert!(download(&lab, Mode::Paired, &image).client.received == image);
    assert_eq!(logged(&lab), ["bypass.past_depth"]);

    assert_eq!(lab_of(&rule_set(ON_BODIES)).bundle.manifest().depth.keywords, 0);
}

#[test]
fn a_keyword_past_the_depth_is_found_in_every_mode_and_nothing_is_called_a_bypass() {
    let everywhere = Everywhere::of(&list(MARK));
    let long = |end: &str| response("video/mp4", "br", "text ".repeat(20_000) + end);
    let request = (ToServer, b"GET / HTTP/1.1\r\n\r\n".to_vec());
    everywhere.assert(&[request, (ToClient, long(MARK))], &[1], true);
    download(&everywhere.labs[0], Mode::Solo, &long("fine"));
    assert_eq!(logged(&everywhere.labs[0]), [""; 0]);
}

#[test]
fn an_upload_keyword_blocks_uploads_and_costs_downloads_nothing() {
    let mut set = RuleSet::default();
    set.add_upload_keywords("marks", MARK);
    let lab = lab_of(&set);
    let manifest = lab.bundle.manifest();
    let fields = manifest.lanes.iter().flat_map(|lane| &lane.fields).chain(&manifest.asking.fields);
    assert!(
        fields.into_iter().all(|field| field.direction == ToServer) && manifest.depth.keywords == 0
    );
    for mode in MODES {
        let page = response("text/html", "identity", MARK);
        assert_eq!(download(&lab, mode, &page).client.received, page);
        assert!(is_blocked(&sent(&lab, mode, everywhere::request("/", "", MARK).1)));
    }
}

#[test]
fn too_many_keywords_are_refused_with_the_limit() {
    let count = bb_compiler::limits::MAX_SECRET_KEYWORDS + 1;
    let set = list(&"a-keyword\n".repeat(count));
    let error = bb_compiler::fit(&set, &Choices::default(), &Default::default()).err().unwrap();
    assert!(matches!(error, CompileError::TooManyKeywords(given) if given == count));
    assert!(error.to_string().contains(&format!("the limit is {}", count - 1)), "{error}");
}

#[test]
fn a_near_miss_in_each_of_many_small_messages_passes() {
    let lab = lab_of(&list(&MARK[..16]));
    let frame = |text: &str| [&[0x81, 16], text.as_bytes()].concat();
    let near_misses = frame(&format!("{}!", &MARK[..15])).repeat(3000);
    for mode in MODES {
        let mut connection = sent(&lab, mode, "GET / HTTP/1.1\r\nUpgrade: websocket\r\n\r\n");
        connection.server.send([b"HTTP/1.1 101 OK\r\n\r\n", &near_misses[..]].concat());
        assert!(connection.run().client.received.ends_with(&near_misses));
        assert_eq!(logged(&lab), [""; 0]);
        connection.server.send(frame(&MARK[..16]));
        assert!(is_blocked(connection.run()) && logged(&lab) == ["1"]);
    }
}

#[test]
fn a_body_that_is_not_text_has_no_rest_even_at_a_depth_of_zero() {
    let mut choices = Choices::default();
    choices.depth.media = 0;
    let lab = Lab::under(&list(MARK), Enforcement::Exact, choices);
    let video = response("video/mp4", "identity", [&[0; 600], MARK.as_bytes()].concat());
    assert!(download(&lab, Mode::Solo, &video).client.received == video);
    let text = response("video/mp4", "identity", "text ".repeat(200) + MARK);
    assert!(is_blocked(&download(&lab, Mode::Solo, &text)));
}
