use std::ops::Range;

/// The numbers on which the firewall and the gateway agree.
#[derive(Clone, Debug)]
pub struct Layout {
    /// The queues for TCP.
    pub streams: Range<u16>,
    /// The queues for UDP and ESP, whose numbers follow the queues for TCP.
    pub datagrams: Range<u16>,
    /// The mark of a flow that is queued, and of its packets once they are judged.
    pub judged: u32,
    /// The mark of a flow that stays in the kernel.
    pub offloaded: u32,
    /// The mark of the gateway's own packets to clients, which connection tracking must leave alone.
    pub injected: u32,
}
