//! Receives middleboxes' in-band signals, by filtering the packets that reach this machine.

use std::io::{self, Read};

use bb_decrypt::Packet;
pub use bb_key_sharing::Injector;
use bb_key_sharing::in_band::{Collector, DATAGRAM_MARK, TCP_OPTION, Way};
use socket2::{Domain, Protocol, SockFilter, Socket, Type};

use crate::{Agent, Route};

const ALL_PROTOCOLS: u16 = 3;
const BUFFER_LEN: usize = 1 << 20;

impl Agent {
    /// Receives and answers in-band signals on a new thread. Needs `CAP_NET_RAW`.
    pub fn listen_in_band(&self) -> io::Result<()> {
        let protocol = Protocol::from(i32::from(ALL_PROTOCOLS.to_be()));
        let mut socket = Socket::new(Domain::PACKET, Type::DGRAM, Some(protocol))?;
        socket.attach_filter(&filter())?;
        socket.set_recv_buffer_size(BUFFER_LEN)?;
        _ = self.0.injector.set(Injector::open(None)?);
        let agent = self.clone();
        std::thread::spawn(move || {
            let (mut buffer, mut collector) = (vec![0; 1 << 16], Collector::default());
            loop {
                // A read fails when an interface goes down.
                let len = socket.read(&mut buffer).unwrap_or(0);
                let Some(packet) = Packet::parse(&buffer[..len]) else { continue };
                let Some(way) = Way::back(&packet) else { continue };
                if let Some(message) = collector.push(&packet) {
                    agent.handle_message(Route::InBand(way), message);
                }
            }
        });
        Ok(())
    }
}

/// Classic BPF that keeps only signals for this host, so that no other packet is copied.
fn filter() -> [SockFilter; 23] {
    const LOAD_WORD: u16 = 0x20;
    const LOAD_BYTE: u16 = 0x30;
    const LOAD_WORD_AFTER_X: u16 = 0x40;
    const LOAD_BYTE_AFTER_X: u16 = 0x50;
    const SET_X: u16 = 0x01;
    const SET_X_TO_IPV4_HEADER_LEN: u16 = 0xb1;
    const IF_EQUAL: u16 = 0x15;
    const JUMP: u16 = 0x05;
    const RETURN: u16 = 0x06;
    const ETHER_TYPE: u32 = 0xffff_f000;
    const PACKET_TYPE: u32 = ETHER_TYPE + 4;
    let (option, mark) = (u32::from_be_bytes(TCP_OPTION), u32::from_be_bytes(DATAGRAM_MARK));
    // Each row: opcode, operand, and the instructions to skip if a test is true and if it is false.
    [
        (LOAD_WORD, PACKET_TYPE, 0, 0),
        (IF_EQUAL, 0, 0, 20),
        (LOAD_WORD, ETHER_TYPE, 0, 0),
        (IF_EQUAL, 0x0800, 0, 3),
        (SET_X_TO_IPV4_HEADER_LEN, 0, 0, 0),
        (LOAD_BYTE, 9, 0, 0),
        (JUMP, 3, 0, 0),
        (IF_EQUAL, 0x86dd, 0, 14),
        (SET_X, 40, 0, 0),
        (LOAD_BYTE, 6, 0, 0),
        // TCP.
        (IF_EQUAL, 6, 0, 4),
        (LOAD_BYTE_AFTER_X, 12, 0, 0),
        (IF_EQUAL, 6 << 4, 0, 9),
        (LOAD_WORD_AFTER_X, 20, 0, 0),
        (IF_EQUAL, option, 6, 7),
        // UDP.
        (IF_EQUAL, 17, 0, 2),
        (LOAD_WORD_AFTER_X, 8, 0, 0),
        (JUMP, 2, 0, 0),
        // ESP.
        (IF_EQUAL, 50, 0, 3),
        (LOAD_WORD_AFTER_X, 0, 0, 0),
        (IF_EQUAL, mark, 0, 1),
        (RETURN, u32::MAX, 0, 0),
        (RETURN, 0, 0, 0),
    ]
    .map(|(code, operand, if_true, if_false)| SockFilter::new(code, if_true, if_false, operand))
}
