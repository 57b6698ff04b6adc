//! The attributes of devices, ports, memory regions and completion queues.

use mad::PortStatus;
use queues::{CqeFormat, Family, WqSize};
use serde::{Deserialize, Serialize};

/// What does not change while a card is loaded.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct DeviceAttr {
    /// Such as `mlx4_0`.
    pub name: String,
    pub family: Family,
    pub cqe_format: CqeFormat,
    pub ports: u8,
    pub identity: DeviceIdentity,
    pub has_atomics: bool,
    pub has_xrc: bool,
    /// Memory windows of type 1, and of type 2.
    pub has_windows: [bool; 2],
    /// Whether completions can carry [`QpInit::user_index`](crate::QpInit::user_index).
    pub has_user_index: bool,
    /// The most that this context can have. Others may have taken some of it.
    pub quotas: Quotas,
    /// The card tells its queue pairs apart by their numbers modulo this.
    pub qp_table_size: u32,
    pub max_multicast_groups: u32,
    pub max_group_members: u32,
    /// In bytes.
    pub max_message: u32,
    /// The code of how long the card may take to acknowledge.
    pub ack_delay: u8,
    pub max_srq_entries: u32,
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

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct DeviceIdentity {
    pub node_guid: u64,
    pub system_guid: u64,
    /// That of the PCI function.
    pub device_id: u16,
    pub hardware_revision: u32,
    pub firmware_version: [u16; 3],
}

/// A port at one moment.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PortAttr {
    /// Without its P_Keys.
    pub status: PortStatus,
    pub link: LinkAttr,
    /// The lengths of its tables.
    pub pkeys: u16,
    pub gids: u16,
    /// Of an Ethernet port.
    pub mac: Option<[u8; 6]>,
    /// The fabric reaches this port only by its GID, as it does a virtual port without a LID of its own.
    pub is_grh_required: bool,
}

/// What else the verbs tell of a port. The codes are PortInfo's.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct LinkAttr {
    /// In bytes, as is the next.
    pub mtu: u16,
    pub max_mtu: u16,
    pub vl_cap: u8,
    pub subnet_timeout: u8,
    pub init_type_reply: u8,
    pub pkey_violations: u16,
    pub qkey_violations: u16,
}

/// The most that one context may hold at a time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Quotas {
    pub uars: usize,
    pub pds: usize,
    pub mrs: usize,
    pub mws: usize,
    pub xrcds: usize,
    pub srqs: usize,
    /// Of another process's memory.
    pub mappings: usize,
    pub cqs: usize,
    pub qps: usize,
    /// In all its rings and regions. The card keeps a translation for each.
    pub pages: usize,
}

impl Quotas {
    /// For a card's only client: whatever the card has.
    pub const NONE: Self = Self::each(usize::MAX);

    pub const fn each(most: usize) -> Self {
        Self {
            uars: most,
            pds: most,
            mrs: most,
            mws: most,
            xrcds: most,
            srqs: most,
            mappings: most,
            cqs: most,
            qps: most,
            pages: most,
        }
    }

    /// The lower of each.
    #[must_use]
    pub fn within(self, other: Self) -> Self {
        macro_rules! lower {
            ($($field:ident)*) => { Self { $($field: self.$field.min(other.$field)),* } };
        }
        lower!(uars pds mrs mws xrcds srqs mappings cqs qps pages)
    }
}

bitflags::bitflags! {
    /// `ibv_access_flags`. Local reads are always allowed.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
    pub struct Access: u32 {
        const LOCAL_WRITE = 1;
        const REMOTE_WRITE = 1 << 1;
        const REMOTE_READ = 1 << 2;
        const REMOTE_ATOMIC = 1 << 3;
        const MW_BIND = 1 << 4;
    }
}

/// A memory region.
#[derive(Clone, Debug, Serialize, Deserialize)]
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
    /// A key that has just been freed, and is wanted again. On mlx5, firmware decides whether its index is reused.
    pub former_key: Option<u32>,
}

/// A completion queue.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CqInit {
    pub ring: CqRing,
    /// The device address of the doorbell record.
    pub record: u64,
    pub uar: u32,
    /// On mlx5, the card may then overwrite entries that have not been taken.
    pub ignores_overrun: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CqRing {
    /// A power of two. The card needs one more than will ever be waiting.
    pub entries: u32,
    /// That of the device's [`CqeFormat`], or on mlx5 twice that.
    pub entry_size: usize,
    /// The device address of each 4 KiB of the ring, whose entries the client has marked as not yet written.
    pub pages: Vec<u64>,
}

/// A shared receive queue.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SrqInit {
    pub pd: u32,
    /// Each entry starts with 16 bytes that link it to the next.
    pub size: WqSize,
    /// The device address of each 4 KiB of the ring.
    pub pages: Vec<u64>,
    pub record: u64,
    pub xrc: Option<XrcSrq>,
}

/// What an SRQ that XRC requests name has besides.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct XrcSrq {
    pub xrcd: u32,
    pub cq: u32,
    pub user_index: u32,
}

/// The file by which programs share an XRC domain, and the flags of ibv_open_xrcd(3).
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct XrcdFile {
    /// Its device and inode.
    pub id: (u64, u64),
    pub may_create: bool,
    pub must_create: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum MwType {
    Type1,
    Type2,
}
