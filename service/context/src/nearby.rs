//! What our own network stack knows of two addresses. The service cannot ask it, as it may be in another namespace.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket};

use cm::{Mac, Nearby};
use nix::ifaddrs::{InterfaceAddress, getifaddrs};

/// The source address of the route to there. Connecting a datagram socket sends nothing.
fn route_to(mut destination: SocketAddr) -> Option<IpAddr> {
    let any: IpAddr = if destination.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
    destination.set_port(1);
    let socket = UdpSocket::bind((any, 0)).ok()?;
    socket.connect(destination).and_then(|()| socket.local_addr()).ok().map(|address| address.ip())
}

fn interface_with(all: &[InterfaceAddress], wanted: IpAddr) -> Option<Mac> {
    let has_it = |entry: &&InterfaceAddress| {
        let ip = |address: nix::sys::socket::SockaddrStorage| {
            address.as_sockaddr_in().map(|v4| v4.ip().into()).or(address.as_sockaddr_in6().map(|v6| v6.ip().into()))
        };
        entry.address.and_then(ip) == Some(wanted)
    };
    // An alias is named like `eth0:1`.
    let name = all.iter().find(has_it)?.interface_name.split(':').next()?;
    all.iter().filter(|entry| entry.interface_name == name).find_map(|entry| entry.address?.as_link_addr()?.addr())
}

pub fn nearby(source: Option<SocketAddr>, destination: Option<SocketAddr>) -> Nearby {
    let all: Vec<_> = getifaddrs().into_iter().flatten().collect();
    let source = source.map(|source| source.ip()).filter(|ip| !ip.is_unspecified()).or_else(|| route_to(destination?));
    let interface_of = |address: Option<IpAddr>| interface_with(&all, address?);
    Nearby { source, interface: interface_of(source), destination: interface_of(destination.map(|peer| peer.ip())) }
}
