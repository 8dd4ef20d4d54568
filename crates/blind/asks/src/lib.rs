//! What a middlebox can ask of an endpoint under the `screened` profile, and how it is answered.
//!
//! An [`Ask`] names some text by its place. The endpoint hashes what is really there into a [`Lock`],
//! and seals its answer under that lock's key. The middlebox has the key only if the rule generator
//! signed that exact text for that exact [`Want`]. The endpoint never learns whether it has.
//!
//! A [`Respondent`] answers, and a [`Reader`] reads the answers. This construction is the project's
//! own. It has no proof and no outside audit.

mod ask;
mod confirmation;
mod counts;
pub mod limits;
mod lock;
mod reader;
mod refusal;
mod reserve;
mod respondent;
mod retained;
mod seal;
mod windows;

pub use ask::{AnchorKind, Answer, Ask, Location, Part, Placement, Scan, Terms, Want};
pub use counts::Counts;
pub use lock::{Lock, Triple};
pub use reader::{Question, Reader, Reply};
pub use refusal::Refusal;
pub use respondent::{Misuse, Respondent};

fn encode(value: &impl serde::Serialize) -> Vec<u8> {
    postcard::to_stdvec(value).expect("a Vec takes any length")
}
