//! Finds QUIC flows by addresses and connection IDs, as such flows share addresses and change them.

use std::collections::VecDeque;
use std::net::SocketAddr;

use bb_decrypt::quic::{Header, Kind};
use bb_manifest::Direction;
use foldhash::HashMap;

use crate::{Key, limits};

#[derive(Default)]
pub struct Routes {
    flows: HashMap<Route, (Key, Direction)>,
    /// The routes to each flow, oldest first.
    owned: HashMap<Key, VecDeque<Route>>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
enum Route {
    /// A packet's addresses. They lead to the flow that has used them last.
    Ends(Key),
    /// A packet's destination and connection ID. They lead to the flow that had them first.
    Id(SocketAddr, Vec<u8>),
}

impl Routes {
    pub fn by_ends(&self, ends: Key) -> Option<(Key, Direction)> {
        self.flows.get(&Route::Ends(ends)).copied()
    }

    pub fn by_id(&self, destination: SocketAddr, header: &Header<'_>) -> Option<(Key, Direction)> {
        let id = header.destination;
        let mut lens = if header.kind == Kind::OneRtt { 1 } else { id.len() }..=id.len();
        lens.find_map(|len| self.flows.get(&Route::Id(destination, id[..len].into()))).copied()
    }

    /// `ends` has the client first.
    pub fn add_ends(&mut self, flow: Key, ends: Key) {
        if self.by_ends(ends) != Some((flow, Direction::ToServer)) {
            self.add(Route::Ends(ends), flow, Direction::ToServer);
            self.add(Route::Ends(ends.reverse()), flow, Direction::ToClient);
        }
    }

    pub fn add_id(&mut self, flow: Key, direction: Direction, id: Vec<u8>) {
        let destination = if direction == Direction::ToServer { flow.server } else { flow.client };
        let route = Some(id).filter(|id| !id.is_empty()).map(|id| Route::Id(destination, id));
        if let Some(route) = route.filter(|route| !self.flows.contains_key(route)) {
            self.add(route, flow, direction);
        }
    }

    pub fn remove(&mut self, flow: Key) {
        self.owned.remove(&flow).into_iter().flatten().for_each(|route| self.forget(&route, flow));
    }

    fn add(&mut self, route: Route, flow: Key, direction: Direction) {
        let owned = self.owned.entry(flow).or_default();
        owned.retain(|other| *other != route);
        owned.push_back(route.clone());
        // The addresses are in use for longer than any connection ID.
        let oldest = owned.iter().position(|route| matches!(route, Route::Id(..))).unwrap_or(0);
        let forgotten = (owned.len() > limits::MAX_ROUTES).then(|| owned.remove(oldest)).flatten();
        self.flows.insert(route, (flow, direction));
        if let Some(route) = forgotten {
            self.forget(&route, flow);
        }
    }

    fn forget(&mut self, route: &Route, flow: Key) {
        if self.flows.get(route).is_some_and(|(owner, _)| *owner == flow) {
            self.flows.remove(route);
        }
    }
}
