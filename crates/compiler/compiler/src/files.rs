//! Decides which field a rule's `file.data` reads.

use bb_manifest::{Buffer, Direction};
use bb_rule::{Rule, Weakness};

const WHOLE_UPLOAD: &str = "it also reads an upload's body or raw stream, so `file.data` is the whole body and not each file";

/// Makes a rule read the body in place of a file: always in a download, which is one file, and in an upload
/// if it must. A file is judged at its own end, when the rest of its message has yet to come.
pub fn place(rule: &mut Rule) {
    let mut is_weakened = false;
    for variant in &mut rule.variants {
        let is_mixed = variant.buffers().any(Buffer::is_of_file)
            && variant.buffers().any(|buffer| buffer.is_streamed() && buffer != Buffer::File);
        if is_mixed || variant.direction == Direction::ToClient {
            variant.replace_buffer(Buffer::File, Buffer::Body);
            is_weakened |= variant.direction == Direction::ToServer;
        }
    }
    if is_weakened {
        rule.weaken(Direction::ToServer, Weakness::everywhere(WHOLE_UPLOAD));
    }
}
