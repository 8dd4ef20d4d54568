//! Finds the keys of a captured TLS, SSH or QUIC connection, and inspects what they decrypt.

use bb_decrypt::{Clear, DecryptError, Evidence, Keys};
use bb_engine::FlowLogContext;
use bb_inspector::{Rules, Streams};
use bb_manifest::Direction;

use crate::context::Context;
use crate::stream::Stream;

pub struct Decryption<'a> {
    context: &'a Context<'a>,
    pub eve: FlowLogContext,
    /// The evidence that keys were last looked up with, so that it is not tried again.
    pub tried: Option<Evidence>,
    streams: Streams<Stream<'a>>,
}

impl<'a> Decryption<'a> {
    pub fn new(context: &'a Context<'a>, eve: FlowLogContext) -> Self {
        Self { context, eve, tried: None, streams: Streams::default() }
    }

    /// The keys for `evidence`. `None` if it is not new, or if more of the handshake must follow.
    pub fn new_keys(&mut self, evidence: Option<Evidence>) -> Result<Option<Keys>, DecryptError> {
        let evidence = evidence.filter(|evidence| Some(evidence) != self.tried.as_ref());
        match evidence.map(|evidence| self.context.keys(self.tried.insert(evidence))) {
            Some(Err(DecryptError::Incomplete)) => Ok(None),
            keys => keys.transpose(),
        }
    }

    /// `handshake` is shown the handshake's messages.
    pub fn inspect(
        &mut self,
        direction: Direction,
        clear: Clear,
        is_http3: bool,
        handshake: &mut Rules,
    ) {
        let Self { context, eve, streams, .. } = self;
        if let Clear::Data(stream, bytes) = &clear {
            context.log_plaintext(eve, direction, *stream, bytes);
        }
        _ = match clear {
            Clear::Message(message) => handshake.inspect_message(direction, message),
            _ => streams.inspect(direction, &clear, is_http3, |is_http3| {
                let rules = context.rules(eve, false).with_http3(is_http3);
                Ok(Stream::new(context, eve.clone(), rules))
            }),
        };
    }

    pub fn rest(&mut self) {
        self.streams.iter_mut().for_each(Stream::rest);
    }

    pub fn memory(&self) -> usize {
        let stream = |stream: &Stream| size_of::<Stream>() + stream.memory();
        size_of::<Self>() + self.streams.iter().map(stream).sum::<usize>()
    }

    pub fn fail(&self, cause: &DecryptError) {
        self.context.log_undecrypted(&self.eve, cause);
    }
}
