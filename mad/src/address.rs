//! Where a MAD goes, or came from.

use std::fmt;

use serde::{Deserialize, Serialize};

/// Special local identifiers.
pub mod lid {
    pub const LAST_UNICAST: u16 = 0xbfff;
    pub const FIRST_MULTICAST: u16 = 0xc000;
    pub const PERMISSIVE: u16 = 0xffff;

    pub fn is_unicast(lid: u16) -> bool {
        (1..=LAST_UNICAST).contains(&lid)
    }
}

/// The Q_Key of every QP1 (Linux include/rdma/ib_mad.h `IB_QP1_QKEY`).
pub const QP1_QKEY: u32 = 0x8001_0000;

/// The global route header's fields.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct GlobalRoute {
    /// The other end's GID.
    pub gid: u128,
    /// The index of our own GID.
    pub gid_index: u8,
    pub hop_limit: u8,
    pub traffic_class: u8,
    pub flow_label: u32,
}

/// The other end of a MAD. The address that a request came from is the one to answer to.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Address {
    pub lid: u16,
    pub qp: u32,
    pub qkey: u32,
    pub sl: u8,
    /// The low bits of our own LID, when the port's LMC is above zero.
    pub path_bits: u8,
    /// An index into our own P_Key table.
    pub pkey_index: u16,
    pub global: Option<GlobalRoute>,
}

impl Address {
    /// For an SMP whose route starts directed.
    pub const DIRECTED: Self = Self::qp0(lid::PERMISSIVE);

    pub const fn qp0(lid: u16) -> Self {
        Self { lid, qp: 0, qkey: 0, sl: 0, path_bits: 0, pkey_index: 0, global: None }
    }

    pub const fn qp1(lid: u16) -> Self {
        Self { qp: 1, qkey: QP1_QKEY, ..Self::qp0(lid) }
    }
}

/// The exit ports of a directed route, at most 63. It prints as the stock tools write it: `0,1,17`.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct DirectedPath {
    hops: u8,
    ports: [u8; Self::MAX_HOPS],
}

impl DirectedPath {
    pub const MAX_HOPS: usize = 63;
    /// The path to our own port.
    pub const LOCAL: Self = Self { hops: 0, ports: [0; Self::MAX_HOPS] };

    /// `None` if there are too many hops.
    pub fn from_ports(ports: &[u8]) -> Option<Self> {
        let mut path = Self::LOCAL;
        path.ports.get_mut(..ports.len())?.copy_from_slice(ports);
        path.hops = ports.len() as u8;
        Some(path)
    }

    /// This path and one more hop, if there is room.
    pub fn then(mut self, port: u8) -> Option<Self> {
        *self.ports.get_mut(usize::from(self.hops))? = port;
        self.hops += 1;
        Some(self)
    }

    pub fn hops(&self) -> u8 {
        self.hops
    }

    pub fn ports(&self) -> &[u8] {
        &self.ports[..usize::from(self.hops)]
    }
}

impl Default for DirectedPath {
    fn default() -> Self {
        Self::LOCAL
    }
}

impl fmt::Display for DirectedPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("0")?;
        self.ports().iter().try_for_each(|port| write!(f, ",{port}"))
    }
}

impl fmt::Debug for DirectedPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
