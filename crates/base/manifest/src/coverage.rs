use foldhash::HashMap;

use crate::{Field, Lane, Manifest};

/// What a manifest says of each field on one server port, indexed as every piece looks it up.
pub struct Coverage {
    /// All of the manifest's lanes.
    pub lanes: Vec<Lane>,
    /// For each field that the middlebox is told of, the numbers of its lanes.
    shown: HashMap<Field, Vec<usize>>,
}

impl Coverage {
    /// The coverage of a connection to the server's `port`.
    pub fn new(manifest: &Manifest, port: u16) -> Self {
        let mut shown: HashMap<_, _> =
            manifest.asking.fields.iter().map(|&field| (field, Vec::new())).collect();
        for (number, lane) in manifest.lanes.iter().enumerate() {
            if lane.is_on(port) {
                lane.fields.iter().for_each(|&field| shown.entry(field).or_default().push(number));
            }
        }
        // A manifest may name a field twice in a lane.
        shown.values_mut().for_each(Vec::dedup);
        Self { lanes: manifest.lanes.clone(), shown }
    }

    /// The lanes that cut tokens from `field`, with their numbers.
    pub fn lanes_of(&self, field: Field) -> impl Iterator<Item = (usize, &Lane)> {
        self.shown.get(&field).into_iter().flatten().map(|&number| (number, &self.lanes[number]))
    }

    /// Whether the middlebox is told of `field`, if only of its length.
    pub fn shows(&self, field: Field) -> bool {
        self.shown.contains_key(&field)
    }
}
