//! Rules a `pcre` out in linear time, with a lazy DFA for its [relaxed](super::relaxed) form.
//!
//! A relative `pcre` is tried after each occurrence of the content before it. That content is part
//! of the automaton, so one pass covers all occurrences. The pass can resume as a body grows.

use bb_rule::Keyword;
use fancy_regex::Expr;
use parking_lot::Mutex;
use regex_automata::hybrid::LazyStateID;
use regex_automata::hybrid::dfa::{Cache, DFA};
use regex_automata::nfa::thompson::{self, WhichCaptures};
use regex_automata::util::prefilter::Prefilter;
use regex_automata::util::start;
use regex_automata::{Anchored, MatchKind};
use regex_syntax::hir::Hir;

use super::hir::literal;
use super::relaxed;
use crate::limits;

/// A shorter text needs no automaton, as even the worst case of its tests is cheap.
pub const MIN_TEXT_LEN: usize = 1024;

/// A scan that has a partial match of fewer bytes reads them again, rather than keep its states.
const SHORT_MATCH: usize = 1024;

/// A cache that has grown past this is not kept for the next search.
const MAX_IDLE_CACHE: usize = limits::MAX_DFA_CACHE / 4;

pub struct Automaton {
    dfa: DFA,
    /// Finds where a match can start.
    prefilter: Option<Prefilter>,
    /// Whether a match can start only at the start of the text.
    is_at_start: bool,
    /// The length of the content that the expression starts with.
    content_len: usize,
    idle_caches: Mutex<Vec<Cache>>,
}

/// How far a text has been searched for a match of one automaton.
#[derive(Default)]
pub struct Scan {
    /// No match starts before this offset.
    restart: usize,
    paused: Option<Box<Paused>>,
    /// Whether there may be a match, once more text can no longer change that.
    outcome: Option<bool>,
}

/// A scan in the middle of a partial match. A state has meaning only with its cache.
struct Paused {
    cache: Cache,
    state: LazyStateID,
    at: usize,
}

/// What an automaton shows of a match at one cursor.
pub struct Attempt {
    pub may_match: bool,
    /// How many bytes from the cursor on a match could depend on, apart from its assertions.
    pub read: usize,
}

impl Automaton {
    /// Builds the automaton for `expr`, if it can be relaxed and is not too large. `content` is what
    /// the cursor always follows, if that is known.
    pub fn new(expr: &Expr, is_relative: bool, content: Option<&Keyword>) -> Option<Self> {
        let is_anchored = relaxed::is_anchored(expr);
        let content = content.filter(|_| is_anchored && is_relative);
        let hir = relaxed::relax(expr)?;
        let hir = match content {
            Some(Keyword { text, fold }) => Hir::concat(vec![literal(text, *fold), hir]),
            None if is_anchored => hir,
            None => relaxed::without_optional_start(hir),
        };
        let config = thompson::Config::new()
            .utf8(false)
            .which_captures(WhichCaptures::None)
            .nfa_size_limit(Some(limits::MAX_DFA_CACHE));
        let nfa = thompson::Compiler::new().configure(config).build_from_hir(&hir).ok()?;
        let config = DFA::config().match_kind(MatchKind::All).cache_capacity(limits::MAX_DFA_CACHE);
        Some(Self {
            dfa: DFA::builder().configure(config).build_from_nfa(nfa).ok()?,
            prefilter: Prefilter::from_hir_prefix(MatchKind::LeftmostFirst, &hir),
            is_at_start: is_anchored && !is_relative,
            content_len: content.map_or(0, |keyword| keyword.text.len()),
            idle_caches: Mutex::default(),
        })
    }

    /// Whether `text` may hold a match, at any cursor. `scan` has seen the start of the same text.
    /// Adds the cost, in bytes, to `cost`.
    pub fn may_match(&self, text: &[u8], scan: &mut Scan, cost: &mut usize) -> bool {
        if let Some(outcome) = scan.outcome {
            return outcome;
        }
        let (mut cache, state, from) = match scan.paused.take() {
            Some(paused) => (paused.cache, Some(paused.state), paused.at),
            None => (self.take_cache(), None, scan.restart),
        };
        let clears = cache.clear_count();
        let stop = self.scan(&mut cache, text, (state, from), &mut scan.restart);
        *cost += text.len() - from + (cache.clear_count() - clears) * limits::MAX_DFA_CACHE;
        match stop {
            Stop::End(Some(state)) if text.len() - scan.restart > SHORT_MATCH => {
                scan.paused = Some(Box::new(Paused { cache, state, at: text.len() }));
                return false;
            }
            Stop::End(_) => {}
            Stop::Dead => scan.outcome = Some(false),
            Stop::Possible => scan.outcome = Some(true),
        }
        self.return_cache(cache);
        scan.outcome == Some(true)
    }

    /// Tries an anchored expression at `cursor`. `None` if its states are too many.
    pub fn attempt(&self, text: &[u8], cursor: usize) -> Option<Attempt> {
        let mut cache = self.take_cache();
        let attempt = self.attempt_with(&mut cache, text, cursor);
        self.return_cache(cache);
        attempt
    }

    /// Frees the states that `scan` keeps. It then reads its partial match again.
    pub fn release(&self, scan: &mut Scan) {
        if let Some(paused) = scan.paused.take() {
            self.return_cache(paused.cache);
        }
    }

    fn attempt_with(&self, cache: &mut Cache, text: &[u8], cursor: usize) -> Option<Attempt> {
        let clears = cache.clear_count();
        let mut state = self.start(cache, Anchored::Yes)?;
        let mut may_match = false;
        for (at, &byte) in text.iter().enumerate().skip(cursor.checked_sub(self.content_len)?) {
            state = self.dfa.next_state(cache, state, byte).ok()?;
            may_match |= state.is_match();
            if state.is_dead() {
                return Some(Attempt { may_match, read: at.saturating_sub(cursor) });
            }
            (cache.clear_count() == clears).then_some(())?;
        }
        may_match |= self.dfa.next_eoi_state(cache, state).ok()?.is_match();
        Some(Attempt { may_match, read: text.len() - cursor })
    }

    fn scan(
        &self,
        cache: &mut Cache,
        text: &[u8],
        (state, mut at): (Option<LazyStateID>, usize),
        restart: &mut usize,
    ) -> Stop {
        let anchored = if self.is_at_start { Anchored::Yes } else { Anchored::No };
        let first_clears = cache.clear_count();
        let mut clears = first_clears;
        // A paused scan's cache has the start state already, so this does not clear it.
        let Some(start) = self.start(cache, anchored) else { return Stop::Possible };
        let mut state = state.unwrap_or(start);
        // The state in which no match has begun. Clearing the cache changes its number.
        let mut idle = Some(start).filter(|_| !self.is_at_start);
        while at < text.len() {
            if Some(state) == idle {
                if let Some(prefilter) = &self.prefilter {
                    let Some(found) = prefilter.find(text, (at..text.len()).into()) else {
                        *restart = at.max(text.len().saturating_sub(prefilter.max_needle_len()));
                        return Stop::End(None);
                    };
                    // A longer needle may start earlier, and be cut off by the end of the text.
                    let unsure = text.len().saturating_sub(prefilter.max_needle_len());
                    at = at.max(found.start.min(unsure));
                }
                *restart = at;
            }
            let Ok(next) = self.dfa.next_state(cache, state, text[at]) else {
                return Stop::Possible;
            };
            (state, at) = (next, at + 1);
            if state.is_tagged() {
                return if state.is_dead() { Stop::Dead } else { Stop::Possible };
            }
            if cache.clear_count() != clears {
                clears = cache.clear_count();
                idle = self.start(cache, anchored).filter(|_| !self.is_at_start);
                if cache.clear_count() != clears || clears - first_clears > limits::MAX_DFA_CLEARS {
                    return Stop::Possible;
                }
            }
        }
        // A match shows one step after its last byte.
        match self.dfa.next_eoi_state(cache, state) {
            Ok(last) if !last.is_match() => {
                Stop::End((cache.clear_count() == clears).then_some(state))
            }
            _ => Stop::Possible,
        }
    }

    fn start(&self, cache: &mut Cache, anchored: Anchored) -> Option<LazyStateID> {
        self.dfa.start_state(cache, &start::Config::new().anchored(anchored)).ok()
    }

    fn take_cache(&self) -> Cache {
        let idle = self.idle_caches.lock().pop();
        idle.unwrap_or_else(|| self.dfa.create_cache())
    }

    fn return_cache(&self, cache: Cache) {
        let mut idle = self.idle_caches.lock();
        if cache.memory_usage() <= MAX_IDLE_CACHE && idle.len() < limits::MAX_IDLE_DFA_CACHES {
            idle.push(cache);
        }
    }
}

/// Why a scan stopped.
enum Stop {
    /// The text ended with no match, in this state if the scan can go on from it.
    End(Option<LazyStateID>),
    /// No longer text can match either.
    Dead,
    /// The relaxed expression matches, or has too many states to tell.
    Possible,
}

impl Scan {
    /// Whether the scan keeps a cache of states.
    pub fn is_paused(&self) -> bool {
        self.paused.is_some()
    }
}
