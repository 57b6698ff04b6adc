//! The CM's messages (Linux include/rdma/ibta_vol1_c12.h), and rdma_cm's header in their private data.

use mad::sa::Gid;
use mad::{Attribute, Packet, class, method};

mad::layout! {
    /// It has room for an alternate path, which we neither offer nor use.
    pub struct Req[232] = 0x10 {
        local_id: u32 = 0, 32;
        service_id: u64 = 64, 64;
        ca_guid: u64 = 128, 64;
        qpn: u32 = 256, 24;
        responder_resources: u8 = 280, 8;
        initiator_depth: u8 = 312, 8;
        remote_response_timeout: u8 = 344, 5;
        transport: u8 = 349, 2;
        flow_control: bool = 351, 1;
        psn: u32 = 352, 24;
        local_response_timeout: u8 = 376, 5;
        retry_count: u8 = 381, 3;
        p_key: u16 = 384, 16;
        mtu: u8 = 400, 4;
        rnr_retry_count: u8 = 405, 3;
        max_retries: u8 = 408, 4;
        has_srq: bool = 412, 1;
        extended_transport: u8 = 413, 3;
        local_lid: u16 = 416, 16;
        remote_lid: u16 = 432, 16;
        local_gid: Gid = 448, 128;
        remote_gid: Gid = 576, 128;
        flow_label: u32 = 704, 20;
        rate: u8 = 730, 6;
        traffic_class: u8 = 736, 8;
        hop_limit: u8 = 744, 8;
        sl: u8 = 752, 4;
        is_subnet_local: bool = 756, 1;
        ack_timeout: u8 = 760, 5;
        private_data: [u8; 92] = 1120, 736;
    }

    pub struct Mra[232] = 0x11 {
        local_id: u32 = 0, 32;
        remote_id: u32 = 32, 32;
        message: u8 = 64, 2;
        service_timeout: u8 = 72, 5;
    }

    pub struct Rej[232] = 0x12 {
        local_id: u32 = 0, 32;
        remote_id: u32 = 32, 32;
        message: u8 = 64, 2;
        info_length: u8 = 72, 7;
        reason: u16 = 80, 16;
        /// With [`reason::TIMEOUT`], the sender's node GUID.
        info: u64 = 96, 64;
        private_data: [u8; 148] = 672, 1184;
    }

    pub struct Rep[232] = 0x13 {
        local_id: u32 = 0, 32;
        remote_id: u32 = 32, 32;
        qpn: u32 = 96, 24;
        /// The place of an XRC target's number.
        eecn: u32 = 128, 24;
        psn: u32 = 160, 24;
        responder_resources: u8 = 192, 8;
        initiator_depth: u8 = 200, 8;
        ack_delay: u8 = 208, 5;
        flow_control: bool = 215, 1;
        rnr_retry_count: u8 = 216, 3;
        has_srq: bool = 219, 1;
        ca_guid: u64 = 224, 64;
        private_data: [u8; 196] = 288, 1568;
    }

    pub struct Rtu[232] = 0x14 {
        local_id: u32 = 0, 32;
        remote_id: u32 = 32, 32;
    }

    pub struct Dreq[232] = 0x15 {
        local_id: u32 = 0, 32;
        remote_id: u32 = 32, 32;
        remote_qpn: u32 = 64, 24;
    }

    pub struct Drep[232] = 0x16 {
        local_id: u32 = 0, 32;
        remote_id: u32 = 32, 32;
    }

    pub struct SidrReq[232] = 0x17 {
        request_id: u32 = 0, 32;
        p_key: u16 = 32, 16;
        service_id: u64 = 64, 64;
        private_data: [u8; 216] = 128, 1728;
    }

    pub struct SidrRep[232] = 0x18 {
        request_id: u32 = 0, 32;
        status: u8 = 32, 8;
        qpn: u32 = 64, 24;
        service_id: u64 = 96, 64;
        q_key: u32 = 160, 32;
        private_data: [u8; 136] = 768, 1088;
    }

    /// `cma_hdr`. An IPv4 address is the last 32 bits of its field.
    pub struct IpHeader[36] {
        version: u8 = 0, 8;
        ip_version: u8 = 8, 4;
        source_port: u16 = 16, 16;
        source: u128 = 32, 128;
        destination: u128 = 160, 128;
    }
}

/// `ib_cm_rej_reason`.
pub mod reason {
    pub const TIMEOUT: u16 = 4;
    pub const INVALID_SERVICE_ID: u16 = 8;
    pub const INVALID_TRANSPORT: u16 = 9;
    pub const STALE_CONNECTION: u16 = 10;
    pub const INVALID_GID: u16 = 12;
    pub const INVALID_MTU: u16 = 26;
    pub const CONSUMER: u16 = 28;
    pub const VENDOR_OPTION: u16 = 35;
}

/// `ib_cm_sidr_status`.
pub mod sidr {
    pub const SUCCESS: u8 = 0;
    pub const UNSUPPORTED: u8 = 1;
    pub const REJECT: u8 = 2;
}

/// What an MRA or a REJ is about (`cm_msg_response`).
pub mod about {
    pub const REQ: u8 = 0;
    pub const REP: u8 = 1;
    pub const OTHER: u8 = 2;
}

pub fn packet<A: Attribute>(message: &A, tid: u64) -> Packet {
    Packet::request(class::CONNECTION, method::SEND, A::ID, 0).with_tid(tid).with_payload(message)
}

/// Pads with zeros. `None` if it is too long.
pub(crate) fn padded<const N: usize>(bytes: &[u8]) -> Option<[u8; N]> {
    (bytes.len() <= N).then(|| std::array::from_fn(|index| bytes.get(index).copied().unwrap_or(0)))
}
