//! The addresses of rdma_cm, and the service ids that they stand for.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use serde::{Deserialize, Serialize};

use crate::wire::IpHeader;

/// `rdma_ucm_port_space`.
pub mod space {
    pub const IPOIB: u16 = 0x0002;
    pub const TCP: u16 = 0x0106;
    pub const UDP: u16 = 0x0111;
    pub const IB: u16 = 0x013f;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Address {
    Ip(SocketAddr),
    /// `sockaddr_ib`. The service id has only the bits of its mask.
    Ib {
        gid: u128,
        p_key: u16,
        service_id: u64,
    },
}

impl Address {
    pub fn port(self) -> u16 {
        match self {
            Self::Ip(address) => address.port(),
            Self::Ib { service_id, .. } => service_id as u16,
        }
    }

    pub(crate) fn service_id(self, space: u16) -> u64 {
        match self {
            Self::Ip(address) => u64::from(space) << 16 | u64::from(address.port()),
            Self::Ib { service_id, .. } => service_id,
        }
    }

    pub(crate) fn with_service(self, space: u16, port: u16) -> Self {
        match self {
            Self::Ip(mut address) => {
                address.set_port(port);
                Self::Ip(address)
            }
            Self::Ib { gid, p_key, .. } => {
                Self::Ib { gid, p_key, service_id: u64::from(space) << 16 | u64::from(port) }
            }
        }
    }

    /// 4, 6, or 0 for InfiniBand's own.
    pub(crate) fn family(self) -> u8 {
        match self {
            Self::Ip(address) => 4 + 2 * u8::from(address.is_ipv6()),
            Self::Ib { .. } => 0,
        }
    }

    pub(crate) fn bits(self) -> u128 {
        match self {
            Self::Ip(SocketAddr::V4(address)) => address.ip().to_bits().into(),
            Self::Ip(SocketAddr::V6(address)) => address.ip().to_bits(),
            Self::Ib { gid, .. } => gid,
        }
    }

    /// The same kind of address, with another host's part.
    pub(crate) fn with_bits(self, bits: u128) -> Self {
        match self {
            Self::Ip(address) => Self::Ip(SocketAddr::new(ip_of(self.family(), bits), address.port())),
            Self::Ib { p_key, service_id, .. } => Self::Ib { gid: bits, p_key, service_id },
        }
    }

    pub(crate) fn loopback(self) -> Self {
        self.with_bits(if self.family() == 4 { Ipv4Addr::LOCALHOST.to_bits().into() } else { 1 })
    }

    /// Whether it names no port in particular (`cma_any_addr`). Simulated hosts have the rest of 127.0.0.0/8.
    pub(crate) fn is_any(self) -> bool {
        let is_this_host = self.family() == 4 && self.bits() >> 16 == 0x7f00;
        self.bits() == 0 || self.bits() == self.loopback().bits() || is_this_host
    }
}

fn ip_of(version: u8, bits: u128) -> IpAddr {
    if version == 4 { Ipv4Addr::from_bits(bits as u32).into() } else { Ipv6Addr::from_bits(bits).into() }
}

impl IpHeader {
    pub(crate) fn between(source: Address, destination: Address) -> Self {
        let header = Self::default().with_ip_version(source.family()).with_source_port(source.port());
        header.with_source(source.bits()).with_destination(destination.bits())
    }

    /// The sender's address and the receiver's.
    pub(crate) fn addresses(&self, port: u16) -> Option<[Address; 2]> {
        let ends = [(self.source(), self.source_port()), (self.destination(), port)];
        let is_known = self.version() == 0 && matches!(self.ip_version(), 4 | 6);
        is_known.then(|| ends.map(|(bits, port)| Address::Ip(SocketAddr::new(ip_of(self.ip_version(), bits), port))))
    }
}
