//! A TUN device and a UDP socket, in batches.

#![cfg(target_os = "linux")]

use std::io;
use std::net::{SocketAddr, UdpSocket};

use ipnet::IpNet;
use rustix::net::{RecvFlags, recvfrom};
use tun_rs::{DeviceBuilder, GROTable, IDEAL_BATCH_SIZE, SyncDevice, VIRTIO_NET_HDR_LEN};

const SOCKET_BUFFER_LEN: usize = 4 << 20;
/// Bytes in a jumbo frame.
const MAX_PACKET_LEN: usize = 9000;
const BATCH: usize = 64;

/// A TUN device with offloading: the kernel gives and accepts runs of TCP segments as one packet.
pub struct Device(SyncDevice);

/// Collects packets for a device.
#[derive(Default)]
pub struct Batch {
    buffers: Vec<Vec<u8>>,
    len: usize,
    table: GROTable,
}

impl Device {
    /// Creates the device `name`. This takes `CAP_NET_ADMIN`.
    pub fn open(mtu: u16, name: &str, addresses: &[IpNet]) -> io::Result<Self> {
        let add = |builder: DeviceBuilder, address: &IpNet| match address {
            IpNet::V4(own) => builder.ipv4(own.addr(), own.prefix_len(), None),
            IpNet::V6(own) => builder.ipv6(own.addr(), own.prefix_len()),
        };
        let builder = DeviceBuilder::new().name(name).mtu(mtu).offload(true);
        addresses.iter().fold(builder, add).build_sync().map(Self)
    }

    /// Gives `visit` each batch of packets, until that or the device fails.
    pub fn read(
        &self,
        mut visit: impl FnMut(&mut dyn Iterator<Item = &[u8]>) -> io::Result<()>,
    ) -> io::Error {
        let mut whole = vec![0; VIRTIO_NET_HDR_LEN + (1 << 16)];
        let mut lens = [0; IDEAL_BATCH_SIZE];
        let mut buffers = vec![vec![0; MAX_PACKET_LEN]; IDEAL_BATCH_SIZE];
        loop {
            let count = match self.0.recv_multiple(&mut whole, &mut buffers, &mut lens, 0) {
                Ok(count) => count,
                Err(error)
                    if error.raw_os_error().is_some()
                        && error.kind() != io::ErrorKind::Interrupted =>
                {
                    return error;
                }
                // A packet that cannot be cut up.
                Err(_) => continue,
            };
            if let Err(error) =
                visit(&mut buffers.iter().zip(&lens[..count]).map(|(buffer, &len)| &buffer[..len]))
            {
                return error;
            }
        }
    }
}

impl Batch {
    /// Adds a packet. A full batch is written to `device` first.
    pub fn push(&mut self, packet: &[u8], device: &Device) {
        if self.len == BATCH {
            self.flush(device);
        }
        if self.len == self.buffers.len() {
            // A buffer has room for the segments that are coalesced into it.
            self.buffers.push(Vec::with_capacity(2 * VIRTIO_NET_HDR_LEN + (1 << 16)));
        }
        let buffer = &mut self.buffers[self.len];
        buffer.clear();
        buffer.resize(VIRTIO_NET_HDR_LEN, 0);
        buffer.extend_from_slice(packet);
        self.len += 1;
    }

    /// Writes the batch to `device`. A packet that the kernel refuses is lost, as any may be.
    pub fn flush(&mut self, device: &Device) {
        if self.len > 0 {
            let buffers = &mut self.buffers[..std::mem::take(&mut self.len)];
            _ = device.0.send_multiple(&mut self.table, buffers, VIRTIO_NET_HDR_LEN);
        }
    }
}

/// Opens a UDP socket with a receive buffer that can hold a burst.
pub fn bind(address: SocketAddr) -> io::Result<UdpSocket> {
    use rustix::net::sockopt::{set_socket_recv_buffer_size, set_socket_recv_buffer_size_force};
    let socket = UdpSocket::bind(address)?;
    set_socket_recv_buffer_size_force(&socket, SOCKET_BUFFER_LEN)
        .or_else(|_| set_socket_recv_buffer_size(&socket, SOCKET_BUFFER_LEN))?;
    Ok(socket)
}

/// Waits for a datagram, and gives `visit` that one and those already queued, up to a batch.
pub fn receive(socket: &UdpSocket, buffer: &mut [u8], mut visit: impl FnMut(&[u8], SocketAddr)) {
    for nth in 0..BATCH {
        let flags = if nth == 0 { RecvFlags::empty() } else { RecvFlags::DONTWAIT };
        let Ok((len, _, Some(sender))) = recvfrom(socket, &mut *buffer, flags) else { return };
        if let Ok(sender) = sender.try_into() {
            visit(&buffer[..len], sender);
        }
    }
}
