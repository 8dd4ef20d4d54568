use std::hint::black_box;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bb_detect_tree::{Detector, LaneKeys};
use bb_dpienc::{Block, Cipher, EntryKeys, Kernel, Tagger};
use bb_manifest::{Buffer, Direction, Entry, Field, Lane, Manifest, Shape, Suite};
use bb_rule_prep::{Seed, garble};
use bb_tokenizer::{Tokenizer, Tokens};

/// The `garbled` suite's master key.
pub const KEY: Block = [7; 16];

/// Every lane's nonce.
pub const NONCE: [u8; 10] = [9; 10];

/// Bytes of text in one batch.
pub const BATCH: usize = 16 * 1024;

/// Text to tag, with the suite and lane that a `screened` manifest has for response bodies.
pub struct Workload {
    /// The text to tag.
    pub text: Vec<u8>,
    suite: Suite,
    lane: Lane,
}

/// A tagging benchmark: text, with the keys and the lane to tag it under.
pub struct Tagging<'a> {
    text: &'a [u8],
    /// The endpoint's keys.
    pub keys: EntryKeys,
    /// The lane that the text is tagged in.
    pub lane: Lane,
    /// Whether the work is shared among the cores, as for a large stream.
    pub is_shared: bool,
}

/// A detection benchmark: tags, and the keys of entries that match none of them.
pub struct Detection {
    kernel: Kernel,
    keys: Arc<LaneKeys>,
    lane: Lane,
    tags: Vec<u8>,
}

/// A garbling benchmark: the inputs of one message of circuits.
pub struct Garbling {
    hasher: Cipher,
    labels: Vec<Block>,
}

impl Workload {
    /// The keywords of a `classic` deployment: as many as the paper's largest has.
    pub const KEYWORDS: usize = 10_000;

    /// # Panics
    ///
    /// If the manifest has no lane on responses' bodies.
    pub fn new(text: Vec<u8>, manifest: &Manifest) -> Self {
        let body = Field { direction: Direction::ToClient, buffer: Buffer::Body };
        let (_, lane) = manifest.lanes_of(body).next().expect("a rule reads responses' bodies");
        Self { text, suite: manifest.suite, lane: lane.clone() }
    }

    /// Sets up tagging under `classic` and `garbled`, in a lane sized for `keywords` keywords.
    pub fn classic(&self, kernel: Kernel, keywords: usize) -> Tagging<'_> {
        let (tag_len, epoch_tokens) = bb_compiler::lane_sizes(keywords + 1, 1, None);
        let lane =
            Lane { shape: Shape::Window, fold: false, tag_len, epoch_tokens, ..self.lane.clone() };
        self.tagging(EntryKeys::Garbled(Cipher::new(kernel, &KEY).into()), lane)
    }

    /// Sets up tagging in the manifest's lane, with a table of the manifest's shape.
    pub fn table(&self, kernel: Kernel) -> Tagging<'_> {
        let Suite::Table(shape) = self.suite else { panic!("the suite is not `table`") };
        let keys = Seed::new([1; 32]).keys(kernel, self.suite, noise(shape.cells()).into());
        self.tagging(keys.expect("the cells are of that shape"), self.lane.clone())
    }

    /// Sets up detection of `entries` entries under `classic`.
    pub fn detection(&self, kernel: Kernel, entries: usize) -> Detection {
        let (tagging, mut tags) = (self.classic(kernel, entries), Vec::new());
        tagging.run(|batch| tags.extend_from_slice(batch));
        let absent = |nth: usize| Entry::token(1, (nth as u64).to_le_bytes()).block();
        let mut keys: Vec<_> = (0..entries).map(absent).collect();
        tagging.keys.derive(&mut keys);
        Detection { kernel, keys: Arc::new(keys.into_iter().collect()), lane: tagging.lane, tags }
    }

    fn tagging(&self, keys: EntryKeys, lane: Lane) -> Tagging<'_> {
        Tagging { text: &self.text, keys, lane, is_shared: false }
    }
}

impl Tagging<'_> {
    /// Tokenizes and tags the text as one connection would, and passes each batch's tags to `each`.
    /// Returns the nanoseconds per tag, not counting tokenization.
    pub fn run(&self, mut each: impl FnMut(&[u8])) -> f64 {
        let mut tokenizer = Tokenizer::new(self.lane.shape, self.lane.fold);
        let mut tokens = Tokens::default();
        let (mut tagger, mut tags, mut count) = (Tagger::new(0, &self.lane, NONCE), Vec::new(), 0);
        let mut spent = Duration::ZERO;
        tagger.share_work(self.is_shared);
        for batch in self.text.chunks(BATCH) {
            tokenizer.cut(batch, false, &mut tokens);
            tags.clear();
            let start = Instant::now();
            tagger.tag(&self.keys, &tokens.texts, &mut tags).expect("the text is short");
            spent += start.elapsed();
            each(&tags);
            count += tokens.texts.len();
        }
        spent.as_secs_f64() * 1e9 / count as f64
    }
}

impl Detection {
    /// Looks up all the tags as one connection would, and builds its table anew at each reset.
    pub fn run(&self) -> usize {
        self.look_up(&mut self.detector(&self.lane), &self.tags)
    }

    /// Returns a closure that only does lookups, in a table that is already built. The tags are few
    /// enough to come from the cache, as those of a frame that was just decrypted do.
    pub fn lookups(&self) -> impl FnMut() -> usize {
        let mut detector = self.detector(&Lane { epoch_tokens: u32::MAX, ..self.lane.clone() });
        let tags = &self.tags[..8 * BATCH * usize::from(self.lane.tag_len)];
        self.look_up(&mut detector, tags);
        move || (0..64).map(|_| self.look_up(&mut detector, tags)).sum()
    }

    fn detector(&self, lane: &Lane) -> Detector {
        Detector::new(self.kernel, self.keys.clone(), lane, NONCE)
    }

    fn look_up(&self, detector: &mut Detector, tags: &[u8]) -> usize {
        let tag_len = usize::from(self.lane.tag_len);
        for batch in tags.chunks(BATCH * tag_len) {
            detector.detect(batch, |_| panic!("a hit")).expect("the text is short");
        }
        tags.len() / tag_len
    }
}

impl Garbling {
    /// Sets up garbling with pseudorandom labels.
    pub fn new(kernel: Kernel) -> Self {
        Self {
            hasher: Cipher::new(kernel, &KEY),
            labels: noise(128 * garble::CIRCUITS_PER_MESSAGE),
        }
    }

    /// Garbles messages of circuits, XOR gates and all, and returns how many AND gates they had.
    pub fn run(&self) -> usize {
        const MESSAGES: usize = 32;
        let mut circuits = garble::Circuits::new(&self.hasher, &KEY, &[1; 16]);
        for _ in 0..MESSAGES {
            black_box(circuits.garble(0, &self.labels));
        }
        MESSAGES * garble::CIRCUITS_PER_MESSAGE * garble::AND_GATES_PER_ENTRY
    }
}

fn noise(len: usize) -> Vec<Block> {
    let mut blocks: Vec<_> = (0..len as u128).map(u128::to_le_bytes).collect();
    Cipher::new(Kernel::best(), &[3; 16]).encrypt(&mut blocks);
    blocks
}
