//! The card as a PCI function: its state, configuration space, registers and resets.

use std::time::Duration;

use mad::Time;
use rustc_hash::FxHashMap;

use super::Setup;
use super::bus::Bus;
use super::completions::CompletionQueue;
use super::config::{CONFIG_SIZE, Config, DOORBELLS_SIZE, MSIX_TABLE, REGISTERS_SIZE, WINDOW_ADDRESS, WINDOW_DATA};
use super::events::EventQueue;
use super::flash::{self, Flash, ToolsInterface};
use super::hcr::{self, Fault, Hcr};
use super::icm::{ContextMemory, Layout};
use super::ports::{Port, PortState};
use super::profile::{PORTS, Profile};
use super::queue_pairs::QueuePair;
use super::record::{Record, Rule, Verdict, refusal, require};
use super::regions::Region;
use crate::transport::Connection;
use crate::{Card, Frame};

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
    pub connections: FxHashMap<u32, Box<Connection>>,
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
    /// After a catastrophic error nothing but the registers works.
    pub dead: bool,
    /// The first half of a completion doorbell written 32 bits at a time.
    half_doorbell: u32,
}

pub(crate) struct Device {
    pub(super) profile: &'static Profile,
    pub(super) card: Card,
    pub bus: Bus,
    pub(super) config: Config,
    pub(super) firmware: Firmware,
    pub(super) hca: Resources,
    pub(super) ports: [Port; PORTS as usize],
    pub(super) flash: Flash,
    /// The ownership lock, which outlasts the reset that its holder performs.
    pub(super) owned: bool,
    /// The number of a command to come, and what happens to it.
    pub(super) fault: Option<(u64, Fault)>,
    pub(super) record: Record,
    /// Whether the driver runs in a virtual machine: beside the model, in real time, with emulated BARs.
    pub in_guest: bool,
    resetting: Duration,
    /// No connection has a deadline before this.
    pub(super) next_timeout: Time,
    /// When the fabric was last asked to wake the card.
    pub(super) alarm: Time,
    /// Buffers that are reused, so that a packet costs no allocation.
    pub(super) frame: Frame,
    pub(super) packet: Vec<u8>,
    pub(super) targets: Vec<u32>,
}

impl Device {
    pub(super) fn new(card: Card, setup: Setup) -> Self {
        let mut config = Config::new(setup.profile);
        config.assign_addresses();
        Self {
            profile: setup.profile,
            card,
            bus: Bus::default(),
            config,
            firmware: Firmware::default(),
            hca: Resources::default(),
            ports: setup.cables.map(Port::new),
            flash: Flash::new(setup.stored_types),
            owned: false,
            fault: None,
            record: Record { keep: setup.record, trace: setup.trace, ..Record::default() },
            in_guest: false,
            resetting: Duration::ZERO,
            next_timeout: Time::NEVER,
            alarm: Time::NEVER,
            frame: Frame::default(),
            packet: Vec::new(),
            targets: Vec::new(),
        }
    }

    /// Takes what the fabric has for the card.
    pub(super) fn service(&mut self) {
        while let Some(event) = self.card.next_event() {
            self.port_changed(event);
        }
        let mut frame = std::mem::take(&mut self.frame);
        while self.card.receive(&mut frame) {
            self.receive(&frame);
        }
        self.frame = frame;
    }

    /// Whether the card can write to the host by itself.
    pub(super) fn is_live(&self) -> bool {
        self.bus.master && !self.firmware.dead
    }

    pub(super) fn elapse(&mut self, duration: Duration) {
        self.resetting = self.resetting.saturating_sub(duration);
        self.wait_for_command(duration);
    }

    /// A reset by the bus's means, which keeps configuration space.
    pub fn reset_function(&mut self) {
        self.owned = false;
        self.reset_firmware();
    }

    /// Leaves the card as a new host would find it.
    #[cfg(target_os = "linux")]
    pub fn power_cycle(&mut self) {
        self.reset_function();
        (self.config, self.bus) = (Config::new(self.profile), Bus::default());
    }

    fn reset_firmware(&mut self) {
        self.close_hca();
        self.firmware = Firmware::default();
        self.flash.boot();
        self.config.assert_pin(false);
        self.record.reset();
    }

    fn reset_chip(&mut self, value: u32) -> Verdict {
        require!(value == 1, Rule::UnknownBit, "{value:#x} was written to the reset register");
        require!(self.firmware.flash_locked, Rule::OutOfOrder, "reset without the flash semaphore");
        self.reset_firmware();
        self.config = Config::new(self.profile);
        self.bus.master = false;
        if self.in_guest {
            self.config.assign_addresses();
        } else {
            self.resetting = RESET_TIME;
        }
        Ok(())
    }

    pub(super) fn fail_catastrophically(&mut self) {
        self.firmware.dead = true;
        (1..=PORTS).for_each(|port| self.update_link(port));
    }

    /// The host has served the interrupt pin and listens to it again.
    pub fn unmask_pin(&mut self) {
        if self.config.pin_active() {
            self.bus.signal_pin();
        }
    }

    pub fn read_config(&mut self, offset: usize, data: &mut [u8]) {
        if !self.resetting.is_zero() || offset.saturating_add(data.len()) > CONFIG_SIZE {
            return data.fill(0xff);
        }
        if offset == WINDOW_DATA && data.len() == 4 {
            let value = self.read_register(self.config.read(WINDOW_ADDRESS) as usize & !3);
            return data.copy_from_slice(&value.to_le_bytes());
        }
        for (at, byte) in (offset..).zip(data) {
            *byte = self.config.read(at).to_le_bytes()[at % 4];
        }
    }

    pub fn write_config(&mut self, offset: usize, data: &[u8]) {
        let verdict = self.try_write_config(offset, data);
        self.bus.master = self.config.bus_master();
        self.record.check(verdict);
    }

    fn try_write_config(&mut self, offset: usize, data: &[u8]) -> Verdict {
        require!(self.resetting.is_zero(), Rule::OutOfOrder, "configuration space was written within 1 s of a reset");
        let (first, len) = (offset % 4, data.len());
        require!(
            first + len <= 4,
            Rule::BadRegisterAccess,
            "{len} bytes written at {offset:#x} of configuration space"
        );
        let (mut value, mut lanes) = ([0; 4], [0; 4]);
        value[first..first + len].copy_from_slice(data);
        lanes[first..first + len].fill(0xff);
        let value = u32::from_le_bytes(value);
        if offset == WINDOW_DATA {
            return self.write_register(self.config.read(WINDOW_ADDRESS) as usize & !3, value);
        }
        if self.config.write(offset - first, value, u32::from_le_bytes(lanes)) {
            self.reset_function();
        }
        Ok(())
    }

    fn require_decoded(&self, bar: u8, offset: usize, len: usize) -> Verdict {
        require!(self.resetting.is_zero(), Rule::OutOfOrder, "BAR {bar} was used within 1 s of a reset");
        let decoded = self.config.memory_enabled() && (self.in_guest || self.config.has_addresses());
        require!(decoded, Rule::OutOfOrder, "BAR {bar} was used before configuration space was restored");
        let size = if bar == 0 { REGISTERS_SIZE } else { DOORBELLS_SIZE };
        let whole_words = matches!(len, 4 | 8) && offset.is_multiple_of(len) && offset < size;
        require!(whole_words, Rule::BadRegisterAccess, "{len} bytes at {offset:#x} of BAR {bar}");
        Ok(())
    }

    pub fn read_bar(&mut self, bar: u8, offset: usize, data: &mut [u8]) {
        self.record.counts.register_reads += 1;
        if let Err(refusal) = self.require_decoded(bar, offset, data.len()) {
            self.record.refuse(refusal);
            return data.fill(0xff);
        }
        for (at, word) in (offset..).step_by(4).zip(data.chunks_exact_mut(4)) {
            // Doorbells cannot be read (mstflint, mtcr_ul_com.c `mtcr_check_signature`).
            let value = if bar == 0 { self.read_register(at) } else { 0xbada_cce5 };
            word.copy_from_slice(&value.to_be_bytes());
        }
    }

    pub fn write_bar(&mut self, bar: u8, offset: usize, data: &[u8]) {
        self.record.counts.register_writes += 1;
        let verdict = self.require_decoded(bar, offset, data.len()).and_then(|()| {
            if bar != 0 {
                return self.ring(offset, data);
            }
            require!(data.len() == 4, Rule::BadRegisterAccess, "register {offset:#x} takes 32 bits at a time");
            self.write_register(offset, super::bytes::be32(data, 0))
        });
        self.record.check(verdict);
    }

    fn read_register(&mut self, offset: usize) -> u32 {
        match offset {
            hcr::FIRST..=hcr::LAST => self.read_hcr(offset),
            // Reading a lock takes it.
            OWNERSHIP => std::mem::replace(&mut self.owned, true).into(),
            FLASH_SEMAPHORE => std::mem::replace(&mut self.firmware.flash_locked, true).into(),
            HARDWARE_ID => self.profile.hardware_id,
            ERROR_BUFFER => self.firmware.dead.into(),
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
            _ if offset & !4 == CLEAR_INTERRUPT => self.config.assert_pin(false),
            _ if (MSIX_TABLE..MSIX_TABLE + PAGE).contains(&offset) => {}
            _ if flash::serves(offset) => return self.write_tools_register(offset, value),
            _ => {
                return Err(refusal!(Rule::BadRegisterAccess, "{value:#x} was written to {offset:#x}, no register"));
            }
        }
        Ok(())
    }

    fn ring(&mut self, offset: usize, data: &[u8]) -> Verdict {
        if self.firmware.dead {
            return Ok(());
        }
        let (page, within) = (offset / PAGE, offset % PAGE);
        let (first, last) = (super::bytes::be32(data, 0), super::bytes::be32(data, data.len() - 4));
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
