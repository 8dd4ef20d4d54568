//! Rebuilds all that the middlebox can know of a request's fields, from its hits alone.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use bb_manifest::{Buffer, Direction, Entry, Hit, Step, TOKEN_LEN};
use bb_ruleset::Bundle;

#[derive(Clone)]
pub struct View {
    entries: Arc<[Entry]>,
    fields: Arc<Mutex<HashMap<Buffer, Vec<char>>>>,
}

impl View {
    pub fn new(bundle: &Bundle) -> Self {
        Self { entries: bundle.secret().entries[..].into(), fields: Arc::default() }
    }

    pub fn note(&self, direction: Direction, step: Step, hits: &[Hit]) {
        let (Direction::ToServer, Step::Piece(piece)) = (direction, step) else { return };
        let mut fields = self.fields.lock().unwrap();
        let text = fields.entry(piece.buffer).or_default();
        text.resize(piece.end() as usize, '·');
        for hit in hits {
            let block = self.entries[hit.entry as usize].block().map(char::from);
            text[hit.offset as usize..][..TOKEN_LEN].copy_from_slice(&block[..TOKEN_LEN]);
        }
    }

    pub fn of(&self, buffer: Buffer) -> String {
        self.fields.lock().unwrap().get(&buffer).map(String::from_iter).unwrap_or_default()
    }

    pub fn clear(&self) {
        self.fields.lock().unwrap().clear();
    }
}
