use std::sync::Arc;

use bb_dpienc::{Block, Cipher, Kernel, Nonce};
use zeroize::Zeroizing;

use crate::lock::join_keys;
use crate::seal::AskContext;
use crate::{Answer, Ask, Scan, Want, confirmation};

/// Positions of a scan per pass through the kernel.
const RUN: usize = 256;

/// An ask, and the triples of entries that read its answer, each named by its first entry.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Question {
    /// What the endpoint is sent.
    pub ask: Ask,
    /// The triple of the lock that should seal the answer. A confirmation has none.
    pub lock: Option<u32>,
    /// The triples of the texts that a scan looks for, or of the locks that a confirmation does. A list
    /// may have thousands, so questions share the lists.
    pub sought: Vec<Arc<[u32]>>,
}

impl Question {
    /// Each sought triple, once.
    fn sought(&self) -> Vec<u32> {
        let mut triples = self.sought.concat();
        // Each list is in order, and a stable sort only merges those.
        triples.sort();
        triples.dedup();
        triples
    }
}

/// All that a middlebox learns from an answer.
#[derive(Clone, PartialEq, Eq)]
pub enum Reply {
    /// The endpoint refused.
    Refused,
    /// The text at the locations is not the lock's.
    Locked,
    /// Each sought triple that was found: with its position for a scan, and for a confirmation with the
    /// index of its location.
    Found(Vec<(u32, u64)>),
    /// The lock opened, and these are the requested parts, end to end.
    Opened(Vec<u8>),
}

impl std::fmt::Debug for Reply {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Refused => f.write_str("Refused"),
            Self::Locked => f.write_str("Locked"),
            Self::Found(found) => write!(f, "Found({found:?})"),
            Self::Opened(text) => write!(f, "Opened({} bytes)", text.len()),
        }
    }
}

/// Reads the answers about one direction.
pub struct Reader<'a> {
    /// The kernel to run on.
    pub kernel: Kernel,
    /// The key that preparation gave for each entry.
    pub keys: &'a [Block],
    /// The direction's nonce.
    pub nonce: Nonce,
}

impl Reader<'_> {
    /// Reads the answer to `question`, which came after `earlier_asks` about the same batch.
    pub fn read(&self, question: &Question, earlier_asks: usize, answer: Answer) -> Reply {
        let Answer::Sealed(sealed) = answer else { return Reply::Refused };
        let ask = &question.ask;
        let context = AskContext::new(self.nonce, earlier_asks, ask);
        let opened = match (&ask.want, question.lock) {
            (Want::Confirm(_), _) => Some(sealed),
            (_, lock) => lock.and_then(|lock| context.open(&self.key(lock)?, sealed)),
        };
        let Some(answer) = opened else { return Reply::Locked };
        match &ask.want {
            _ if answer.len() as u64 != ask.answer_len() => Reply::Refused,
            Want::Confirm(_) => {
                let (sought, mut found) = (question.sought(), Vec::new());
                let mut keys = self.triples(&sought);
                confirmation::read(
                    self.kernel,
                    &context,
                    join_keys(&mut keys),
                    &answer,
                    |nth, place| found.push((sought[nth], place as u64)),
                );
                Reply::Found(found)
            }
            Want::Open(..) => Reply::Opened(answer),
            Want::Scan(scan) => {
                let mut found = Vec::new();
                for (sought, key) in question
                    .sought()
                    .into_iter()
                    .filter_map(|sought| Some((sought, self.key(sought)?)))
                {
                    let cipher = Cipher::new(self.kernel, &key);
                    search(&cipher, &context, scan, &answer, |at| found.push((sought, at)));
                }
                Reply::Found(found)
            }
        }
    }

    /// The first key of each triple, then each second, then each third.
    fn triples(&self, triples: &[u32]) -> Zeroizing<Vec<Block>> {
        let key = |entry: usize| self.keys.get(entry).copied().unwrap_or_default();
        let keys = (0..3).flat_map(|nth| triples.iter().map(move |&first| first as usize + nth));
        Zeroizing::new(keys.map(key).collect())
    }

    fn key(&self, triple: u32) -> Option<Block> {
        let mut keys: [Block; 3] = *self.keys.get(triple as usize..)?.first_chunk()?;
        Some(join_keys(&mut keys)[0])
    }
}

/// Reports each position whose tag in `answer` is the one that `cipher` gives.
fn search(
    cipher: &Cipher,
    context: &AskContext,
    scan: &Scan,
    answer: &[u8],
    mut report: impl FnMut(u64),
) {
    let (tag_len, mut expected) = (usize::from(scan.tag_len.max(1)), [[0; 16]; RUN]);
    for (tags, start) in answer.chunks(RUN * tag_len).zip((0..).step_by(RUN)) {
        let expected = &mut expected[..tags.len() / tag_len];
        context.salts(start, expected);
        cipher.encrypt(expected);
        for (nth, whole) in expected.iter().enumerate() {
            if whole[0] == tags[nth * tag_len]
                && whole.starts_with(&tags[nth * tag_len..][..tag_len])
            {
                report(scan.from + (start + nth) as u64);
            }
        }
    }
}
