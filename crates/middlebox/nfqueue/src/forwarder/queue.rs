//! One netfilter queue, as `linux/netfilter/nfnetlink_queue.h` has it.

use std::io;
use std::os::fd::OwnedFd;

use bb_packets::Ticket;
use rustix::io::Errno;
use rustix::net::{
    self, AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType, netlink, sockopt,
};

/// A buffer of this length holds any one message.
pub const BUFFER_LEN: usize = 0x1_0000 + 4096;

/// Packets that the kernel keeps for a queue, held or not yet read. More are dropped.
const MAX_QUEUE_LEN: u32 = 1 << 16;
const SOCKET_BUFFER_LEN: usize = 16 << 20;

const HEADER_LEN: usize = 16;
/// The header's length with the family and the queue's number.
const FULL_HEADER_LEN: usize = HEADER_LEN + 4;

const ERROR: u16 = 2;
const PACKET: u16 = 0x300;
const VERDICT: u16 = 0x301;
const CONFIGURE: u16 = 0x302;
const REQUEST: u16 = 1;
const WANTS_ANSWER: u16 = 4;

mod attribute {
    pub const PACKET_HEADER: u16 = 1;
    pub const VERDICT: u16 = 2;
    pub const MARK: u16 = 3;
    pub const INPUT: u16 = 5;
    pub const OUTPUT: u16 = 6;
    pub const PAYLOAD: u16 = 10;
    /// Present only for a packet that was truncated.
    pub const WHOLE_LEN: u16 = 13;
}

mod setting {
    pub const BIND: (u16, &[u8]) = (1, &[1, 0, 0, 0]);
    pub const WHOLE_PACKETS: (u16, &[u8]) = (2, &[0, 0, 0xff, 0xff, 2]);
    pub const MAX_LEN: u16 = 3;
    pub const MASK: u16 = 4;
    pub const FLAGS: u16 = 5;
    pub const UNSEGMENTED: u32 = 4;
}

pub struct Queue {
    socket: OwnedFd,
    pub number: u16,
}

pub struct Queued<'a> {
    pub ticket: Ticket,
    pub bytes: &'a [u8],
    /// The indexes of the packet's input and output interfaces.
    pub interfaces: [u32; 2],
}

impl Queue {
    /// With `is_unsegmented`, a run of TCP segments comes as one packet.
    pub fn bind(number: u16, is_unsegmented: bool) -> io::Result<Self> {
        let socket = net::socket_with(
            AddressFamily::NETLINK,
            SocketType::RAW,
            SocketFlags::CLOEXEC,
            Some(netlink::NETFILTER),
        )?;
        sockopt::set_socket_recv_buffer_size_force(&socket, SOCKET_BUFFER_LEN)
            .or_else(|_| sockopt::set_socket_recv_buffer_size(&socket, SOCKET_BUFFER_LEN))?;
        let (queue, mut request) = (Self { socket, number }, Vec::new());
        let flags = if is_unsegmented { setting::UNSEGMENTED } else { 0 }.to_be_bytes();
        let max_len = (setting::MAX_LEN, &MAX_QUEUE_LEN.to_be_bytes()[..]);
        let settings = [
            setting::BIND,
            setting::WHOLE_PACKETS,
            max_len,
            (setting::MASK, &flags),
            (setting::FLAGS, &flags),
        ];
        write(&mut request, CONFIGURE, REQUEST | WANTS_ANSWER, number, &settings);
        queue.send(&request)?;
        let mut buffer = vec![0; BUFFER_LEN];
        loop {
            let message = queue.receive(&mut buffer, true)?.unwrap_or_default();
            if kind(message) == Some(ERROR) {
                let code = message.get(HEADER_LEN..).and_then(<[u8]>::first_chunk);
                let code = code.map(|code| i32::from_ne_bytes(*code));
                return code
                    .filter(|&code| code != 0)
                    .map_or(Ok(queue), |code| Err(io::Error::from_raw_os_error(-code)));
            } else if let Some(early) = queue.packet(message) {
                request.clear();
                verdict(&mut request, &early.ticket, None, None);
                queue.send(&request)?;
            }
        }
    }

    /// The next message, or `None` if there is none and `waits` is false.
    pub fn receive<'a>(&self, buffer: &'a mut [u8], waits: bool) -> io::Result<Option<&'a [u8]>> {
        loop {
            match net::recv(
                &self.socket,
                &mut *buffer,
                if waits { RecvFlags::empty() } else { RecvFlags::DONTWAIT },
            ) {
                Ok((len, _)) => return Ok(Some(&buffer[..len])),
                Err(Errno::AGAIN) => return Ok(None),
                // The kernel has dropped packets that found no room.
                Err(Errno::INTR | Errno::NOBUFS) => {}
                Err(error) => return Err(error.into()),
            }
        }
    }

    /// The packet in a message. Others only say that a verdict's packet has gone, as with its interface.
    pub fn packet<'a>(&self, message: &'a [u8]) -> Option<Queued<'a>> {
        let mut rest = message.get(FULL_HEADER_LEN..).filter(|_| kind(message) == Some(PACKET))?;
        let (mut id, mut bytes, mut interfaces) = (None, &[][..], [0; 2]);
        let mut is_cut = false;
        while let Some(&[len_0, len_1, kind_0, kind_1]) = rest.first_chunk() {
            let len = usize::from(u16::from_ne_bytes([len_0, len_1]));
            let Some(value) = rest.get(4..len) else { break };
            let number = value.first_chunk().map(|number| u32::from_be_bytes(*number));
            match u16::from_ne_bytes([kind_0, kind_1]) {
                attribute::PACKET_HEADER => id = number,
                attribute::INPUT => interfaces[0] = number.unwrap_or(0),
                attribute::OUTPUT => interfaces[1] = number.unwrap_or(0),
                attribute::PAYLOAD => bytes = value,
                attribute::WHOLE_LEN => is_cut = true,
                _ => {}
            }
            rest = rest.get(len.next_multiple_of(4)..).unwrap_or_default();
        }
        if is_cut {
            static WARNING: std::sync::Once = std::sync::Once::new();
            WARNING.call_once(|| {
                tracing::warn!("packets over 65,531 bytes cannot be read whole, and are dropped; if that slows transfers, lower the interfaces' gro_max_size and gso_max_size");
            });
            bytes = &[];
        }
        Some(Queued {
            ticket: Ticket { queue: self.number, id: id?, len: bytes.len() },
            bytes,
            interfaces,
        })
    }

    /// Sends messages, such as those of [`verdict`].
    pub fn send(&self, messages: &[u8]) -> io::Result<()> {
        Ok(rustix::io::retry_on_intr(|| net::send(&self.socket, messages, SendFlags::empty()))
            .map(drop)?)
    }

    pub fn interface_name(&self, index: u32) -> Option<String> {
        net::netdevice::index_to_name(&self.socket, index).ok()
    }
}

/// Appends the message that lets a packet go on with `mark`, or with none drops it.
pub fn verdict(
    messages: &mut Vec<u8>,
    ticket: &Ticket,
    mark: Option<u32>,
    replacement: Option<&[u8]>,
) {
    let header = [u32::from(mark.is_some()).to_be_bytes(), ticket.id.to_be_bytes()];
    let mark = mark.unwrap_or(0).to_be_bytes();
    let all = [
        (attribute::VERDICT, header.as_flattened()),
        (attribute::MARK, &mark),
        (attribute::PAYLOAD, replacement.unwrap_or_default()),
    ];
    write(messages, VERDICT, REQUEST, ticket.queue, &all[..2 + usize::from(replacement.is_some())]);
}

fn kind(message: &[u8]) -> Option<u16> {
    Some(u16::from_ne_bytes(*message.get(4..)?.first_chunk()?))
}

fn write(messages: &mut Vec<u8>, kind: u16, flags: u16, queue: u16, attributes: &[(u16, &[u8])]) {
    let len = FULL_HEADER_LEN
        + attributes.iter().map(|(_, value)| 4 + value.len().next_multiple_of(4)).sum::<usize>();
    messages.extend((len as u32).to_ne_bytes());
    messages.extend([kind, flags].map(u16::to_ne_bytes).as_flattened());
    // The sequence number, the sender, the family and the version.
    messages.extend([0; 10]);
    messages.extend(queue.to_be_bytes());
    for (kind, value) in attributes {
        messages.extend([4 + value.len() as u16, *kind].map(u16::to_ne_bytes).as_flattened());
        messages.extend_from_slice(value);
        messages.resize(messages.len().next_multiple_of(4), 0);
    }
}
