//! How surprising a piece of text is in harmless traffic.
//!
//! A [`Model`] holds hashed counts of the commonest runs of 1 to 7 bytes, in lower case, in heads and
//! in bodies. It holds no text. Anything rarer or longer is estimated from its parts.

mod sample;
mod table;
mod train;

use std::path::PathBuf;
use std::sync::{Arc, LazyLock};

use bb_manifest::Buffer;

pub use sample::SampleError;
use table::Table;

/// The built-in model. `build_model.py` makes it, and names its sources.
static BUILT_IN: LazyLock<Table> = LazyLock::new(|| {
    postcard::from_bytes(include_bytes!("built_in.model")).expect("it is made by `train`")
});

/// The logarithm of the bytes in all fields of an exchange's heads. They are counted together, so text
/// that fills a short field every time, as `GET` does, is once in so many.
const HEAD_BITS: f32 = 11.0;

/// The built-in model, and perhaps one of an operator's own traffic. Clones share them.
#[derive(Clone, Debug, Default)]
pub struct Model(Option<Arc<Table>>);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Class {
    Head,
    Body,
}

impl Model {
    /// The built-in model, extended so that whatever is common in `samples` counts as common. Each sample is
    /// a document, a packet capture, or a folder of them.
    pub fn with_samples(samples: &[PathBuf]) -> Result<Self, SampleError> {
        Ok(Self((!samples.is_empty()).then(|| sample::read(samples)).transpose()?.map(Arc::new)))
    }

    /// How rare [marked](bb_tokenizer::padded::marked) `text` is in a buffer: `n` bits is once in
    /// `2^n` messages. Where the model's parts differ, the least counts.
    pub fn rarity(&self, buffer: Buffer, text: &[u8]) -> f32 {
        // Heads are made of what bodies link to, and the raw stream holds both.
        let in_heads = (!matches!(
            buffer,
            Buffer::Body
                | Buffer::BodyRest
                | Buffer::File
                | Buffer::WebSocket
                | Buffer::Text
                | Buffer::QueryText
        ))
        .then_some((Class::Head, HEAD_BITS));
        let classes = in_heads.into_iter().chain([(Class::Body, usual_len_bits(buffer))]);
        let tables = [&*BUILT_IN].into_iter().chain(self.0.as_deref());
        let estimates = tables.flat_map(|table| {
            classes.clone().filter_map(|(class, len)| Some(table.surprise(class, text)? - len))
        });
        // No text is rarer than in compressed data.
        estimates.fold(8.0 * (text.len() + 1) as f32 - usual_len_bits(buffer), f32::min)
    }
}

/// The logarithm of a buffer's usual length.
pub fn usual_len_bits(buffer: Buffer) -> f32 {
    match buffer {
        _ if buffer.is_streamed() => 16.0,
        Buffer::Start | Buffer::RawHeader | Buffer::HeaderLines | Buffer::Header => 9.0,
        _ => 7.0,
    }
}

/// The bytes of a built-in model for `samples`.
pub fn train(samples: &[PathBuf]) -> Result<Vec<u8>, SampleError> {
    Ok(postcard::to_stdvec(&sample::read(samples)?).expect("a Vec takes any length"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn everyday_text_is_less_surprising_than_as_much_of_an_attack() {
        let model = Model::default();
        for (buffer, everyday, attack) in [
            (Buffer::Body, "function(", "%u9090%u9"),
            (Buffer::Body, "</script>", "wscript.s"),
            (Buffer::Method, "post", "xjqk"),
            (Buffer::Header, "accept-encoding: ", "() { :;}; /bin/sh"),
        ] {
            let [everyday, attack] =
                [everyday, attack].map(|text| model.rarity(buffer, text.as_bytes()));
            assert!(everyday < 3.0 && attack > 10.0, "{everyday} {attack}");
        }
    }

    #[test]
    fn an_operators_samples_make_their_own_words_common() {
        let (dir, word) = (tempfile::tempdir().unwrap(), b"zyxqwv-intranet-portal");
        let page = [&b"Welcome to the "[..], word, b". "].concat().repeat(9);
        std::fs::write(dir.path().join("page"), page).unwrap();
        let own = Model::with_samples(&[dir.path().into()]).unwrap();
        assert!(own.rarity(Buffer::Body, word) < 0.0);
        assert!(Model::default().rarity(Buffer::Body, word) > 30.0);
        assert!(own.rarity(Buffer::Body, b"%u9090%u9") > 10.0);

        let empty = tempfile::tempdir().unwrap();
        let error = Model::with_samples(&[empty.path().into()]).unwrap_err();
        assert!(error.to_string().contains("no text"));
    }
}
