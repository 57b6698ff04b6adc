//! Where a query goes: a LID, a directed route, or a route that starts at a LID.

use std::fmt;

use mad::lid::PERMISSIVE;
use mad::{Address, Attribute, DirectedPath, Packet, class, method};

/// The default is the local port. It prints as in rdma-core libibmad/portid.c `portid2str`.
#[derive(Clone, Copy, Debug, Default)]
pub struct Target {
    pub lid: u16,
    /// For QP1.
    pub sl: u8,
    pub path: DirectedPath,
    /// The number before the first hop, which stock prints as typed and no node reads.
    start: u8,
    /// The route's source and destination LIDs. Zero is sent as the permissive LID.
    ends: (u16, u16),
}

impl Target {
    pub fn at(lid: u16) -> Self {
        Self { lid, ..Self::default() }
    }

    fn along(path: DirectedPath) -> Self {
        Self { path, ..Self::default() }
    }

    /// Where a request goes.
    pub fn of(to: &Address, request: &Packet) -> Self {
        let lid = if to.lid == PERMISSIVE { 0 } else { to.lid };
        match request.is_directed() {
            true => Self { lid, ends: (request.dr_slid(), PERMISSIVE), ..Self::along(request.path()) },
            false => Self::at(lid),
        }
    }

    /// Reads a route such as `0,1,17`.
    pub fn directed(text: &str) -> Result<Self, String> {
        let ports = text.split_terminator(',').map(|port| port.trim().parse::<u8>());
        let ports = ports.collect::<Result<Vec<_>, _>>().unwrap_or_default();
        let (start, hops) = ports.split_first().ok_or_else(|| format!("{text:?} is not a route such as 0,1,17"))?;
        let path = DirectedPath::from_ports(hops).ok_or("a route has at most 63 hops")?;
        Ok(Self { path, start: *start, ends: (PERMISSIVE, PERMISSIVE), ..Self::default() })
    }

    /// This route, starting at `lid`. Answers find their way back to `own_lid`.
    pub fn starting_at(self, lid: u16, own_lid: u16) -> Self {
        Self { lid, ends: (own_lid, PERMISSIVE), ..self }
    }

    /// The node beyond `port`, unless the route would be too long.
    pub fn then(self, port: u8, own_lid: u16) -> Option<Self> {
        Some(self.with_path(self.path.then(port)?, own_lid))
    }

    /// Another route from the same start.
    pub fn with_path(self, path: DirectedPath, own_lid: u16) -> Self {
        let next = Self { path, ..self };
        if self.lid == 0 || path.hops() == 0 { next } else { next.starting_at(self.lid, own_lid) }
    }

    /// The node one hop before this one, with the port that it leaves by.
    pub fn back(self) -> Option<(Self, u8)> {
        let (last, before) = self.path.ports().split_last()?;
        Some((Self { path: DirectedPath::from_ports(before)?, ..self }, *last))
    }

    pub fn get<A: Attribute>(&self, modifier: u32) -> (Address, Packet) {
        self.smp(method::GET, A::ID, modifier)
    }

    pub fn set<A: Attribute>(&self, modifier: u32, value: &A) -> (Address, Packet) {
        let (to, request) = self.smp(method::SET, A::ID, modifier);
        (to, request.with_payload(value))
    }

    /// An SMP with an empty attribute (rdma-core libibmad/mad.c `mad_build_pkt`).
    pub fn smp(&self, method: u8, attribute: u16, modifier: u32) -> (Address, Packet) {
        let directed = || Packet::directed(method, attribute, modifier, &self.path);
        match (self.lid, self.ends) {
            (0, _) => (Address::DIRECTED, directed()),
            (lid, (own_lid, PERMISSIVE)) => (Address::qp0(lid), directed().with_dr_slid(own_lid)),
            (lid, _) => (Address::qp0(lid), Packet::request(class::SUBNET_LID, method, attribute, modifier)),
        }
    }

    pub fn qp1(&self) -> Address {
        Address { sl: self.sl, ..Address::qp1(self.lid) }
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.lid, self.path.hops()) {
            (0, _) => {}
            (lid, 0) => return write!(f, "Lid {lid}"),
            (lid, _) => write!(f, "Lid {lid} ")?,
        }
        write!(f, "DR path slid {}; dlid {}; {}", self.ends.0, self.ends.1, self.start)?;
        self.path.ports().iter().try_for_each(|port| write!(f, ",{port}"))
    }
}
