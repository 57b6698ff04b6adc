//! Subnet administration: its records, their component masks, and the values in them.
//!
//! Layouts, component numbers and codes: OpenSM include/iba/ib_types.h (`ib_*_record_t`, `IB_*_COMPMASK_*`).

mod client;
mod gid;
mod record;
mod records;
mod units;

pub use client::{Join, SaAnswer, SaClient, SaError};
pub use gid::Gid;
pub use record::{HEADER_SIZE, Pattern, Record, request, table};
pub use records::*;
pub use units::{Mtu, PathRate, Selector};

/// The SA's own values of the status field.
pub mod status {
    pub const NO_RESOURCES: u16 = 0x0100;
    pub const REQUEST_INVALID: u16 = 0x0200;
    pub const NO_RECORDS: u16 = 0x0300;
    pub const TOO_MANY_RECORDS: u16 = 0x0400;
    pub const INVALID_GID: u16 = 0x0500;
    pub const INSUFFICIENT_COMPONENTS: u16 = 0x0600;
    pub const DENIED: u16 = 0x0700;
}

/// Bits of the SA's ClassPortInfo:CapabilityMask (OpenSM include/opensm/osm_base.h `OSM_CAP_*`).
pub mod capability {
    pub const MULTICAST: u16 = 1 << 9;
    pub const MULTIPATH: u16 = 1 << 10;
    pub const CAPABILITY_MASK_MATCH: u16 = 1 << 13;
}

/// Bits of the SA's ClassPortInfo:CapabilityMask2 (`OSM_CAP2_*`).
pub mod capability2 {
    pub const QOS: u32 = 1 << 1;
    pub const MULTICAST_FDB_TOP: u32 = 1 << 3;
    pub const ALIAS_GUIDS: u32 = 1 << 5;
    pub const FULL_PORT_INFO_RECORDS: u32 = 1 << 6;
    pub const EXTENDED_SPEEDS: u32 = 1 << 7;
    pub const MULTICAST_SERVICE_RECORDS: u32 = 1 << 8;
    pub const CAPABILITY_MASK_2_MATCH: u32 = 1 << 10;
    pub const SEND_ONLY_FULL_MEMBER: u32 = 1 << 12;
    pub const WIDTH_2X: u32 = 1 << 13;
    pub const HDR: u32 = 1 << 15;
}

/// Bits of MCMemberRecord:JoinState.
pub mod join_state {
    pub const FULL: u8 = 1;
    pub const NON_MEMBER: u8 = 2;
    pub const SEND_ONLY: u8 = 4;
    pub const SEND_ONLY_FULL: u8 = 8;
}
