//! A strict model of a ConnectX-3, written from Linux's mlx4 drivers.

mod commands;
mod completions;
mod ethernet;
mod events;
pub(crate) mod features;
mod flash;
mod hcr;
mod icm;
mod mpt;
mod mtt;
mod multicast;
mod pci;
mod ports;
mod queries;
mod queue_pairs;
mod queues;
mod receive;
mod send;
mod srq;
mod windows;

use std::time::Duration;

use rustc_hash::{FxHashMap, FxHashSet};

pub(crate) use self::commands::command_name;
use self::events::Eq;
pub(crate) use self::features::Features;
use self::features::PORTS;
use self::flash::{Flash, ToolsInterface};
use self::hcr::Hcr;
use self::icm::{ContextMemory, HcaLayout};
use self::mpt::Mpt;
use self::mtt::MttRange;
pub(crate) use self::pci::SHAPE;
use self::ports::Port;
use crate::Board;
use crate::hca::Queues;

const PAGE: usize = 4096;
const VECTORS: usize = 128;
/// BAR 2 has this many UAR pages, and then a BlueFlame page for each.
const UARS: usize = 1024;
/// The first UAR pages hold only the doorbells of EQs.
const EQ_UARS: usize = 128;

// Where QUERY_FW says that these are in BAR 0, as it does on real cards.
const ERROR_BUFFER: usize = 0x1_f020;
const CLEAR_INTERRUPT: usize = 0xf_0058;
const CLOCK: usize = 0x7_8f50;

/// How far the driver has brought the firmware.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
enum Stage {
    #[default]
    Boot,
    /// After RUN_FW.
    Running,
    /// After INIT_HCA.
    Open,
}

/// What CLOSE_HCA forgets.
#[derive(Default)]
struct Resources {
    layout: HcaLayout,
    eqs: FxHashMap<u32, Eq>,
    /// The event queue of each type of asynchronous event.
    event_routes: FxHashMap<u8, u32>,
    queues: Queues<MttRange>,
    /// The number of the QP in each context that is in use.
    qp_contexts: FxHashMap<u32, u32>,
    mpts: FxHashMap<u32, Mpt>,
    /// The MPTs that HW2SW_MPT has left in context memory.
    released_mpts: FxHashSet<u32>,
    /// The multicast table.
    groups: FxHashMap<u32, Vec<u8>>,
    /// The first of the eight special queue pairs.
    special_base: Option<u32>,
    ports: [Port; PORTS as usize],
}

/// What a reset forgets.
#[derive(Default)]
struct Firmware {
    stage: Stage,
    hcr: Hcr,
    tools: ToolsInterface,
    memory: ContextMemory,
    flash_locked: bool,
    /// The first half of a completion doorbell written 32 bits at a time.
    half_doorbell: u32,
    window_address: u32,
}

pub(crate) struct Device {
    board: Board,
    features: &'static Features,
    firmware: Firmware,
    hca: Resources,
    flash: Flash,
    /// The ownership lock, which outlasts the reset that its holder performs.
    owned: bool,
    resetting: Duration,
    /// Reused, so that a frame costs no allocation.
    targets: Vec<u32>,
}
