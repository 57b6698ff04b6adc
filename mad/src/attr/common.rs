//! Attributes that every class shares.

crate::layout! {
    pub struct ClassPortInfo[72] = 0x01 {
        base_version: u8 = 0, 8, "BaseVersion";
        class_version: u8 = 8, 8, "ClassVersion";
        capability_mask: u16 = 16, 16, "CapabilityMask", Hex;
        capability_mask2: u32 = 32, 27, "CapabilityMask2", Hex;
        response_time: u8 = 59, 5, "RespTimeVal";
        redirect_gid: u128 = 64, 128, "RedirectGID", Bytes;
        redirect_traffic_class: u8 = 192, 8, "RedirectTC", Hex;
        redirect_sl: u8 = 200, 4, "RedirectSL";
        redirect_flow_label: u32 = 204, 20, "RedirectFL", Hex;
        redirect_lid: u16 = 224, 16, "RedirectLID";
        redirect_p_key: u16 = 240, 16, "RedirectPKey", Hex;
        redirect_qp: u32 = 264, 24, "RedirectQP", Hex;
        redirect_q_key: u32 = 288, 32, "RedirectQKey", Hex;
        trap_gid: u128 = 320, 128, "TrapGID", Bytes;
        trap_traffic_class: u8 = 448, 8, "TrapTC", Hex;
        trap_sl: u8 = 456, 4, "TrapSL";
        trap_flow_label: u32 = 460, 20, "TrapFL", Hex;
        trap_lid: u16 = 480, 16, "TrapLID";
        trap_p_key: u16 = 496, 16, "TrapPKey", Hex;
        trap_hop_limit: u8 = 512, 8, "TrapHL";
        trap_qp: u32 = 520, 24, "TrapQP", Hex;
        trap_q_key: u32 = 544, 32, "TrapQKey", Hex;
    }

    /// The fields after `details` overlay it, by trap number (OpenSM include/iba/ib_types.h `ib_mad_notice_attr_t`).
    /// An SMP has no room for the issuer's GID.
    pub struct Notice[80] = 0x02 {
        is_generic: bool = 0, 1;
        notice_type: u8 = 1, 7;
        producer_type: u32 = 8, 24;
        trap_number: u16 = 32, 16;
        issuer_lid: u16 = 48, 16;
        toggle: bool = 64, 1;
        count: u16 = 65, 15;
        details: [u8; 54] = 80, 432;
        issuer_gid: u128 = 512, 128;

        /// Traps 64 to 67: the port or group that came or went.
        gid: u128 = 128, 128;
        /// Trap 128.
        switch_lid: u16 = 80, 16;
        /// Traps 129 to 131, 144, 145 and 256; in 257 and 258, the sender.
        lid: u16 = 96, 16;
        /// Traps 129 to 131.
        port: u8 = 112, 8;
        /// Trap 144.
        other_local_changes: bool = 127, 1;
        capability_mask: u32 = 128, 32;
        change_flags: u16 = 160, 16;
        capability_mask2: u16 = 176, 16;
        /// Trap 145.
        system_guid: u64 = 128, 64;
        /// Trap 256.
        bad_dr_slid: u16 = 112, 16;
        bad_method: u8 = 128, 8;
        bad_attribute: u16 = 144, 16;
        bad_modifier: u32 = 160, 32;
        bad_m_key: u64 = 192, 64;
        /// Traps 257 and 258.
        destination_lid: u16 = 112, 16;
        bad_key: u32 = 128, 32;
        sl: u8 = 160, 4;
        source_qp: u32 = 168, 24;
        destination_qp: u32 = 200, 24;
        source_gid: u128 = 224, 128;
        destination_gid: u128 = 352, 128;
    }
}
