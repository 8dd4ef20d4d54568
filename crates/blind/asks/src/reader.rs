use bb_dpienc::{Block, Cipher, Kernel, Nonce};

use crate::lock::join_keys;
use crate::seal::AskContext;
use crate::{Answer, Ask, Scan, Want};

/// Positions of a scan per pass through the kernel.
const RUN: usize = 256;

/// An ask, and the triples of entries that read its answer, each named by its first entry.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Question {
    /// What the endpoint is sent.
    pub ask: Ask,
    /// The triple of the lock that should be at the ask's locations.
    pub lock: u32,
    /// The triples of the texts that a scan looks for.
    pub sought: Vec<u32>,
}

/// All that a middlebox learns from an answer.
#[derive(Clone, PartialEq, Eq)]
pub enum Reply {
    /// The endpoint refused.
    Refused,
    /// The text at the locations is not the lock's.
    Locked,
    /// The lock opened. For a scan, this lists each sought triple that was found, with its position.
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
        let (want, context) =
            (&question.ask.want, AskContext::new(self.nonce, earlier_asks, &question.ask));
        let opened = self.key(question.lock).and_then(|key| context.open(&key, sealed));
        let Some(answer) = opened else { return Reply::Locked };
        match want {
            _ if answer.len() as u64 != want.answer_len() => Reply::Refused,
            Want::Confirm => Reply::Found(Vec::new()),
            Want::Open(..) => Reply::Opened(answer),
            Want::Scan(scan) => {
                let mut found = Vec::new();
                for (sought, key) in
                    question.sought.iter().filter_map(|&sought| Some((sought, self.key(sought)?)))
                {
                    let cipher = Cipher::new(self.kernel, &key);
                    search(&cipher, &context, scan, &answer, |at| found.push((sought, at)));
                }
                Reply::Found(found)
            }
        }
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
