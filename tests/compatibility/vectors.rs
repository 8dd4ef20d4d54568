//! The code against the test vectors of the wire reference.

use std::sync::Arc;
use std::time::Duration;

use bb_asks::{AnchorKind, Ask, Location, Part, Placement, Respondent, Scan, Terms, Want};
use bb_dpienc::{Cipher, EntryKeys, Epoch, Kernel, canary_tag};
use bb_https::wire::{Batch, BatchPayload, Frame, Start, Stop};
use bb_key_sharing::{Message, abe, attestation};
use bb_manifest::{
    Asking, Buffer, CodeShape, Depth, Entry, Field, HeaderName, Lane, Manifest, MessageKind, Piece,
    Privacy, Profile, SecretKey, Shape, SignedManifest, Step, Suite, TableShape, Timestamp,
};
use bb_rule_prep::{Garbler, Offered, Plan, Seed, commit, merkle_root};
use bb_tokenizer::{Tokenizer, Tokens};
use bb_tunnel::wire::{self, Admission, Control};
use blindbox::{Direction, Mode, Reason, Target};
use postcard::{from_bytes, to_stdvec};

const NONCE: [u8; 10] = *b"0123456789";
const FIELD: &[u8] = b"/Login.php?token=0123456789abcdefghij&x";
const URI: Field = Field { direction: Direction::ToServer, buffer: Buffer::Uri };

fn listed(name: &str) -> Vec<u8> {
    let (_, rows) = include_str!("../../docs/wire.md").split_once("## Test vectors").unwrap();
    let row = rows.lines().find(|line| line.starts_with(&format!("| {name}"))).expect(name);
    hex::decode(row.rsplit('`').nth(1).unwrap()).unwrap()
}

#[track_caller]
fn assert_listed(name: &str, bytes: impl AsRef<[u8]>) {
    assert_eq!(hex::encode(bytes), hex::encode(listed(name)), "{name}");
}

fn hashed(bytes: &[u8]) -> Vec<u8> {
    blake3::hash(bytes).as_bytes()[..16].to_vec()
}

fn keys() -> EntryKeys {
    EntryKeys::Garbled(Cipher::new(Kernel::best(), &[7; 16]).into())
}

#[test]
fn tags() {
    let (kernel, mut key) = (Kernel::best(), [Entry::token(2, *b"password").block()]);
    assert_listed("The entry", key[0]);
    keys().derive(&mut key);
    assert_listed("Its key", key[0]);
    assert_listed("Its first tag", canary_tag(kernel, key[0], NONCE));
    let mut epoch = Epoch::first(NONCE, 1);
    (0..2).for_each(|_| _ = epoch.advance(1).unwrap());
    let mut tag = [epoch.salt(3)];
    assert_listed("The salt", tag[0]);
    kernel.encrypt_each(&key, &mut tag);
    assert_listed("The tag under", tag[0]);
}

#[test]
fn tokens() {
    let cut = |shape, pieces: &[&[u8]]| {
        let mut tokenizer =
            Tokenizer::new(shape, ![Shape::Window, Shape::Delimited].contains(&shape));
        let (mut tokens, mut all) = (Tokens::default(), Vec::new());
        for (nth, piece) in pieces.iter().enumerate() {
            tokenizer.cut(piece, nth + 1 == pieces.len(), &mut tokens);
            all.extend([&tokens.bitmap, tokens.texts.as_flattened()].concat());
        }
        all
    };
    let pieces = [&FIELD[..27], &FIELD[27..]];
    assert_listed("Window", hashed(&cut(Shape::Window, &pieces)));
    assert_listed("Delimited", hashed(&cut(Shape::Delimited, &pieces)));
    assert_listed("Padded", hashed(&cut(Shape::Padded { width: 6, stride: 2 }, &pieces)));
    assert_listed(
        "Those of width 12",
        hashed(&cut(Shape::Padded { width: 12, stride: 13 }, &pieces)),
    );
    let urls = Shape::Urls { labels: 2, path_len: 4 };
    assert_listed("The count and", cut(urls, &[b"www.example.com\n/a/b/c"]));
}

fn asking() -> Asking {
    let (fields, openable) = (vec![URI], vec![URI]);
    Asking { fields, openable, retained: 1000, weight_per_batch: 100, reserve: 4000, refill: 2 }
}

#[test]
fn answers() {
    let Field { direction, buffer } = URI;
    let mut respondent = Respondent::new(asking(), &[], direction, NONCE, 443, Arc::new(keys()));
    let piece = Step::Piece(Piece::new(Some(0), buffer, 0, FIELD.len(), true));
    respondent.add([(Step::Begin(0, MessageKind::Http1), &[][..]), (piece, FIELD)].into_iter());
    let anchor = Location { buffer, offset: 1, len: 9, fold: true, at_start: false, at_end: false };
    let ask = |want| Ask { direction, batch: 0, message: Some(0), locations: vec![anchor], want };
    let confirm = Want::Confirm(AnchorKind::Content);
    assert_listed("`Ask` to", to_stdvec(&Frame::Ask(ask(confirm.clone()))).unwrap());

    let scan = Scan { buffer, from: 11, count: 3, len: 5, fold: false, tag_len: 2 };
    let placements = vec![Placement { relative: false, from: 1, span: Some(20) }];
    let terms = Terms { buffers: vec![buffer], placements, ports: vec![(1, 500)] };
    for (name, want) in [
        ("Its answer", confirm),
        ("The answer to a scan", Want::Scan(scan)),
        ("The answer to an opening", Want::Open(terms, vec![Part { buffer, offset: 11, len: 5 }])),
    ] {
        assert_listed(name, respondent.answer(&ask(want)).unwrap().unwrap());
    }
    let twice = Ask { locations: vec![anchor; 2], ..ask(Want::Confirm(AnchorKind::Keyword)) };
    assert_listed("The answer for it as", respondent.answer(&twice).unwrap().unwrap());
}

fn manifest(suite: Suite, code: CodeShape, commitment: [u8; 32]) -> Manifest {
    let (fields, shape) = (vec![URI], Shape::Padded { width: 6, stride: 2 });
    let (ports, epoch_tokens) = (vec![443], 4096);
    let lane = Lane {
        fields,
        ports,
        shape,
        fold: true,
        tag_len: 3,
        epoch_tokens,
        carries_key: false,
        places: 4,
    };
    Manifest {
        deployment: "default".into(),
        version: 5,
        issued: Timestamp(1000),
        expires: Timestamp(2000),
        grace: Duration::from_secs(60),
        middlebox_keys: vec![from_bytes(&[9; 32]).unwrap()],
        profile: Profile::Screened,
        suite,
        privacy: Privacy::ProbableCause,
        lanes: vec![lane],
        asking: asking(),
        depth: Depth { upload: 100, response: 200, media: 300, keywords: 400 },
        entry_count: 2,
        code,
        commitment,
        public_part: None,
        is_tagged: true,
        host_reports: bb_manifest::HostReports::Once,
    }
}

/// All that an endpoint sends in answer to the second implementation's middlebox.
fn prepare(manifest: &Manifest, stored: &[u8]) -> (Garbler, Vec<u8>) {
    let digest = manifest.sign(&SecretKey::generate()).unwrap().digest();
    let mut messages = from_bytes::<Vec<&[u8]>>(stored).unwrap().into_iter();
    let mut next = || messages.next().unwrap();
    let (offered, mut sent) =
        Offered::new(Kernel::best(), Plan::new(manifest, digest), Seed::new([1; 32]));
    let mut extending = offered.accept(next()).unwrap();
    while extending.wants_more() {
        extending.correct(next()).unwrap();
    }
    let (challenged, challenge) = extending.challenge().unwrap();
    let (sampling, columns) = challenged.check(next()).unwrap();
    let mut sharing = sampling.accept(next()).unwrap();
    sent.extend([challenge, columns].concat());
    sent.extend(std::iter::from_fn(|| sharing.next_shares()).flatten());
    sent.extend(sharing.answer(&[2; 32], next()).unwrap());
    let garbler = sharing.authorise(next()).unwrap();
    sent.extend(garbler.circuits().flatten());
    (garbler, sent)
}

#[test]
fn a_manifest_and_its_table() {
    let signature = from_bytes(&listed("Its signature")).unwrap();
    let signed = SignedManifest { body: listed("A manifest's"), signature };
    let opened = signed.open(&from_bytes(&listed("Its signer's")).unwrap()).unwrap();
    let suite = Suite::Table(TableShape { seed: [6; 16], segment_bits: 4, segments: 7 });
    assert_eq!(opened, manifest(suite, CodeShape::new(112, 3), opened.commitment));

    let (garbler, sent) = prepare(&opened, include_bytes!("v2/table.messages"));
    assert_listed("The endpoint's messages under `table`", hashed(&sent));
    let mut key = [Entry::token(2, *b"password").block()];
    Seed::new([1; 32]).keys(Kernel::best(), suite, garbler.into_cells()).unwrap().derive(&mut key);
    assert_listed("The key of that entry", key[0]);
}

#[test]
fn garbled_circuits() {
    let (entries, code) = ([Entry::CANARY, Entry::token(2, *b"password")], CodeShape::new(2, 2));
    let commitments = commit(Suite::Garbled, code, &entries, &[4; 32]).unwrap();
    let manifest = manifest(Suite::Garbled, code, merkle_root(&commitments));
    let (_, sent) = prepare(&manifest, include_bytes!("v2/garbled.messages"));
    assert_listed("The endpoint's messages under `garbled`", hashed(&sent));
}

#[test]
fn a_stored_capsule_opens() {
    // Its policy is `a and (b or c) and 2 of (a, d, e)`.
    let (key, capsule): ([u8; 32], _) = from_bytes(include_bytes!("v1/key-and-capsule")).unwrap();
    let holder = abe::MasterKey::new(&[7; 32]).issue(["a", "c", "e"].map(String::from));
    assert_eq!(holder.decapsulate(&capsule), Some(key.into()));
}

#[test]
fn frames_and_messages() {
    let direction = Direction::ToClient;
    let payload = BatchPayload { tls: vec![1, 2], end: true, ..BatchPayload::default() };
    let block = Some(bb_https::Block::new(bb_https::BlockCause::Rule, 7));
    for (name, frame) in [
        ("`Open` for", Frame::Open(Target::new("example.com", 443).unwrap())),
        ("`Mode`: solo", Frame::Mode(Mode::Solo)),
        ("`Offer` of", Frame::Offer(Some(([9; 16], None)))),
        ("`Start` to", Frame::Start(Start { direction, nonce: NONCE, canary: [8; 16] })),
        ("`Batch` to", Frame::Batch(Batch { direction, payload, tags: vec![] })),
        ("`Verdict` on", Frame::Verdict(direction, 300)),
        ("`Close`:", Frame::Close(Reason::UpstreamRefusedHttp)),
        (
            "`Stop` for",
            Frame::Stop(Stop { block, forwarded: 3, messages: vec![2], has_bits: false }),
        ),
        ("`Outdated`, ", Frame::Outdated),
    ] {
        assert_listed(name, to_stdvec(&frame).unwrap());
    }
    let piece = Piece::new(Some(3), Buffer::Value(HeaderName::UserAgent), 200, 7, true);
    let step = Step::Piece(Piece { copy_of: Some(4), ..piece });
    assert_listed("The step", to_stdvec(&step).unwrap());
    assert_listed("A claim", Message::Claim(bb_decrypt::Subject::of_tls(&[1; 32])).encode());
    assert_listed("What a tunnel's", attestation::qualifier(&NONCE, &wire::binding(&[9; 32])));
    assert_listed("An admission's", wire::encode(&Admission::Refused("no".into())));
    assert_listed("A ping", wire::encode(&Control::Ping(300)));
}
