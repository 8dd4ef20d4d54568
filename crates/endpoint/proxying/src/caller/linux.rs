//! Asks Linux who owns the other end of a local TCP connection.

use std::net::IpAddr;
use std::sync::atomic::{AtomicU32, Ordering};
use std::{fs, io};

use netlink_packet_core::{NLM_F_REQUEST, NetlinkMessage, NetlinkPayload};
use netlink_packet_sock_diag::SockDiagMessage;
use netlink_packet_sock_diag::constants::{AF_INET, AF_INET6, IPPROTO_TCP};
use netlink_packet_sock_diag::inet::{ExtensionFlags, InetRequest, SocketId, StateFlags};
use netlink_sys::Socket;
use netlink_sys::protocols::NETLINK_SOCK_DIAG;

use super::identity::{Caller, Ends};

/// `INET_DIAG_NOCOOKIE`: the socket is named by its addresses alone.
const NO_COOKIE: [u8; 8] = [0xff; 8];

/// A program's end of its connection.
struct ProgramSocket {
    user: u32,
    inode: u32,
}

/// The user of a program's socket, if that is found.
pub async fn caller_of(ends: Ends) -> io::Result<Option<Caller>> {
    Ok(find_socket(ends)?.map(|ProgramSocket { user, .. }| {
        let is_owner = user == 0 || user == nix::unistd::geteuid().as_raw();
        if is_owner { Caller::Owner } else { Caller::User(Some(user)) }
    }))
}

/// A local socket that is not found is closed, or bound to a device.
pub fn hidden_caller() -> io::Result<Caller> {
    Err(io::ErrorKind::NotConnected.into())
}

/// The name of the program that has made a connection which is still open, if the system tells.
pub fn program_of(ends: Ends) -> Option<String> {
    holder_of(find_socket(ends).ok()??.inode)
}

/// The name of the executable of a process that has the socket with this `inode` open.
fn holder_of(inode: u32) -> Option<String> {
    /// The process that was found last. One browser makes most connections.
    static LAST: AtomicU32 = AtomicU32::new(0);
    let socket = format!("socket:[{inode}]");
    let holds = |process: &u32| {
        let mut open = fs::read_dir(format!("/proc/{process}/fd")).into_iter().flatten().flatten();
        open.any(|file| {
            fs::read_link(file.path()).is_ok_and(|target| target.as_os_str() == &*socket)
        })
    };
    let process = Some(LAST.load(Ordering::Relaxed)).filter(holds).or_else(|| {
        let names = fs::read_dir("/proc").ok()?.flatten().map(|entry| entry.file_name());
        // The newest processes are the likeliest.
        Vec::from_iter(names.filter_map(|name| name.to_str()?.parse().ok()))
            .into_iter()
            .rfind(holds)
    })?;
    LAST.store(process, Ordering::Relaxed);
    Some(fs::read_link(format!("/proc/{process}/exe")).ok()?.file_name()?.to_string_lossy().into())
}

/// The program's socket, or `None` if this machine has no such socket.
fn find_socket(ends: Ends) -> io::Result<Option<ProgramSocket>> {
    // Small kernels and emulators have no `sock_diag`.
    let found = match Socket::new(NETLINK_SOCK_DIAG) {
        Ok(socket) => ask_kernel(&socket, ends)?,
        Err(_) => search_tables(ends)?,
    };
    match found {
        // A socket that its program has closed is reported as root's.
        Some(ProgramSocket { inode: 0, .. }) => Err(io::ErrorKind::NotConnected.into()),
        found => Ok(found),
    }
}

/// Reads the tables of all TCP sockets, which is slower.
fn search_tables(Ends { program, proxy }: Ends) -> io::Result<Option<ProgramSocket>> {
    let [four, six] = ["tcp", "tcp6"].map(|name| fs::read_to_string(format!("/proc/net/{name}")));
    let tables = four? + &six.unwrap_or_default();
    let wanted = [program, proxy].map(|end| Some((end.ip().to_canonical(), end.port())));
    Ok(tables.lines().find_map(|line| {
        let words = Vec::from_iter(line.split_whitespace());
        let [_, local, remote, _, _, _, _, user, _, inode, ..] = words[..] else { return None };
        ([local, remote].map(table_address) == wanted).then_some(())?;
        Some(ProgramSocket { user: user.parse().ok()?, inode: inode.parse().ok()? })
    }))
}

/// A table has an address in hex, as words of 32 bits in the machine's order.
fn table_address(text: &str) -> Option<(IpAddr, u16)> {
    let (address, port) = text.split_once(':')?;
    let word = |at: usize| {
        u32::from_str_radix(address.get(8 * at..8 * at + 8)?, 16).ok().map(u32::to_ne_bytes)
    };
    let address = match Vec::from_iter((0..4).map_while(word))[..] {
        [only] => IpAddr::from(only),
        ref all => IpAddr::from(<[u8; 16]>::try_from(all.as_flattened()).ok()?),
    };
    Some((address.to_canonical(), u16::from_str_radix(port, 16).ok()?))
}

fn ask_kernel(socket: &Socket, Ends { program, proxy }: Ends) -> io::Result<Option<ProgramSocket>> {
    let source_address = program.ip().to_canonical();
    let scope = match program {
        std::net::SocketAddr::V6(address) => address.scope_id(),
        std::net::SocketAddr::V4(_) => 0,
    };
    let mut request = NetlinkMessage::from(SockDiagMessage::InetRequest(InetRequest {
        family: if source_address.is_ipv4() { AF_INET } else { AF_INET6 },
        protocol: IPPROTO_TCP,
        extensions: ExtensionFlags::empty(),
        states: StateFlags::all(),
        socket_id: SocketId {
            source_address,
            source_port: program.port(),
            destination_address: proxy.ip().to_canonical(),
            destination_port: proxy.port(),
            interface_id: scope,
            cookie: NO_COOKIE,
        },
    }));
    request.header.flags = NLM_F_REQUEST;
    request.finalize();
    let mut bytes = vec![0; request.buffer_len()];
    request.serialize(&mut bytes);

    // The kernel answers before `send` returns, so this does not block.
    socket.send(&bytes, 0)?;
    let reply = NetlinkMessage::<SockDiagMessage>::deserialize(&socket.recv_from_full()?.0);
    match reply.map_err(io::Error::other)?.payload {
        NetlinkPayload::InnerMessage(SockDiagMessage::InetResponse(found)) => {
            let found = found.header;
            if found.socket_id.destination_port != proxy.port() {
                // With no such connection, the kernel gives any socket that listens on the program's port.
                Ok(None)
            } else {
                Ok(Some(ProgramSocket { user: found.uid, inode: found.inode }))
            }
        }
        NetlinkPayload::Error(error) if error.to_io().kind() == io::ErrorKind::NotFound => Ok(None),
        NetlinkPayload::Error(error) => Err(error.to_io()),
        _ => Err(io::Error::other("the kernel's answer is not about a socket")),
    }
}

#[cfg(test)]
mod tests {
    use std::net::{TcpListener, TcpStream};

    use super::*;

    fn user_of(ends: Ends) -> io::Result<Option<u32>> {
        Ok(find_socket(ends)?.map(|socket| socket.user))
    }

    #[test]
    fn only_a_connection_that_a_program_holds_has_an_owner() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let proxy = listener.local_addr().unwrap();
        let program = TcpStream::connect(proxy).unwrap();
        let (_accepted, address) = listener.accept().unwrap();
        let ends = Ends { program: address, proxy };
        assert_eq!(user_of(ends).unwrap(), Some(nix::unistd::geteuid().as_raw()));

        drop(program);
        assert_eq!(user_of(ends).unwrap_err().kind(), io::ErrorKind::NotConnected);

        let other = TcpListener::bind("127.0.0.1:0").unwrap();
        assert_eq!(user_of(Ends { program: other.local_addr().unwrap(), proxy }).unwrap(), None);
    }

    #[test]
    fn the_tables_have_the_socket_that_the_kernel_names() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let proxy = listener.local_addr().unwrap();
        let program = TcpStream::connect(proxy).unwrap();
        let ends = Ends { program: program.local_addr().unwrap(), proxy };
        let [named, listed] =
            [find_socket(ends), search_tables(ends)].map(|own| own.unwrap().unwrap());
        assert_eq!((named.user, named.inode), (listed.user, listed.inode));
        let mapped = [
            "00000000",
            "00000000",
            &format!("{:08X}", u32::from_ne_bytes([0, 0, 255, 255])),
            "01010101",
        ];
        assert_eq!(table_address(&format!("{}:0050", mapped.concat())), Some(([1; 4].into(), 80)));
    }
}
