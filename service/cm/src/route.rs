//! Paths, as queue pairs and the CM's messages have them.

use control::AhAttr;
use mad::sa::{PathRecord, Selector};
use mad::{GlobalRoute, PortStatus, lid};
use queues::Path;

use crate::wire::Req;

/// The code of the longest that a ConnectX takes to acknowledge (`local_ca_ack_delay`).
pub(crate) const ACK_DELAY: u8 = 16;

/// The code for a round trip and the card's delay: their sum, rounded as Linux's `cm_ack_timeout` does.
pub(crate) fn ack_timeout(ack_delay: u8, packet_life: u8) -> u8 {
    let round_trip = packet_life + 1;
    (round_trip.max(ack_delay) + u8::from(round_trip.abs_diff(ack_delay) <= 1)).min(31)
}

/// Linux's `ib_init_ah_attr_from_path`.
pub fn address_of(port: &PortStatus, path: &PathRecord) -> AhAttr {
    let global = (path.hop_limit() > 0).then(|| GlobalRoute {
        gid: path.dgid().0,
        gid_index: 0,
        hop_limit: path.hop_limit(),
        traffic_class: path.traffic_class(),
        flow_label: path.flow_label(),
    });
    let path_bits = (path.slid() & ((1 << port.lmc.min(7)) - 1)) as u8;
    AhAttr {
        path: Path { port: port.number, dlid: path.dlid(), sl: path.sl(), path_bits, global },
        static_rate: path.rate(),
    }
}

/// Where the CM's messages for a path go. A limited member has the key without its top bit.
pub(crate) fn peer_of(port: &PortStatus, path: &PathRecord) -> Option<mad::Address> {
    let Path { dlid, sl, path_bits, global, .. } = address_of(port, path).path;
    Some(mad::Address { sl, path_bits, global, pkey_index: pkey_index(port, path.p_key())?, ..mad::Address::qp1(dlid) })
}

/// Full membership comes first (Linux's `ib_find_cached_pkey`).
pub fn pkey_index(port: &PortStatus, p_key: u16) -> Option<u16> {
    let find = |wanted| port.pkeys.iter().position(|held| *held == wanted && wanted & 0x7fff != 0);
    find(p_key | 0x8000).or_else(|| find(p_key & 0x7fff)).map(|index| index as u16)
}

impl Req {
    pub(crate) fn with_path(self, path: &PathRecord) -> Self {
        let is_local = path.hop_limit() <= 1;
        let [local, remote] = if is_local { [path.slid(), path.dlid()] } else { [lid::PERMISSIVE; 2] };
        self.with_p_key(path.p_key())
            .with_mtu(path.mtu())
            .with_local_lid(local)
            .with_remote_lid(remote)
            .with_local_gid(path.sgid())
            .with_remote_gid(path.dgid())
            .with_flow_label(path.flow_label())
            .with_rate(path.rate())
            .with_traffic_class(path.traffic_class())
            .with_hop_limit(path.hop_limit())
            .with_sl(path.sl())
            .with_is_subnet_local(is_local)
            .with_ack_timeout(ack_timeout(ACK_DELAY, path.packet_life()))
    }

    /// The way back. Across a router, the LIDs are those that the request came with (`cm_process_routed_req`).
    pub(crate) fn reverse_path(&self, port: &PortStatus, from: &mad::Address) -> PathRecord {
        let or = |named, seen| if named == lid::PERMISSIVE { seen } else { named };
        let exactly = Selector::Exactly as u8;
        PathRecord::default()
            .with_service_id(self.service_id())
            .with_dgid(self.local_gid())
            .with_sgid(self.remote_gid())
            .with_dlid(or(self.local_lid(), from.lid))
            .with_slid(or(self.remote_lid(), port.lid | u16::from(from.path_bits)))
            .with_flow_label(self.flow_label())
            .with_hop_limit(self.hop_limit())
            .with_traffic_class(self.traffic_class())
            .with_reversible(true)
            .with_path_count(1)
            .with_p_key(self.p_key())
            .with_sl(if self.local_lid() == lid::PERMISSIVE { from.sl } else { self.sl() })
            .with_mtu_selector(exactly)
            .with_mtu(self.mtu())
            .with_rate_selector(exactly)
            .with_rate(self.rate())
            .with_packet_life_selector(exactly)
            .with_packet_life(self.ack_timeout().saturating_sub(1))
    }
}
