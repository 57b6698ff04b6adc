//! The attributes of devices, ports, memory regions and completion queues.

use mad::PortStatus;
use queues::{CqeFormat, Family};

/// What does not change while a card is loaded.
#[derive(Clone, Debug)]
pub struct DeviceAttr {
    /// Such as `mlx4_0`.
    pub name: String,
    pub family: Family,
    pub cqe_format: CqeFormat,
    pub ports: u8,
    pub has_atomics: bool,
    /// The most entries in the ring of a work queue, and of a completion queue.
    pub max_wq_entries: u32,
    pub max_cq_entries: u32,
    /// The widest WQE of a send queue, and of a receive queue, in bytes.
    pub max_send_wqe: usize,
    pub max_receive_wqe: usize,
    /// The most RDMA reads and atomics that a queue pair has in flight, and that it serves.
    pub max_rd_atomic: u8,
    pub max_dest_rd_atomic: u8,
}

/// A port at one moment.
#[derive(Clone, Debug)]
pub struct PortAttr {
    /// Without its P_Keys.
    pub status: PortStatus,
    /// In bytes.
    pub mtu: u16,
    /// Of an Ethernet port.
    pub mac: Option<[u8; 6]>,
    /// The fabric reaches this port only by its GID, as it does a virtual port without a LID of its own.
    pub is_grh_required: bool,
}

/// The most that one context may hold at a time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Quotas {
    pub uars: usize,
    pub pds: usize,
    pub mrs: usize,
    pub cqs: usize,
    pub qps: usize,
    /// In all its rings and regions. The card keeps a translation for each.
    pub pages: usize,
}

impl Quotas {
    /// For a card's only client: whatever the card has.
    pub const NONE: Self = Self::each(usize::MAX);

    pub const fn each(most: usize) -> Self {
        Self { uars: most, pds: most, mrs: most, cqs: most, qps: most, pages: most }
    }
}

bitflags::bitflags! {
    /// `ibv_access_flags`. Local reads are always allowed.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct Access: u32 {
        const LOCAL_WRITE = 1;
        const REMOTE_WRITE = 1 << 1;
        const REMOTE_READ = 1 << 2;
        const REMOTE_ATOMIC = 1 << 3;
    }
}

/// A memory region.
#[derive(Clone, Debug)]
pub struct MrInit {
    pub pd: u32,
    pub access: Access,
    /// What work requests call the first byte. That byte lies as far into the first page as this does into a page.
    pub iova: u64,
    pub length: u64,
    /// A power of two, from 4 KiB to 2 MiB.
    pub page_size: usize,
    /// The device address of each page that the region touches.
    pub pages: Vec<u64>,
}

/// A completion queue.
#[derive(Clone, Debug)]
pub struct CqInit {
    /// A power of two. The card needs one more than will ever be waiting.
    pub entries: u32,
    /// The device address of each 4 KiB of the ring, whose entries the client has marked as not yet written.
    pub pages: Vec<u64>,
    /// The device address of the doorbell record.
    pub record: u64,
    pub uar: u32,
}
