//! ARP and IPv6's neighbour discovery, with Ethernet's link addresses and with IPoIB's (RFC 4391, 9).

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use crate::ip::{self, ICMPV6, IPV4, IPV6, Packet, bytes_at, u16_at};

pub const REQUEST: u16 = 1;
const SOLICITATION: u8 = 135;
const ADVERTISEMENT: u8 = 136;
const SOURCE_OPTION: u8 = 1;
const TARGET_OPTION: u8 = 2;
/// In an advertisement.
const SOLICITED: u8 = 0x40;

/// A link address of `N` bytes: six on Ethernet, and twenty on IPoIB.
type LinkAddress<const N: usize> = [u8; N];

/// `ARPHRD_ETHER` or `ARPHRD_INFINIBAND`, IPv4, and the two lengths.
fn arp_start<const N: usize>() -> [u8; 6] {
    let [high, low] = IPV4.to_be_bytes();
    [0, if N == 6 { 1 } else { 32 }, high, low, N as u8, 4]
}

pub struct Arp<const N: usize> {
    pub operation: u16,
    pub sender: (LinkAddress<N>, Ipv4Addr),
    pub target: (LinkAddress<N>, Ipv4Addr),
}

impl<const N: usize> Arp<N> {
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        let party = |at| Some((bytes_at(bytes, at)?, bytes_at::<4>(bytes, at + N)?.into()));
        bytes.starts_with(&arp_start::<N>()).then_some(Self {
            operation: u16_at(bytes, 6)?,
            sender: party(8)?,
            target: party(12 + N)?,
        })
    }

    pub fn request(link: LinkAddress<N>, source: Ipv4Addr, wanted: Ipv4Addr) -> Self {
        Self { operation: REQUEST, sender: (link, source), target: ([0; N], wanted) }
    }

    pub fn bytes(&self) -> Vec<u8> {
        let Self { operation, sender, target } = self;
        [&arp_start::<N>()[..], &operation.to_be_bytes(), &sender.0, &sender.1.octets(), &target.0, &target.1.octets()]
            .concat()
    }
}

/// An option's address ends it, so IPoIB's has two bytes of padding before it.
fn option<const N: usize>(kind: u8, link: &LinkAddress<N>) -> Vec<u8> {
    let length = (2 + N).next_multiple_of(8);
    [&[kind, (length / 8) as u8][..], &[0; 2][..length - 2 - N], link].concat()
}

/// A message of neighbour discovery (RFC 4861, 4).
pub struct Discovery<'a> {
    pub source: Ipv6Addr,
    pub destination: Ipv6Addr,
    hop_limit: u8,
    /// Up to its options.
    pub fixed: Vec<u8>,
    options: &'a [u8],
}

impl<'a> Discovery<'a> {
    /// `None` for any other packet, and for a damaged one, which the host will drop.
    pub fn parse(bytes: &'a [u8]) -> Option<Self> {
        let packet = Packet::parse(IPV6, bytes).filter(|packet| packet.protocol == ICMPV6)?;
        let length = [8, 16, 24, 24, 40].get(usize::from(packet.payload.first()?.checked_sub(133)?))?;
        let (fixed, options) = packet.payload.split_at_checked(*length).filter(|_| packet.has_right_checksum())?;
        let [source, destination] = [0, 16].map(|at| bytes_at::<16>(packet.addresses, at).unwrap_or_default().into());
        Some(Self { source, destination, hop_limit: packet.header[7], fixed: fixed.into(), options })
    }

    /// The packet with other link addresses. `translate` gets each with the IP address that it is of.
    pub fn translated<const FROM: usize, const TO: usize>(
        &self,
        mut translate: impl FnMut(LinkAddress<FROM>, IpAddr) -> Option<LinkAddress<TO>>,
    ) -> Option<Vec<u8>> {
        let (mut message, mut rest) = (self.fixed.clone(), self.options);
        while let &[kind, units, ..] = rest {
            let (whole, later) = rest.split_at_checked(8 * usize::from(units)).filter(|_| units > 0)?;
            let owner =
                if kind == SOURCE_OPTION { Some(self.source) } else { bytes_at::<16>(&self.fixed, 8).map(Into::into) };
            match kind {
                SOURCE_OPTION | TARGET_OPTION if whole.len() == (2 + FROM).next_multiple_of(8) => {
                    let link = owner.and_then(|owner| translate(*whole.last_chunk()?, owner.into()));
                    message.extend(link.iter().flat_map(|link| option(kind, link)));
                }
                SOURCE_OPTION | TARGET_OPTION => return None,
                _ => message.extend(whole),
            }
            rest = later;
        }
        Some(ip::icmpv6(self.source, self.destination, self.hop_limit, &[], &message))
    }

    /// Turns an answer into one that nobody asked for, to all (RFC 4861, 7.2.6).
    pub fn announce(&mut self) {
        if self.fixed[0] == ADVERTISEMENT {
            (self.destination, self.fixed[4]) = (ip::ALL_NODES, self.fixed[4] & !SOLICITED);
        }
    }
}

/// The group that hears questions for an address, and such a question.
pub fn solicitation<const N: usize>(link: LinkAddress<N>, source: Ipv6Addr, wanted: Ipv6Addr) -> (IpAddr, Vec<u8>) {
    let group = Ipv6Addr::from_bits(0xff02 << 112 | 0x1_ff00_0000 | wanted.to_bits() & 0xff_ffff);
    let message = [&[SOLICITATION, 0, 0, 0, 0, 0, 0, 0][..], &wanted.octets(), &option(SOURCE_OPTION, &link)].concat();
    (group.into(), ip::icmpv6(source, group, 255, &[], &message))
}
