//! The SA's attributes. After `=>` stands each field's number in the component mask.

use super::Gid;
use super::record::records;
use crate::attr::{
    GuidInfo, LinearForwardingTable, MulticastForwardingTable, NodeDescription, NodeInfo, PKeyTable, PortInfo,
    SlToVlTable, SmInfo, SwitchInfo, VlArbitrationTable,
};

crate::layout! {
    /// A subscription to notices. Fields of all ones match anything.
    pub struct InformInfo[36] = 0x03 {
        gid: Gid = 0, 128;
        first_lid: u16 = 128, 16;
        last_lid: u16 = 144, 16;
        is_generic: u8 = 176, 8;
        subscribe: u8 = 184, 8;
        notice_type: u16 = 192, 16;
        /// The device id, for a vendor's notices.
        trap_number: u16 = 208, 16;
        qp: u32 = 224, 24;
        response_time: u8 = 251, 5;
        /// The vendor id, for a vendor's notices.
        producer_type: u32 = 264, 24;
    }
}

records! {
    NodeRecord[112] = 0x11 {
        lid: u16 = 0, 16 => 0;
        info: NodeInfo = 32, 320 => 2 to 13 of NodeInfo;
        description: NodeDescription = 352, 512 => 14;
    }

    PortInfoRecord[72] = 0x12 {
        lid: u16 = 0, 16 => 0;
        port: u8 = 16, 8 => 1;
        options: u8 = 24, 8 => 2;
        info: PortInfo = 32, 512 => 3 to 57 of PortInfo;
    }

    SlToVlRecord[16] = 0x13 {
        lid: u16 = 0, 16 => 0;
        input_port: u8 = 16, 8 => 1;
        output_port: u8 = 24, 8 => 2;
        table: SlToVlTable = 64, 64 => 4 to 19;
    }

    SwitchInfoRecord[24] = 0x14 {
        lid: u16 = 0, 16 => 0;
        info: SwitchInfo = 32, 160 => 2 to 20 of SwitchInfo;
    }

    LinearForwardingRecord[72] = 0x15 {
        lid: u16 = 0, 16 => 0;
        block: u16 = 16, 16 => 1;
        table: LinearForwardingTable = 64, 512 => 3;
    }

    MulticastForwardingRecord[72] = 0x17 {
        lid: u16 = 0, 16 => 0;
        position: u8 = 16, 4 => 1;
        block: u16 = 23, 9 => 3;
        table: MulticastForwardingTable = 64, 512 => 5;
    }

    SmInfoRecord[32] = 0x18 {
        lid: u16 = 0, 16 => 0;
        info: SmInfo = 32, 168 => 2 to 6 of SmInfo;
    }

    LinkRecord[8] = 0x20 {
        from_lid: u16 = 0, 16 => 0;
        from_port: u8 = 16, 8 => 1;
        to_port: u8 = 24, 8 => 2;
        to_lid: u16 = 32, 16 => 3;
    }

    GuidInfoRecord[72] = 0x30 {
        lid: u16 = 0, 16 => 0;
        block: u8 = 16, 8 => 1;
        table: GuidInfo = 64, 512 => 4 to 11;
    }

    ServiceRecord[176] = 0x31 {
        service_id: u64 = 0, 64 => 0;
        gid: Gid = 64, 128 => 1;
        p_key: u16 = 192, 16 => 2;
        /// In seconds; all ones is for ever.
        lease: u32 = 224, 32 => 4;
        key: [u8; 16] = 256, 128 => 5;
        name: [u8; 64] = 384, 512 => 6;
        data8: [u8; 16] = 896, 128 => 7 to 22;
        data16: [u8; 16] = 1024, 128 => 23 to 30;
        data32: [u8; 16] = 1152, 128 => 31 to 34;
        data64: [u8; 16] = 1280, 128 => 35 to 36;
    }

    PKeyRecord[72] = 0x33 {
        lid: u16 = 0, 16 => 0;
        block: u16 = 16, 16 => 1;
        port: u8 = 32, 8 => 2;
        table: PKeyTable = 64, 512 => 4;
    }

    PathRecord[64] = 0x35 {
        service_id: u64 = 0, 64 => 0 to 1;
        dgid: Gid = 64, 128 => 2;
        sgid: Gid = 192, 128 => 3;
        dlid: u16 = 320, 16 => 4;
        slid: u16 = 336, 16 => 5;
        raw_traffic: bool = 352, 1 => 6;
        flow_label: u32 = 356, 20 => 8;
        hop_limit: u8 = 376, 8 => 9;
        traffic_class: u8 = 384, 8 => 10;
        reversible: bool = 392, 1 => 11;
        path_count: u8 = 393, 7 => 12;
        p_key: u16 = 400, 16 => 13;
        qos_class: u16 = 416, 12 => 14;
        sl: u8 = 428, 4 => 15;
        mtu_selector: u8 = 432, 2 => 16;
        mtu: u8 = 434, 6 => 17;
        rate_selector: u8 = 440, 2 => 18;
        rate: u8 = 442, 6 => 19;
        packet_life_selector: u8 = 448, 2 => 20;
        packet_life: u8 = 450, 6 => 21;
        preference: u8 = 456, 8 => 22;
    }

    VlArbitrationRecord[72] = 0x36 {
        lid: u16 = 0, 16 => 0;
        port: u8 = 16, 8 => 1;
        block: u8 = 24, 8 => 2;
        table: VlArbitrationTable = 64, 512 => 4;
    }

    McMemberRecord[56] = 0x38 {
        mgid: Gid = 0, 128 => 0;
        port_gid: Gid = 128, 128 => 1;
        q_key: u32 = 256, 32 => 2;
        mlid: u16 = 288, 16 => 3;
        mtu_selector: u8 = 304, 2 => 4;
        mtu: u8 = 306, 6 => 5;
        traffic_class: u8 = 312, 8 => 6;
        p_key: u16 = 320, 16 => 7;
        rate_selector: u8 = 336, 2 => 8;
        rate: u8 = 338, 6 => 9;
        packet_life_selector: u8 = 344, 2 => 10;
        packet_life: u8 = 346, 6 => 11;
        sl: u8 = 352, 4 => 12;
        flow_label: u32 = 356, 20 => 13;
        hop_limit: u8 = 376, 8 => 14;
        scope: u8 = 384, 4 => 15;
        join_state: u8 = 388, 4 => 16;
        /// Linux core/sa_query.c `mcmember_rec_table`.
        proxy_join: bool = 392, 1 => 17;
    }

    /// The fixed part. The source GIDs follow it, and then the destination GIDs.
    MultiPathRecord[24] = 0x3a {
        raw_traffic: bool = 0, 1 => 0;
        flow_label: u32 = 4, 20 => 2;
        hop_limit: u8 = 24, 8 => 3;
        traffic_class: u8 = 32, 8 => 4;
        reversible: bool = 40, 1 => 5;
        path_count: u8 = 41, 7 => 6;
        p_key: u16 = 48, 16 => 7;
        qos_class: u16 = 64, 12 => 8;
        sl: u8 = 76, 4 => 9;
        mtu_selector: u8 = 80, 2 => 10;
        mtu: u8 = 82, 6 => 11;
        rate_selector: u8 = 88, 2 => 12;
        rate: u8 = 90, 6 => 13;
        packet_life_selector: u8 = 96, 2 => 14;
        packet_life: u8 = 98, 6 => 15;
        service_id_high: u8 = 104, 8 => 16;
        independence: u8 = 112, 2 => 17;
        source_count: u8 = 120, 8 => 19;
        destination_count: u8 = 128, 8 => 20;
        service_id_low: u64 = 136, 56 => 21;
    }

    InformInfoRecord[64] = 0xf3 {
        subscriber: Gid = 0, 128 => 0;
        number: u16 = 128, 16 => 1;
        info: InformInfo = 192, 288 => 3 to 15 of InformInfo;
    }
}

impl NodeRecord {
    pub const PORT_GUID: u64 = 1 << 8;
}

impl PortInfoRecord {
    pub const M_KEY: u64 = 1 << 3;
    pub const CAPABILITY_MASK: u64 = 1 << 7;
    pub const CAPABILITY_MASK_2: u64 = 1 << 53;
    /// The active, supported and enabled extended speeds.
    pub const EXTENDED_SPEEDS: u64 = 1 << 54 | 1 << 55 | 1 << 57;
    /// In the attribute modifier: a capability mask matches when it has the query's bits, whatever others it has.
    pub const MATCH_SET_BITS: u32 = 1 << 31;
    /// In `options`: the requester knows of extended speeds.
    pub const KNOWS_EXTENDED_SPEEDS: u8 = 0x80;
}

/// On little-endian hosts OpenSM and `saquery` keep ProxyJoin, a C bit field, at the other end of
/// its byte than Linux does (`ib_member_rec_t`). These methods serve both.
impl McMemberRecord {
    const PROXY_BYTE: usize = 49;

    pub fn is_proxy(&self) -> bool {
        self.0[Self::PROXY_BYTE] & 0x81 != 0
    }

    #[must_use]
    pub fn with_proxy(mut self, is_proxy: bool) -> Self {
        self.0[Self::PROXY_BYTE] = if is_proxy { 0x81 } else { 0 };
        self
    }
}

impl PKeyRecord {
    /// Turns the block number from the order of a query into that of an answer, or back. OpenSM
    /// answers in little-endian order (osm_sa_pkey_record.c `sa_pkey_create`), and `saquery`
    /// expects that (`dump_one_pkey_tbl_record`).
    #[must_use]
    pub fn with_block_swapped(self) -> Self {
        self.with_block(self.block().swap_bytes())
    }
}
