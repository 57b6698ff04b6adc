//! One management datagram, and the numbers in its header.
//!
//! Layouts and values: Linux include/rdma/ib_mad.h (`ib_mad_hdr`, `ib_rmpp_hdr`, `ib_sa_hdr`, `ib_vendor_mad`) and
//! include/rdma/ib_smi.h (`ib_smp`).

use crate::layout::copy_prefix;
use crate::{DirectedPath, Layout, lid};

/// The size of every MAD on the wire.
pub const MAD_SIZE: usize = 256;
/// The size of the header that all classes share.
pub const COMMON_HEADER_SIZE: usize = 24;

/// Management classes.
pub mod class {
    pub const SUBNET_LID: u8 = 0x01;
    pub const SUBNET_DIRECTED: u8 = 0x81;
    pub const SUBNET_ADMIN: u8 = 0x03;
    pub const PERFORMANCE: u8 = 0x04;
    pub const BOARD: u8 = 0x05;
    pub const DEVICE: u8 = 0x06;
    pub const CONNECTION: u8 = 0x07;
    pub const MELLANOX_1: u8 = 0x09;
    pub const MELLANOX_2: u8 = 0x0a;
    pub const DEVICE_ADMIN: u8 = 0x10;
    pub const BOOT_INFORMATION: u8 = 0x12;
    pub const CONGESTION: u8 = 0x21;

    /// Whether the class travels on QP0.
    pub fn is_subnet_management(class: u8) -> bool {
        matches!(class, SUBNET_LID | SUBNET_DIRECTED)
    }

    /// Whether the class is in the second vendor range, whose MADs carry an OUI.
    pub fn has_oui(class: u8) -> bool {
        (0x30..=0x4f).contains(&class)
    }

    /// Whether the class has an RMPP header (Linux core/mad.c `ib_is_mad_class_rmpp`).
    pub fn has_rmpp(class: u8) -> bool {
        matches!(class, SUBNET_ADMIN | DEVICE | DEVICE_ADMIN | BOOT_INFORMATION) || has_oui(class)
    }

    /// Where the class's attribute starts.
    pub fn data_offset(class: u8) -> usize {
        match class {
            SUBNET_ADMIN => 56,
            SUBNET_LID | SUBNET_DIRECTED | PERFORMANCE | BOARD | CONGESTION => 64,
            DEVICE | DEVICE_ADMIN | BOOT_INFORMATION => 64,
            _ if has_oui(class) => 40,
            _ => super::COMMON_HEADER_SIZE,
        }
    }

    /// The class version that we send.
    pub fn version(class: u8) -> u8 {
        if matches!(class, SUBNET_ADMIN | CONNECTION | CONGESTION) { 2 } else { 1 }
    }
}

/// Methods. A response has its request's value with [`RESPONSE`](method::RESPONSE) set, but Set is answered by GetResp.
pub mod method {
    pub const GET: u8 = 0x01;
    pub const SET: u8 = 0x02;
    pub const SEND: u8 = 0x03;
    pub const TRAP: u8 = 0x05;
    pub const REPORT: u8 = 0x06;
    pub const TRAP_REPRESS: u8 = 0x07;
    pub const GET_TABLE: u8 = 0x12;
    pub const GET_TRACE_TABLE: u8 = 0x13;
    pub const GET_MULTI: u8 = 0x14;
    pub const DELETE: u8 = 0x15;
    pub const RESPONSE: u8 = 0x80;
    pub const GET_RESPONSE: u8 = GET | RESPONSE;
}

/// Values of the status field that all classes share.
pub mod status {
    pub const BUSY: u16 = 0x01;
    pub const REDIRECT: u16 = 0x02;
    pub const BAD_VERSION: u16 = 0x04;
    pub const UNSUPPORTED_METHOD: u16 = 0x08;
    pub const UNSUPPORTED_ATTRIBUTE: u16 = 0x0c;
    pub const INVALID_VALUE: u16 = 0x1c;
}

crate::layout! {
    /// A MAD. The fields after `modifier` overlap; the class says which apply.
    pub struct Packet[MAD_SIZE] {
        base_version: u8 = 0, 8;
        class: u8 = 8, 8;
        class_version: u8 = 16, 8;
        method: u8 = 24, 8;
        /// With the direction bit, in a directed-route SMP; see [`Packet::status`].
        status_word: u16 = 32, 16;
        /// The direction bit of a directed-route SMP.
        returning: bool = 32, 1;
        hop_pointer: u8 = 48, 8;
        hop_count: u8 = 56, 8;
        tid: u64 = 64, 64;
        attribute: u16 = 128, 16;
        modifier: u32 = 160, 32;

        m_key: u64 = 192, 64;
        dr_slid: u16 = 256, 16;
        dr_dlid: u16 = 272, 16;
        initial_path: [u8; 64] = 1024, 512;
        return_path: [u8; 64] = 1536, 512;

        rmpp_version: u8 = 192, 8;
        rmpp_type: u8 = 200, 8;
        rmpp_response_time: u8 = 208, 5;
        rmpp_last: bool = 213, 1;
        rmpp_first: bool = 214, 1;
        rmpp_active: bool = 215, 1;
        rmpp_status: u8 = 216, 8;
        rmpp_segment: u32 = 224, 32;
        /// The payload length in a data segment, the end of the new window in an acknowledgement.
        rmpp_length_or_window: u32 = 256, 32;

        sa_key: u64 = 288, 64;
        /// The distance between the records of a table, in units of eight bytes.
        sa_attribute_offset: u16 = 352, 16;
        sa_component_mask: u64 = 384, 64;

        oui: u32 = 296, 24;
    }
}

impl Packet {
    /// A request with an empty attribute. An SMP made this way is routed by LID.
    pub fn request(class: u8, method: u8, attribute: u16, modifier: u32) -> Self {
        let mut packet = Self::default();
        packet.0[..4].copy_from_slice(&[1, class, class::version(class), method]);
        packet.set_attribute(attribute);
        packet.set_modifier(modifier);
        packet
    }

    /// An SMP that is directed from end to end.
    pub fn directed(method: u8, attribute: u16, modifier: u32, path: &DirectedPath) -> Self {
        let mut packet = Self::request(class::SUBNET_DIRECTED, method, attribute, modifier);
        packet.set_dr_slid(lid::PERMISSIVE);
        packet.set_dr_dlid(lid::PERMISSIVE);
        packet.set_hop_count(path.hops());
        copy_prefix(&mut packet.0[129..192], path.ports());
        packet
    }

    /// The outbound path of a directed-route SMP.
    pub fn path(&self) -> DirectedPath {
        DirectedPath::from_ports(&self.0[129..129 + usize::from(self.hop_count().min(63))]).unwrap_or_default()
    }

    pub fn is_directed(&self) -> bool {
        self.class() == class::SUBNET_DIRECTED
    }

    /// Whether this MAD keeps the transaction id of one received (Linux core/mad.c `ib_response_mad`).
    #[inline]
    pub fn is_response(&self) -> bool {
        self.method() & method::RESPONSE != 0
            || self.method() == method::TRAP_REPRESS
            || (self.class() == class::BOARD && self.modifier() & 1 != 0)
    }

    /// Whether this MAD is part of an RMPP transfer.
    pub fn is_rmpp(&self) -> bool {
        class::has_rmpp(self.class()) && self.rmpp_active()
    }

    /// The status, without the direction bit.
    pub fn status(&self) -> u16 {
        if self.is_directed() { self.status_word() & 0x7fff } else { self.status_word() }
    }

    /// Turns a request into its response, keeping the attribute and the route.
    #[must_use]
    pub fn into_response(mut self, status: u16) -> Self {
        self.set_method(match self.method() {
            method::SET => method::GET_RESPONSE,
            method::TRAP => method::TRAP_REPRESS,
            other => other | method::RESPONSE,
        });
        self.set_status_word(status);
        if self.is_directed() {
            self.set_returning(true);
        }
        self
    }

    /// The attribute's bytes: 64 in an SMP, else up to the end.
    pub fn data(&self) -> &[u8] {
        &self.0[self.data_range()]
    }

    pub fn data_mut(&mut self) -> &mut [u8] {
        let range = self.data_range();
        &mut self.0[range]
    }

    /// The attribute, read as `L`.
    pub fn payload<L: Layout>(&self) -> L {
        L::from_bytes(self.data())
    }

    #[must_use]
    pub fn with_payload<L: Layout>(mut self, payload: &L) -> Self {
        copy_prefix(self.data_mut(), payload.as_bytes());
        self
    }

    fn data_range(&self) -> std::ops::Range<usize> {
        let end = if class::is_subnet_management(self.class()) { 128 } else { MAD_SIZE };
        class::data_offset(self.class())..end
    }
}
