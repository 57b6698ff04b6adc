//! Every way in which our firmware commands for the verbs differ from those of Linux 6.12, and why.

use crate::differences::Place::{Bits, Count, InputModifier, OnlyLinux, Parameter};
use crate::differences::{Difference, bytes, differs, varies};

const NUMBER: &str = "the object's number";
const PD: &str = "the protection domain's number";
const CQ: &str = "a completion queue's number";
const UAR: &str = "the doorbell page's number";
const RECORD: &str = "the address of the doorbell record";
const PAGES: &str = "where the pages are, and their size: Linux joins those that are neighbours";
const EQ: &str = "the event queue: our one for events also serves completions";
const QUERIES: &str = "Linux asks for a queue pair's port whenever it joins or leaves a group";
const AGAIN: &str = "we register again by making a key, and Linux by changing one";

#[rustfmt::skip]
const MLX4_TRANSITIONS: &[&str] = &[
    "RST2INIT_QP", "INIT2INIT_QP", "INIT2RTR_QP", "RTR2RTS_QP", "RTS2RTS_QP", "RTS2SQD_QP", "SQD2SQD_QP", "SQD2RTS_QP",
    "SQERR2RTS_QP",
];
#[rustfmt::skip]
const MLX4_BY_NUMBER: &[&str] = &[
    "TO_ERR_QP", "TO_RST_QP", "QUERY_QP", "SW2HW_CQ", "MODIFY_CQ", "HW2SW_CQ", "SW2HW_SRQ", "ARM_SRQ", "QUERY_SRQ",
    "HW2SW_SRQ", "SW2HW_MPT", "HW2SW_MPT",
];

/// On the connectx3-pro profile. Offsets are those of the mailboxes in Linux's drivers/net/ethernet/mellanox/mlx4.
#[rustfmt::skip]
pub const MLX4: &[Difference] = &[
    varies(MLX4_BY_NUMBER, InputModifier, NUMBER),
    varies(MLX4_TRANSITIONS, InputModifier, NUMBER),
    varies(MLX4_TRANSITIONS, Bits(0x19 * 8 + 1, 23), NUMBER),
    varies(MLX4_TRANSITIONS, bytes(0x0d, 3), PD),
    varies(MLX4_TRANSITIONS, bytes(0x15, 3), UAR),
    varies(MLX4_TRANSITIONS, bytes(0x85, 3), CQ),
    varies(MLX4_TRANSITIONS, bytes(0xa5, 3), CQ),
    varies(MLX4_TRANSITIONS, bytes(0xb5, 3), "the shared receive queue's number"),
    varies(&["RST2INIT_QP"], bytes(0xa8, 8), RECORD),
    varies(&["RST2INIT_QP"], bytes(0xd0, 8), PAGES),
    varies(&["TO_ERR_QP"], Parameter, "the address of a mailbox that the model does not read"),
    differs(&["INIT2RTR_QP"], Bits(11, 1), "Linux gives the queue pair a counter"),
    differs(&["INIT2RTR_QP"], bytes(0x24, 1), "the counter: ours is the one that counts nothing"),
    differs(&["XRC target"], bytes(0x12, 1), "its unused send queue: our 4 KiB are WQEs of 64 bytes, and Linux's of 32"),
    differs(&["QUERY_QP"], Count, QUERIES),
    varies(&["SW2HW_CQ"], bytes(0x0d, 3), UAR),
    differs(&["SW2HW_CQ"], bytes(0x17, 1), EQ),
    varies(&["SW2HW_CQ", "MODIFY_CQ"], bytes(0x18, 8), PAGES),
    varies(&["SW2HW_CQ"], bytes(0x38, 8), RECORD),
    varies(&["SW2HW_SRQ"], bytes(0x01, 3), NUMBER),
    varies(&["SW2HW_SRQ"], bytes(0x09, 3), CQ),
    varies(&["SW2HW_SRQ"], bytes(0x10, 8), PAGES),
    varies(&["SW2HW_SRQ"], bytes(0x19, 3), PD),
    varies(&["SW2HW_SRQ"], bytes(0x28, 8), RECORD),
    varies(&["SW2HW_MPT"], bytes(0x08, 4), "the key"),
    varies(&["SW2HW_MPT"], bytes(0x0d, 3), PD),
    varies(&["SW2HW_MPT"], bytes(0x2c, 8), PAGES),
    varies(&["SW2HW_MPT"], bytes(0x3b, 1), PAGES),
    differs(&["SW2HW_MPT", "HW2SW_MPT"], Count, AGAIN),
    differs(&["SYNC_TPT"], OnlyLinux, AGAIN),
    differs(&["READ_MCG"], OnlyLinux, "we keep a copy of the table"),
    varies(&["WRITE_MCG"], InputModifier, "the hash bucket: we have fewer"),
    varies(&["WRITE_MCG"], bytes(0x21, 3), "the first member's number"),
    varies(&["WRITE_MCG"], bytes(0x25, 3), "the second member's number"),
];

const MLX5_CONTEXTS: &[&str] =
    &["CREATE_QP", "RST2INIT_QP", "INIT2INIT_QP", "INIT2RTR_QP", "RTR2RTS_QP", "RTS2RTS_QP", "SQERR2RTS_QP"];
#[rustfmt::skip]
const MLX5_BY_NUMBER: &[&str] = &[
    "2ERR_QP", "2RST_QP", "QUERY_QP", "DESTROY_QP", "MODIFY_CQ", "DESTROY_CQ", "MODIFY_RMP", "QUERY_RMP", "DESTROY_RMP",
    "ARM_XRC_SRQ", "QUERY_XRC_SRQ", "DESTROY_XRC_SRQ", "DESTROY_MKEY", "ATTACH_TO_MCG", "DETACH_FROM_MCG",
];
const MLX5_WITH_PAGES: &[&str] = &["CREATE_QP", "CREATE_CQ", "MODIFY_CQ", "CREATE_RMP", "CREATE_XRC_SRQ", "region"];
const BY_UMR: &str = "Linux makes an empty key and fills it with a work request, and we make it whole";

/// On the connectx4 profile. Offsets are those of the inputs in include/linux/mlx5/mlx5_ifc.h.
#[rustfmt::skip]
pub const MLX5: &[Difference] = &[
    varies(MLX5_BY_NUMBER, Bits(0x48, 24), NUMBER),
    varies(MLX5_WITH_PAGES, Bits(0x880, 4096 * 8), PAGES),
    varies(MLX5_CONTEXTS, Bits(0x48, 24), NUMBER),
    varies(MLX5_CONTEXTS, Bits(0xe8, 24), PD),
    varies(MLX5_CONTEXTS, Bits(0x4a8, 24), CQ),
    varies(MLX5_CONTEXTS, Bits(0x5a8, 24), CQ),
    differs(MLX5_CONTEXTS, Bits(0x54c, 4), "we serve the standard's atomics, and Linux Mellanox's wider ones too"),
    varies(&["CREATE_QP"], Bits(0x128, 24), UAR),
    varies(&["CREATE_QP"], Bits(0x163, 5), PAGES),
    varies(&["CREATE_QP"], Bits(0x554, 6), PAGES),
    varies(&["CREATE_QP"], Bits(0x588, 24), "the XRC domain's number: Linux names one for every queue pair"),
    varies(&["CREATE_QP"], Bits(0x628, 24), "the shared receive queue's number: Linux names one for every queue pair"),
    differs(&["CREATE_QP"], Bits(0x6f8, 8), "Linux lets the card put a short message into its completion"),
    varies(&["CREATE_QP", "RST2INIT_QP"], Bits(0x5c0, 64), RECORD),
    differs(&["RST2INIT_QP"], Bits(0x11b, 1), "Linux allows an XRC target the reserved key, as its own queue pairs"),
    differs(&["RST2INIT_QP"], Bits(0x120, 8), "Linux gives the queue pair a set of counters"),
    differs(&["QUERY_QP"], Count, QUERIES),
    varies(&["CREATE_CQ"], Bits(0xe8, 24), UAR),
    differs(&["CREATE_CQ"], Bits(0x120, 32), EQ),
    varies(&["CREATE_CQ", "MODIFY_CQ"], Bits(0xd4, 6), PAGES),
    varies(&["CREATE_CQ", "MODIFY_CQ"], Bits(0x143, 5), PAGES),
    varies(&["CREATE_CQ"], Bits(0x240, 64), RECORD),
    varies(&["CREATE_RMP"], Bits(0x2ab, 5), PAGES),
    varies(&["CREATE_RMP"], Bits(0x393, 5), PAGES),
    varies(&["CREATE_RMP"], Bits(0x2c8, 24), PD),
    varies(&["CREATE_RMP"], Bits(0x300, 64), RECORD),
    varies(&["CREATE_XRC_SRQ"], Bits(0xa8, 24), "the XRC domain's number"),
    varies(&["CREATE_XRC_SRQ"], Bits(0xc0, 6), PAGES),
    varies(&["CREATE_XRC_SRQ"], Bits(0xc8, 24), CQ),
    varies(&["CREATE_XRC_SRQ"], Bits(0x102, 6), PAGES),
    varies(&["CREATE_XRC_SRQ"], Bits(0x148, 24), PD),
    varies(&["CREATE_XRC_SRQ"], Bits(0x1c0, 64), RECORD),
    varies(&["CREATE_MKEY"], Bits(0xb8, 8), "the key's tag"),
    varies(&["CREATE_MKEY"], Bits(0xe8, 24), PD),
    differs(&["region"], Bits(0x81, 1), BY_UMR),
    differs(&["region"], Bits(0x90, 1), BY_UMR),
    differs(&["region"], Bits(0x100, 128), BY_UMR),
    differs(&["region"], Bits(0x220, 32), BY_UMR),
    differs(&["region"], Bits(0x300, 32), BY_UMR),
    varies(&["region"], Bits(0x25a, 6), PAGES),
    differs(&["CREATE_MKEY", "DESTROY_MKEY"], Count, AGAIN),
];
