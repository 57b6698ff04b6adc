//! PortInfo and its extensions.

use crate::{PortState, Rate, Speed, SpeedCode, Width};

/// Bits of PortInfo's CapabilityMask (Linux include/uapi/rdma/ib_user_ioctl_verbs.h, include/rdma/ib_mad.h).
pub mod capability {
    pub const IS_SM: u32 = 1 << 1;
    pub const TRAP: u32 = 1 << 3;
    pub const SL_MAPPING: u32 = 1 << 6;
    pub const SM_DISABLED: u32 = 1 << 10;
    pub const SYSTEM_IMAGE_GUID: u32 = 1 << 11;
    pub const EXTENDED_SPEEDS: u32 = 1 << 14;
    pub const CAPABILITY_MASK_2: u32 = 1 << 15;
    pub const CAPABILITY_MASK_NOTICE: u32 = 1 << 22;
    pub const CLIENT_REREGISTRATION: u32 = 1 << 25;
    pub const OTHER_LOCAL_CHANGES_NOTICE: u32 = 1 << 26;
    pub const MULTICAST_FDB_TOP: u32 = 1 << 30;
}

/// Bits of PortInfo's CapabilityMask2 (rdma-core libibmad/iba_types.h `IB_PORT_CAP2_*`).
pub mod capability2 {
    pub const PORT_INFO_EXTENDED: u16 = 1 << 1;
    pub const WIDTH_2X: u16 = 1 << 4;
    pub const HDR: u16 = 1 << 5;
    pub const NDR: u16 = 1 << 10;
    pub const EXTENDED_SPEEDS_2: u16 = 1 << 11;
    pub const XDR: u16 = 1 << 12;
}

crate::layout! {
    /// The modifier is the port's number, with [`PortInfo::SM_SUPPORTS_EXTENDED_SPEEDS`] where that applies.
    pub struct PortInfo[64] = 0x15 {
        m_key: u64 = 0, 64, "Mkey", Hex;
        gid_prefix: u64 = 64, 64, "GidPrefix", Hex;
        lid: u16 = 128, 16, "Lid";
        sm_lid: u16 = 144, 16, "SMLid";
        capability_mask: u32 = 160, 32, "CapMask", CapabilityMask;
        diagnostic_code: u16 = 192, 16, "DiagCode", Hex;
        m_key_lease_period: u16 = 208, 16, "MkeyLeasePeriod";
        local_port: u8 = 224, 8, "LocalPort";
        width_enabled: u8 = 232, 8, "LinkWidthEnabled", WidthEnabled;
        width_supported: u8 = 240, 8, "LinkWidthSupported", WidthSupported;
        width_active: u8 = 248, 8, "LinkWidthActive", Width;
        speed_supported: u8 = 256, 4, "LinkSpeedSupported", SpeedSupported;
        port_state: u8 = 260, 4, "LinkState", PortState;
        physical_state: u8 = 264, 4, "PhysLinkState", PhysicalState;
        link_down_default_state: u8 = 268, 4, "LinkDownDefState", LinkDownDefault;
        m_key_protect_bits: u8 = 272, 2, "ProtectBits";
        lmc: u8 = 277, 3, "LMC";
        speed_active: u8 = 280, 4, "LinkSpeedActive", Speed;
        speed_enabled: u8 = 284, 4, "LinkSpeedEnabled", SpeedEnabled;
        neighbor_mtu: u8 = 288, 4, "NeighborMTU", Mtu;
        sm_sl: u8 = 292, 4, "SMSL";
        vl_cap: u8 = 296, 4, "VLCap", VlCap;
        init_type: u8 = 300, 4, "InitType", Hex;
        vl_high_limit: u8 = 304, 8, "VLHighLimit";
        vl_arbitration_high_cap: u8 = 312, 8, "VLArbHighCap";
        vl_arbitration_low_cap: u8 = 320, 8, "VLArbLowCap";
        init_type_reply: u8 = 328, 4, "InitReply", Hex;
        mtu_cap: u8 = 332, 4, "MtuCap", Mtu;
        vl_stall_count: u8 = 336, 3, "VLStallCount";
        head_of_queue_life: u8 = 339, 5, "HoqLife";
        operational_vls: u8 = 344, 4, "OperVLs", OperationalVls;
        partition_enforcement_inbound: bool = 348, 1, "PartEnforceInb";
        partition_enforcement_outbound: bool = 349, 1, "PartEnforceOutb";
        filter_raw_inbound: bool = 350, 1, "FilterRawInb";
        filter_raw_outbound: bool = 351, 1, "FilterRawOutb";
        m_key_violations: u16 = 352, 16, "MkeyViolations";
        p_key_violations: u16 = 368, 16, "PkeyViolations";
        q_key_violations: u16 = 384, 16, "QkeyViolations";
        guid_cap: u8 = 400, 8, "GuidCap";
        client_reregister: bool = 408, 1, "ClientReregister";
        multicast_p_key_trap_suppression: u8 = 409, 2, "McastPkeyTrapSuppressionEnabled";
        subnet_timeout: u8 = 411, 5, "SubnetTimeout";
        response_time: u8 = 419, 5, "RespTimeVal";
        local_physical_errors: u8 = 424, 4, "LocalPhysErr";
        overrun_errors: u8 = 428, 4, "OverrunErr";
        max_credit_hint: u16 = 432, 16, "MaxCreditHint";
        speed_ext2_active: u8 = 449, 2, "LinkSpeedExtActive2";
        speed_ext2_supported: u8 = 451, 2, "LinkSpeedExtSupported2";
        speed_ext2_enabled: u8 = 453, 3, "LinkSpeedExtEnabled2";
        round_trip_latency: u32 = 456, 24, "RoundTrip";
        capability_mask2: u16 = 480, 16, "CapabilityMask2", CapabilityMask2;
        speed_ext_active: u8 = 496, 4, "LinkSpeedExtActive", ExtendedSpeed;
        speed_ext_supported: u8 = 500, 4, "LinkSpeedExtSupported", ExtendedSpeedSupported;
        speed_ext_enabled: u8 = 507, 5, "LinkSpeedExtEnabled", ExtendedSpeedEnabled;
    }

    /// Forward error correction. The modifier is the port's number.
    pub struct PortInfoExtended[64] = 0x33 {
        capability_mask: u32 = 0, 32, "CapMask", Hex;
        fec_mode_active: u16 = 32, 16, "FECModeActive";
        fdr_fec_supported: u16 = 48, 16, "FDRFECModeSupported", Hex;
        fdr_fec_enabled: u16 = 64, 16, "FDRFECModeEnabled", Hex;
        edr_fec_supported: u16 = 80, 16, "EDRFECModeSupported", Hex;
        edr_fec_enabled: u16 = 96, 16, "EDRFECModeEnabled", Hex;
        hdr_fec_supported: u16 = 112, 16, "HDRFECModeSupported", Hex;
        hdr_fec_enabled: u16 = 128, 16, "HDRFECModeEnabled", Hex;
        ndr_fec_supported: u16 = 144, 16, "NDRFECModeSupported", Hex;
        ndr_fec_enabled: u16 = 160, 16, "NDRFECModeEnabled", Hex;
    }

    /// Where Mellanox devices report FDR10. The modifier is the port's number.
    pub struct MellanoxPortInfo[64] = 0xff90 {
        state_change_enable: u8 = 24, 8, "StateChangeEnable", Hex;
        speed_supported: u8 = 56, 8, "LinkSpeedSupported", Hex;
        speed_enabled: u8 = 88, 8, "LinkSpeedEnabled", Hex;
        speed_active: u8 = 120, 8, "LinkSpeedActive", Hex;
    }
}

impl PortInfo {
    /// Bit 31 of the attribute modifier (OpenSM opensm/osm_link_mgr.c `link_mgr_set_physp_pi`).
    pub const SM_SUPPORTS_EXTENDED_SPEEDS: u32 = 1 << 31;

    pub fn state(&self) -> PortState {
        PortState::from_code(self.port_state())
    }

    /// The active rate, with FDR10 read as QDR. `capabilities` is the PortInfo that holds this port's capability
    /// masks: port 0's on a switch, else this one.
    pub fn rate(&self, capabilities: &PortInfo) -> Option<Rate> {
        let mask = capabilities.capability_mask();
        let mask2 = if mask & capability::CAPABILITY_MASK_2 != 0 { capabilities.capability_mask2() } else { 0 };
        let code = if mask2 & capability2::EXTENDED_SPEEDS_2 != 0 && self.speed_ext2_active() != 0 {
            SpeedCode::Extended2(self.speed_ext2_active())
        } else if mask & capability::EXTENDED_SPEEDS != 0 && self.speed_ext_active() != 0 {
            SpeedCode::Extended(self.speed_ext_active())
        } else {
            SpeedCode::Basic(self.speed_active())
        };
        Some(Rate::new(Width::from_code(self.width_active())?, Speed::from_code(code)?))
    }
}

/// The number of data VLs that a VLCap or OperationalVLs code stands for; zero for a reserved code.
pub fn data_vls(code: u8) -> u8 {
    [0, 1, 2, 4, 8, 15].get(usize::from(code)).copied().unwrap_or(0)
}

/// The bytes that an MTU code stands for; zero for a reserved code.
pub fn mtu_bytes(code: u8) -> u16 {
    if (1..=5).contains(&code) { 128 << code } else { 0 }
}
