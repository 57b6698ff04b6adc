//! Attributes of a whole node, and of a subnet manager.

use crate::NodeKind;

crate::layout! {
    /// Bytes chosen by whoever owns the node, ended by a NUL unless they fill the attribute.
    pub struct NodeDescription[64] = 0x10 {}

    pub struct NodeInfo[40] = 0x11 {
        base_version: u8 = 0, 8, "BaseVers";
        class_version: u8 = 8, 8, "ClassVers";
        node_type: u8 = 16, 8, "NodeType", NodeType;
        port_count: u8 = 24, 8, "NumPorts";
        system_guid: u64 = 32, 64, "SystemGuid", Hex;
        node_guid: u64 = 96, 64, "Guid", Hex;
        port_guid: u64 = 160, 64, "PortGuid", Hex;
        partition_cap: u16 = 224, 16, "PartCap";
        device_id: u16 = 240, 16, "DevId", Hex;
        revision: u32 = 256, 32, "Revision", Hex;
        local_port: u8 = 288, 8, "LocalPort";
        vendor_id: u32 = 296, 24, "VendorId", Hex;
    }

    pub struct SwitchInfo[20] = 0x12 {
        linear_fdb_cap: u16 = 0, 16, "LinearFdbCap";
        random_fdb_cap: u16 = 16, 16, "RandomFdbCap";
        multicast_fdb_cap: u16 = 32, 16, "McastFdbCap";
        linear_fdb_top: u16 = 48, 16, "LinearFdbTop";
        default_port: u8 = 64, 8, "DefPort";
        default_multicast_primary_port: u8 = 72, 8, "DefMcastPrimPort";
        default_multicast_not_primary_port: u8 = 80, 8, "DefMcastNotPrimPort";
        life_time: u8 = 88, 5, "LifeTime";
        /// Writing a one clears it.
        port_state_change: bool = 93, 1, "StateChange";
        optimized_sl_to_vl: u8 = 94, 2, "OptSLtoVLMapping";
        lids_per_port: u16 = 96, 16, "LidsPerPort";
        partition_enforcement_cap: u16 = 112, 16, "PartEnforceCap";
        inbound_enforcement_cap: bool = 128, 1, "InboundPartEnf";
        outbound_enforcement_cap: bool = 129, 1, "OutboundPartEnf";
        filter_raw_inbound_cap: bool = 130, 1, "FilterRawInbound";
        filter_raw_outbound_cap: bool = 131, 1, "FilterRawOutbound";
        enhanced_port_0: bool = 132, 1, "EnhancedPort0";
        multicast_fdb_top: u16 = 144, 16, "MulticastFDBTop", Hex;
    }

    pub struct SmInfo[21] = 0x20 {
        guid: u64 = 0, 64, "SmInfoGuid", Hex;
        sm_key: u64 = 64, 64, "SmInfoKey", Hex;
        activity_count: u32 = 128, 32, "SmActivity";
        priority: u8 = 160, 4, "SmPriority";
        state: u8 = 164, 4, "SmState";
    }
}

impl NodeDescription {
    /// Cuts the text to 64 bytes.
    pub fn new(text: &str) -> Self {
        crate::Layout::from_bytes(&text.as_bytes()[..text.floor_char_boundary(64)])
    }

    /// The bytes before the first NUL. They may hold anything, control characters too.
    pub fn bytes(&self) -> &[u8] {
        self.0.split(|byte| *byte == 0).next().unwrap_or_default()
    }
}

impl NodeInfo {
    pub fn kind(&self) -> Option<NodeKind> {
        NodeKind::from_code(self.node_type())
    }

    pub fn is_switch(&self) -> bool {
        self.kind() == Some(NodeKind::Switch)
    }

    /// Whether the device knows [`MellanoxPortInfo`](super::MellanoxPortInfo): Mellanox's, and Bull's versions of
    /// them (rdma-core libibnetdisc/ibnetdisc.c `is_mlnx_ext_port_info_supported`).
    pub fn has_mellanox_port_info(&self) -> bool {
        const BULL: u32 = 0x119f;
        match self.device_id() {
            0x1003..=0x101b | 0xa2d2 => true,
            0xc738..=0xc73b | 0xc839 | 0xcb20 | 0xcf08 | 0xcf09 | 0xd2f0 => true,
            0x1b02 | 0x1b50 | 0x1ba0 | 0x1bd0..=0x1bd5 | 0x1bf0 => self.vendor_id() == BULL,
            0x1b33 | 0x1b73 | 0x1b40 | 0x1b41 | 0x1b60 | 0x1b61 => self.vendor_id() == BULL,
            0x1b83 | 0x1b93 | 0x1b94 | 0x1bb4 | 0x1bb5 | 0x1bc4..=0x1bc6 => self.vendor_id() == BULL,
            _ => false,
        }
    }
}
