use std::fmt;

use bb_manifest::{Buffer, Category, Depth, Direction};
use serde::{Deserialize, Serialize};

use crate::{
    Application, BitUse, Bounds, BufferTests, CATEGORIES_GID, Condition, Dataset, Domains, Header,
    Keyword, Listing, Networks, Phase, Rate, RuleId, Test, Traffic, Urls, Weakness,
};

/// The group of the rules made from lists of keywords. No public rule set uses it.
pub const KEYWORDS_GID: u32 = 900;

/// The group of the lists of domains and URLs in an upgraded bundle of the first release. They have no
/// category, and keep their numbers so that stored settings still mean them.
const NUMBERED_LISTS_GID: u32 = 901;

/// The key in a rule's metadata for the category of its list.
const CATEGORY_KEY: &str = "blindbox_category";

/// The stock classes of rules that look for secrets, by name and by description.
const LEAK_CLASSES: [&str; 4] =
    ["sdf", "Sensitive Data", "credential-theft", "Successful Credential Theft Detected"];

/// A rule, whatever file it came from.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Rule {
    /// Where the rule was written.
    pub place: Place,
    /// The rule's group.
    pub gid: u32,
    /// The rule's number in its group.
    pub sid: u32,
    /// The rule's revision.
    pub rev: u32,
    /// The text of the rule's alerts.
    pub message: String,
    /// The description of the rule's `classtype`, or that name itself if the class is unknown.
    pub category: String,
    /// The rule's `priority`: 1 is the highest.
    pub severity: u8,
    /// The rule's `metadata`, as keys and values.
    pub metadata: Vec<(String, String)>,
    /// What a match does.
    pub action: Action,
    /// The addresses and ports that the rule applies to.
    pub header: Header,
    /// The protocol that the rule applies to.
    pub protocol: Protocol,
    /// What must hold of the connection when the rule matches.
    pub conditions: Vec<Condition>,
    /// The alternatives: the rule matches if any of them does.
    pub variants: Vec<Variant>,
    /// A script that must also match, once a variant has.
    pub script: Option<Box<Script>>,
    /// The bits that the rule tests and changes.
    pub bits: Vec<BitUse>,
    /// How often the rule may alert.
    pub rates: Vec<Rate>,
    /// Whether the rule only changes bits, and logs nothing.
    pub silent: bool,
    /// How the variants differ from what was written. Empty if the rule is exact.
    pub weakened: Vec<Weakness>,
    /// The addresses for which the rule logs nothing, as `suppress` says.
    pub suppressed: Vec<Header>,
    /// What the rule runs on, if it is in a bundle.
    pub stage: Stage,
    /// Whether the operator lets endpoints have the rule. All other rules are secret.
    pub is_public: bool,
}

/// The protocol that a rule applies to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[allow(missing_docs, reason = "each is the protocol of that name")]
pub enum Protocol {
    /// Any TCP stream.
    Any,
    /// Any version of HTTP.
    Http,
    Http1,
    Http2,
    WebSocket,
    Tls,
    /// Any TCP stream, and in a capture each UDP datagram.
    Ip,
    /// Any TCP stream, and in a capture each segment that contradicts it.
    TcpPacket,
}

impl Protocol {
    /// Whether the protocol includes any TCP stream.
    pub fn is_any(self) -> bool {
        matches!(self, Self::Any | Self::Ip | Self::TcpPacket)
    }

    /// Whether the protocol is HTTP, or is reached through it.
    pub fn is_web(self) -> bool {
        !self.is_any() && self != Self::Tls
    }
}

/// What a rule runs on, on a blind connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Stage {
    /// The hits among tags, and under `screened` the answers to asks.
    Tags,
    /// What any router sees: addresses, and the TLS handshake.
    Handshake,
    /// Plaintext. On a blind connection, that takes probable cause.
    Plaintext,
    /// The plaintext that endpoints have. They report the matches. Only a public rule runs there.
    Endpoints,
    /// The hosts of requests, which endpoints report. Only a list of domains runs there.
    Hosts,
}

/// A Lua script.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Script {
    /// The script's source code.
    pub source: String,
    /// The buffers that the script is given, under the names that it asked for.
    pub fields: Vec<(String, Buffer)>,
    /// Whether the rule needs the script not to match.
    pub negated: bool,
}

/// What a match does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Action {
    /// Log the match.
    Alert,
    /// Log the match and end the connection. `reject` is read as this.
    Drop,
    /// Judge the connection no further. If the rule reads a message, keywords and lists still
    /// apply to the connection's other exchanges.
    Pass,
}

/// Tests that must all hold in one direction: in one message, or in the raw stream.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Variant {
    /// The direction whose traffic is tested.
    pub direction: Direction,
    /// The versions of HTTP that the tests are written for.
    pub versions: Versions,
    /// The contents, in the rule's order.
    pub contents: Vec<Content>,
    /// The lengths that whole buffers must have.
    pub sizes: Vec<(Buffer, Bounds)>,
    /// The tests that need a buffer's text, rather than only where keywords lie in it.
    pub buffer_tests: Vec<BufferTests>,
    /// If the variant is decided by asks, the number of the bundle's plan for them.
    pub lead: Option<usize>,
}

/// The versions of HTTP that a variant applies to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Versions {
    /// Any stream.
    All,
    /// Any stream but one of HTTP/2 or HTTP/3.
    Http1,
    /// HTTP/2 and HTTP/3.
    Http2,
}

impl Versions {
    /// Whether these versions include a stream's version. HTTP/3 counts as HTTP/2.
    pub fn include(self, is_http2: bool) -> bool {
        self == Self::All || (self == Self::Http2) == is_http2
    }
}

impl Variant {
    /// Whether the variant reads the text of uploads.
    pub fn reads_previews(&self) -> bool {
        self.buffers().any(|buffer| buffer == Buffer::Text)
    }

    /// The message that the variant reads, among [several](Condition::AllParts): its direction, and whether
    /// it has certificates.
    pub fn part(&self) -> (Direction, bool) {
        (self.direction, self.buffers().any(Buffer::is_of_certificate))
    }

    /// Makes the tests that read the buffer `from` read `to`.
    pub fn replace_buffer(&mut self, from: Buffer, to: Buffer) {
        let contents = self.contents.iter_mut().map(|content| &mut content.buffer);
        let tested = self.buffer_tests.iter_mut().map(|tests| &mut tests.buffer);
        let sized = self.sizes.iter_mut().map(|(buffer, _)| buffer);
        for buffer in contents.chain(tested).chain(sized).filter(|buffer| **buffer == from) {
            *buffer = to;
        }
    }

    /// A variant with only these contents.
    pub fn of(direction: Direction, contents: Vec<Content>) -> Self {
        Self {
            direction,
            versions: Versions::All,
            contents,
            sizes: Vec::new(),
            buffer_tests: Vec::new(),
            lead: None,
        }
    }

    /// The buffer of each of the variant's tests.
    pub fn buffers(&self) -> impl Iterator<Item = Buffer> {
        let contents = self.contents.iter().map(|content| content.buffer);
        contents
            .chain(self.sizes.iter().map(|size| size.0))
            .chain(self.buffer_tests.iter().map(|tests| tests.buffer))
    }
}

/// A keyword and where it must, or must not, be.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Content {
    /// The text to look for.
    pub keyword: Keyword,
    /// Where to look.
    pub buffer: Buffer,
    /// Whether the keyword must be absent.
    pub negated: bool,
    /// Whether positions count from the end of the buffer's last positive content, rather than
    /// from the buffer's start.
    pub relative: bool,
    /// Where the search starts: `offset` or `distance`.
    pub from: i64,
    /// How many bytes are searched: `depth` or `within`.
    pub span: Option<u32>,
    /// Whether the keyword counts only at the buffer's end.
    pub at_end: bool,
    /// Whether the rule's author marked the content with `fast_pattern`, as the most selective.
    pub fast_pattern: bool,
    /// How rare the keyword is in this buffer of harmless traffic, if that has been estimated: `n`
    /// is once in `2^n` messages. It guides the search, and never changes what matches.
    pub rarity: Option<i8>,
}

impl Content {
    /// A keyword that must be somewhere in `buffer`.
    pub fn anywhere(keyword: Keyword, buffer: Buffer) -> Self {
        Self {
            keyword,
            buffer,
            negated: false,
            relative: false,
            from: 0,
            span: None,
            at_end: false,
            fast_pattern: false,
            rarity: None,
        }
    }

    /// Whether the content can lie only at its buffer's very start.
    pub fn is_at_start(&self) -> bool {
        !self.relative && self.from == 0 && self.span == Some(self.keyword.text.len() as u32)
    }

    /// Whether the content is a negation that only the buffer's end can confirm.
    pub fn is_open_negation(&self) -> bool {
        self.negated && self.span.is_none()
    }
}

/// A line of a file.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Place {
    /// The file, as it was named.
    pub file: String,
    /// The line, from 1.
    pub line: usize,
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.file, self.line)
    }
}

/// A well-formed rule that will not run.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Unsupported {
    /// Where the rule was written.
    pub place: Place,
    /// The rule's group.
    pub gid: u32,
    /// The rule's number in its group.
    pub sid: u32,
    /// What a match would have done.
    pub action: Action,
    /// The bits that a match would have changed.
    pub changed_bits: Vec<String>,
    /// Why the rule will not run.
    pub reason: String,
    /// Whether the reason is that the rule is for a protocol that is not decoded.
    pub is_other_protocol: bool,
    /// Whether the rule would have been public.
    pub is_public: bool,
}

impl Rule {
    /// An `alert` rule for any connection, with no number and no variant.
    pub fn new(place: Place) -> Self {
        Self {
            place,
            gid: 1,
            sid: 0,
            rev: 0,
            message: String::new(),
            category: String::new(),
            severity: 3,
            metadata: Vec::new(),
            action: Action::Alert,
            header: Header::ANY,
            protocol: Protocol::Any,
            conditions: Vec::new(),
            variants: Vec::new(),
            script: None,
            bits: Vec::new(),
            rates: Vec::new(),
            silent: false,
            weakened: Vec::new(),
            suppressed: Vec::new(),
            stage: Stage::Plaintext,
            is_public: false,
        }
    }

    /// A `drop` rule for a line of a list. `describe` makes its message from the list's name.
    pub fn of_list(
        place: Place,
        (gid, sid): (u32, u32),
        describe: impl Fn(&str) -> String,
    ) -> Self {
        let list = std::path::Path::new(&place.file);
        // UT1 names the category by the folder, and every list `domains` or `urls`.
        let parts = if list.ends_with("domains") || list.ends_with("urls") { 2 } else { 1 };
        let name: std::path::PathBuf =
            list.iter().skip(list.iter().count().saturating_sub(parts)).collect();
        Self {
            message: describe(&name.to_string_lossy()),
            gid,
            sid,
            rev: 1,
            category: "policy-violation".into(),
            severity: 1,
            action: Action::Drop,
            ..Self::new(place)
        }
    }

    /// The rule's `gid` and `sid`.
    pub fn id(&self) -> (u32, u32) {
        (self.gid, self.sid)
    }

    /// The id by which settings name the rule.
    pub fn setting_id(&self) -> RuleId {
        RuleId::new(self.gid, self.sid)
    }

    /// Whether the rule comes from a list of keywords, domains or URLs.
    pub fn is_from_list(&self) -> bool {
        [KEYWORDS_GID, NUMBERED_LISTS_GID, CATEGORIES_GID].contains(&self.gid)
    }

    /// The category of the list of domains or URLs that the rule comes from.
    pub fn list_category(&self) -> Option<Category> {
        let named = self.metadata.iter().find(|(key, _)| key == CATEGORY_KEY);
        named.filter(|_| self.gid == CATEGORIES_GID).map(|(_, name)| name.as_str().into())
    }

    /// The rule, with the name of its list's category in its metadata.
    pub fn in_category(self, category: Category) -> Self {
        Self { metadata: vec![(CATEGORY_KEY.into(), category.to_string())], ..self }
    }

    /// Whether the text that the rule matches is itself a secret, which no log should repeat.
    pub fn is_about_leaks(&self) -> bool {
        self.gid == KEYWORDS_GID || self.reads_previews() || LEAK_CLASSES.contains(&&*self.category)
    }

    /// The domains that the rule lists, if it comes from such a list.
    pub fn domains(&self) -> Option<&Domains> {
        match self.listing()? {
            Listing::Domains(domains) => Some(domains),
            _ => None,
        }
    }

    /// The URLs that the rule lists, if it comes from such a list.
    pub fn urls(&self) -> Option<&Urls> {
        match self.listing()? {
            Listing::Urls(urls) => Some(urls),
            _ => None,
        }
    }

    /// The networks that the rule lists, if it comes from such a list.
    pub fn networks(&self) -> Option<&Networks> {
        if let [Condition::Server(networks)] = &self.conditions[..] { Some(networks) } else { None }
    }

    fn listing(&self) -> Option<&Listing> {
        self.variants.first()?.buffer_tests.first()?.listing()
    }

    /// Whether the rule tests a bit that `other` changes.
    pub fn tests_bit_of(&self, other: &Self) -> bool {
        self.bit_names(true).any(|name| other.bit_names(false).any(|other| other == name))
    }

    /// The bits that the rule tests if `is_test`, and otherwise those that it changes.
    pub fn bit_names(&self, is_test: bool) -> impl Iterator<Item = &String> {
        let uses = self.bits.iter().filter(move |bit| bit.operation.is_test() == is_test);
        uses.flat_map(|bit| &bit.names)
    }

    /// Whether the rule matches the same traffic as `other`, and changes the same bits.
    pub fn matches_like(&self, other: &Self) -> bool {
        self.header == other.header
            && self.protocol == other.protocol
            && self.conditions == other.conditions
            && self.variants == other.variants
            && self.script == other.script
            && self.bits == other.bits
            && self.rates == other.rates
    }

    /// Whether the rule needs [several messages](Condition::AllParts).
    pub fn has_parts(&self) -> bool {
        self.conditions.iter().any(|condition| matches!(condition, Condition::AllParts(_)))
    }

    /// Whether the rule is for QUIC alone.
    pub fn is_for_quic(&self) -> bool {
        self.conditions.contains(&Condition::Application(Application::Quic, Phase::Final, false))
    }

    /// Each of the rule's uses of a dataset.
    pub fn datasets(&self) -> impl Iterator<Item = &Dataset> {
        let tests =
            self.variants.iter().flat_map(|own| &own.buffer_tests).flat_map(|own| &own.tests);
        let on_text =
            tests.filter_map(|test| if let Test::Dataset(set) = test { Some(set) } else { None });
        on_text.chain(self.conditions.iter().filter_map(|condition| match condition {
            Condition::Address(_, set) => Some(set),
            _ => None,
        }))
    }

    /// Whether the rule reads no buffer at all.
    pub fn is_bare(&self) -> bool {
        self.variants.iter().all(|variant| variant.buffers().next().is_none())
    }

    /// Whether a match in `direction` is sure enough to block under the default policy. HTTP/3
    /// counts as HTTP/2.
    pub fn is_reliable(&self, direction: Direction, is_http2: bool) -> bool {
        self.weakened.iter().all(|weakness| {
            weakness.still_blocks
                || !weakness.affects(direction)
                || (weakness.traffic == Traffic::Http2 && !is_http2)
        })
    }

    /// Whether every match is sure enough to block under the default policy.
    pub fn is_always_reliable(&self) -> bool {
        self.weakened.iter().all(|weakness| weakness.still_blocks)
    }

    /// The rule's weaknesses that depend neither on the version of HTTP nor on the proxy.
    pub fn general_weaknesses(&self) -> impl Iterator<Item = &Weakness> {
        self.weakened.iter().filter(|weakness| weakness.traffic == Traffic::All)
    }

    /// All the rule's weaknesses in one line of text.
    pub fn describe_weaknesses(&self) -> String {
        Vec::from_iter(self.weakened.iter().map(Weakness::to_string)).join("; ")
    }

    /// The directions that the rule reads.
    pub fn directions(&self) -> impl Iterator<Item = Direction> {
        let is_read = |direction: &Direction| {
            self.variants.iter().any(|variant| variant.direction == *direction)
        };
        Direction::BOTH.into_iter().filter(is_read)
    }

    /// Adds a weakness of one direction, and says whether the rule did not have it yet.
    pub fn weaken(&mut self, direction: Direction, weakness: Weakness) -> bool {
        let is_same = |known: &Weakness| Weakness { direction: None, ..known.clone() } == weakness;
        let reads_both = self.directions().count() > 1;
        match self.weakened.iter_mut().find(|known| is_same(known)) {
            Some(known) if known.affects(direction) => return false,
            Some(known) => known.direction = None,
            None => {
                let direction = reads_both.then_some(direction);
                self.weakened.push(Weakness { direction, ..weakness });
            }
        }
        true
    }

    /// Whether the rule reads the text of uploads, and so runs on their previews.
    pub fn reads_previews(&self) -> bool {
        self.variants.iter().any(Variant::reads_previews)
    }

    /// The record that the rule will not run, for `reason`.
    pub fn unsupported(&self, reason: impl Into<String>) -> Unsupported {
        Unsupported {
            place: self.place.clone(),
            gid: self.gid,
            sid: self.sid,
            action: self.action,
            changed_bits: self.bit_names(false).cloned().collect(),
            reason: reason.into(),
            is_other_protocol: false,
            is_public: self.is_public,
        }
    }
}

/// The `chosen` depth as far as `rules` need it: no body is decoded for keywords if none reads that far.
pub fn depth_for<'a>(rules: impl IntoIterator<Item = &'a Rule>, chosen: Depth) -> Depth {
    let variants = rules.into_iter().flat_map(|rule| &rule.variants);
    let reads_rest = variants.flat_map(Variant::buffers).any(|buffer| buffer == Buffer::BodyRest);
    Depth { keywords: if reads_rest { chosen.keywords } else { 0 }, ..chosen }
}
