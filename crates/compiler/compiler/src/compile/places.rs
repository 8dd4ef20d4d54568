//! Counts the places that each signed window stands for.
//!
//! A hit on a window puts an anchor at one place for each length and position that the window has among its
//! anchors. Each place needs a confirmation, and a tag earns only [`MAX_PLACES`] of those.

use std::collections::HashMap;

use bb_asks::{AnchorKind, Location};
use bb_manifest::limits::MAX_PLACES;
use bb_manifest::{Buffer, Direction, Lane, Token};
use bb_rule::Content;
use bb_ruleset::Grid;

use super::grids::{self, LaneId};

/// An anchor, as far as its places depend on it.
#[derive(Clone, Copy)]
pub struct Placed<'a> {
    pub content: &'a Content,
    pub direction: Direction,
    pub kind: AnchorKind,
}

/// A window of a lane, in one buffer. In a lane of keywords alone, all buffers have the same places.
type Window = (LaneId, Buffer, Token);

/// The anchor's kind, and its location but that the offset is where the window ends in it.
type Place = (AnchorKind, Location);

#[derive(Default)]
pub struct Places(HashMap<Window, Vec<Place>>);

impl Places {
    /// Whether each of an anchor's `windows` can stand for its place too.
    pub fn have_room(&self, anchor: Placed<'_>, grid: Grid, windows: &[usize]) -> bool {
        let mut added = HashMap::<Window, Vec<Place>>::new();
        anchor.places(grid, windows).all(|(window, place)| {
            let known = || self.0.get(&window).cloned().unwrap_or_default();
            let places = added.entry(window).or_insert_with(known);
            include(places, place);
            charge(places) <= MAX_PLACES.into()
        })
    }

    pub fn add(&mut self, anchor: Placed<'_>, grid: Grid, windows: &[usize]) {
        for (window, place) in anchor.places(grid, windows) {
            include(self.0.entry(window).or_default(), place);
        }
    }

    /// For each lane, the most places that one window stands for.
    pub fn by_lane(&self) -> HashMap<LaneId, u8> {
        let mut most = HashMap::<LaneId, u8>::new();
        for ((lane, ..), places) in &self.0 {
            let known = most.entry(*lane).or_default();
            *known = charge(places).try_into().unwrap_or(u8::MAX).max(*known);
        }
        most
    }
}

impl Placed<'_> {
    fn places(self, grid: Grid, windows: &[usize]) -> impl Iterator<Item = (Window, Place)> {
        let is_anywhere = self.kind == AnchorKind::Keyword && grid.width == grids::WIDE;
        let buffer = if is_anywhere { Buffer::Raw } else { self.content.buffer };
        let lane = grids::lane_id(grid, self.direction);
        let location = Location { buffer, ..bb_ruleset::location_of(self.content, 0) };
        grids::covers(self.content, grid, windows).into_iter().flatten().map(move |(end, token)| {
            ((lane, buffer, token), (self.kind, Location { offset: end.into(), ..location }))
        })
    }
}

fn include(places: &mut Vec<Place>, place: Place) {
    if !places.contains(&place) {
        places.push(place);
    }
}

fn charge(places: &[Place]) -> u32 {
    places.iter().map(|(_, location)| Lane::charge(location.len)).sum()
}
