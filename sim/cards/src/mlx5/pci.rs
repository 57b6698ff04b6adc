//! The card as a PCI function: its state, configuration space, initialisation segment, doorbell pages and resets.

use std::ops::Range;
use std::time::Duration;

use mad::Time;
use rustc_hash::FxHashMap;

use super::capabilities::{CLOCK_MHZ, Settings};
use super::command_queue::{self, CommandQueue};
use super::completions::CompletionQueue;
use super::events::EventQueue;
use super::flash::Flash;
use super::gateway::Gateway;
use super::keys::Key;
use super::objects::Objects;
use super::pages::Pages;
use super::port::Port;
use super::profile::Traits;
use super::queue_pairs::QueuePair;
use super::steering::Steering;
use crate::bytes::be32;
use crate::config::{GATEWAY, Shape};
use crate::record::{Rule, Verdict, refusal, require};
use crate::transport::Connections;
use crate::{Board, Chip, Counts, StoredType};
use sim::{Frame, PortEvent};

pub(super) const PAGE: usize = 4096;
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
};
const GATEWAY_REGISTERS: Range<usize> = GATEWAY + 4..GATEWAY + 0x18;

// include/linux/mlx5/device.h `mlx5_init_seg` and `health_buffer`.
const FIRMWARE_VERSION: usize = 0x00;
const INTERFACE_VERSION: usize = 0x04;
const QUEUE_HIGH: usize = 0x10;
const QUEUE_LOW: usize = 0x14;
const COMMAND_DOORBELL: usize = 0x18;
const INITIALISING: usize = 0x1fc;
const HEALTH_VERSION: usize = 0x230;
const HEALTH_SYNDROME: usize = 0x23c;
const TIMER_HIGH: usize = 0x1000;
const TIMER_LOW: usize = 0x1004;
const HEALTH_COUNTER: usize = 0x1010;

const COMMAND_INTERFACE: u32 = 5;
const INTERNAL_ERROR: u32 = 1;
// Bits 8 to 10 of the queue's low word (`MLX5_INITIAL_SEG_NIC_INTERFACE_*`).
const INTERFACE_DISABLED: u32 = 1;
const SOFTWARE_RESET: u32 = 7;

/// After a reset the firmware is ready on this poll, or once the driver has let this much time pass.
const START_POLLS: u32 = 3;
const START_TIME: Duration = Duration::from_millis(100);

/// The first page that ALLOC_UAR gives out. Those below hold the registers.
pub(super) const FIRST_DOORBELL_PAGE: u32 = 0x10;
// In a doorbell page (include/linux/mlx5/doorbell.h, mlx5/core/lib/eq.h `eq_update_ci`).
const COMPLETION_DOORBELL: usize = 0x20;
const ARM_EVENTS: usize = 0x40;
const CONSUME_EVENTS: usize = 0x48;
const BLUEFLAME: usize = 0x800;
/// Half of a BlueFlame register, which takes one work request.
const BLUEFLAME_BUFFER: usize = 256;

/// How far the driver has brought the firmware.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Stage {
    #[default]
    Disabled,
    /// After ENABLE_HCA.
    Enabled,
    /// After INIT_HCA.
    Open,
}

/// What TEARDOWN_HCA forgets.
#[derive(Default)]
pub(super) struct Resources {
    pub objects: Objects,
    pub eqs: FxHashMap<u32, EventQueue>,
    pub cqs: FxHashMap<u32, CompletionQueue>,
    pub keys: FxHashMap<u32, Key>,
    /// Ethernet's send and receive queues are among them.
    pub qps: FxHashMap<u32, Box<QueuePair>>,
    pub connections: Connections,
    /// QP0 and QP1.
    pub special: [Option<u32>; 2],
    /// The members of each multicast group.
    pub groups: FxHashMap<u128, Vec<u32>>,
    pub steering: Steering,
    pub port: Port,
}

/// What a reset forgets.
#[derive(Default)]
pub(super) struct Firmware {
    pub stage: Stage,
    pub queue: CommandQueue,
    pub issi: u32,
    pub settings: Settings,
    pub pages: Pages,
    interface: u32,
    /// How often the driver has asked whether the firmware is ready, and how long it has waited.
    start_polls: u32,
    running_for: Duration,
    health: u32,
    /// The first half of a doorbell written 32 bits at a time.
    half_doorbell: u32,
}

pub(crate) struct Device {
    pub(super) board: Board,
    pub(super) traits: &'static Traits,
    pub(super) firmware: Firmware,
    pub(super) hca: Resources,
    pub(super) flash: Flash,
    gateway: Gateway,
}

impl Chip for Device {
    fn board(&mut self) -> &mut Board {
        &mut self.board
    }

    fn read_config(&mut self, offset: usize) -> u32 {
        if !GATEWAY_REGISTERS.contains(&offset) {
            return self.board.config.read(offset);
        }
        let value = self.gateway.read(offset - GATEWAY, &mut self.flash);
        let verdict = self.gateway_verdict();
        self.board.record.check(verdict);
        value
    }

    fn write_config(&mut self, offset: usize, value: u32, lanes: u32) -> Verdict {
        if GATEWAY_REGISTERS.contains(&offset) {
            require!(lanes == !0, Rule::BadRegisterAccess, "the gateway takes 32 bits at a time");
            self.gateway.write(offset - GATEWAY, value);
        } else if self.board.config.write(offset, value, lanes) {
            self.reset_function();
        }
        self.gateway_verdict()
    }

    fn read_bar(&mut self, _: u8, offset: usize) -> Verdict<u32> {
        let [major, minor, sub] = self.traits.firmware.map(u32::from);
        let ticks = || (self.board.card.simulator().now() - Time::ZERO).as_nanos() as u64 * u64::from(CLOCK_MHZ) / 1000;
        Ok(match offset {
            FIRMWARE_VERSION => minor << 16 | major,
            INTERFACE_VERSION => COMMAND_INTERFACE << 16 | sub,
            QUEUE_HIGH => (self.firmware.queue.address >> 32) as u32,
            QUEUE_LOW => self.firmware.queue.address as u32 | self.firmware.interface << 8 | command_queue::GEOMETRY,
            INITIALISING => {
                self.firmware.start_polls = self.firmware.start_polls.saturating_add(1);
                u32::from(self.is_starting()) << 31
            }
            HEALTH_VERSION => major << 24 | minor << 16 | sub,
            HEALTH_SYNDROME if self.board.dead => INTERNAL_ERROR << 16,
            TIMER_HIGH => (ticks() >> 32) as u32,
            TIMER_LOW => ticks() as u32,
            HEALTH_COUNTER => {
                self.firmware.health = (self.firmware.health + u32::from(!self.board.dead)) & 0xff_ffff;
                self.firmware.health
            }
            _ => 0,
        })
    }

    fn write_bar(&mut self, _: u8, offset: usize, data: &[u8]) -> Verdict {
        if offset >= FIRST_DOORBELL_PAGE as usize * PAGE {
            return self.ring((offset / PAGE) as u32, offset % PAGE, data);
        }
        require!(data.len() == 4, Rule::BadRegisterAccess, "register {offset:#x} takes 32 bits at a time");
        let value = be32(data, 0);
        match offset {
            QUEUE_HIGH => self.firmware.queue.high = Some(value),
            QUEUE_LOW if value >> 8 & 7 == 0 => return self.publish_command_queue(value),
            // mlx5/core/health.c `reset_fw_if_needed`.
            QUEUE_LOW if matches!(value >> 8 & 7, INTERFACE_DISABLED | SOFTWARE_RESET) => {
                self.reset_function();
                self.firmware.interface = INTERFACE_DISABLED;
            }
            COMMAND_DOORBELL => {
                require!(!self.is_starting(), Rule::OutOfOrder, "a command was sent while the firmware initialised");
                return self.ring_commands(value);
            }
            _ if (MSIX_TABLE..MSIX_TABLE + PAGE).contains(&offset) => {}
            _ => return Err(refusal!(Rule::BadRegisterAccess, "{value:#x} was written to {offset:#x}, no register")),
        }
        Ok(())
    }

    fn reset_function(&mut self) {
        self.close_hca();
        self.firmware = Firmware::default();
        self.board.note_reset();
    }

    fn reboot(&mut self) {
        self.flash.boot();
        self.gateway = Gateway::new(self.board.profile.device_id);
        self.reset_function();
    }

    fn elapse(&mut self, duration: Duration) {
        self.firmware.running_for = self.firmware.running_for.saturating_add(duration);
        self.wait_for_commands(duration);
    }

    fn counts_polls(&self) -> bool {
        self.firmware.queue.is_busy()
    }

    fn polled(&mut self, addresses: Range<u64>) {
        self.poll_commands(addresses);
    }

    fn take_frame(&mut self, frame: &Frame) {
        self.receive(frame);
    }

    fn take_event(&mut self, event: PortEvent) {
        self.port_changed(event.change);
    }

    fn run_timers(&mut self, now: Time) -> Time {
        self.run_due_connections(now)
    }

    fn refresh_link(&mut self, _: u8) {
        self.update_link();
    }

    fn holds(&self, range: &Range<u64>) -> bool {
        self.firmware.pages.holds(range)
    }

    fn counts(&self) -> Counts {
        let firmware_bytes = (self.firmware.pages.count() * PAGE) as u64;
        Counts { firmware_bytes, flash_writes: self.flash.writes, ..self.board.counts() }
    }

    fn fail_completion_queue(&mut self, number: u32) {
        self.report_cq_error(number, super::completions::ACCESS_VIOLATION);
    }

    fn fail_queue_pair(&mut self, number: u32) -> Verdict {
        self.report_catastrophic_qp_error(number)
    }

    fn is_owned(&self) -> bool {
        self.firmware.stage != Stage::Disabled
    }
}

impl Device {
    pub fn new(board: Board, traits: &'static Traits, stored: StoredType) -> Self {
        let flash = Flash::new(board.profile.device_id, traits.choice_of_type, stored == StoredType::Eth);
        let gateway = Gateway::new(board.profile.device_id);
        let firmware = Firmware { running_for: START_TIME, ..Firmware::default() };
        Self { board, traits, firmware, hca: Resources::default(), flash, gateway }
    }

    fn gateway_verdict(&mut self) -> Verdict {
        self.gateway.take_refusal().map_or(Ok(()), |what| Err(refusal!(Rule::BadRegisterAccess, "{what}")))
    }

    fn is_starting(&self) -> bool {
        self.firmware.start_polls < START_POLLS && self.firmware.running_for < START_TIME
    }

    fn publish_command_queue(&mut self, low: u32) -> Verdict {
        self.firmware.interface = 0;
        self.firmware.queue.publish(low)
    }

    pub(super) fn close_hca(&mut self) {
        self.hca = Resources::default();
        self.board.card.reset();
    }

    fn ring(&mut self, page: u32, within: usize, data: &[u8]) -> Verdict {
        if self.board.dead {
            return Ok(());
        }
        let first = be32(data, 0);
        match (within, data.len()) {
            (ARM_EVENTS | CONSUME_EVENTS, 4) => return self.ring_event_queue(page, first, within == ARM_EVENTS),
            // The request that BlueFlame copies is in the queue too, so only its first eight bytes matter here.
            (BLUEFLAME.., _) if within % BLUEFLAME_BUFFER >= 8 => return Ok(()),
            (BLUEFLAME.., _) => {}
            _ => require!(within & !4 == COMPLETION_DOORBELL, Rule::BadRegisterAccess, "no doorbell at {within:#x}"),
        }
        let words = match data.len() {
            8 => [first, be32(data, 4)],
            _ if within.is_multiple_of(8) => {
                self.firmware.half_doorbell = first;
                return Ok(());
            }
            _ => [self.firmware.half_doorbell, first],
        };
        if within < BLUEFLAME { self.arm_completion_queue(page, words) } else { self.ring_send_queue(page, words) }
    }
}
