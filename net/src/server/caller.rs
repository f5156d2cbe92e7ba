//! Which user of this machine is at the other end of a TCP connection.
//!
//! Linux tells by `sock_diag(7)`. It answers for a listening socket if it has no better match, and a
//! socket that its process has closed reads as root's. So the answer counts only for an established
//! socket that has the whole pair of addresses, and still has an inode.

use std::io;
use std::net::{IpAddr, Ipv6Addr, SocketAddr, TcpListener, TcpStream};

use rustix::net::{self, AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType, netlink};

const SOCK_DIAG_BY_FAMILY: u16 = 20;
const NLM_F_REQUEST: u16 = 1;
const IPPROTO_TCP: u8 = 6;
const TCP_ESTABLISHED: u8 = 1;
/// The sizes of `nlmsghdr`, and of that with `inet_diag_req_v2` or with `inet_diag_msg`.
const HEADER_BYTES: usize = 16;
const REQUEST_BYTES: u32 = 72;
const REPLY_BYTES: usize = 88;

/// Whether the caller is root, this process's user, or `owner`.
pub(super) fn is_trusted(local: SocketAddr, caller: SocketAddr, owner: Option<u32>) -> bool {
    let own = rustix::process::geteuid().as_raw();
    user_of(caller, local).is_ok_and(|user| user == 0 || user == own || Some(user) == owner)
}

/// Whether this system names callers, which some sandboxes and kernels do not.
pub(super) fn can_be_named(loopback: IpAddr) -> bool {
    let try_once = || {
        let listener = TcpListener::bind((loopback, 0))?;
        let caller = TcpStream::connect(listener.local_addr()?)?;
        user_of(caller.local_addr()?, caller.peer_addr()?)
    };
    try_once().is_ok()
}

/// The owner of the socket at `from` that is connected to `to`.
fn user_of(from: SocketAddr, to: SocketAddr) -> io::Result<u32> {
    let [from, to] = [from, to].map(|it| SocketAddr::new(it.ip().to_canonical(), it.port()));
    let family = if from.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 };
    let request = [
        &REQUEST_BYTES.to_ne_bytes()[..],
        &SOCK_DIAG_BY_FAMILY.to_ne_bytes(),
        &NLM_F_REQUEST.to_ne_bytes(),
        // The sequence number and the sender.
        &[0; 8],
        &[family.as_raw() as u8, IPPROTO_TCP, 0, 0],
        &(1_u32 << TCP_ESTABLISHED).to_ne_bytes(),
        &from.port().to_be_bytes(),
        &to.port().to_be_bytes(),
        &encode(from.ip()),
        &encode(to.ip()),
        // Any interface, and no cookie.
        &[0; 4],
        &[0xff; 8],
    ];
    let (flags, mut reply) = (SocketFlags::CLOEXEC | SocketFlags::NONBLOCK, [0; REPLY_BYTES]);
    let kernel = net::socket_with(
        AddressFamily::NETLINK,
        SocketType::DGRAM,
        flags,
        Some(netlink::SOCK_DIAG),
    )?;
    // The kernel has answered by the time that this returns.
    net::send(&kernel, &request.concat(), SendFlags::empty())?;
    let (length, _) = net::recv(&kernel, &mut reply, RecvFlags::empty())?;

    let (header, socket) = reply.split_at(HEADER_BYTES);
    let number = |at: usize| u32::from_ne_bytes(std::array::from_fn(|index| socket[at + index]));
    let address = |port_at: usize, ip_at: usize| {
        let bytes: [u8; 16] = std::array::from_fn(|index| socket[ip_at + index]);
        let ip = match AddressFamily::from_raw(socket[0].into()) {
            AddressFamily::INET => IpAddr::from([bytes[0], bytes[1], bytes[2], bytes[3]]),
            _ => Ipv6Addr::from(bytes).to_canonical(),
        };
        SocketAddr::new(ip, u16::from_be_bytes([socket[port_at], socket[port_at + 1]]))
    };
    let (state, user, inode) = (socket[1], number(64), number(68));
    let is_match = length == REPLY_BYTES
        && header[4..6] == SOCK_DIAG_BY_FAMILY.to_ne_bytes()
        && (state, address(4, 8), address(6, 24)) == (TCP_ESTABLISHED, from, to)
        && inode != 0;
    is_match.then_some(user).ok_or(io::ErrorKind::NotFound.into())
}

fn encode(ip: IpAddr) -> [u8; 16] {
    match ip {
        IpAddr::V4(ip) => (u128::from(ip.to_bits()) << 96).to_be_bytes(),
        IpAddr::V6(ip) => ip.octets(),
    }
}
