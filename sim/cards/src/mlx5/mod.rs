//! A strict model of one PCI function of a ConnectX-4 or later, written from Linux's mlx5_core and mlx5_ib,
//! rdma-core's provider and iPXE's golan.c.
//!
//! Fields of commands have the bit offsets of Linux's include/linux/mlx5/mlx5_ifc.h, whose structures the comments name.

mod capabilities;
mod command_queue;
mod commands;
mod completions;
mod ethernet;
mod events;
pub(crate) mod features;
mod flash;
mod gateway;
mod known_bits;
mod mkeys;
mod objects;
mod page_list;
mod pages;
mod pci;
mod port;
mod queue_pairs;
mod queues;
mod receive;
mod registers;
mod send;
mod srq;
mod steering;
mod umr;
mod wq;

use std::time::Duration;

use rustc_hash::FxHashMap;

use self::capabilities::Settings;
use self::command_queue::CommandQueue;
pub(crate) use self::commands::command_name;
use self::events::Eq;
pub(crate) use self::features::Features;
use self::flash::Flash;
use self::gateway::Gateway;
use self::mkeys::Mkey;
use self::objects::Objects;
use self::page_list::PageList;
use self::pages::Pages;
use self::port::Port;
pub(crate) use self::port::identity;
use self::steering::Steering;
use crate::Board;
use crate::config::Shape;
use crate::hca::Queues;

const PAGE: usize = 4096;
const MSIX_TABLE: usize = 0x2000;

/// BAR 0 has the size that the capability `uar_sz` gives it.
pub(crate) const SHAPE: Shape = Shape {
    class: 0x02_0700,
    registers: 32 << 20,
    prefetchable: true,
    doorbells: 0,
    vectors: 64,
    msix_table: MSIX_TABLE,
    gateway: true,
    narrow_reads: true,
    // The queue's number, in each half of each BlueFlame register (rdma-core, `MLX5_BF_OFFSET`).
    send_words: &[0x804, 0x904, 0xa04, 0xb04, 0xc04, 0xd04, 0xe04, 0xf04],
    arm_words: &[0x20, 0x24],
};

/// The first page that ALLOC_UAR gives out. Those below hold the registers.
const FIRST_UAR: u32 = 0x10;

/// How far the driver has brought the firmware.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
enum Stage {
    #[default]
    Disabled,
    /// After ENABLE_HCA.
    Enabled,
    /// After INIT_HCA.
    Open,
}

/// What TEARDOWN_HCA forgets.
#[derive(Default)]
struct Resources {
    objects: Objects,
    eqs: FxHashMap<u32, Eq>,
    /// Ethernet's send and receive queues are among its QPs.
    queues: Queues<PageList>,
    mkeys: FxHashMap<u32, Mkey>,
    /// QP0 and QP1.
    special: [Option<u32>; 2],
    /// The members of each multicast group.
    groups: FxHashMap<u128, Vec<u32>>,
    steering: Steering,
    port: Port,
}

/// What a reset forgets.
#[derive(Default)]
struct Firmware {
    stage: Stage,
    queue: CommandQueue,
    issi: u32,
    settings: Settings,
    pages: Pages,
    interface: u32,
    /// How often the driver has asked whether the firmware is ready, and how long it has waited.
    start_polls: u32,
    running_for: Duration,
    health: u32,
    /// The first half of a doorbell written 32 bits at a time.
    half_doorbell: u32,
}

pub(crate) struct Device {
    board: Board,
    features: &'static Features,
    firmware: Firmware,
    hca: Resources,
    flash: Flash,
    gateway: Gateway,
}
