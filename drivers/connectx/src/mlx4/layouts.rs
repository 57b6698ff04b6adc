//! The structures that the driver shares with the card. All are big-endian.
//!
//! Each cites the Linux 6.12 definition that it was read from. Paths are in drivers/net/ethernet/mellanox/mlx4 unless
//! they start with include/.

/// The bit offset of a byte.
const fn byte(offset: usize) -> usize {
    offset * 8
}

/// The bit offset of bit `number`, counted from the least significant, in the 32-bit word at `offset`.
const fn bit(offset: usize, number: usize) -> usize {
    offset * 8 + 31 - number
}

mad::layout! {
    /// fw.c `mlx4_QUERY_FW`.
    pub struct FirmwareInfo[0x100] {
        pages: u16 = byte(0x00), 16;
        major: u16 = byte(0x02), 16;
        subminor: u16 = byte(0x04), 16;
        minor: u16 = byte(0x06), 16;
        interface_revision: u16 = byte(0x0a), 16;
        log_max_commands: u8 = byte(0x0f), 8;
        error_offset: u64 = byte(0x30), 64;
        error_words: u32 = byte(0x38), 32;
        /// Counts 64-bit BARs.
        error_bar: u8 = byte(0x3c), 2;
    }

    /// fw.c `mlx4_MOD_STAT_CFG`.
    pub struct StaticConfig[0x100] {
        set_page_size: u8 = byte(0x02), 8;
        log_page_size: u8 = byte(0x03), 8;
    }

    /// fw.c `mlx4_QUERY_DEV_CAP`; the flags are `MLX4_DEV_CAP_FLAG_*` of include/linux/mlx4/device.h.
    pub struct Capabilities[0x100] {
        log_max_srq_wqes: u8 = byte(0x10), 8;
        log_max_wqes: u8 = byte(0x11), 8;
        log_reserved_qps: u8 = byte(0x12) + 4, 4;
        log_max_qps: u8 = byte(0x13) + 3, 5;
        log_reserved_srqs: u8 = byte(0x14), 4;
        log_max_srqs: u8 = byte(0x15) + 3, 5;
        log_max_cqes: u8 = byte(0x19), 8;
        log_reserved_cqs: u8 = byte(0x1a) + 4, 4;
        log_max_cqs: u8 = byte(0x1b) + 3, 5;
        log_max_mpts: u8 = byte(0x1d) + 2, 6;
        log_reserved_eqs: u8 = byte(0x1e) + 4, 4;
        log_max_eqs: u8 = byte(0x1f) + 4, 4;
        log_reserved_mtts: u8 = byte(0x20), 4;
        log_reserved_mpts: u8 = byte(0x22) + 4, 4;
        system_eqs: u16 = byte(0x26) + 4, 12;
        log_max_reads_sent: u8 = byte(0x29) + 2, 6;
        ack_delay: u8 = byte(0x35) + 3, 5;
        ports: u8 = byte(0x37) + 4, 4;
        log_max_message: u8 = byte(0x38) + 3, 5;
        /// A bit for each code of a static rate.
        static_rates: u16 = byte(0x3c), 16;
        large_cqes: bool = bit(0x40, 30), 1;
        large_eqes: bool = bit(0x40, 29), 1;
        port_management_events: bool = bit(0x40, 27), 1;
        sensing: bool = bit(0x40, 23), 1;
        rss_fragments: bool = bit(0x40, 20), 1;
        counters: bool = bit(0x40, 16), 1;
        multicast_steering: bool = bit(0x40, 10), 1;
        unicast_steering: bool = bit(0x40, 9), 1;
        atomics: bool = bit(0x44, 18), 1;
        memory_windows: bool = bit(0x44, 16), 1;
        mixed_port_types: bool = bit(0x44, 12), 1;
        ipoib_checksums: bool = bit(0x44, 7), 1;
        xrc: bool = bit(0x44, 3), 1;
        reserved_uars: u8 = byte(0x48), 4;
        log_uar_megabytes: u8 = byte(0x49) + 2, 6;
        log_min_page_size: u8 = byte(0x4b), 8;
        max_send_wqe: u16 = byte(0x52), 16;
        max_receive_wqe: u16 = byte(0x56), 16;
        reserved_pds: u8 = byte(0x64), 4;
        log_max_pds: u8 = byte(0x65) + 2, 6;
        reserved_xrcds: u8 = byte(0x66), 4;
        log_max_xrcds: u8 = byte(0x67) + 3, 5;
        max_counters: u32 = byte(0x68), 32;
        software_cq_init: bool = bit(0x70, 23), 1;
        rdmarc_entry_size: u16 = byte(0x80), 16;
        qp_entry_size: u16 = byte(0x82), 16;
        aux_entry_size: u16 = byte(0x84), 16;
        alt_entry_size: u16 = byte(0x86), 16;
        eq_entry_size: u16 = byte(0x88), 16;
        cq_entry_size: u16 = byte(0x8a), 16;
        srq_entry_size: u16 = byte(0x8c), 16;
        cmpt_entry_size: u16 = byte(0x8e), 16;
        mtt_entry_size: u16 = byte(0x90), 16;
        mpt_entry_size: u16 = byte(0x92), 16;
        type_2_windows: bool = bit(0x94, 9), 1;
        cable_events: bool = bit(0x9c, 7), 1;
        max_icm_size: u64 = byte(0xa0), 64;
        mad_demux: bool = bit(0xb0, 0), 1;
    }

    /// fw.c `mlx4_QUERY_PORT`.
    pub struct PortCapabilities[0x100] {
        link_up: bool = 0, 1;
        suggests_ethernet: bool = 4, 1;
        ethernet: bool = 6, 1;
        infiniband: bool = 7, 1;
        log_gids: u8 = byte(0x07), 4;
        log_pkeys: u8 = byte(0x07) + 4, 4;
        mac: u64 = byte(0x12), 48;
    }

    /// fw.c `mlx4_QUERY_FUNC`.
    pub struct FunctionLimits[0x100] {
        reserved_eqs: u16 = byte(0x04), 16;
        max_eqs: u16 = byte(0x06), 16;
        reserved_uars: u8 = byte(0x0b) + 4, 4;
    }

    /// fw.c `mlx4_QUERY_ADAPTER` and `get_board_id`.
    pub struct AdapterInfo[0x100] {
        first_signature: u16 = byte(0x20), 16;
        topspin_board_id: [u8; 64] = byte(0x40), 512;
        /// The bytes of each word are reversed.
        board_id: [u8; 16] = byte(0xf0), 128;
        second_signature: u16 = byte(0xfe), 16;
    }

    /// One entry of MAP_FA, MAP_ICM_AUX or MAP_ICM (fw.c `mlx4_map_cmd`).
    pub struct PageMapping[16] {
        virtual_address: u64 = 0, 64;
        page_number: u64 = byte(8), 52;
        log_pages: u8 = byte(15), 8;
    }

    /// fw.c `mlx4_INIT_HCA`. A table's size takes the low bits of its base, so it is set after the base.
    pub struct InitHca[0x200] {
        version: u8 = 0, 8;
        /// In units of 16 bytes.
        log_cache_line: u8 = byte(0x0e), 3;
        cache_line_valid: bool = byte(0x0e) + 3, 1;
        rss_fragments: bool = bit(0x14, 13), 1;
        counters: bool = bit(0x14, 4), 1;
        ipoib_checksums: bool = bit(0x14, 3), 1;
        big_endian_host: bool = bit(0x14, 1), 1;
        check_datagram_port: bool = bit(0x14, 0), 1;
        cable_events: bool = bit(0x18, 31), 1;
        qp_base: u64 = byte(0x30), 64;
        log_qps: u8 = byte(0x37), 8;
        srq_base: u64 = byte(0x48), 64;
        log_srqs: u8 = byte(0x4f), 8;
        cq_base: u64 = byte(0x50), 64;
        log_cqs: u8 = byte(0x57), 8;
        large_cqes: bool = bit(0x58, 30), 1;
        large_eqes: bool = bit(0x58, 29), 1;
        alt_base: u64 = byte(0x60), 64;
        aux_base: u64 = byte(0x70), 64;
        eq_base: u64 = byte(0x80), 64;
        log_eqs: u8 = byte(0x87), 8;
        system_eqs: u16 = byte(0x8a), 16;
        rdmarc_base: u64 = byte(0x90), 64;
        log_reads_per_qp: u8 = byte(0x97), 8;
        multicast_base: u64 = byte(0xc0), 64;
        log_multicast_entry_size: u8 = byte(0xd3), 8;
        log_multicast_hash_size: u8 = byte(0xd7), 8;
        unicast_steering: bool = byte(0xd8) + 4, 1;
        log_multicast_entries: u8 = byte(0xdb), 8;
        mpt_base: u64 = byte(0xf0), 64;
        memory_windows: bool = byte(0xf8), 1;
        log_mpts: u8 = byte(0xfb), 8;
        mtt_base: u64 = byte(0x100), 64;
        cmpt_base: u64 = byte(0x108), 64;
        log_uars: u8 = byte(0x12a), 8;
    }

    /// fw.c `mlx4_check_smp_firewall_active`: the attributes that firmware keeps from the host.
    pub struct MadDemux[0x1000] {
        set: u32 = byte(0x10), 32;
        get_response: u32 = byte(0x20), 32;
        trap: u32 = byte(0x40), 32;
        trap_repress: u32 = byte(0x70), 32;
    }

    /// mlx4.h `mlx4_eq_context`, eq.c `mlx4_create_eq`.
    pub struct EqContext[64] {
        state: u8 = bit(0, 11), 4;
        log_entries: u8 = byte(0x0c), 8;
        vector: u8 = byte(0x17), 8;
        mtt_offset: u64 = byte(0x1b), 40;
    }

    /// mlx4.h `mlx4_cq_context`, cq.c `mlx4_cq_alloc`.
    pub struct CqContext[64] {
        log_entries: u8 = byte(0x0c), 8;
        uar: u32 = byte(0x0d), 24;
        eq: u8 = byte(0x17), 8;
        mtt_offset: u64 = byte(0x1b), 40;
        doorbell_record: u64 = byte(0x38), 64;
    }

    /// mlx4.h `mlx4_srq_context`, srq.c `mlx4_srq_alloc`.
    pub struct SrqContext[48] {
        log_entries: u8 = 0, 8;
        number: u32 = byte(0x01), 24;
        /// In units of 16 bytes.
        log_stride: u8 = byte(0x04), 8;
        xrcd: u16 = byte(0x06), 16;
        cq: u32 = byte(0x09), 24;
        mtt_offset: u64 = byte(0x13), 40;
        protection_domain: u32 = byte(0x19), 24;
        limit: u16 = byte(0x1c), 16;
        doorbell_record: u64 = byte(0x28), 64;
    }

    /// mlx4.h `mlx4_mpt_entry`, mr.c `mlx4_mr_enable`.
    pub struct MptEntry[64] {
        status: u8 = bit(0, 31), 4;
        memory_io: bool = bit(0, 17), 1;
        allows_windows: bool = bit(0, 15), 1;
        atomic: bool = bit(0, 14), 1;
        remote_write: bool = bit(0, 13), 1;
        remote_read: bool = bit(0, 12), 1;
        local_write: bool = bit(0, 11), 1;
        local_read: bool = bit(0, 10), 1;
        physical: bool = bit(0, 9), 1;
        is_region: bool = bit(0, 8), 1;
        is_type_2_window: bool = bit(0x04, 7), 1;
        index: u32 = byte(0x08), 32;
        invalidation: u8 = bit(0x0c, 25), 2;
        protection_domain: u32 = byte(0x0d), 24;
        start: u64 = byte(0x10), 64;
        length: u64 = byte(0x18), 64;
        mtt_offset: u64 = byte(0x2c), 64;
        log_page_size: u32 = byte(0x38), 32;
    }

    /// include/linux/mlx4/qp.h `mlx4_qp_path`.
    pub struct AddressPath[44] {
        pkey_index: u8 = byte(3), 8;
        counter_index: u8 = byte(4), 8;
        has_grh: bool = byte(5), 1;
        path_bits: u8 = byte(5) + 1, 7;
        remote_lid: u16 = byte(6), 16;
        ack_timeout: u8 = byte(8), 5;
        is_ethernet: bool = byte(8) + 7, 1;
        gid_index: u8 = byte(9), 8;
        static_rate: u8 = byte(10), 8;
        hop_limit: u8 = byte(11), 8;
        traffic_class: u8 = bit(12, 27), 8;
        flow_label: u32 = bit(12, 19), 20;
        remote_gid: u128 = byte(16), 128;
        /// It has the port and the service level in it.
        schedule_queue: u8 = byte(32), 8;
    }

    /// The mailbox of a QP's transition or query: a mask of optional fields, then at byte 8 include/linux/mlx4/qp.h
    /// `mlx4_qp_context` (qp.c `__mlx4_qp_modify`).
    pub struct QpContext[0x100] {
        optional_fields: u32 = 0, 32;
        state: u8 = bit(0x08, 31), 4;
        service_type: u8 = byte(0x09), 8;
        migration_state: u8 = bit(0x08, 12), 2;
        protection_domain: u32 = byte(0x0d), 24;
        mtu: u8 = byte(0x10), 3;
        log_max_message: u8 = byte(0x10) + 3, 5;
        /// Logarithms: of the entries, and in the last three bits of the stride in units of 16 bytes.
        rq_size_stride: u8 = byte(0x11), 8;
        log_send_entries: u8 = byte(0x12) + 1, 4;
        log_send_stride: u8 = byte(0x12) + 5, 3;
        reserved_lkey: bool = byte(0x13) + 3, 1;
        uar: u32 = byte(0x15), 24;
        number: u32 = byte(0x19), 24;
        remote_number: u32 = byte(0x1d), 24;
        path: AddressPath = byte(0x20), 352;
        alt_path: AddressPath = byte(0x4c), 352;
        ack_request_frequency: u8 = bit(0x78, 31), 4;
        log_sra_max: u8 = bit(0x78, 23), 3;
        retries: u8 = bit(0x78, 18), 3;
        rnr_retries: u8 = bit(0x78, 15), 3;
        fast_registration: bool = bit(0x78, 11), 1;
        send_psn: u32 = byte(0x81), 24;
        log_rra_max: u8 = bit(0x98, 23), 3;
        /// Read, write and atomic.
        remote_access: u8 = bit(0x98, 15), 3;
        /// `MLX4_QP_BIT_RIC`: its acknowledgements tell the peer not to count on credits for receives.
        invalid_credits: bool = bit(0x98, 4), 1;
        rnr_timer: u8 = byte(0x9c) + 3, 5;
        receive_psn: u32 = byte(0x9d), 24;
        keep_vlan_tags: bool = bit(0xc8, 30), 1;
        send_cq: u32 = byte(0x85), 24;
        xrcd: u16 = byte(0xa2), 16;
        receive_cq: u32 = byte(0xa5), 24;
        doorbell_record: u64 = byte(0xa8), 64;
        qkey: u32 = byte(0xb0), 32;
        has_srq: bool = bit(0xb4, 24), 1;
        srq: u32 = byte(0xb5), 24;
        mtt_offset: u64 = byte(0xd3), 40;
    }

    /// SET_PORT for InfiniBand (port.c `mlx4_SET_PORT`).
    pub struct InfinibandPort[0x100] {
        change_mtu: bool = bit(0, 22), 1;
        change_vls: bool = bit(0, 21), 1;
        mtu: u8 = bit(0, 15), 4;
        /// A count, not InfiniBand's code.
        vls: u8 = bit(0, 7), 4;
        capability_mask: u32 = byte(4), 32;
    }

    /// SET_PORT for Ethernet (mlx4.h `mlx4_set_port_general_context`).
    pub struct EthernetPort[0x100] {
        change_transmit_pause: bool = bit(0, 2), 1;
        change_receive_pause: bool = bit(0, 1), 1;
        change_mtu: bool = bit(0, 0), 1;
        mtu: u16 = byte(6), 16;
    }

    /// The input of MAD_IFC: a MAD, and who sent it (drivers/infiniband/hw/mlx4/mad.c `mlx4_MAD_IFC`).
    pub struct RelayedMad[0x200] {
        packet: mad::Packet = 0, 2048;
        our_qp: u32 = byte(0x100), 32;
        their_qp: u32 = byte(0x108), 32;
        service_level: u8 = byte(0x10c), 4;
        has_global_header: bool = byte(0x10d), 1;
        path_bits: u8 = byte(0x10d) + 1, 7;
        pkey_index: u16 = byte(0x112), 16;
        global_header: crate::common::headers::GlobalHeader = byte(0x140), 320;
    }

    /// include/linux/mlx4/device.h `mlx4_eqe`. Its type says which fields apply.
    pub struct EventEntry[32] {
        kind: u8 = byte(1), 8;
        subtype: u8 = byte(3), 8;
        queue: u32 = byte(5), 24;
        temperature: u16 = byte(4), 16;
        /// In a port-management or cable event.
        managed_port: u8 = byte(7), 8;
        /// In a port-management event about PortInfo.
        changed_attributes: u32 = byte(12), 32;
        /// In a port-change event.
        changed_port: u8 = byte(12), 4;
        /// Of a command, as are the next two.
        token: u16 = byte(6), 16;
        status: u8 = byte(15), 8;
        output: u64 = byte(16), 64;
    }

    /// The start of mlx4.h `mlx4_mgm`; its members follow, a word each.
    pub struct SteeringEntry[32] {
        /// The next entry of its chain, or zero.
        next: u32 = 0, 26;
        protocol: u8 = byte(4), 2;
        members: u32 = byte(5), 24;
        gid: u128 = byte(16), 128;
    }

    /// mlx4.h `mlx4_set_port_rqp_calc_context`.
    pub struct ReceiveSteering[0x100] {
        base_qp: u32 = byte(1), 24;
        unknown_mac_index: u8 = byte(11), 8;
        no_vlan_index: u8 = byte(13), 8;
        unknown_vlan_index: u8 = byte(15), 8;
        promiscuous: bool = byte(20), 1;
        promiscuous_qp: u32 = byte(21), 24;
        multicast_mode: u8 = byte(24), 2;
        multicast_qp: u32 = byte(25), 24;
    }
}
