//! The card as a PCI function: its state, configuration space, registers and resets.

use std::ops::Range;
use std::time::Duration;

use mad::Time;
use rustc_hash::FxHashMap;

use super::completions::CompletionQueue;
use super::events::EventQueue;
use super::flash::{self, Flash, ToolsInterface};
use super::hcr::{self, Hcr};
use super::icm::{ContextMemory, Layout};
use super::ports::{EIGHT_LANES, MTU_4096, PortState};
use super::profile::{Capabilities, PORT_TABLE_LEN, PORTS};
use super::queue_pairs::QueuePair;
use super::regions::Region;
use crate::bytes::be32;
use crate::config::{Config, Shape};
use crate::record::{Rule, Verdict, refusal, require};
use crate::transport::Connections;
use crate::{Board, Chip, Counts, StoredType};
use sim::{CardIdentity, Frame, PortEvent};

/// The sizes of BAR 0, the registers, and BAR 2, the doorbell pages.
const REGISTERS_SIZE: usize = 1 << 20;
const DOORBELLS_SIZE: usize = 8 << 20;
pub(super) const VECTORS: usize = 128;
const MSIX_TABLE: usize = 0x7_c000;

pub(crate) const SHAPE: Shape = Shape {
    class: 0x02_8000,
    registers: REGISTERS_SIZE,
    prefetchable: false,
    doorbells: DOORBELLS_SIZE,
    vectors: VECTORS,
    msix_table: MSIX_TABLE,
    gateway: false,
    narrow_reads: false,
};

/// The window in configuration space through which tools reach BAR 0's registers (mstflint, mtcr_ul_com.c
/// `mtcr_pciconf_mread4_old`).
const WINDOW_ADDRESS: usize = 0x58;
const WINDOW_DATA: usize = 0x5c;

// BAR 0, from Linux's mlx4/mlx4.h, main.c `mlx4_get_ownership` and reset.c `mlx4_reset`.
const OWNERSHIP: usize = 0x8_069c;
const RESET: usize = 0xf_0010;
const FLASH_SEMAPHORE: usize = 0xf_03fc;
// From mstflint's mtcr_ul_com.c, `mtcr_check_signature` and `mtcr_connectx_flush`.
const HARDWARE_ID: usize = 0xf_0014;
const FLUSH: usize = 0xf_0380;
// Where QUERY_FW says that these are, as it does on real cards.
pub(super) const ERROR_BUFFER: usize = 0x1_f020;
pub(super) const CLEAR_INTERRUPT: usize = 0xf_0058;
pub(super) const CLOCK: usize = 0x7_8f50;

// BAR 2: doorbell pages, then as many BlueFlame pages (include/linux/mlx4/doorbell.h, mlx4/eq.c `mlx4_get_eq_uar`).
pub(super) const PAGE: usize = 4096;
pub(super) const DOORBELL_PAGES: usize = DOORBELLS_SIZE / 2 / PAGE;
/// The first pages hold only the doorbells of event queues.
pub(super) const EVENT_PAGES: usize = 128;
const SEND_DOORBELL: usize = 0x14;
const COMPLETION_DOORBELL: usize = 0x20;
const EVENT_DOORBELLS: usize = 0x800;
/// Half of a BlueFlame register, which takes one work request.
const BLUEFLAME_BUFFER: usize = 256;

/// How long the chip is away after a reset (mlx4/reset.c).
const RESET_TIME: Duration = Duration::from_secs(1);

/// How far the driver has brought the firmware.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Stage {
    #[default]
    Boot,
    /// After RUN_FW.
    Running,
    /// After INIT_HCA.
    Open,
}

/// What CLOSE_HCA forgets.
#[derive(Default)]
pub(super) struct Resources {
    pub layout: Layout,
    pub eqs: FxHashMap<u32, EventQueue>,
    /// The event queue of each type of asynchronous event.
    pub event_routes: FxHashMap<u8, u32>,
    pub cqs: FxHashMap<u32, CompletionQueue>,
    pub qps: FxHashMap<u32, QueuePair>,
    pub connections: Connections,
    pub srqs: FxHashMap<u32, Vec<u8>>,
    pub regions: FxHashMap<u32, Region>,
    pub groups: FxHashMap<u32, Vec<u8>>,
    /// The first of the eight special queue pairs.
    pub special_base: Option<u32>,
    pub ports: [PortState; PORTS as usize],
}

/// What a reset forgets.
#[derive(Default)]
pub(super) struct Firmware {
    pub stage: Stage,
    pub hcr: Hcr,
    pub tools: ToolsInterface,
    pub memory: ContextMemory,
    flash_locked: bool,
    /// The first half of a completion doorbell written 32 bits at a time.
    half_doorbell: u32,
    window_address: u32,
}

pub(crate) struct Device {
    pub(super) board: Board,
    pub(super) profile: &'static Capabilities,
    pub(super) firmware: Firmware,
    pub(super) hca: Resources,
    pub(super) flash: Flash,
    /// The ownership lock, which outlasts the reset that its holder performs.
    pub(super) owned: bool,
    resetting: Duration,
    /// Reused, so that a frame costs no allocation.
    pub(super) targets: Vec<u32>,
}

impl Capabilities {
    pub(crate) fn identity(&self, device_id: u16) -> CardIdentity {
        CardIdentity {
            ports: PORTS,
            device_id,
            revision: self.hardware_id >> 16,
            capability_mask: self.capability_mask,
            vl_cap: EIGHT_LANES,
            mtu_cap: MTU_4096,
            pkeys: PORT_TABLE_LEN,
            guids: PORT_TABLE_LEN as u8,
        }
    }
}

impl Chip for Device {
    fn board(&mut self) -> &mut Board {
        &mut self.board
    }

    fn read_config(&mut self, offset: usize) -> u32 {
        match offset {
            _ if !self.resetting.is_zero() => !0,
            WINDOW_ADDRESS => self.firmware.window_address,
            WINDOW_DATA => self.read_register(self.firmware.window_address as usize & !3),
            _ => self.board.config.read(offset),
        }
    }

    fn write_config(&mut self, offset: usize, value: u32, lanes: u32) -> Verdict {
        require!(self.resetting.is_zero(), Rule::OutOfOrder, "configuration space was written within 1 s of a reset");
        match offset {
            WINDOW_ADDRESS => self.firmware.window_address = value,
            WINDOW_DATA => return self.write_register(self.firmware.window_address as usize & !3, value),
            _ if self.board.config.write(offset, value, lanes) => self.reset_function(),
            _ => {}
        }
        Ok(())
    }

    fn read_bar(&mut self, bar: u8, offset: usize) -> Verdict<u32> {
        self.require_awake(bar)?;
        // Doorbells cannot be read (mstflint, mtcr_ul_com.c `mtcr_check_signature`).
        Ok(if bar == 0 { self.read_register(offset) } else { 0xbada_cce5 })
    }

    fn write_bar(&mut self, bar: u8, offset: usize, data: &[u8]) -> Verdict {
        self.require_awake(bar)?;
        if bar != 0 {
            return self.ring(offset, data);
        }
        require!(data.len() == 4, Rule::BadRegisterAccess, "register {offset:#x} takes 32 bits at a time");
        self.write_register(offset, be32(data, 0))
    }

    fn reset_function(&mut self) {
        self.owned = false;
        self.reset_firmware();
    }

    fn elapse(&mut self, duration: Duration) {
        self.resetting = self.resetting.saturating_sub(duration);
        self.wait_for_command(duration);
    }

    fn take_frame(&mut self, frame: &Frame) {
        self.receive(frame);
    }

    fn take_event(&mut self, event: PortEvent) {
        self.port_changed(event);
    }

    fn run_timers(&mut self, now: Time) -> Time {
        self.run_due_connections(now)
    }

    fn refresh_link(&mut self, port: u8) {
        self.update_link(port);
    }

    fn holds(&self, range: &Range<u64>) -> bool {
        self.firmware.memory.holds(range)
    }

    fn counts(&self) -> Counts {
        Counts {
            firmware_bytes: self.firmware.memory.bytes_held(),
            flash_writes: self.flash.writes,
            ..self.board.counts()
        }
    }

    fn fail_completion_queue(&mut self, number: u32) {
        self.report_cq_error(number, super::completions::ACCESS_VIOLATION);
    }

    fn fail_queue_pair(&mut self, number: u32) -> Verdict {
        self.report_catastrophic_qp_error(number)
    }

    fn is_owned(&self) -> bool {
        self.owned
    }
}

impl Device {
    pub fn new(board: Board, profile: &'static Capabilities, stored_types: [StoredType; 2]) -> Self {
        Self {
            board,
            profile,
            firmware: Firmware::default(),
            hca: Resources::default(),
            flash: Flash::new(stored_types),
            owned: false,
            resetting: Duration::ZERO,
            targets: Vec::new(),
        }
    }

    fn reset_firmware(&mut self) {
        self.close_hca();
        self.firmware = Firmware::default();
        self.flash.boot();
        self.board.note_reset();
    }

    fn reset_chip(&mut self, value: u32) -> Verdict {
        require!(value == 1, Rule::UnknownBit, "{value:#x} was written to the reset register");
        require!(self.firmware.flash_locked, Rule::OutOfOrder, "reset without the flash semaphore");
        self.reset_firmware();
        self.board.config = Config::new(self.board.profile);
        self.board.bus.master = false;
        if self.board.in_guest {
            self.board.config.assign_addresses();
        } else {
            self.resetting = RESET_TIME;
        }
        Ok(())
    }

    fn require_awake(&self, bar: u8) -> Verdict {
        require!(self.resetting.is_zero(), Rule::OutOfOrder, "BAR {bar} was used within 1 s of a reset");
        Ok(())
    }

    fn read_register(&mut self, offset: usize) -> u32 {
        match offset {
            hcr::FIRST..=hcr::LAST => self.read_hcr(offset),
            // Reading a lock takes it.
            OWNERSHIP => std::mem::replace(&mut self.owned, true).into(),
            FLASH_SEMAPHORE => std::mem::replace(&mut self.firmware.flash_locked, true).into(),
            HARDWARE_ID => self.profile.hardware_id,
            ERROR_BUFFER => self.board.dead.into(),
            _ if flash::serves(offset) => self.read_tools_register(offset),
            _ => 0,
        }
    }

    fn write_register(&mut self, offset: usize, value: u32) -> Verdict {
        match offset {
            hcr::FIRST..=hcr::LAST => return self.write_hcr(offset, value),
            RESET => return self.reset_chip(value),
            OWNERSHIP => self.owned = value != 0,
            FLASH_SEMAPHORE => self.firmware.flash_locked = value != 0,
            FLUSH => {}
            _ if offset & !4 == CLEAR_INTERRUPT => self.board.config.assert_pin(false),
            _ if (MSIX_TABLE..MSIX_TABLE + PAGE).contains(&offset) => {}
            _ if flash::serves(offset) => return self.write_tools_register(offset, value),
            _ => {
                return Err(refusal!(Rule::BadRegisterAccess, "{value:#x} was written to {offset:#x}, no register"));
            }
        }
        Ok(())
    }

    fn ring(&mut self, offset: usize, data: &[u8]) -> Verdict {
        if self.board.dead {
            return Ok(());
        }
        let (page, within) = (offset / PAGE, offset % PAGE);
        let (first, last) = (be32(data, 0), be32(data, data.len() - 4));
        match (page, within, data.len()) {
            (..EVENT_PAGES, EVENT_DOORBELLS..0x820, 4) if within.is_multiple_of(8) => {
                self.ring_event_queue((4 * page + (within - EVENT_DOORBELLS) / 8) as u32, first)
            }
            // The request that BlueFlame copies is in the queue too, so only the queue's number matters here.
            (DOORBELL_PAGES.., ..) if (within + data.len()) % BLUEFLAME_BUFFER == 8 => {
                self.ring_send_queue(page - DOORBELL_PAGES, last >> 8)
            }
            (DOORBELL_PAGES.., ..) => Ok(()),
            (_, SEND_DOORBELL, 4) => {
                require!(first & 0xff == 0, Rule::UnknownBit, "send doorbell {first:#010x} has its low byte set");
                self.ring_send_queue(page, first >> 8)
            }
            (_, COMPLETION_DOORBELL, 8) => self.arm_completion_queue(page, first, last),
            (_, COMPLETION_DOORBELL, 4) => {
                self.firmware.half_doorbell = first;
                Ok(())
            }
            (_, 0x24, 4) => self.arm_completion_queue(page, self.firmware.half_doorbell, last),
            _ => Err(refusal!(Rule::BadRegisterAccess, "there is no doorbell at {offset:#x}")),
        }
    }

    /// Refuses a doorbell page that a completion queue or queue pair cannot have.
    pub(super) fn require_doorbell_page(&self, page: u32) -> Verdict<usize> {
        let page = page as usize;
        // Where QUERY_FUNC counts the reserved pages, Linux uses the rest at once (mlx4/main.c `mlx4_init_hca`).
        let reserved = if self.profile.recent { self.profile.reserved_uars.into() } else { EVENT_PAGES };
        require!(page >= reserved, Rule::ReservedNumber, "doorbell page {page} is among the first {reserved}");
        require!(page < self.hca.layout.doorbell_pages, Rule::BadParameter, "there is no doorbell page {page}");
        Ok(page)
    }
}
