//! Every way in which our firmware commands differ from those of Linux 6.12 on the connectx3 profile, and why.
//!
//! Offsets are those of the mailboxes in Linux's drivers/net/ethernet/mellanox/mlx4.

use std::fmt;

use Place::{InputModifier, OnlyLinux, OnlyOurs, Parameter};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Place {
    OnlyOurs,
    OnlyLinux,
    /// How often it is sent.
    Count,
    OpcodeModifier,
    InputModifier,
    /// Its nine highest bits, which are apart from any number in it.
    ModifierFlags,
    /// The immediate input.
    Parameter,
    /// The offset and width of a field of the input mailbox, from the top bit of its first byte.
    Bits(usize, usize),
}

impl Place {
    pub fn covers(self, other: Self) -> bool {
        match (self, other) {
            (Self::Bits(start, width), Self::Bits(bit, _)) => (start..start + width).contains(&bit),
            _ => self == other,
        }
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Bits(bit, width) => write!(f, "byte {:#x} + {}, width {width}", bit / 8, bit % 8),
            other => write!(f, "{other:?}"),
        }
    }
}

pub struct Difference {
    /// Their names, or a kind of them that `traces::kind` tells apart.
    pub commands: &'static [&'static str],
    pub place: Place,
    pub reason: &'static str,
    /// It is a number or an address, which the two drivers may happen to choose alike.
    pub may_agree: bool,
}

pub const fn bytes(offset: usize, count: usize) -> Place {
    Place::Bits(offset * 8, count * 8)
}

pub const fn differs(commands: &'static [&'static str], place: Place, reason: &'static str) -> Difference {
    Difference { commands, place, reason, may_agree: false }
}

pub const fn varies(commands: &'static [&'static str], place: Place, reason: &'static str) -> Difference {
    Difference { commands, place, reason, may_agree: true }
}

const TRANSITIONS: &[&str] = &["RST2INIT_QP", "INIT2RTR_QP", "RTR2RTS_QP"];
const INIT_HCA: &[&str] = &["INIT_HCA"];
const UAR: &str = "the doorbell page: Linux keeps the first free one for mlx4_core";
const TABLE_BASE: &str = "the table's base: our tables are smaller, so they lie elsewhere";

#[rustfmt::skip]
pub const DIFFERENCES: &[Difference] = &[
    differs(&["SET_NODE"], OnlyOurs, "we name the node at load; on Linux rdma-ndd does that later"),
    differs(&["SW2HW_MPT", "HW2SW_MPT"], OnlyOurs, "we make a key, as iPXE does; Linux uses the reserved one"),
    differs(&["DIAG_RPRT"], OnlyLinux, "it reads counters that Linux shows in sysfs"),
    differs(&["NOP"], OnlyLinux, "it tests the interrupt for commands, and we poll their event queue"),
    differs(&["QUERY_HCA"], OnlyLinux, "it gives the clock for timestamps, which we do not take"),
    differs(&["QUERY_IF_STAT"], OnlyLinux, "it clears per-QP counters, which we do not use"),

    differs(&["MAP_FA", "MAP_ICM_AUX", "MAP_ICM"], bytes(0, 4096), "each driver has its own pages"),
    differs(&["MAP_FA", "MAP_ICM_AUX", "MAP_ICM"], InputModifier, "the number of pieces: Linux's are 256 KiB at most"),
    differs(&["SET_ICM_SIZE", "UNMAP_ICM"], Parameter, "our tables are smaller"),

    differs(INIT_HCA, bytes(0x30, 7), TABLE_BASE),
    differs(INIT_HCA, bytes(0x37, 1), "2^16 queue pairs, for Linux's 2^18"),
    differs(INIT_HCA, bytes(0x48, 7), TABLE_BASE),
    differs(INIT_HCA, bytes(0x50, 7), TABLE_BASE),
    differs(INIT_HCA, bytes(0x60, 8), TABLE_BASE),
    differs(INIT_HCA, bytes(0x70, 8), TABLE_BASE),
    differs(INIT_HCA, bytes(0x80, 7), TABLE_BASE),
    differs(INIT_HCA, bytes(0xc0, 8), TABLE_BASE),
    differs(INIT_HCA, bytes(0xd7, 1), "2^7 multicast hash buckets, for 2^12, as in Linux's low-memory profile"),
    differs(INIT_HCA, bytes(0xdb, 1), "2^8 multicast entries, for 2^13, as in Linux's low-memory profile"),
    differs(INIT_HCA, bytes(0xf0, 8), TABLE_BASE),
    differs(INIT_HCA, bytes(0xfb, 1), "2^16 memory keys, for Linux's 2^19"),
    differs(INIT_HCA, bytes(0x100, 8), TABLE_BASE),

    differs(&["MAP_EQ"], Parameter, "commands have an event queue of their own, and we ask for no events of virtual functions or SRQs"),
    differs(&["MAP_EQ", "HW2SW_EQ"], InputModifier, "we take the event queue for commands down first"),
    differs(&["SW2HW_EQ", "SW2HW_CQ"], bytes(0x1b, 5), "where the ring's translations are"),
    differs(&["SW2HW_CQ"], bytes(0x0c, 1), "the ring's size: we keep sends and receives apart"),
    differs(&["SW2HW_CQ"], bytes(0x0d, 3), UAR),
    differs(&["HW2SW_CQ"], InputModifier, "the queue's number: we have two for each port, and Linux one"),
    differs(&["SW2HW_EQ"], bytes(0x0c, 1), "the ring's size: our first event queue also serves completions"),
    differs(&["SW2HW_CQ"], bytes(0x17, 1), "the event queue: Linux has a second for completions"),
    differs(&["SW2HW_CQ"], bytes(0x38, 8), "the address of the doorbell record"),

    differs(&["CONF_SPECIAL_QP"], InputModifier, "Linux keeps numbers for Ethernet steering below the special block"),
    differs(&["RST2INIT_QP", "INIT2RTR_QP", "RTR2RTS_QP", "TO_RST_QP"], InputModifier, "the special block's number"),
    differs(TRANSITIONS, bytes(0x19, 3), "the special block's number"),
    differs(TRANSITIONS, bytes(0x0d, 3), "the protection domain: Linux has one for each port"),
    differs(TRANSITIONS, bytes(0x15, 3), UAR),
    differs(TRANSITIONS, bytes(0x12, 1), "the send stride: one gather entry fits 128 bytes, and Linux allows two"),
    differs(TRANSITIONS, bytes(0x85, 3), "the number of the send completion queue"),
    differs(TRANSITIONS, bytes(0xa5, 3), "the number of the receive completion queue"),
    differs(&["RST2INIT_QP"], bytes(0xa8, 8), "the address of the doorbell record"),
    differs(&["RST2INIT_QP"], bytes(0xd3, 5), "where the rings' translations are"),
    differs(&["INIT2RTR_QP"], Place::Bits(11, 1), "Linux gives the queue pair a counter"),
    differs(&["INIT2RTR_QP"], bytes(0x24, 1), "the counter: ours is the one that counts nothing"),
];
