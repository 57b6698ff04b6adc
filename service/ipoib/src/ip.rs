//! The little that we read and write of IP packets.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use crate::{Mac, checksum};

// Ethernet's types, which IPoIB shares.
pub const IPV4: u16 = 0x0800;
pub const ARP: u16 = 0x0806;
pub const IPV6: u16 = 0x86dd;

pub const HOP_BY_HOP: u8 = 0;
pub const IGMP: u8 = 2;
pub const TCP: u8 = 6;
pub const ICMPV6: u8 = 58;

pub const IPV6_HEADER: usize = 40;
pub const ALL_HOSTS: Ipv4Addr = Ipv4Addr::new(224, 0, 0, 1);
pub const ALL_NODES: Ipv6Addr = Ipv6Addr::new(0xff02, 0, 0, 0, 0, 0, 0, 1);
/// The source of what we ask the host ourselves.
pub const OUR_SOURCE: Ipv6Addr = Ipv6Addr::new(0xfe80, 0, 0, 0, 0, 0xff, 0xfe00, 1);

pub fn bytes_at<const N: usize>(bytes: &[u8], at: usize) -> Option<[u8; N]> {
    bytes.get(at..)?.first_chunk().copied()
}

pub fn u16_at(bytes: &[u8], at: usize) -> Option<u16> {
    bytes_at(bytes, at).map(u16::from_be_bytes)
}

/// A packet whose lengths fit.
pub struct Packet<'a> {
    pub protocol: u8,
    pub header: &'a [u8],
    /// The source and the destination, as checksums cover them.
    pub addresses: &'a [u8],
    pub payload: &'a [u8],
}

impl<'a> Packet<'a> {
    pub fn parse(kind: u16, bytes: &'a [u8]) -> Option<Self> {
        let (protocol, header, length, addresses) = match kind {
            IPV4 => (9, 4 * usize::from(bytes.first()? & 0xf), usize::from(u16_at(bytes, 2)?), 12..20),
            IPV6 => (6, IPV6_HEADER, IPV6_HEADER + usize::from(u16_at(bytes, 4)?), 8..40),
            _ => return None,
        };
        let (header, payload) = bytes.get(..length)?.split_at_checked(header)?;
        Some(Self { addresses: header.get(addresses)?, protocol: header[protocol], header, payload })
    }

    fn address(&self, index: usize) -> IpAddr {
        match bytes_at::<16>(self.addresses, 16 * index).filter(|_| self.addresses.len() == 32) {
            Some(bytes) => bytes.into(),
            None => bytes_at::<4>(self.addresses, 4 * index).unwrap_or_default().into(),
        }
    }

    pub fn source(&self) -> IpAddr {
        self.address(0)
    }

    pub fn destination(&self) -> IpAddr {
        self.address(1)
    }

    pub fn has_right_checksum(&self) -> bool {
        checksum::of(&[self.addresses, &pseudo_header(self.protocol, self.payload.len()), self.payload]) == [0; 2]
    }
}

/// What a checksum covers besides the addresses and the payload.
pub fn pseudo_header(protocol: u8, length: usize) -> [u8; 4] {
    (u32::from(protocol) << 16 | length as u32 & 0xffff).to_be_bytes()
}

/// An ICMPv6 packet. `extension` is a hop-by-hop header, or empty.
pub fn icmpv6(source: Ipv6Addr, destination: Ipv6Addr, hop_limit: u8, extension: &[u8], message: &[u8]) -> Vec<u8> {
    let (addresses, [high, low]) =
        ([source.octets(), destination.octets()].concat(), ((extension.len() + message.len()) as u16).to_be_bytes());
    let sum = checksum::of(&[&addresses, &pseudo_header(ICMPV6, message.len()), &message[..2], &message[4..]]);
    let first = [0x60, 0, 0, 0, high, low, if extension.is_empty() { ICMPV6 } else { HOP_BY_HOP }, hop_limit];
    [&first, &addresses[..], extension, &message[..2], &sum, &message[4..]].concat()
}

/// RFC 1112, 6.4, and RFC 2464, 7.
pub fn multicast_mac(group: IpAddr) -> Mac {
    match group {
        IpAddr::V4(group) => [0x01, 0x00, 0x5e, group.octets()[1] & 0x7f, group.octets()[2], group.octets()[3]],
        IpAddr::V6(group) => {
            [0x33, 0x33, group.octets()[12], group.octets()[13], group.octets()[14], group.octets()[15]]
        }
    }
}
