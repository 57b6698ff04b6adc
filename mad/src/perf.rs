//! Performance-management attributes.
//!
//! Offsets, widths and labels: rdma-core libibmad/fields.c. Attribute ids: libibmad/mad.h `GSI_ATTR_ID`.

pub mod groups;

/// The PortSelect value that stands for the sum over a node's ports.
pub const ALL_PORTS: u8 = 0xff;

/// Bits of the class's CapabilityMask (rdma-core libibmad/iba_types.h `IB_PM_*`).
pub mod capability {
    pub const ALL_PORT_SELECT: u16 = 1 << 8;
    pub const EXTENDED_WIDTH: u16 = 1 << 9;
    /// PortCountersExtended without its unicast and multicast counters.
    pub const EXTENDED_WIDTH_NO_IETF: u16 = 1 << 10;
    pub const TRANSMIT_WAIT: u16 = 1 << 12;
    pub const RS_FEC_COUNTERS: u16 = 1 << 14;
    pub const QP1_DROPPED: u16 = 1 << 15;
}

/// Bits of the class's CapabilityMask2.
pub mod capability2 {
    /// PortCountersExtended has the error counters too.
    pub const EXTENDED_ERRORS: u32 = 1 << 1;
}

crate::layout! {
    /// Counters that stop at their highest value. The data counters are in units of four bytes.
    pub struct PortCounters[44] = 0x12 {
        port_select: u8 = 8, 8, "PortSelect";
        counter_select: u16 = 16, 16, "CounterSelect", Hex;
        symbol_errors: u16 = 32, 16, "SymbolErrorCounter";
        link_error_recoveries: u8 = 48, 8, "LinkErrorRecoveryCounter";
        link_downed: u8 = 56, 8, "LinkDownedCounter";
        receive_errors: u16 = 64, 16, "PortRcvErrors";
        receive_remote_physical_errors: u16 = 80, 16, "PortRcvRemotePhysicalErrors";
        receive_switch_relay_errors: u16 = 96, 16, "PortRcvSwitchRelayErrors";
        transmit_discards: u16 = 112, 16, "PortXmitDiscards";
        transmit_constraint_errors: u8 = 128, 8, "PortXmitConstraintErrors";
        receive_constraint_errors: u8 = 136, 8, "PortRcvConstraintErrors";
        counter_select2: u8 = 144, 8, "CounterSelect2", Hex;
        local_link_integrity_errors: u8 = 152, 4, "LocalLinkIntegrityErrors";
        excessive_buffer_overruns: u8 = 156, 4, "ExcessiveBufferOverrunErrors";
        qp1_dropped: u16 = 160, 16, "QP1Dropped";
        vl15_dropped: u16 = 176, 16, "VL15Dropped";
        transmit_data: u32 = 192, 32, "PortXmitData";
        receive_data: u32 = 224, 32, "PortRcvData";
        transmit_packets: u32 = 256, 32, "PortXmitPkts";
        receive_packets: u32 = 288, 32, "PortRcvPkts";
        transmit_wait: u32 = 320, 32, "PortXmitWait";
    }

    /// 64-bit counters. ClassPortInfo's capability masks say which of them a port has.
    pub struct PortCountersExtended[184] = 0x1d {
        port_select: u8 = 8, 8, "PortSelect";
        counter_select: u16 = 16, 16, "CounterSelect", Hex;
        transmit_data: u64 = 64, 64, "PortXmitData";
        receive_data: u64 = 128, 64, "PortRcvData";
        transmit_packets: u64 = 192, 64, "PortXmitPkts";
        receive_packets: u64 = 256, 64, "PortRcvPkts";
        unicast_transmit_packets: u64 = 320, 64, "PortUnicastXmitPkts";
        unicast_receive_packets: u64 = 384, 64, "PortUnicastRcvPkts";
        multicast_transmit_packets: u64 = 448, 64, "PortMulticastXmitPkts";
        multicast_receive_packets: u64 = 512, 64, "PortMulticastRcvPkts";
        counter_select2: u32 = 32, 32, "CounterSelect2", Hex;
        symbol_errors: u64 = 576, 64, "SymbolErrorCounter";
        link_error_recoveries: u64 = 640, 64, "LinkErrorRecoveryCounter";
        link_downed: u64 = 704, 64, "LinkDownedCounter";
        receive_errors: u64 = 768, 64, "PortRcvErrors";
        receive_remote_physical_errors: u64 = 832, 64, "PortRcvRemotePhysicalErrors";
        receive_switch_relay_errors: u64 = 896, 64, "PortRcvSwitchRelayErrors";
        transmit_discards: u64 = 960, 64, "PortXmitDiscards";
        transmit_constraint_errors: u64 = 1024, 64, "PortXmitConstraintErrors";
        receive_constraint_errors: u64 = 1088, 64, "PortRcvConstraintErrors";
        local_link_integrity_errors: u64 = 1152, 64, "LocalLinkIntegrityErrors";
        excessive_buffer_overruns: u64 = 1216, 64, "ExcessiveBufferOverrunErrors";
        vl15_dropped: u64 = 1280, 64, "VL15Dropped";
        transmit_wait: u64 = 1344, 64, "PortXmitWait";
        qp1_dropped: u64 = 1408, 64, "QP1Dropped";
    }
}
