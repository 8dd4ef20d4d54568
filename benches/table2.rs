//! Table 2 of the paper: plain HTTPS, a searchable strawman, and BlindBox's `classic` profile.
//!
//! The strawman is the scheme of Song, Wagner and Perrig (2000) on AES, as the paper has it: each
//! token gets a fresh salt, so the middlebox must try every keyword on every token. It runs on the
//! same kernels, and draws its salts from a cipher, which makes it far quicker than the paper's.
//! The paper's other strawman, functional encryption, is left out.

#![allow(missing_docs, reason = "criterion's macros make undocumented items")]

mod support;

use std::hint::black_box;
use std::io::Write;
use std::sync::Arc;

use bb_detect_tree::Detector;
use bb_dpienc::{Block, Cipher, EntryKeys, Kernel, Tagger};
use bb_driver::Site;
use bb_harness::{sample_keywords, sample_text};
use bb_manifest::{Entry, Lane, Token};
use bb_measure::{KEY, NONCE};
use blindbox::Mode;
use criterion::{Criterion, SamplingMode, criterion_group, criterion_main};
use rustls::{ClientConnection, Connection, ServerConnection};

const PACKET: usize = 1500;

/// The keywords in the paper's average rule.
const KEYWORDS_PER_RULE: usize = 3;

struct Strawman {
    master: Cipher,
    salts: Cipher,
    drawn: u128,
}

impl Strawman {
    fn new() -> Self {
        let [master, salts] = [KEY, [1; 16]].map(|key| Cipher::new(Kernel::best(), &key));
        Self { master, salts, drawn: 0 }
    }

    /// A salt for each token, and that salt under the token's key.
    fn encrypt(&mut self, tokens: &[Token]) -> (Vec<Block>, Vec<Block>) {
        let mut salts = Vec::from_iter((self.drawn..).take(tokens.len()).map(u128::to_le_bytes));
        self.drawn += tokens.len() as u128;
        self.salts.encrypt(&mut salts);
        let mut tags = salts.clone();
        Kernel::best().encrypt_each(&keys_of(&self.master, tokens), &mut tags);
        (salts, tags)
    }

    fn detect(keywords: &[Cipher], (salts, tags): &(Vec<Block>, Vec<Block>)) -> usize {
        let mut expected = salts.clone();
        let matches = |keyword: &Cipher| {
            expected.copy_from_slice(salts);
            keyword.encrypt(&mut expected);
            expected.iter().zip(tags).filter(|(expected, tag)| expected == tag).count()
        };
        keywords.iter().map(matches).sum()
    }
}

fn keys_of(master: &Cipher, tokens: &[Token]) -> Vec<Block> {
    let mut keys = Vec::from_iter(tokens.iter().map(|&token| Entry::token(0, token).block()));
    master.encrypt(&mut keys);
    keys
}

fn lane(keywords: usize) -> Lane {
    support::classic(keywords).bundle.manifest().lanes[0].clone()
}

fn tokens() -> Vec<Token> {
    sample_text(1 << 20).array_windows().copied().collect()
}

/// Runs a plain TLS handshake in memory, and returns the client.
fn handshake(site: &Site) -> Connection {
    let mut config = site.client.clone();
    config.resumption = rustls::client::Resumption::disabled();
    let client = ClientConnection::new(config.into(), "localhost".try_into().unwrap());
    let server = ServerConnection::new(site.server.clone().into());
    let mut ends: [Connection; 2] = [client.unwrap().into(), server.unwrap().into()];
    // An even number of flights, so that the client ends up first.
    for _ in 0..4 {
        let mut flight = Vec::new();
        while ends[0].write_tls(&mut flight).unwrap() > 0 {}
        let mut rest = &flight[..];
        while !rest.is_empty() {
            ends[1].read_tls(&mut rest).unwrap();
            ends[1].process_new_packets().unwrap();
        }
        ends.reverse();
    }
    assert!(!ends.iter().any(|end| end.is_handshaking()));
    let [client, _] = ends;
    client
}

/// As in the paper, 128 bits are one token, and both schemes send their text over TLS as well.
fn encrypt(criterion: &mut Criterion) {
    let (tokens, lane) = (tokens(), lane(3000 * KEYWORDS_PER_RULE));
    let master = EntryKeys::Garbled(Cipher::new(Kernel::best(), &KEY).into());
    let mut tls = handshake(&Site::default());
    for (name, len, count) in [("128 bits", 16, 1), ("1500 bytes", PACKET, PACKET)] {
        let mut group = criterion.benchmark_group(format!("table 2, encrypt {name}"));
        let mut send = || {
            tls.writer().write_all(&[b'x'; PACKET][..len]).unwrap();
            tls.write_tls(&mut std::io::sink()).unwrap()
        };
        let (mut runs, mut strawman) = (tokens.chunks_exact(count).cycle(), Strawman::new());
        let (mut tagger, mut tags) = (Tagger::new(0, &lane, NONCE), Vec::new());
        group.bench_function("https", |bencher| bencher.iter(&mut send));
        group.bench_function("strawman", |bencher| {
            bencher.iter(|| (send(), strawman.encrypt(runs.next().unwrap())))
        });
        group.bench_function("blindbox", |bencher| {
            bencher.iter(|| {
                tags.clear();
                (send(), tagger.tag(&master, runs.next().unwrap(), black_box(&mut tags)))
            })
        });
    }
}

/// All parties run on one core.
fn set_up(criterion: &mut Criterion) {
    let (site, mut group) = (Site::default(), criterion.benchmark_group("table 2, set up"));
    group.sampling_mode(SamplingMode::Flat);
    group.bench_function("https", |bencher| bencher.iter(|| handshake(&site)));
    for (name, keywords) in [("1 keyword", 1), ("3000 rules", 3000 * KEYWORDS_PER_RULE)] {
        let mut lab = support::classic(keywords);
        group.bench_function(format!("blindbox, {name}"), |bencher| {
            bencher.iter(|| support::prepare_afresh(&mut lab, Mode::Paired))
        });
        group.bench_function(format!("blindbox, {name}, prepared before"), |bencher| {
            bencher.iter(|| assert!(lab.connect(Mode::Paired).run().client.details.is_some()))
        });
    }
}

fn detect(criterion: &mut Criterion) {
    let (tokens, kernel) = (tokens(), Kernel::best());
    for rules in [1, 3000] {
        let words = sample_keywords(rules * KEYWORDS_PER_RULE);
        let words = Vec::from_iter(words.map(|word| Token::try_from(word.as_bytes()).unwrap()));
        let (master, lane) = (Cipher::new(kernel, &KEY), lane(words.len()));
        let keys = keys_of(&master, &words);
        let ciphers = Vec::from_iter(keys.iter().map(|key| Cipher::new(kernel, key)));
        assert_eq!(Strawman::detect(&ciphers, &Strawman::new().encrypt(&[tokens[0], words[2]])), 1);

        let mut tags = Vec::new();
        let master = EntryKeys::Garbled(master.into());
        Tagger::new(0, &lane, NONCE).tag(&master, &tokens, &mut tags).unwrap();
        // The detector's time includes its resets.
        let mut detector =
            Detector::new(kernel, Arc::new(keys.into_iter().collect()), &lane, NONCE);
        for (name, count) in [("1 token", 1), ("1 packet", PACKET)] {
            let mut group =
                criterion.benchmark_group(format!("table 2, detect {rules} rules in {name}"));
            let sent = Strawman::new().encrypt(&tokens[..count]);
            group.bench_function("strawman", |bencher| {
                bencher.iter(|| Strawman::detect(&ciphers, &sent))
            });
            let mut runs = tags.chunks_exact(count * usize::from(lane.tag_len)).cycle();
            group.bench_function("blindbox", |bencher| {
                bencher.iter(|| detector.detect(runs.next().unwrap(), |_| panic!("a hit")))
            });
        }
    }
}

criterion_group! {
    name = table2;
    config = support::criterion();
    targets = encrypt, set_up, detect
}
criterion_main!(table2);
