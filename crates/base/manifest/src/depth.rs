use std::fmt;

use serde::{Deserialize, Serialize};

/// How many decoded bytes of each HTTP body are inspected. The rest is in no field.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Depth {
    /// The depth of a request's body.
    pub upload: u64,
    /// The depth of a response's body.
    pub response: u64,
    /// The depth of a response that calls itself an image, audio or video, if less than `response`.
    pub media: u64,
    /// The depth to which keyword lists read a response that starts as text. What lies past the
    /// response's own depth is in [`Buffer::BodyRest`](crate::Buffer::BodyRest).
    pub keywords: u64,
}

impl Depth {
    /// A depth that no body reaches.
    pub const ALL: u64 = u64::MAX;
}

impl Default for Depth {
    fn default() -> Self {
        Self { upload: Self::ALL, response: 1 << 20, media: 64 << 10, keywords: Self::ALL }
    }
}

impl fmt::Display for Depth {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let size = |len: u64| match len {
            Self::ALL => "all".into(),
            1.. if len.is_multiple_of(1 << 20) => format!("{} MiB", len >> 20),
            1.. if len.is_multiple_of(1 << 10) => format!("{} KiB", len >> 10),
            _ => format!("{len} bytes"),
        };
        let least = self.media.min(self.response);
        let [upload, response, media] = [self.upload, self.response, least].map(size);
        write!(
            f,
            "{upload} of an upload, {response} of a response, {media} of an image, audio or video"
        )?;
        if self.keywords > least {
            write!(f, "; for keywords, {} of a response that starts as text", size(self.keywords))?;
        }
        Ok(())
    }
}
