//! What rules can test of the frames of HTTP/2 and WebSocket.

use serde::{Deserialize, Serialize};

/// A number in a frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum FramePart {
    /// The type of an HTTP/2 frame.
    Type,
    /// The code of `RST_STREAM` or `GOAWAY`.
    ErrorCode,
    /// The weight of a priority, as it is sent.
    Priority,
    /// The increment of `WINDOW_UPDATE`.
    Window,
    /// The value of the setting with this identifier.
    Setting(u16),
    /// The first byte of a WebSocket frame: its flags, and then its opcode.
    FirstByte,
    /// A WebSocket frame's masking key.
    Mask,
}

/// A frame's numbers. Each setting of HTTP/2 counts as a frame.
#[derive(Clone, Copy)]
pub struct FrameSummary {
    /// The WebSocket message that the frame begins.
    pub message: Option<u64>,
    pub(crate) parts: [Option<(FramePart, u32)>; 2],
}

impl FrameSummary {
    /// The value of `part`, if the frame has one.
    pub fn get(&self, part: FramePart) -> Option<u32> {
        self.parts.iter().flatten().find(|own| own.0 == part).map(|own| own.1)
    }
}
