//! A middlebox that asks what it likes, with all the keys of its bundle.

use std::collections::HashSet;
use std::sync::Arc;

use bb_asks::{AnchorKind, Location, Part, Question, Reply, Scan, Terms, Want};
use bb_https::wire::{Answer, Ask, Frame};
use bb_https::{Judge, TagJudge, Verdicts};
use bb_manifest::Buffer::{self, Body, Cookie, Host, Raw, Uri};
use bb_manifest::Direction::{self, ToServer};
use bb_manifest::{Hit, Privacy, Step};
use bb_ruleset::{AskPlan, Source};
use parking_lot::Mutex;

use super::everywhere::{http2_head, http2_preface};
use super::*;

const RULES: &str = r#"
drop http any any -> any 443 (http.uri; content:"/zq-anchor/"; offset:1; content:"k="; distance:1; within:6; pcre:"/\d{9}/"; sid:1;)
drop http any any -> any 444 (http.uri; content:"/zq-anchor/"; pcre:"/\d{9}/"; sid:2;)
drop http any any -> any any (http.cookie; content:"zq-cookie-mark"; pcre:"/\d{9}/"; http.request_body; pcre:"/\d{9}/"; sid:3;)
drop tcp any any -> any any (content:"zq-raw-mark"; pcre:"/\d{9}/"; sid:4;)
drop http any any -> any any (content:"zq-raw-mark"; http.cookie; pcre:"/\d{9}/"; sid:5;)
drop http any any -> any any (http.uri; content:"zq-tail"; endswith; content:"j="; sid:6;)
"#;

/// The anchor is at 2 of its URI, and `k=` at 14 and at 23.
const MATCHING: &str = "GET /a/zq-anchor/?k=1&more&k=2&j=3 HTTP/1.1\r\nHost: h\r\nCookie: secret\r\nX: zq-raw-mark\r\n\r\n";
const HARMLESS: &str = "GET /a/zq-anchoR/?k=1&more&k=2&j=3 HTTP/1.1\r\nHost: h\r\nCookie: secret\r\nX: zq-raw-marK\r\n\r\n";

/// Holds every batch with a step, and asks its questions once `batches` of them have come. A
/// question's batch counts from the first of those.
#[derive(Default)]
struct ScriptedJudge {
    questions: Vec<Question>,
    batches: u64,
    /// Whether the batches are the server's.
    is_download: bool,
    seen: u64,
    first: Option<u64>,
    replies: Arc<Mutex<Vec<Reply>>>,
}

impl Judge for ScriptedJudge {
    fn handle_bytes(&mut self, _: Direction, _: &[u8], _: bool) -> Result<(), Error> {
        Ok(())
    }

    fn tag_judge(&mut self) -> Option<&mut dyn TagJudge> {
        Some(self)
    }

    fn cut(&mut self) {}
}

impl TagJudge for ScriptedJudge {
    fn handle_keys(&mut self, _: bb_https::TrafficKeys) {
        panic!("screened gives away no TLS key");
    }

    fn handle_step(&mut self, _: Direction, _: Step, _: &[Hit]) {
        self.first.get_or_insert(self.seen);
    }

    fn end_batch(&mut self, direction: Direction) -> Result<Verdicts, Error> {
        self.seen += u64::from((direction == ToServer) != self.is_download);
        let Some(first) = self.first else { return Ok(Verdicts::PASS) };
        let is_due = self.seen == first + self.batches;
        let mut questions = if is_due { std::mem::take(&mut self.questions) } else { Vec::new() };
        questions.iter_mut().for_each(|question| question.ask.batch += first);
        Ok(Verdicts { questions, passes: 0 })
    }

    fn handle_reply(&mut self, _: Direction, reply: Reply) -> Result<Verdicts, Error> {
        self.replies.lock().push(reply);
        Ok(Verdicts::default())
    }
}

struct Outcome {
    replies: Vec<Reply>,
    answers: Vec<Answer>,
    client: Option<Result<(), Error>>,
}

/// Sends each of `batches` as one batch, and then has the middlebox ask `questions`.
fn run_questions(lab: &Lab, mode: Mode, batches: &[&[u8]], questions: Vec<Question>) -> Outcome {
    let judge = ScriptedJudge { questions, batches: batches.len() as u64, ..Default::default() };
    let replies = judge.replies.clone();
    let mut connection = lab.connect_judged(mode, Box::new(judge));
    let answers = record(connection.run(), |hop, frame| match frame {
        Frame::Answer(_, answer) if hop == Hop::FromClient => Some(answer.clone()),
        _ => None,
    });
    for batch in batches {
        connection.client.send(batch);
        connection.run();
    }
    let replies = replies.lock().clone();
    Outcome { replies, answers: answers.take(), client: connection.client.outcome }
}

/// Asks `questions` about `batches`, and returns the replies, which must be the same in both modes.
fn ask(lab: &Lab, batches: &[&str], questions: &[Question]) -> Vec<Reply> {
    let batches = Vec::from_iter(batches.iter().map(|batch| batch.as_bytes()));
    let [solo, paired] =
        MODES.map(|mode| run_questions(lab, mode, &batches, questions.to_vec()).replies);
    assert!(solo == paired && solo.len() == questions.len());
    solo
}

/// Asks all the questions about one batch, and asserts that each gets the reply beside it.
#[track_caller]
fn assert_replies<const N: usize>(lab: &Lab, batch: &str, cases: [(Question, Reply); N]) {
    let (questions, replies): (Vec<_>, Vec<_>) = cases.into_iter().unzip();
    assert_eq!(ask(lab, &[batch], &questions), replies);
}

fn lab() -> Lab {
    Lab::screened(RULES, Privacy::ProbableCause)
}

fn plan(lab: &Lab, sid: usize) -> &AskPlan {
    let secret = lab.bundle.secret();
    secret.screening.plan(&secret.rules[sid - 1].variants[0]).unwrap()
}

fn at(buffer: Buffer, offset: usize, len: u32) -> Location {
    Location { buffer, offset: offset as u64, len, fold: false, at_start: false, at_end: false }
}

fn question(locations: Vec<Location>, want: Want, lock: u32) -> Question {
    let ask = Ask { direction: ToServer, batch: 0, message: Some(0), locations, want };
    Question { ask, lock: Some(lock), sought: Vec::new() }
}

fn anchor_lock(lab: &Lab, sid: usize) -> u32 {
    lab.bundle.secret().screening.anchors[plan(lab, sid).anchor].lock.unwrap()
}

fn confirm(lab: &Lab, sid: usize, location: Location) -> Question {
    let lock = anchor_lock(lab, sid);
    let question = question(vec![location], Want::Confirm(AnchorKind::Content), lock);
    Question { sought: vec![[lock].into()], ..question }
}

/// The reply to a confirmation whose one place has the anchor of rule `sid`.
fn confirmed(lab: &Lab, sid: usize) -> Reply {
    Reply::Found(vec![(anchor_lock(lab, sid), 0)])
}

/// The reply to a confirmation that has found no anchor.
const NONE: Reply = Reply::Found(Vec::new());

/// A scan of the URI under the first rule's anchor, for the short contents of two rules.
fn scan(lab: &Lab) -> Question {
    let mut scan = confirm(lab, 1, at(Uri, 2, 11));
    scan.ask.want =
        Want::Scan(Scan { buffer: Uri, from: 0, count: 29, len: 2, fold: false, tag_len: 8 });
    let sought = [1, 6].map(|sid| match plan(lab, sid).contents[1] {
        Source::Scan { sought, .. } => sought,
        Source::Anchor => panic!("it is the anchor"),
    });
    scan.sought = vec![sought.into()];
    scan
}

fn open(lab: &Lab, sid: usize, locations: Vec<Location>, part: (Buffer, usize, usize)) -> Question {
    let (buffer, offset, len) = part;
    let (terms, lock) = plan(lab, sid).opening.clone().unwrap();
    let part = Part { buffer, offset: offset as u64, len: len as u32 };
    question(locations, Want::Open(terms, vec![part]), lock)
}

fn open_uri(lab: &Lab) -> Question {
    open(lab, 1, vec![at(Uri, 2, 11), at(Uri, 14, 2)], (Uri, 0, 30))
}

fn changed(mut question: Question, change: impl FnOnce(&mut Ask)) -> Question {
    change(&mut question.ask);
    question
}

/// Moves `question` to another batch and message.
fn about(batch: u64, message: Option<u64>, question: Question) -> Question {
    changed(question, |ask| (ask.batch, ask.message) = (batch, message))
}

fn with_terms(question: Question, change: impl FnOnce(&mut Terms, &mut Vec<Part>)) -> Question {
    changed(question, |ask| {
        let Want::Open(terms, parts) = &mut ask.want else { panic!() };
        change(terms, parts)
    })
}

#[test]
fn the_true_text_opens_its_locks_and_a_scan_finds_only_its_own_anchors_contents() {
    let lab = lab();
    let (scan, uri) = (scan(&lab), b"/a/zq-anchor/?k=1&more&k=2&j=3");
    let found = vec![(scan.sought[0][0], 14), (scan.sought[0][0], 23)];
    let questions = [confirm(&lab, 1, at(Uri, 2, 11)), scan, open_uri(&lab)];
    let expected = [confirmed(&lab, 1), Reply::Found(found), Reply::Opened(uri.into())];
    assert_eq!(ask(&lab, &[MATCHING], &questions), expected);
}

#[test]
fn no_key_of_the_bundle_reads_an_answer_about_other_text_and_sizes_tell_nothing() {
    let lab = lab();
    let wants = [confirm(&lab, 1, at(Uri, 2, 11)), scan(&lab), open_uri(&lab)];
    let locks = 0..lab.bundle.secret().entries.len() as u32;
    let with = |lock, want| Question { lock: Some(lock), sought: vec![[lock].into()], ..want };
    let questions =
        Vec::from_iter(locks.flat_map(|lock| wants.clone().map(|want| with(lock, want))));
    let replies = ask(&lab, &[HARMLESS], &questions);
    assert!(replies.chunks(3).all(|three| three == [NONE, Reply::Locked, Reply::Locked]));

    let sizes = |text: &str| {
        let answers = run_questions(&lab, Mode::Solo, &[text.as_bytes()], wants.to_vec()).answers;
        Vec::from_iter(answers.iter().map(|answer| postcard::to_stdvec(answer).unwrap().len()))
    };
    assert_eq!(sizes(MATCHING), sizes(HARMLESS));
}

#[test]
fn equal_text_never_gives_equal_answers_however_the_asks_are_repeated_or_ordered() {
    let (lab, mut answers) = (lab(), Vec::new());
    let wants = [
        confirm(&lab, 1, at(Uri, 15, 1)),
        confirm(&lab, 1, at(Uri, 24, 1)),
        scan(&lab),
        open_uri(&lab),
    ];
    let in_second = wants.clone().map(|want| about(1, Some(1), want));
    let reversed = Vec::from_iter(wants.iter().rev().cloned());
    for mode in [MODES, MODES].concat() {
        let questions = [&wants[..], &wants, &reversed, &in_second].concat();
        answers.extend(run_questions(&lab, mode, &[HARMLESS.as_bytes(); 2], questions).answers);
    }
    let start = |answer: &Answer| {
        if let Answer::Sealed(sealed) = answer { sealed[..8].to_vec() } else { panic!() }
    };
    assert_eq!(HashSet::<_>::from_iter(answers.iter().map(start)).len(), 4 * 16);
}

#[test]
fn a_moved_location_is_refused_or_locked() {
    let lab = lab();
    let moved = |nth: usize, change: fn(&mut Location)| {
        changed(open_uri(&lab), |ask| change(&mut ask.locations[nth]))
    };
    let refused = [
        // The same bytes, too far from the anchor.
        moved(1, |location| location.offset = 23),
        moved(0, |location| location.offset = 0),
        moved(0, |location| location.len = 0),
        moved(1, |location| location.at_start = true),
        moved(1, |location| location.at_end = true),
        changed(open_uri(&lab), |ask| ask.locations.clear()),
        changed(open_uri(&lab), |ask| ask.locations.truncate(1)),
        changed(scan(&lab), |ask| ask.locations.clear()),
        with_terms(open_uri(&lab), |_, parts| parts.clear()),
        with_terms(open_uri(&lab), |_, parts| parts[0].len = 0),
        confirm(&lab, 1, at(Uri, 25, 11)),
        confirm(&lab, 1, at(Uri, usize::MAX, 11)),
    ];
    assert_eq!(ask(&lab, &[MATCHING], &refused), vec![Reply::Refused; refused.len()]);
    let locked = [
        moved(1, |location| location.offset = 15),
        moved(1, |location| location.fold = true),
        with_terms(moved(1, |location| location.offset = 23), |terms, _| {
            terms.placements[1].span = None
        }),
        with_terms(changed(open_uri(&lab), |ask| ask.locations.truncate(1)), |terms, _| {
            terms.placements.truncate(1)
        }),
    ];
    assert_eq!(ask(&lab, &[MATCHING], &locked), vec![Reply::Locked; locked.len()]);
}

#[test]
fn an_anchor_that_is_signed_at_a_fields_end_unlocks_nothing_elsewhere() {
    let (lab, tail) = (lab(), |offset, at_end| Location { at_end, ..at(Uri, offset, 7) });
    let questions =
        [tail(8, true), tail(1, true), tail(1, false)].map(|location| confirm(&lab, 6, location));
    let replies = ask(&lab, &["GET /zq-tailzq-tail HTTP/1.1\r\n\r\n"], &questions);
    assert_eq!(replies, [confirmed(&lab, 6), Reply::Refused, NONE]);
}

#[test]
fn another_field_or_port_is_refused_or_locked() {
    let lab = lab();
    let cookie = Part { buffer: Cookie, offset: 0, len: 6 };
    let only_cookie = with_terms(open_uri(&lab), |_, parts| *parts = vec![cookie]);
    let other_port = open(&lab, 2, vec![at(Uri, 2, 11)], (Uri, 0, 30));
    let mut scan_cookie = scan(&lab);
    scan_cookie.ask.want =
        Want::Scan(Scan { buffer: Cookie, from: 0, count: 1, len: 2, fold: false, tag_len: 8 });
    scan_cookie.sought = vec![(0..lab.bundle.secret().entries.len() as u32).collect()];
    let cases = [
        (with_terms(open_uri(&lab), |_, parts| parts.push(cookie)), Reply::Refused),
        (with_terms(only_cookie, |terms, _| terms.buffers = vec![Cookie]), Reply::Locked),
        (with_terms(open_uri(&lab), |terms, _| terms.buffers.push(Host)), Reply::Refused),
        (confirm(&lab, 1, at(Host, 0, 1)), Reply::Refused),
        (confirm(&lab, 1, at(Raw, 6, 11)), NONE),
        (scan_cookie, Reply::Found(vec![])),
        (other_port.clone(), Reply::Refused),
        (with_terms(other_port, |terms, _| terms.ports = vec![(443, 443)]), Reply::Locked),
    ];
    assert_replies(&lab, &MATCHING.replace("secret", "k=k=k="), cases);
}

#[test]
fn one_messages_anchor_opens_nothing_of_another() {
    let (lab, both) = (lab(), [MATCHING, HARMLESS].concat());
    let mark = || vec![at(Raw, MATCHING.find("zq-raw").unwrap(), 11)];
    let raw = |len| changed(open(&lab, 4, mark(), (Raw, 0, len)), |ask| ask.message = None);
    let cookie = |message| about(0, message, open(&lab, 5, mark(), (Cookie, 0, 6)));
    let cases = [
        (changed(open_uri(&lab), |ask| ask.message = Some(1)), Reply::Locked),
        (changed(open_uri(&lab), |ask| ask.message = Some(2)), Reply::Refused),
        (changed(open_uri(&lab), |ask| ask.message = None), Reply::Refused),
        (raw(MATCHING.len()), Reply::Opened(MATCHING.into())),
        (raw(MATCHING.len() + 1), Reply::Refused),
        (cookie(Some(0)), Reply::Opened("secret".into())),
        (cookie(Some(1)), Reply::Refused),
    ];
    assert_replies(&lab, &both, cases);
}

#[test]
fn text_in_one_http2_stream_opens_nothing_of_another() {
    let head = |stream, cookie, mark| http2_head(stream, "/", &[("cookie", cookie), ("x", mark)]).1;
    let (lab, start) = (lab(), http2_preface().1);
    // It tries every offset of the raw stream, for the first message's cookie.
    let opens_cookie = |heads: &[Vec<u8>]| {
        let from = |offset| open(&lab, 5, vec![at(Raw, offset, 11)], (Cookie, 0, 6));
        let stream = [&start[..], &heads.concat()].concat();
        let outcome = run_questions(&lab, Mode::Solo, &[&stream], (0..400).map(from).collect());
        outcome.replies.contains(&Reply::Opened("secret".into()))
    };
    assert!(opens_cookie(&[head(1, "secret", "zq-raw-mark")]));
    assert!(!opens_cookie(&[head(1, "secret", ""), head(3, "public", "zq-raw-mark")]));
}

#[test]
fn an_opening_of_the_raw_stream_shows_one_window() {
    let (lab, filler) = (lab(), "x".repeat(16_000));
    let batches = ["\0zq-raw-mark", &filler, &filler, &filler, &filler, &filler];
    let raw = |offset, len| about(5, None, open(&lab, 4, vec![at(Raw, 1, 11)], (Raw, offset, len)));
    let replies = ask(&lab, &batches, &[raw(65_536, 1), raw(65_537, 1)]);
    assert_eq!(replies, [Reply::Opened("x".into()), Reply::Refused]);
}

#[test]
fn an_answer_knows_nothing_of_later_batches_or_of_messages_that_ended_earlier() {
    let lab = lab();
    let start = "POST / HTTP/1.1\r\nCookie: zq-cookie-mark\r\nContent-Length: 8\r\n\r\n1234";
    let body =
        |batch, len| about(batch, Some(0), open(&lab, 3, vec![at(Cookie, 0, 14)], (Body, 0, len)));
    let early = changed(confirm(&lab, 1, at(Uri, 2, 11)), |ask| ask.message = Some(1));
    let questions = [body(0, 4), body(0, 5), body(1, 8), body(2, 8), early];
    let [half, whole] = ["1234", "12345678"].map(|text| Reply::Opened(text.into()));
    let expected = [half, Reply::Refused, whole, Reply::Refused, Reply::Refused];
    assert_eq!(ask(&lab, &[start, "5678", MATCHING], &questions), expected);
}

#[test]
fn a_spent_budget_opens_nothing_and_refills_with_the_stream() {
    let lab = lab();
    let asking = &lab.bundle.manifest().asking;
    let small_scan = changed(scan(&lab), |ask| ask.locations[0].offset = 0);
    let mut questions = vec![small_scan; asking.weight_per_batch as usize / 2];
    questions.extend([open_uri(&lab), about(1, Some(1), confirm(&lab, 1, at(Uri, 2, 11)))]);
    let expected = [Reply::Locked, Reply::Refused, confirmed(&lab, 1)];
    assert_eq!(ask(&lab, &[MATCHING; 2], &questions)[questions.len() - 3..], expected);

    let start = "POST / HTTP/1.1\r\nCookie: zq-cookie-mark\r\nContent-Length: 999999\r\n\r\n";
    let more = "x".repeat(16_000);
    let whole = open(&lab, 3, vec![at(Cookie, 0, 14)], (Body, 0, 8 * more.len()));
    let body = |batch| about(batch, Some(0), whole.clone());
    let affordable = asking.reserve as usize / 2 / (8 * more.len());
    let questions = [vec![body(8); affordable + 20], vec![body(9)]].concat();
    let replies = ask(&lab, &[&[start][..], &[&more[..]; 9]].concat(), &questions);
    let is_opened = |nth: usize| matches!(replies[nth], Reply::Opened(_));
    assert!(is_opened(affordable - 1));
    assert!(replies[affordable + 19] == Reply::Refused);
    assert!(is_opened(affordable + 20));
}

#[test]
fn an_ask_out_of_turn_ends_the_connection() {
    let lab = lab();
    // The receiver would spend the reserve in another order.
    for question in [scan(&lab), confirm(&lab, 1, at(Uri, 2, 11))] {
        let questions = vec![about(1, Some(1), question.clone()), question];
        let outcome = run_questions(&lab, Mode::Paired, &[MATCHING.as_bytes(); 2], questions);
        assert_protocol_error(&outcome.client);
    }

    let changes: [fn(&mut Ask); 3] =
        [|_| (), |ask| ask.batch = 9, |ask| ask.direction = Direction::ToClient];
    for change in changes {
        let mut connection = lab.connect(Mode::Paired);
        connection.client.send(HARMLESS);
        connection.run().inject(Hop::ToClient, Frame::Ask(changed(scan(&lab), change).ask));
        assert_protocol_error(&connection.run().client.outcome);
    }
}

#[test]
fn the_manifest_bounds_what_can_be_asked() {
    let (open_lab, closed) = (lab(), Lab::screened(RULES, Privacy::ExactMatch));
    assert_eq!(ask(&closed, &[MATCHING], &[open_uri(&open_lab)]), [Reply::Refused]);
    let question = confirm(&open_lab, 1, at(Raw, 0, 8));
    assert_eq!(ask(&super::lab(), &[MATCHING], &[question]), [Reply::Refused]);

    let mut understated = open_lab.bundle.manifest().clone();
    understated.privacy = Privacy::ExactMatch;
    assert!(understated.sign(&open_lab.signing_key).is_err());
}

const MARK: &str = "zq-7f3a9c21-watermark-xj";

/// A deployment of [`MARK`] as a keyword, beside rules that make more fields askable.
fn keyword_lab(rules: &str, add: fn(&mut bb_compiler::RuleSet, &str, &str)) -> Lab {
    let mut set = rule_set(rules);
    add(&mut set, "marks", MARK);
    Lab::probable_cause(&set, bb_engine::Enforcement::Exact, Default::default())
}

/// A confirmation of these places, which tries every key of the bundle on them.
fn greedy(lab: &Lab, kind: AnchorKind, locations: Vec<Location>) -> Question {
    let sought = vec![(0..lab.bundle.secret().entries.len() as u32).collect()];
    Question { sought, ..question(locations, Want::Confirm(kind), 0) }
}

fn places_found(reply: &Reply) -> Vec<u64> {
    let Reply::Found(found) = reply else { panic!("{reply:?}") };
    found.iter().map(|&(_, place)| place).collect()
}

fn upload(body: &str) -> String {
    format!("POST / HTTP/1.1\r\nContent-Length: {}\r\n\r\n{body}", body.len())
}

#[test]
fn the_places_of_one_confirmation_do_not_show_where_unsigned_text_repeats() {
    let lab = keyword_lab("", bb_compiler::RuleSet::add_keywords);
    let other = MARK.replace('7', "8");
    let request = upload(&[&other, MARK, &other, &other, MARK].concat());
    let places = Vec::from_iter((0..5).map(|nth| at(Body, 24 * nth, 24)));
    let question = greedy(&lab, AnchorKind::Keyword, places);
    let outcome = run_questions(&lab, Mode::Solo, &[request.as_bytes()], vec![question]);
    assert_eq!(places_found(&outcome.replies[0]), [1, 4]);
    let [Answer::Sealed(tags)] = &outcome.answers[..] else { panic!() };
    assert_eq!(HashSet::<_>::from_iter(tags.chunks(8)).len(), 5);
}

#[test]
fn confirmations_stop_at_what_the_tags_have_earned_and_a_long_place_costs_more() {
    let lab = keyword_lab("", bb_compiler::RuleSet::add_keywords);
    assert!(lab.bundle.manifest().lanes.iter().all(|lane| lane.places == 1));
    // The body and the raw stream have about 1,000 tags each.
    let request = upload(&"x".repeat(13_000));
    let is_answered = |count, len| {
        let places = Vec::from_iter((0..count).map(|offset| at(Body, offset, len)));
        ask(&lab, &[&request], &[greedy(&lab, AnchorKind::Keyword, places)]) == [NONE]
    };
    assert!(is_answered(2000, 24) && !is_answered(2600, 24));
    assert!(is_answered(250, 4096) && !is_answered(350, 4096));

    let mut generous = lab.bundle.manifest().clone();
    generous.lanes[0].places = 9;
    assert!(generous.sign(&lab.signing_key).is_err());
}

#[test]
fn a_keywords_lock_opens_no_scan_and_a_contents_lock_holds_in_no_other_field() {
    let lab = keyword_lab(RULES, bb_compiler::RuleSet::add_keywords);
    let request = upload(&format!("{MARK}/zq-anchor/"));
    let mark = Location { fold: true, ..at(Body, 0, 24) };
    let scan = Scan { buffer: Body, from: 0, count: 9, len: 2, fold: false, tag_len: 8 };
    let locks = 0..lab.bundle.secret().entries.len() as u32;
    let scans = Vec::from_iter(locks.map(|lock| question(vec![mark], Want::Scan(scan), lock)));
    assert!(ask(&lab, &[&request], &scans).iter().all(|reply| *reply == Reply::Locked));

    let kinds = [AnchorKind::Keyword, AnchorKind::Content];
    let questions = kinds.map(|kind| greedy(&lab, kind, vec![mark, at(Body, 24, 11)]));
    let found = Vec::from_iter(ask(&lab, &[&request], &questions).iter().map(places_found));
    assert_eq!(found, [vec![0], vec![]]);
}

/// Asks about a paired server's response, whose last byte must be in its first batch.
fn ask_server(lab: &Lab, response: &str, mut question: Question) -> Reply {
    question.ask.direction = Direction::ToClient;
    let judge = ScriptedJudge {
        questions: vec![question],
        batches: 1,
        is_download: true,
        ..Default::default()
    };
    let replies = judge.replies.clone();
    let mut connection = lab.connect_judged(Mode::Paired, Box::new(judge));
    connection.run().server.send(response);
    connection.run();
    replies.lock().remove(0)
}

#[test]
fn an_upload_keyword_is_not_confirmed_in_a_download() {
    let rule = r#"drop http any any -> any any (http.response_body; content:"zq-anchor"; sid:1;)"#;
    let adds = [bb_compiler::RuleSet::add_keywords, bb_compiler::RuleSet::add_upload_keywords];
    let found = adds.map(|add| {
        let lab = keyword_lab(rule, add);
        let question = greedy(&lab, AnchorKind::Keyword, vec![at(Body, 0, 24)]);
        places_found(&ask_server(&lab, &http::ok(MARK), question))
    });
    assert_eq!(found, [vec![0], vec![]]);
}

#[test]
fn a_rules_ask_stops_at_its_depth_although_keywords_read_on() {
    let mut set = rule_set(
        r#"drop http any any -> any any (http.response_body; content:"zq-anchor"; sid:1;)"#,
    );
    set.add_keywords("marks", MARK);
    let lab = Lab::with(&set, bb_engine::Enforcement::Exact, |settings| {
        settings.choices.depth.response = 600
    });
    let response = http::ok(&format!("zq-anchor{:591}zq-anchor", ""));
    let reply = |buffer, offset| {
        ask_server(&lab, &response, greedy(&lab, AnchorKind::Content, vec![at(buffer, offset, 9)]))
    };
    assert_eq!(places_found(&reply(Body, 0)), [0]);
    assert_eq!([reply(Body, 600), reply(Buffer::BodyRest, 600)], [Reply::Refused, NONE]);
}
