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
const PATH: usize = QPC + 0xc0;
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
        is_the_card_s: bool = 0x1ff, 1;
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
        log_max_qp_sz: u8 = 0x88, 8;
        log_max_qp: u8 = 0x9b, 5;
        uplink_follow: bool = 0xb1, 1;
        log_max_cq_sz: u8 = 0xc8, 8;
        log_max_eq_sz: u8 = 0xe0, 8;
        log_max_ra_req_qp: u8 = 0x14a, 6;
        log_max_ra_res_qp: u8 = 0x15a, 6;
        gid_table_size: u16 = 0x170, 16;
        pkey_table_size: u16 = 0x190, 16;
        ib_virt: bool = 0x1a2, 1;
        nic_flow_table: bool = 0x1a6, 1;
        eswitch_manager: bool = 0x1a7, 1;
        port_module_event: bool = 0x1b0, 1;
        port_type: u8 = 0x1b6, 2;
        num_ports: u8 = 0x1b8, 8;
        log_max_msg: u8 = 0x1c3, 5;
        temp_warn_event: bool = 0x1d0, 1;
        cqe_version: u8 = 0x1fc, 4;
        cmdif_checksum: u8 = 0x210, 2;
        atomic: bool = 0x21e, 1;
        set_deth_sqpn: bool = 0x238, 1;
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

    /// `create_eq_in` and `create_cq_in`, whose contexts agree in all that we set.
    pub struct NewRing[272] {
        log_entries: u8 = BODY + 0x63, 5;
        uar: u32 = BODY + 0x68, 24;
        /// Of a completion queue. An event queue has its interrupt vector here.
        event_queue: u32 = BODY + 0xa0, 32;
        doorbell_record: u64 = BODY + 0x1c0, 64;
        /// Of an event queue.
        events: u64 = 0x2c0, 64;
    }

    /// `create_mkey_in`.
    pub struct NewKey[272] {
        atomic: bool = BODY + 0x11, 1;
        remote_write: bool = BODY + 0x12, 1;
        remote_read: bool = BODY + 0x13, 1;
        local_write: bool = BODY + 0x14, 1;
        local_read: bool = BODY + 0x15, 1;
        /// Without it, addresses are the device's own.
        is_translated: bool = BODY + 0x17, 1;
        qp: u32 = BODY + 0x20, 24;
        tag: u8 = BODY + 0x38, 8;
        covers_everything: bool = BODY + 0x60, 1;
        domain: u32 = BODY + 0x68, 24;
        start: u64 = BODY + 0x80, 64;
        length: u64 = BODY + 0xc0, 64;
        /// In pairs of pages, as is the next.
        room_for_translations: u32 = BODY + 0x1a0, 32;
        translations: u32 = 0x300, 32;
        log_page_size: u8 = BODY + 0x1da, 6;
    }

    /// `create_qp_in`, and the input of a transition, such as `rst2init_qp_in`.
    pub struct QpContext[272] {
        number: u32 = 0x48, 24;
        optional_fields: u32 = 0x80, 32;
        service_type: u8 = QPC + 0x8, 8;
        migration_state: u8 = QPC + 0x13, 2;
        domain: u32 = QPC + 0x28, 24;
        mtu: u8 = QPC + 0x40, 3;
        log_max_message: u8 = QPC + 0x43, 5;
        log_receive_entries: u8 = QPC + 0x49, 4;
        log_receive_stride: u8 = QPC + 0x4d, 3;
        log_send_blocks: u8 = QPC + 0x51, 4;
        timestamp_format: u8 = QPC + 0x58, 2;
        uar: u32 = QPC + 0x68, 24;
        user_index: u32 = QPC + 0x88, 24;
        remote_number: u32 = QPC + 0xa8, 24;
        pkey_index: u16 = PATH + 0x10, 16;
        has_global_header: bool = PATH + 0x28, 1;
        remote_lid: u16 = PATH + 0x30, 16;
        ack_timeout: u8 = PATH + 0x40, 5;
        hop_limit: u8 = PATH + 0x58, 8;
        remote_gid: u128 = PATH + 0x80, 128;
        service_level: u8 = PATH + 0x124, 4;
        port: u8 = PATH + 0x128, 8;
        log_ack_request_frequency: u8 = QPC + 0x380, 4;
        log_reads_sent: u8 = QPC + 0x388, 3;
        retries: u8 = QPC + 0x38d, 3;
        not_ready_retries: u8 = QPC + 0x390, 3;
        send_psn: u32 = QPC + 0x3c8, 24;
        send_cq: u32 = QPC + 0x3e8, 24;
        /// The source that its datagrams name, if not itself.
        source_number: u32 = QPC + 0x408, 24;
        log_reads_served: u8 = QPC + 0x488, 3;
        atomic_mode: u8 = QPC + 0x48c, 4;
        remote_read: bool = QPC + 0x490, 1;
        remote_write: bool = QPC + 0x491, 1;
        remote_atomic: bool = QPC + 0x492, 1;
        not_ready_timer: u8 = QPC + 0x4a3, 5;
        receive_psn: u32 = QPC + 0x4a8, 24;
        receive_cq: u32 = QPC + 0x4e8, 24;
        doorbell_record: u64 = QPC + 0x500, 64;
        qkey: u32 = QPC + 0x540, 32;
        receive_queue_type: u8 = QPC + 0x565, 3;
    }

    /// `mad_ifc_in` and `mad_ifc_out`.
    pub struct RelayedMad[272] {
        remote_lid: u16 = 0x40, 16;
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
        needs_global_header: bool = BODY + 0x103, 1;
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
        lmc: u8 = BODY + 0x318, 3;
        sm_lid: u16 = BODY + 0x320, 16;
        sm_sl: u8 = BODY + 0x330, 4;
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
        wanted: u16 = 0x40, 16;
        current: u16 = 0x60, 16;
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
    pub struct NewSender[192] {
        transport_domain: u32 = CONTEXT + 0x128, 24;
    }

    /// `create_tir_in`.
    pub struct NewReceiver[272] {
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
        senders: u16 = CONTEXT + 0x100, 16;
        sender: u32 = CONTEXT + 0x168, 24;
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

    /// device.h `mlx5_cqe64` and `mlx5_err_cqe`; hw/mlx5/cq.c `handle_responder`.
    pub struct Completion[64] {
        path_bits: u8 = byte(17) + 1, 7;
        source_lid: u16 = byte(22), 16;
        global_header: u8 = byte(24) + 2, 2;
        service_level: u8 = byte(24) + 4, 4;
        source_qp: u32 = byte(25), 24;
        /// In version 1.
        user_index: u32 = byte(33), 24;
        immediate: u32 = byte(36), 32;
        pkey: u16 = byte(38), 16;
        length: u32 = byte(44), 32;
        vendor_syndrome: u8 = byte(54), 8;
        syndrome: u8 = byte(55), 8;
        /// An Ethernet frame has its flow tag here instead (rdma-core providers/mlx5/cq.c `mlx5_cq_read_flow_tag`).
        qp: u32 = byte(57), 24;
        block_index: u16 = byte(60), 16;
        opcode: u8 = byte(63), 4;
    }

    /// The first half of qp.h `mlx5_wqe_ctrl_seg`, which is also what rings the doorbell.
    pub struct Doorbell[8] {
        block_index: u16 = byte(1), 16;
        opcode: u8 = byte(3), 8;
        qp: u32 = byte(4), 24;
        size: u8 = byte(7) + 2, 6;
    }

    /// qp.h `mlx5_wqe_ctrl_seg`. Its first half is the send queue's to write.
    pub struct Control[16] {
        completion: bool = byte(11) + 4, 1;
        immediate: u32 = byte(12), 32;
    }

    /// qp.h `mlx5_av`.
    pub struct AddressVector[48] {
        qkey: u32 = 0, 32;
        is_whole: bool = byte(8), 1;
        qp: u32 = byte(9), 24;
        service_level: u8 = byte(12) + 4, 4;
        path_bits: u8 = byte(13) + 1, 7;
        lid: u16 = byte(14), 16;
        traffic_class: u8 = byte(26), 8;
        hop_limit: u8 = byte(27), 8;
        has_global_header: bool = byte(28) + 1, 1;
        gid_index: u8 = byte(28) + 4, 8;
        flow_label: u32 = byte(28) + 12, 20;
        gid: u128 = byte(32), 128;
    }

    /// qp.h `mlx5_wqe_eth_seg`, with the start of the frame.
    pub struct EthernetSegment[32] {
        header_length: u16 = byte(12), 16;
        header: [u8; 18] = byte(14), 144;
    }
}
