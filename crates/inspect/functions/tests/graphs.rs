//! Graphs, and the functions that need no rules.

use std::time::{Duration, Instant};

use bb_decrypt::{Packet, Segment};
use bb_functions::Direction::{self, ToClient, ToServer};
use bb_functions::{Graph, Kinds, Surroundings};

const OWN: &str = "10.0.0.2:5000";

fn read(text: &str) -> Result<Graph, String> {
    Graph::read(text, &Kinds::standard(), &Surroundings::default())
}

fn through(function: &str) -> Graph {
    read(&format!("function it {function}\noutbound -> it -> deliver\ninbound -> it -> deliver"))
        .unwrap()
}

/// The far end of the segment that comes through, if one does.
fn send(
    graph: &mut Graph,
    direction: Direction,
    [own, far]: [&str; 2],
    flags: u8,
    now: Instant,
) -> Option<String> {
    let [source, destination] =
        if direction == ToServer { [own, far] } else { [far, own] }.map(|end| end.parse().unwrap());
    let segment = Segment::bare(source, destination, flags);
    graph.take(direction, Packet::Tcp(segment).to_ip().unwrap(), now);
    Some(Packet::parse(&graph.delivered.pop()?.1)?.ends()?[1 - direction as usize].to_string())
}

#[test]
fn a_mistake_is_named_with_its_line() {
    for (text, cause) in [
        ("function a firewal", "1: there is no kind `firewal`; did you mean `firewall`?"),
        ("function a forward\noutbound -> a -> a", "2: `a` would close a loop"),
        ("function a forward\noutbound a:1 -> deliver", "2: `a:1` is not an output"),
        ("outbound -> deliver\noutbound -> discard", "leads elsewhere"),
        ("outbound -> deliver", "`inbound -> deliver` is missing"),
        ("function a firewall \\\n allow port=1", "2: in the rule \"port=1\""),
        ("function a ips", "it needs rules"),
        ("outbound deliver", "not an output"),
    ] {
        let fault = read(text).err().unwrap();
        assert!(fault.contains(cause), "{fault}");
    }
}

#[test]
fn a_firewall_lets_replies_in_and_no_calls_unless_it_names_the_local_port() {
    let mut graph = through(
        "firewall 'deny host=192.0.2.9' 'allow protocol=tcp port=443' 'allow local_port=22'",
    );
    let mut passes =
        |direction, ends, flags| send(&mut graph, direction, ends, flags, Instant::now()).is_some();
    assert!(passes(ToServer, [OWN, "192.0.2.1:443"], Segment::SYN));
    assert!(passes(ToClient, [OWN, "192.0.2.1:443"], Segment::ACK));
    assert!(!passes(ToServer, [OWN, "192.0.2.9:443"], Segment::SYN));
    assert!(!passes(ToServer, [OWN, "192.0.2.1:80"], Segment::SYN));
    assert!(!passes(ToClient, [OWN, "192.0.2.1:443"], Segment::SYN));
    assert!(passes(ToClient, ["10.0.0.2:22", "192.0.2.1:9"], Segment::SYN));
    assert!(!passes(ToServer, ["10.0.0.2:22", "192.0.2.1:9"], Segment::SYN));
}

#[test]
fn a_balanced_flow_keeps_its_server_over_an_update() {
    let (mut graph, now, service) =
        (through("balance 192.0.2.1:80 10.1.0.1:81 10.1.0.2:82"), Instant::now(), "192.0.2.1:80");
    let [first, second] = [OWN, "10.0.0.2:5001"]
        .map(|own| send(&mut graph, ToServer, [own, service], Segment::SYN, now).unwrap());
    assert!(first != second && first != service);
    let mut next = through("balance 192.0.2.1:80 10.1.0.3:83");
    next.inherit(graph);
    assert_eq!(send(&mut next, ToServer, [OWN, service], Segment::ACK, now), Some(first.clone()));
    assert_eq!(send(&mut next, ToClient, [OWN, &first], Segment::ACK, now).unwrap(), service);
}

#[test]
fn a_limit_counts_each_host_by_itself_and_refills() {
    let (mut graph, now) = (through("limit connections=10 per=host"), Instant::now());
    let mut count = |far, flags, now| {
        (0..99).filter_map(|_| send(&mut graph, ToServer, [OWN, far], flags, now)).count()
    };
    assert_eq!(count("192.0.2.1:1", Segment::SYN, now), 10);
    assert_eq!(count("192.0.2.2:1", Segment::SYN, now), 10);
    assert_eq!(count("192.0.2.1:1", Segment::ACK, now), 99);
    assert_eq!(count("192.0.2.1:1", Segment::SYN, now + Duration::from_millis(500)), 5);
}
