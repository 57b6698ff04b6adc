//! Packets as the fabric carries them: header fields and a payload, without checksums.

use mad::{GlobalRoute, Layout, MAD_SIZE, Packet, class, lid};

/// The VL of subnet-management packets.
pub(crate) const MANAGEMENT_VL: u8 = 15;
/// The opcode of an unreliable datagram (Linux include/rdma/ib_pack.h `IB_OPCODE_UD_SEND_ONLY`).
pub(crate) const DATAGRAM: u8 = 0x64;
/// No InfiniBand opcode: the payload is a whole Ethernet frame.
pub(crate) const ETHERNET: u8 = 0xff;
pub(crate) const DEFAULT_PKEY: u16 = 0xffff;

/// The fields of the local route, base transport and datagram headers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Header {
    /// 15 for subnet management. Any other VL is chosen anew by each port's SL-to-VL table.
    pub vl: u8,
    pub sl: u8,
    pub dlid: u16,
    pub slid: u16,
    pub opcode: u8,
    pub pkey: u16,
    pub dest_qp: u32,
    pub psn: u32,
    pub qkey: u32,
    pub src_qp: u32,
    pub grh: Option<[u8; 40]>,
    pub extended: Extended,
}

/// The extended transport headers, and the flags of the BTH that MADs leave clear. The opcode says which count.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Extended {
    pub solicited: bool,
    pub ack_request: bool,
    pub immediate: Option<u32>,
    /// The remote memory of a read, a write or an atomic.
    pub address: u64,
    pub key: u32,
    pub length: u32,
    /// The key that a send with invalidate revokes.
    pub invalidate: Option<u32>,
    /// The shared receive queue that an XRC request is for.
    pub xrc_srq: u32,
    /// What an atomic adds or swaps in; in its answer, what it found.
    pub operand: u64,
    pub compare: u64,
    /// The kind of an acknowledgement.
    pub syndrome: u8,
}

impl Header {
    /// The header of an SMP. A permissive destination makes the source permissive too.
    pub fn subnet_management(slid: u16, dlid: u16) -> Self {
        let slid = if dlid == lid::PERMISSIVE { dlid } else { slid };
        let (vl, opcode, pkey) = (MANAGEMENT_VL, DATAGRAM, DEFAULT_PKEY);
        Self { vl, dlid, slid, opcode, pkey, ..Self::default() }
    }

    pub(crate) fn is_management(&self) -> bool {
        self.vl == MANAGEMENT_VL
    }

    /// Whether a queue pair with this P_Key takes the packet: the partition must match, and one end be a full member.
    pub fn is_in_partition(&self, own: u16) -> bool {
        (own ^ self.pkey) & 0x7fff == 0 && (own | self.pkey) & 0x8000 != 0
    }

    pub(crate) fn is_multicast(&self) -> bool {
        (lid::FIRST_MULTICAST..lid::PERMISSIVE).contains(&self.dlid)
    }
}

/// A packet that has reached a port.
#[derive(Clone, Debug, Default)]
pub struct Frame {
    pub port: u8,
    pub header: Header,
    /// The entry of the port's P_Key table that admitted it.
    pub pkey_index: u16,
    /// What follows the headers, up to the checksums.
    pub payload: Vec<u8>,
    /// How many packets of a [run](crate::CardPorts::send_run) follow this one. `payload` then has theirs too.
    pub followers: u32,
}

impl Frame {
    pub fn is_ethernet(&self) -> bool {
        self.header.opcode == ETHERNET
    }

    /// The MAD, if this is a datagram of a MAD's size for the queue pair of its class.
    pub fn mad(&self) -> Option<Packet> {
        if self.header.opcode != DATAGRAM || self.payload.len() != MAD_SIZE {
            return None;
        }
        let packet = Packet::from_bytes(&self.payload);
        let qp = u32::from(!class::is_subnet_management(packet.class()));
        (self.header.dest_qp == qp).then_some(packet)
    }

    /// Its length in four-byte words, as the data counters count it: LRH, BTH, DETH and ICRC take 32 bytes.
    pub(crate) fn words(&self) -> u64 {
        let grh = if self.header.grh.is_some() { Grh::SIZE } else { 0 };
        (32 + grh + self.payload.len()).div_ceil(4) as u64
    }
}

mad::layout! {
    /// The global route header (Linux core/ud_header.c `grh_table`).
    pub(crate) struct Grh[40] {
        version: u8 = 0, 4;
        traffic_class: u8 = 4, 8;
        flow_label: u32 = 12, 20;
        payload_length: u16 = 32, 16;
        next_header: u8 = 48, 8;
        hop_limit: u8 = 56, 8;
        source: u128 = 64, 128;
        destination: u128 = 192, 128;
    }
}

impl Grh {
    /// The header of a MAD that `source` sends along `route`.
    pub(crate) fn of_mad(source: u128, route: &GlobalRoute) -> Self {
        const BTH_DETH_AND_ICRC: u16 = 24;
        const BASE_TRANSPORT_HEADER: u8 = 0x1b;
        Self::default()
            .with_version(6)
            .with_traffic_class(route.traffic_class)
            .with_flow_label(route.flow_label)
            .with_payload_length(MAD_SIZE as u16 + BTH_DETH_AND_ICRC)
            .with_next_header(BASE_TRANSPORT_HEADER)
            .with_hop_limit(route.hop_limit)
            .with_source(source)
            .with_destination(route.gid)
    }

    /// The route back to the sender.
    pub(crate) fn reverse(&self) -> GlobalRoute {
        GlobalRoute {
            gid: self.source(),
            gid_index: 0,
            hop_limit: self.hop_limit(),
            traffic_class: self.traffic_class(),
            flow_label: self.flow_label(),
        }
    }
}
