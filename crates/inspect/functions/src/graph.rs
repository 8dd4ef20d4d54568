use std::collections::VecDeque;
use std::time::Instant;

use bb_decrypt::{Keys, Subject};
use bb_files::words::{self, unknown};
use bb_manifest::{Direction, PerDirection};

use crate::{Function, Kinds, Output, Surroundings};

const MAX_FUNCTIONS: usize = 256;
const ENTRIES: [&str; 2] = ["outbound", "inbound"];
const DELIVER: &str = "deliver";
const DISCARD: &str = "discard";

/// Network functions, and for each direction the edges between them.
pub struct Graph {
    nodes: Vec<Node>,
    entries: PerDirection<Option<Next>>,
    /// The packets that have left the graph, for the caller to drain.
    pub delivered: Vec<(Direction, Vec<u8>)>,
    /// Messages for the agents that have these sessions' secrets, for the caller to drain.
    pub asks: Vec<(Subject, Vec<u8>)>,
    under_way: VecDeque<(Option<Next>, Direction, Vec<u8>)>,
}

struct Node {
    name: String,
    function: Box<dyn Function>,
    /// The edges of each output. A packet that leaves an output with no edge is dropped.
    edges: Vec<PerDirection<Option<Next>>>,
}

#[derive(Clone, Copy, PartialEq)]
enum Next {
    Node(usize),
    Deliver,
    Discard,
}

impl Graph {
    /// Parses a graph. An error starts with the number of its line.
    pub fn read(text: &str, kinds: &Kinds, surroundings: &Surroundings) -> Result<Self, String> {
        let (nodes, entries, delivered, asks, under_way) = Default::default();
        let mut graph = Self { nodes, entries, delivered, asks, under_way };
        let (mut statement, mut count) = (Vec::new(), 0);
        for (number, line) in (1..).zip(text.lines()) {
            let fault = |cause: &str| format!("{number}: {cause}");
            let start = line.trim_end().strip_suffix('\\');
            statement.extend(words::split(start.unwrap_or(line)).map_err(fault)?);
            if start.is_none() {
                let words = std::mem::take(&mut statement);
                graph.statement(&words, kinds, surroundings).map_err(|cause| fault(&cause))?;
            }
            count = number;
        }
        let missing = Direction::BOTH.into_iter().find(|&each| graph.entries[each].is_none());
        match missing.map(|direction| ENTRIES[direction as usize]) {
            _ if !statement.is_empty() => {
                Err(format!("{count}: the last line ends with a backslash"))
            }
            Some(entry) => Err(format!("{count}: a line such as `{entry} -> deliver` is missing")),
            None => Ok(graph),
        }
    }

    /// Sends an IP packet into the graph.
    pub fn take(&mut self, direction: Direction, packet: Vec<u8>, now: Instant) {
        self.under_way.push_back((self.entries[direction], direction, packet));
        self.run(now);
    }

    /// Lets each function do what is due.
    pub fn tick(&mut self, now: Instant) {
        self.call_each(now, |function, out| function.tick(out));
    }

    /// Tells each function that an agent has a session's secrets, or gives it the keys.
    pub fn hear(&mut self, subject: Subject, keys: Option<&Keys>, now: Instant) {
        self.call_each(now, |function, out| function.hear(subject, keys, out));
    }

    /// Has each function take over from the one of its name in `earlier`, so that flows go on.
    pub fn inherit(&mut self, earlier: Self) {
        for old in earlier.nodes {
            if let Some(node) = self.nodes.iter_mut().find(|node| node.name == old.name) {
                node.function.inherit(old.function);
            }
        }
    }

    /// Moves packets through the graph. A function can turn a packet round, so only the count stops a loop.
    fn run(&mut self, now: Instant) {
        for _ in 0..1 << 20 {
            match self.under_way.pop_front() {
                None => return,
                Some((Some(Next::Node(nth)), direction, packet)) => {
                    self.call(nth, now, |function, out| function.take(direction, packet, out))
                }
                Some((Some(Next::Deliver), direction, packet)) => {
                    self.delivered.push((direction, packet))
                }
                Some(_) => {}
            }
        }
        self.under_way.clear();
    }

    fn call_each(&mut self, now: Instant, work: impl Fn(&mut dyn Function, &mut Output)) {
        (0..self.nodes.len()).for_each(|nth| self.call(nth, now, &work));
        self.run(now);
    }

    fn call(
        &mut self,
        nth: usize,
        now: Instant,
        work: impl FnOnce(&mut dyn Function, &mut Output),
    ) {
        let node = &mut self.nodes[nth];
        let mut out = Output { now, packets: Vec::new(), asks: Vec::new() };
        work(&mut *node.function, &mut out);
        let route = |(output, direction, packet): (usize, Direction, _)| {
            (node.edges.get(output).and_then(|edge| edge[direction]), direction, packet)
        };
        self.under_way.extend(out.packets.into_iter().map(route));
        self.asks.extend(out.asks);
    }

    fn statement(
        &mut self,
        words: &[String],
        kinds: &Kinds,
        surroundings: &Surroundings,
    ) -> Result<(), String> {
        match words {
            [] => Ok(()),
            [first, name, kind, rest @ ..] if first == "function" => {
                let is_taken = self.next(name).is_ok() || ENTRIES.contains(&&**name);
                if is_taken || self.nodes.len() == MAX_FUNCTIONS {
                    return Err(format!(
                        "the name `{}` is taken, or there are {MAX_FUNCTIONS} functions already",
                        name.escape_debug()
                    ));
                }
                let (outputs, build) = kinds.0.get(&**kind).ok_or_else(|| {
                    unknown("kind", kind, &Vec::from_iter(kinds.0.keys().copied()))
                })?;
                let (name, function) = (words::name(name)?, build(rest, surroundings)?);
                let edges = (0..*outputs).map(|_| PerDirection::default()).collect();
                self.nodes.push(Node { name, function, edges });
                Ok(())
            }
            [first, ..] if first == "function" => Err("write `function NAME KIND ...`".into()),
            [first, rest @ ..] => match ENTRIES.iter().position(|entry| entry == first) {
                Some(nth) => self.connect(Direction::BOTH[nth], rest),
                None => Err(unknown("statement", first, &["function", ENTRIES[0], ENTRIES[1]])),
            },
        }
    }

    /// Reads `-> a -> b`, from the entry; or `a:1 -> b`, from an output.
    fn connect(&mut self, direction: Direction, words: &[String]) -> Result<(), String> {
        const FORM: &str =
            "write it like `outbound -> a -> b -> deliver` or `outbound a:1 -> discard`";
        let (mut from, steps) = match words {
            [first, rest @ ..] if first != "->" => (Some(self.output(first)?), rest),
            _ => (None, words),
        };
        let (steps @ [_, ..], []) = steps.as_chunks() else { return Err(FORM.into()) };
        for (nth, [arrow, word]) in steps.iter().enumerate() {
            let next = self.next(word.split(':').next().unwrap_or_default())?;
            if arrow != "->" || (!matches!(next, Next::Node(_)) && nth + 1 < steps.len()) {
                return Err(FORM.into());
            } else if from.is_some_and(|(node, _)| self.leads_to(next, node, direction)) {
                return Err(format!("`{word}` would close a loop"));
            }
            let edge = from
                .map_or(&mut self.entries, |(node, output)| &mut self.nodes[node].edges[output]);
            if edge[direction].replace(next).is_some_and(|earlier| earlier != next) {
                return Err(format!("what comes before `{word}` leads elsewhere already"));
            }
            from = matches!(next, Next::Node(_)).then(|| self.output(word)).transpose()?;
        }
        Ok(())
    }

    fn leads_to(&self, start: Next, goal: usize, direction: Direction) -> bool {
        let (mut reached, mut nth) = (vec![start], 0);
        while let Some(&next) = reached.get(nth) {
            if let Next::Node(node) = next {
                let next = self.nodes[node].edges.iter().filter_map(|edge| edge[direction]);
                let new = Vec::from_iter(next.filter(|each| !reached.contains(each)));
                reached.extend(new);
            }
            nth += 1;
        }
        reached.contains(&Next::Node(goal))
    }

    fn next(&self, name: &str) -> Result<Next, String> {
        let names =
            Vec::from_iter(self.nodes.iter().map(|node| &*node.name).chain([DELIVER, DISCARD]));
        match name {
            DELIVER => Ok(Next::Deliver),
            DISCARD => Ok(Next::Discard),
            _ => {
                let nth = names.iter().position(|known| *known == name);
                nth.map(Next::Node).ok_or_else(|| unknown("function", name, &names))
            }
        }
    }

    fn output(&self, word: &str) -> Result<(usize, usize), String> {
        let (name, output) = word.split_once(':').unwrap_or((word, "0"));
        match (self.next(name)?, output.parse()) {
            (Next::Node(node), Ok(output)) if output < self.nodes[node].edges.len() => {
                Ok((node, output))
            }
            _ => Err(format!("`{}` is not an output; they count from 0", word.escape_debug())),
        }
    }
}
