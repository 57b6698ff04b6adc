//! The headers of an unreliable datagram, for cards that leave them to software.
//!
//! Layouts and lengths: Linux drivers/infiniband/core/ud_header.c (`lrh_table`, `grh_table`, `bth_table`,
//! `deth_table`, `ib_ud_header_init`).

use mad::{GlobalRoute, Layout, MAD_SIZE};

const ICRC_SIZE: usize = 4;
const NEXT_HEADER_LOCAL: u8 = 2;
const NEXT_HEADER_GLOBAL: u8 = 3;
const NEXT_HEADER_TRANSPORT: u8 = 0x1b;
const UD_SEND_ONLY: u8 = 0x64;
/// What follows the route headers of a MAD.
const PAYLOAD_LENGTH: usize = Transport::SIZE + MAD_SIZE + ICRC_SIZE;

mad::layout! {
    /// LRH.
    pub struct LocalRoute[8] {
        vl: u8 = 0, 4;
        service_level: u8 = 8, 4;
        next_header: u8 = 14, 2;
        destination: u16 = 16, 16;
        length_in_words: u16 = 37, 11;
        source: u16 = 48, 16;
    }

    /// GRH.
    pub struct GlobalHeader[40] {
        version: u8 = 0, 4;
        traffic_class: u8 = 4, 8;
        flow_label: u32 = 12, 20;
        payload_length: u16 = 32, 16;
        next_header: u8 = 48, 8;
        hop_limit: u8 = 56, 8;
        source: u128 = 64, 128;
        destination: u128 = 192, 128;
    }

    /// BTH, then DETH.
    pub struct Transport[20] {
        opcode: u8 = 0, 8;
        pkey: u16 = 16, 16;
        destination_qp: u32 = 40, 24;
        sequence_number: u32 = 72, 24;
        qkey: u32 = 96, 32;
        source_qp: u32 = 136, 24;
    }
}

impl GlobalHeader {
    /// The header of a MAD between two GIDs.
    pub fn new(route: &GlobalRoute, source: u128, destination: u128) -> Self {
        Self::default()
            .with_version(6)
            .with_traffic_class(route.traffic_class)
            .with_flow_label(route.flow_label)
            .with_payload_length(PAYLOAD_LENGTH as u16)
            .with_next_header(NEXT_HEADER_TRANSPORT)
            .with_hop_limit(route.hop_limit)
            .with_source(source)
            .with_destination(destination)
    }

    /// The way back to this packet's sender (Linux core/verbs.c `ib_init_ah_attr_from_wc`).
    pub fn reply_route(&self, gid_index: u8) -> GlobalRoute {
        GlobalRoute {
            gid: self.source(),
            gid_index,
            hop_limit: 0xff,
            traffic_class: self.traffic_class(),
            flow_label: self.flow_label(),
        }
    }
}

/// All that goes before a MAD that has no GRH.
pub const LOCAL_HEADERS: usize = LocalRoute::SIZE + Transport::SIZE;
pub const GLOBAL_HEADERS: usize = LOCAL_HEADERS + GlobalHeader::SIZE;

/// Joins the headers, and fills in the lengths, the opcode and which header follows which. `global` is a GRH or empty.
#[inline(always)]
pub fn join<const SIZE: usize>(local: LocalRoute, global: &[u8], transport: Transport) -> [u8; SIZE] {
    let local = local
        .with_next_header(if global.is_empty() { NEXT_HEADER_LOCAL } else { NEXT_HEADER_GLOBAL })
        .with_length_in_words(((LocalRoute::SIZE + global.len() + PAYLOAD_LENGTH) / 4) as u16);
    let mut bytes = [0; SIZE];
    bytes[..LocalRoute::SIZE].copy_from_slice(&local.0);
    bytes[LocalRoute::SIZE..SIZE - Transport::SIZE].copy_from_slice(global);
    bytes[SIZE - Transport::SIZE..].copy_from_slice(&transport.with_opcode(UD_SEND_ONLY).0);
    bytes
}
