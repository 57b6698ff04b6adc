//! The structures that the driver shares with the card. All are big-endian.
//!
//! Each names its definition: in Linux's include/linux/mlx5/mlx5_ifc.h, whose bit offsets these are, unless another
//! header is given. A command's input or output is laid out whole, with its 16 bytes of header.

const fn byte(offset: usize) -> usize {
    offset * 8
}

/// Where most commands have their context.
const BODY: usize = 0x80;
const QPC: usize = 0xc0;
/// Where the contexts of the Ethernet objects start.
const CONTEXT: usize = 0x100;
const WQ: usize = CONTEXT + 0x180;

mad::layout! {
    /// `cmd_queue_entry`.
    pub struct Descriptor[64] {
        kind: u8 = 0, 8;
        input_length: u32 = 0x20, 32;
        input_mailbox: u64 = 0x40, 64;
        input: [u8; 16] = 0x80, 128;
        output: [u8; 16] = 0x100, 128;
        output_mailbox: u64 = 0x180, 64;
        output_length: u32 = 0x1c0, 32;
        token: u8 = 0x1e0, 8;
        signature: u8 = 0x1e8, 8;
        delivery_status: u8 = 0x1f8, 7;
        is_owned_by_hardware: bool = 0x1ff, 1;
    }

    /// What follows the data in a `cmd_if_box`.
    pub struct BlockTrailer[64] {
        next: u64 = 0x180, 64;
        number: u32 = 0x1c0, 32;
        token: u8 = 0x1e8, 8;
    }

    /// How every output starts, such as `alloc_pd_out`.
    pub struct Reply[16] {
        status: u8 = 0, 8;
        syndrome: u32 = 0x20, 32;
        /// Of what was created.
        number: u32 = 0x48, 24;
    }

    /// `query_issi_out`.
    pub struct Interfaces[112] {
        has_version_1: bool = 0x37e, 1;
    }

    /// `query_pages_out` and `manage_pages_in`.
    pub struct PageCount[16] {
        function: u16 = 0x50, 16;
        pages: u32 = 0x60, 32;
    }

    /// `cmd_hca_cap`, by Linux's names.
    pub struct Capabilities[256] {
        page_request_disable: bool = 0x6, 1;
        hca_cap_2: bool = 0x20, 1;
        log_max_srq_sz: u8 = 0x80, 8;
        log_max_qp_sz: u8 = 0x88, 8;
        log_max_qp: u8 = 0x9b, 5;
        log_max_srq: u8 = 0xab, 5;
        uplink_follow: bool = 0xb1, 1;
        log_max_cq_sz: u8 = 0xc8, 8;
        log_max_cq: u8 = 0xdb, 5;
        log_max_eq_sz: u8 = 0xe0, 8;
        log_max_mkey: u8 = 0xea, 6;
        log_max_ra_req_qp: u8 = 0x14a, 6;
        log_max_ra_res_qp: u8 = 0x15a, 6;
        gid_table_size: u16 = 0x170, 16;
        pkey_table_size: u16 = 0x190, 16;
        ib_virt: bool = 0x1a2, 1;
        nic_flow_table: bool = 0x1a6, 1;
        eswitch_manager: bool = 0x1a7, 1;
        local_ca_ack_delay: u8 = 0x1ab, 5;
        port_module_event: bool = 0x1b0, 1;
        port_type: u8 = 0x1b6, 2;
        num_ports: u8 = 0x1b8, 8;
        log_max_msg: u8 = 0x1c3, 5;
        temp_warn_event: bool = 0x1d0, 1;
        stat_rate_support: u16 = 0x1e0, 16;
        cqe_version: u8 = 0x1fc, 4;
        cmdif_checksum: u8 = 0x210, 2;
        atomic: bool = 0x21e, 1;
        imaicl: bool = 0x231, 1;
        set_deth_sqpn: bool = 0x238, 1;
        xrc: bool = 0x23c, 1;
        max_wqe_sz_sq: u16 = 0x290, 16;
        max_wqe_sz_rq: u16 = 0x2b0, 16;
        max_qp_mcg: u32 = 0x2e7, 25;
        log_max_mcg: u8 = 0x318, 8;
        log_max_pd: u8 = 0x32b, 5;
        log_max_xrcd: u8 = 0x33b, 5;
        log_max_wq_sz: u8 = 0x3db, 5;
        sq_ts_format: u8 = 0x440, 2;
        rq_ts_format: u8 = 0x442, 2;
        log_uar_page_sz: u16 = 0x490, 16;
    }

    /// `cmd_hca_cap_2`.
    pub struct MoreCapabilities[32] {
        multiplane: bool = 0xd8, 1;
    }

    /// `atomic_caps`.
    pub struct AtomicCapabilities[256] {
        result_order: u8 = 0x40, 2;
        can_use_host_order: bool = 0x46, 1;
        has_fetch_add: bool = 0x9e, 1;
        has_compare_swap: bool = 0x9f, 1;
        has_8_bytes: bool = 0xbc, 1;
    }

    /// `query_adapter_out`.
    pub struct AdapterInfo[272] {
        board_id: [u8; 16] = BODY + 0x780, 128;
    }

    /// `create_eq_in`, `create_cq_in` and `modify_cq_in`, whose contexts agree in all that we set.
    pub struct NewRing[272] {
        /// What a resize changes.
        field_select: u32 = 0x60, 32;
        /// Of a completion queue, in units of 64 bytes.
        log_entry_size: u8 = BODY + 0x8, 3;
        ignores_overrun: bool = BODY + 0xe, 1;
        log_entries: u8 = BODY + 0x63, 5;
        uar: u32 = BODY + 0x68, 24;
        /// Of a completion queue. An event queue has its interrupt vector here.
        event_queue: u32 = BODY + 0xa0, 32;
        doorbell_record: u64 = BODY + 0x1c0, 64;
        /// Of an event queue.
        events: u64 = 0x2c0, 64;
    }

    /// `create_mkey_in`.
    pub struct MkeyContext[272] {
        is_free: bool = BODY + 0x1, 1;
        umr_enabled: bool = BODY + 0x10, 1;
        atomic: bool = BODY + 0x11, 1;
        remote_write: bool = BODY + 0x12, 1;
        remote_read: bool = BODY + 0x13, 1;
        local_write: bool = BODY + 0x14, 1;
        local_read: bool = BODY + 0x15, 1;
        access_mode: u8 = BODY + 0x16, 2;
        qp: u32 = BODY + 0x20, 24;
        tag: u8 = BODY + 0x38, 8;
        covers_everything: bool = BODY + 0x60, 1;
        remote_invalidation: bool = BODY + 0x67, 1;
        domain: u32 = BODY + 0x68, 24;
        start: u64 = BODY + 0x80, 64;
        length: u64 = BODY + 0xc0, 64;
        /// In pairs of pages, as is the next.
        room_for_translations: u32 = BODY + 0x1a0, 32;
        translations: u32 = 0x300, 32;
        log_page_size: u8 = BODY + 0x1da, 6;
    }

    /// `ads`.
    pub struct AddressPath[44] {
        pkey_index: u16 = 0x10, 16;
        has_grh: bool = 0x28, 1;
        path_bits: u8 = 0x29, 7;
        remote_lid: u16 = 0x30, 16;
        ack_timeout: u8 = 0x40, 5;
        gid_index: u8 = 0x48, 8;
        static_rate: u8 = 0x54, 4;
        hop_limit: u8 = 0x58, 8;
        traffic_class: u8 = 0x64, 8;
        flow_label: u32 = 0x6c, 20;
        remote_gid: u128 = 0x80, 128;
        service_level: u8 = 0x124, 4;
        port: u8 = 0x128, 8;
    }

    /// `create_qp_in`, `query_qp_out`, and the input of a transition, such as `rst2init_qp_in`.
    pub struct QpContext[272] {
        number: u32 = 0x48, 24;
        optional_fields: u32 = 0x80, 32;
        state: u8 = QPC, 4;
        service_type: u8 = QPC + 0x8, 8;
        migration_state: u8 = QPC + 0x13, 2;
        blocks_loopback: bool = QPC + 0x21, 1;
        domain: u32 = QPC + 0x28, 24;
        mtu: u8 = QPC + 0x40, 3;
        log_max_message: u8 = QPC + 0x43, 5;
        log_receive_entries: u8 = QPC + 0x49, 4;
        log_receive_stride: u8 = QPC + 0x4d, 3;
        has_no_sq: bool = QPC + 0x50, 1;
        log_send_blocks: u8 = QPC + 0x51, 4;
        timestamp_format: u8 = QPC + 0x58, 2;
        uar: u32 = QPC + 0x68, 24;
        user_index: u32 = QPC + 0x88, 24;
        remote_number: u32 = QPC + 0xa8, 24;
        path: AddressPath = QPC + 0xc0, 352;
        alt_path: AddressPath = QPC + 0x220, 352;
        log_ack_request_frequency: u8 = QPC + 0x380, 4;
        log_sra_max: u8 = QPC + 0x388, 3;
        retries: u8 = QPC + 0x38d, 3;
        rnr_retries: u8 = QPC + 0x390, 3;
        send_psn: u32 = QPC + 0x3c8, 24;
        send_cq: u32 = QPC + 0x3e8, 24;
        /// The source that its datagrams name, if not itself.
        source_number: u32 = QPC + 0x408, 24;
        log_rra_max: u8 = QPC + 0x488, 3;
        atomic_mode: u8 = QPC + 0x48c, 4;
        /// Read, write and atomic.
        remote_access: u8 = QPC + 0x490, 3;
        /// In 64ths of a page.
        page_offset: u8 = QPC + 0x494, 6;
        rnr_timer: u8 = QPC + 0x4a3, 5;
        receive_psn: u32 = QPC + 0x4a8, 24;
        xrcd: u32 = QPC + 0x4c8, 24;
        receive_cq: u32 = QPC + 0x4e8, 24;
        doorbell_record: u64 = QPC + 0x500, 64;
        qkey: u32 = QPC + 0x540, 32;
        receive_queue_type: u8 = QPC + 0x565, 3;
        srq: u32 = QPC + 0x568, 24;
    }

    /// `create_rmp_in`, `modify_rmp_in` and `query_rmp_out`.
    pub struct RmpContext[272] {
        former_state: u8 = 0x40, 4;
        number: u32 = 0x48, 24;
        change_limit: bool = 0xbf, 1;
        state: u8 = CONTEXT + 0x8, 4;
        limit: u16 = WQ + 0x30, 16;
        domain: u32 = WQ + 0x48, 24;
        doorbell_record: u64 = WQ + 0x80, 64;
        log_stride: u8 = WQ + 0x10c, 4;
        log_entries: u8 = WQ + 0x11b, 5;
    }

    /// `create_xrc_srq_in` and `query_xrc_srq_out`.
    pub struct XrcSrqContext[272] {
        log_entries: u8 = BODY + 0x4, 4;
        /// In units of 16 bytes.
        log_stride: u8 = BODY + 0x25, 3;
        xrcd: u32 = BODY + 0x28, 24;
        cq: u32 = BODY + 0x48, 24;
        user_index: u32 = BODY + 0x88, 24;
        domain: u32 = BODY + 0xc8, 24;
        limit: u16 = BODY + 0xe0, 16;
        doorbell_record: u64 = BODY + 0x140, 64;
    }

    /// `arm_xrc_srq_in`.
    pub struct XrcSrqLimit[16] {
        number: u32 = 0x48, 24;
        limit: u16 = 0x70, 16;
    }

    /// `mad_ifc_in` and `mad_ifc_out`.
    pub struct RelayedMad[272] {
        port: u8 = 0x58, 8;
        packet: mad::Packet = BODY, 2048;
    }

    /// `query_hca_vport_pkey_in`, `query_hca_vport_gid_in` and `query_hca_vport_context_in`.
    pub struct VportQuery[16] {
        port: u8 = 0x4c, 4;
        index: u16 = 0x70, 16;
    }

    /// `query_hca_vport_context_out` and `modify_hca_vport_context_in`.
    pub struct InfinibandVport[528] {
        port: u8 = 0x4c, 4;
        has_smi: bool = BODY + 0x101, 1;
        is_grh_required: bool = BODY + 0x103, 1;
        planes: u8 = BODY + 0x108, 8;
        physical_state: u8 = BODY + 0x110, 4;
        state: u8 = BODY + 0x11c, 4;
        system_guid: u64 = BODY + 0x140, 64;
        port_guid: u64 = BODY + 0x180, 64;
        node_guid: u64 = BODY + 0x1c0, 64;
        capability_mask: u32 = BODY + 0x200, 32;
        /// The bits that may change, or are to.
        capability_selection: u32 = BODY + 0x220, 32;
        lid: u16 = BODY + 0x300, 16;
        init_type_reply: u8 = BODY + 0x314, 4;
        lmc: u8 = BODY + 0x318, 3;
        subnet_timeout: u8 = BODY + 0x31b, 5;
        sm_lid: u16 = BODY + 0x320, 16;
        sm_sl: u8 = BODY + 0x330, 4;
        qkey_violations: u16 = BODY + 0x340, 16;
        pkey_violations: u16 = BODY + 0x350, 16;
    }

    /// `query_nic_vport_context_out`.
    pub struct EthernetVport[272] {
        system_guid: u64 = BODY + 0x140, 64;
        node_guid: u64 = BODY + 0x1c0, 64;
        mac: u64 = BODY + 0x7b0, 48;
    }

    /// `modify_nic_vport_context_in`.
    pub struct EthernetVportChange[512] {
        change_mtu: bool = 0x79, 1;
        change_promiscuity: bool = 0x7b, 1;
        change_addresses: bool = 0x7d, 1;
        mtu: u16 = 0x800 + 0x130, 16;
        /// Of the addresses, which follow.
        are_multicast: bool = 0x800 + 0x787, 1;
        addresses: u16 = 0x800 + 0x794, 12;
        /// For unicast, multicast and all frames.
        promiscuity: u8 = 0x800 + 0x780, 3;
    }

    /// `query_vport_state_out`.
    pub struct VportState[16] {
        admin_state: u8 = 0x78, 4;
        state: u8 = 0x7c, 4;
    }

    /// `pcap_reg`.
    pub struct PortCapabilities[20] {
        port: u8 = 0x8, 8;
        mask: u32 = 0x20, 32;
    }

    /// `pmtu_reg`.
    pub struct PortMtu[16] {
        port: u8 = 0x8, 8;
        largest: u16 = 0x20, 16;
        wanted: u16 = 0x40, 16;
        current: u16 = 0x60, 16;
    }

    /// `pvlc_reg`.
    pub struct PortVls[16] {
        port: u8 = 0x8, 8;
        vl_cap: u8 = 0x3c, 4;
    }

    /// `ptys_reg`.
    pub struct PortRate[64] {
        port: u8 = 0x8, 8;
        is_infiniband: bool = 0x1f, 1;
        width: u16 = 0x140, 16;
        speed: u16 = 0x150, 16;
    }

    /// `paos_reg`.
    pub struct PortSwitch[16] {
        port: u8 = 0x8, 8;
        wanted: u8 = 0x14, 4;
        change: bool = 0x20, 1;
    }

    /// driver.h `mlx5_reg_host_endianness`, as core/main.c `set_hca_ctrl` writes it.
    pub struct HostEndianness[16] {
        is_big: bool = 0, 1;
    }

    /// `create_tis_in`.
    pub struct NewTis[192] {
        transport_domain: u32 = CONTEXT + 0x128, 24;
    }

    /// `create_tir_in`.
    pub struct NewTir[272] {
        queue: u32 = CONTEXT + 0xe8, 24;
        transport_domain: u32 = CONTEXT + 0x128, 24;
    }

    /// `create_sq_in`, `create_rq_in`, `modify_sq_in` and `modify_rq_in`.
    pub struct RawQueue[272] {
        former_state: u8 = 0x40, 4;
        number: u32 = 0x48, 24;
        state: u8 = CONTEXT + 0x8, 4;
        timestamp_format: u8 = CONTEXT + 0x1a, 2;
        user_index: u32 = CONTEXT + 0x28, 24;
        cq: u32 = CONTEXT + 0x48, 24;
        /// Of a send queue, as are the next three.
        flush_sends_on_error: bool = CONTEXT + 0x3, 1;
        inline_mode: u8 = CONTEXT + 0x5, 3;
        tis_count: u16 = CONTEXT + 0x100, 16;
        tis: u32 = CONTEXT + 0x168, 24;
        /// Of a receive queue, as is the next.
        keep_vlan_tags: bool = CONTEXT + 0x3, 1;
        flush_receives_on_error: bool = CONTEXT + 0xd, 1;
        ring_type: u8 = WQ, 4;
        domain: u32 = WQ + 0x48, 24;
        uar: u32 = WQ + 0x68, 24;
        doorbell_record: u64 = WQ + 0x80, 64;
        log_stride: u8 = WQ + 0x10c, 4;
        log_entries: u8 = WQ + 0x11b, 5;
    }

    /// `create_flow_table_in`. Zeros ask for a receive table of one entry, at the first level.
    pub struct NewFlowTable[72] {}

    /// `set_flow_table_root_in`, `destroy_flow_table_in`, `destroy_flow_group_in` and `delete_fte_in`.
    pub struct FlowObject[64] {
        table: u32 = 0xa8, 24;
        group: u32 = 0xc0, 32;
    }

    /// `create_flow_group_in`. Zeros ask for the first entry alone, matching every frame.
    pub struct NewFlowGroup[1024] {
        table: u32 = 0xa8, 24;
    }

    /// `set_fte_in`. Its destinations follow.
    pub struct FlowEntry[832] {
        table: u32 = 0xa8, 24;
        group: u32 = 0x200 + 0x20, 32;
        action: u16 = 0x200 + 0x70, 16;
        destinations: u32 = 0x200 + 0x88, 24;
    }

    /// device.h `mlx5_eqe`, with the members of `ev_data`.
    pub struct EventEntry[64] {
        kind: u8 = byte(1), 8;
        subtype: u8 = byte(3), 8;
        failed_cq: u32 = byte(33), 24;
        function: u16 = byte(34), 16;
        module_status: u8 = byte(35) + 4, 4;
        pages: u32 = byte(36), 32;
        port: u8 = byte(40), 4;
        queue_type: u8 = byte(52), 8;
        queue: u32 = byte(57), 24;
    }
}
