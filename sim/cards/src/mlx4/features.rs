//! The cards that the model can be.
//!
//! Limits and flags are those that Linux logged (`debug_level=1`) on real cards, as posted to its mailing lists.
//! The flags' numbers are in include/linux/mlx4/device.h.

use sim::CardIdentity;

/// Dual port, different protocol: one port can be InfiniBand while the other is Ethernet.
pub(super) const MIXED_PORTS: u64 = 1 << 12;
const IB_OVER_ETHERNET: u64 = 1 << 30;
pub(super) const COUNTERS: u64 = 1 << 48;
const SENSING: u64 = 1 << 55;
pub(super) const MANAGEMENT_EVENTS: u64 = 1 << 59;
/// 64-byte event and completion entries.
pub(super) const LARGE_ENTRIES: u64 = 3 << 61;

/// RC, UC, UD, XRC, SRQ, IPoIB checksums, key violation counters, large LSO headers, path migration, atomics,
/// address vector checks and UD multicast.
const TRANSPORTS: u64 = 0x0036_83cf;
/// Unicast loopback, FCS control, UDP RSS, and unicast and multicast steering.
const STEERING: u64 = 0x705 << 32;
pub(super) const MEMORY_WINDOWS: u64 = 1 << 16;

/// What a card and its firmware can do.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Features {
    /// What the chip calls itself in BAR 0 (mstflint, mtcr_ul_com.c `mtcr_check_signature`).
    pub(super) hardware_id: u32,
    pub(crate) firmware: [u16; 3],
    pub(super) flags: u64,
    pub(super) memory_flags: u32,
    pub(super) reserved_lkey: u32,
    pub(super) max_eqs: u32,
    pub(super) reserved_uars: u8,
    pub(super) reserved_mpts: u32,
    pub(super) reserved_mtts: u32,
    pub(super) max_pds: u32,
    /// Whether the firmware has what came in 2014 and after: QUERY_FUNC's event queue counts, MAD_DEMUX, CONFIG_DEV,
    /// time stamps, entry strides and completion queues that software initialises.
    pub(super) recent: bool,
    pub(super) ethernet: bool,
    /// Whether the flash holds port types.
    pub(super) settings: bool,
    pub(super) capability_mask: u32,
    /// The most data VLs that fit beside an MTU of 4096.
    pub(super) vls_at_4096: u32,
}

pub(super) const LOG_MAX_WORK_REQUESTS: u8 = 14;
pub(super) const LOG_MAX_CQES: u8 = 22;
/// Of QPs, SRQs, CQs and memory keys.
pub(super) const LOG_MAX_OBJECTS: u8 = 24;
pub(super) const MTU_4096: u8 = 5;
/// PortInfo's code for VL0 to VL7.
pub(super) const EIGHT_VLS: u8 = 4;
pub(super) const RESERVED_QPS: u32 = 64;
pub(super) const RESERVED_SRQS: u32 = 64;
pub(super) const RESERVED_CQS: u32 = 128;
pub(super) const RESERVED_PDS: u32 = 4;
pub(super) const RESERVED_XRCDS: u32 = 0;
/// The event queues that `recent` firmware shares out among PCI functions.
pub(super) const SYSTEM_EQS: u32 = 1024;
pub(super) const PORTS: u8 = 2;
/// The length of each port's P_Key and GUID tables.
pub(super) const PORT_TABLE_LEN: u16 = 128;

/// The limits are those of firmware 2.11.500 with SR-IOV on (netdev list, 2013-04-14). The version is a later one,
/// since port types in flash came with 2.31.5000.
pub(crate) const CONNECTX3: Features = Features {
    hardware_id: 0x1_01f5,
    firmware: [2, 31, 5000],
    flags: TRANSPORTS
        | STEERING
        | MIXED_PORTS
        | IB_OVER_ETHERNET
        | COUNTERS
        | SENSING
        | MANAGEMENT_EVENTS
        | LARGE_ENTRIES,
    memory_flags: 0x0010_4cc0,
    reserved_lkey: 0x8000,
    max_eqs: 32,
    reserved_uars: 7,
    reserved_mpts: 256,
    reserved_mtts: 32,
    max_pds: 1 << 17,
    recent: false,
    ethernet: true,
    settings: true,
    capability_mask: 0x0251_4868,
    vls_at_4096: 8,
};

/// The limits are from a log of 2015, without the Ethernet offloads that it lists.
pub(crate) const CONNECTX3_PRO: Features = Features {
    hardware_id: 0x1f7,
    firmware: [2, 40, 5000],
    flags: CONNECTX3.flags | MEMORY_WINDOWS,
    memory_flags: 0x0010_4ec0,
    max_eqs: 512,
    reserved_uars: 2,
    reserved_mtts: 64,
    recent: true,
    ..CONNECTX3
};

/// The limits are those of firmware 2.6.900 (linux-rdma list, 2014-02-03), with mixed ports added. It senses without
/// saying so, as Linux assumes for its device id (mlx4/main.c `mlx4_dev_cap`).
pub(crate) const CONNECTX2: Features = Features {
    hardware_id: 0xb0_0190,
    firmware: [2, 9, 1000],
    flags: TRANSPORTS | MIXED_PORTS | IB_OVER_ETHERNET,
    memory_flags: 0xcc0,
    reserved_lkey: 0x500,
    max_eqs: 512,
    reserved_uars: 1,
    reserved_mpts: 16,
    reserved_mtts: 16,
    max_pds: 1 << 23,
    settings: false,
    capability_mask: 0x0251_0868,
    vls_at_4096: 4,
    ..CONNECTX3
};

pub(crate) const CONNECTX3_UNMIXED: Features = Features { flags: CONNECTX3.flags & !MIXED_PORTS, ..CONNECTX3 };

pub(crate) const CONNECTX3_IB: Features =
    Features { flags: CONNECTX3.flags & !(MIXED_PORTS | IB_OVER_ETHERNET | SENSING), ethernet: false, ..CONNECTX3 };

impl Features {
    pub(crate) fn identity(&self, device_id: u16) -> CardIdentity {
        CardIdentity {
            ports: PORTS,
            device_id,
            revision: self.hardware_id >> 16,
            capability_mask: self.capability_mask,
            vl_cap: EIGHT_VLS,
            mtu_cap: MTU_4096,
            pkeys: PORT_TABLE_LEN,
            guids: PORT_TABLE_LEN as u8,
        }
    }

    pub(super) fn has(&self, flags: u64) -> bool {
        self.flags & flags == flags
    }

    /// Each UAR page serves four event queues, so reserving a page reserves those (mlx4/fw.c
    /// `mlx4_QUERY_DEV_CAP`).
    pub(super) fn reserved_eqs(&self) -> u32 {
        4 * u32::from(self.reserved_uars)
    }
}
