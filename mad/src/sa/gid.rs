//! Global identifiers of ports and multicast groups.

use std::fmt;
use std::net::{AddrParseError, IpAddr, Ipv4Addr, Ipv6Addr};
use std::str::FromStr;

use crate::layout::Value;

/// A GID. It is written as an IPv6 address.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Gid(pub u128);

impl Gid {
    pub const LINK_LOCAL_PREFIX: u64 = 0xfe80 << 48;
    pub const LINK_LOCAL_SCOPE: u8 = 2;

    pub fn new(prefix: u64, guid: u64) -> Self {
        Self(u128::from(prefix) << 64 | u128::from(guid))
    }

    /// The link-local IPoIB broadcast group of a partition (OpenSM osm_prtn_config.c `osm_ipoib_broadcast_mgid`).
    pub fn ipoib_broadcast(p_key: u16) -> Self {
        Self::new(0xff12_401b << 32, 0xffff_ffff).with_ipoib_p_key(p_key)
    }

    /// The group of an IP multicast address in a partition (RFC 4391, 4).
    pub fn of_ip_group(address: IpAddr, p_key: u16) -> Self {
        let (signature, group): (u128, u128) = match address {
            IpAddr::V4(address) => (0x401b, (address.to_bits() & 0x0fff_ffff).into()),
            IpAddr::V6(address) => (0x601b, address.to_bits() & ((1 << 80) - 1)),
        };
        Self(0xff12 << 112 | signature << 96 | group).with_ipoib_p_key(p_key | 0x8000)
    }

    pub fn prefix(self) -> u64 {
        (self.0 >> 64) as u64
    }

    pub fn guid(self) -> u64 {
        self.0 as u64
    }

    pub fn is_zero(self) -> bool {
        self.0 == 0
    }

    pub fn is_multicast(self) -> bool {
        self.0 >> 120 == 0xff
    }

    /// A multicast GID's flags.
    pub fn flags(self) -> u8 {
        (self.0 >> 116) as u8 & 0xf
    }

    /// A multicast GID's scope.
    pub fn scope(self) -> u8 {
        (self.0 >> 112) as u8 & 0xf
    }

    #[must_use]
    pub fn with_scope(self, scope: u8) -> Self {
        Self(self.0 & !(0xf << 112) | u128::from(scope & 0xf) << 112)
    }

    /// The 16 bits of a multicast GID that say who made it up.
    pub fn signature(self) -> u16 {
        (self.0 >> 96) as u16
    }

    /// The P_Key inside the GID of an IPv4 or IPv6 group; `None` for other groups.
    pub fn ipoib_p_key(self) -> Option<u16> {
        matches!(self.signature(), 0x401b | 0x601b).then_some((self.0 >> 80) as u16)
    }

    #[must_use]
    pub fn with_ipoib_p_key(self, p_key: u16) -> Self {
        Self(self.0 & !(0xffff << 80) | u128::from(p_key) << 80)
    }
}

impl fmt::Display for Gid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // The stock tools print with `inet_ntop`, which still knows IPv4-compatible addresses.
        match u32::try_from(self.0) {
            Ok(low @ 0x1_0000..) => write!(f, "::{}", Ipv4Addr::from(low)),
            _ => Ipv6Addr::from(self.0).fmt(f),
        }
    }
}

impl FromStr for Gid {
    type Err = AddrParseError;
    fn from_str(text: &str) -> Result<Self, Self::Err> {
        text.parse().map(|address: Ipv6Addr| Self(address.into()))
    }
}

impl Value for Gid {
    const BITS: usize = 128;
    const WHOLE_BYTES: bool = true;
    #[inline(always)]
    fn read(data: &[u8], offset: usize, width: usize) -> Self {
        Self(u128::read(data, offset, width))
    }
    #[inline(always)]
    fn write(self, data: &mut [u8], offset: usize, width: usize) {
        self.0.write(data, offset, width);
    }
}
