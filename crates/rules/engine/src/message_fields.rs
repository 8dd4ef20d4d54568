//! The fields of one message. They are too few to need a map, and so share one allocation.

use bb_manifest::Buffer;

use crate::field_state::FieldState;

/// The fields that a browser's request has, with a few to spare.
const USUAL_COUNT: usize = 24;

/// A message's fields, in the order that they began.
pub struct MessageFields(Vec<(Buffer, FieldState)>);

impl MessageFields {
    pub fn new() -> Self {
        Self(Vec::with_capacity(USUAL_COUNT))
    }

    pub fn get(&self, buffer: Buffer) -> Option<&FieldState> {
        self.iter().find_map(|(own, state)| (own == buffer).then_some(state))
    }

    pub fn get_mut(&mut self, buffer: Buffer) -> Option<&mut FieldState> {
        self.0.iter_mut().find_map(|(own, state)| (*own == buffer).then_some(state))
    }

    pub fn get_or_begin(&mut self, buffer: Buffer) -> &mut FieldState {
        let nth = self.0.iter().position(|(own, _)| *own == buffer).unwrap_or_else(|| {
            self.0.push((buffer, FieldState::default()));
            self.0.len() - 1
        });
        &mut self.0[nth].1
    }

    pub fn remove_file(&mut self) -> impl Iterator<Item = FieldState> {
        self.0.extract_if(.., |(buffer, _)| buffer.is_of_file()).map(|(_, state)| state)
    }

    pub fn shrink(&mut self) {
        // A copy, as a list that is shrunk in place leaves a hole that the next one does not fit.
        if self.0.len() < self.0.capacity() {
            let mut exact = Vec::with_capacity(self.0.len());
            exact.append(&mut self.0);
            self.0 = exact;
        }
    }

    /// The bytes of the one allocation.
    pub fn memory(&self) -> usize {
        self.0.capacity() * size_of::<(Buffer, FieldState)>()
    }

    pub fn iter(&self) -> impl Iterator<Item = (Buffer, &FieldState)> {
        self.0.iter().map(|(buffer, state)| (*buffer, state))
    }
}
