//! The card as a PCI function: configuration space, initialisation segment, UAR pages and resets.

use std::ops::Range;
use std::time::Duration;

use mad::Time;
use sim::{Frame, PortEvent};

use super::capabilities::CLOCK_MHZ;
use super::features::Features;
use super::flash::Flash;
use super::gateway::Gateway;
use super::objects::Kind;
use super::{Device, FIRST_UAR, Firmware, MSIX_TABLE, PAGE, Resources, Stage, command_queue};
use crate::bytes::be32;
use crate::config::GATEWAY;
use crate::hca::{cq, prefetch, progress};
use crate::record::{Rule, Verdict, refusal, require};
use crate::{Board, Chip, Counts, StoredType};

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

// In a UAR page (include/linux/mlx5/doorbell.h, mlx5/core/lib/eq.h `eq_update_ci`).
const COMPLETION_DOORBELL: usize = 0x20;
const ARM_EVENTS: usize = 0x40;
const CONSUME_EVENTS: usize = 0x48;
const BLUEFLAME: usize = 0x800;
/// Half of a BlueFlame register, which takes one work request.
const BLUEFLAME_BUFFER: usize = 256;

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

    fn write_config(&mut self, offset: usize, value: u32, mask: u32) -> Verdict {
        if GATEWAY_REGISTERS.contains(&offset) {
            require!(mask == !0, Rule::BadRegisterAccess, "the gateway takes 32 bits at a time");
            self.gateway.write(offset - GATEWAY, value);
        } else if self.board.config.write(offset, value, mask) {
            self.reset_function();
        }
        self.gateway_verdict()
    }

    fn read_bar(&mut self, _: u8, offset: usize) -> Verdict<u32> {
        let [major, minor, sub] = self.features.firmware.map(u32::from);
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
        if offset >= FIRST_UAR as usize * PAGE {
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
        self.gateway = Gateway::new(self.board.device_id);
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

    fn find_sends(&mut self, uar: u32) {
        prefetch::find_sends(self, uar);
    }

    fn find_armings(&mut self, uar: u32) {
        prefetch::find_armings(self, uar);
    }

    fn run_timers(&mut self, now: Time) -> Time {
        progress::run_timers(self, now)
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
        cq::fail(self, number, cq::ACCESS_VIOLATION);
    }

    fn fail_queue_pair(&mut self, number: u32) -> Verdict {
        progress::fail_catastrophically(self, number)
    }

    fn is_owned(&self) -> bool {
        self.firmware.stage != Stage::Disabled
    }
}

impl Device {
    pub fn new(board: Board, features: &'static Features, stored: StoredType) -> Self {
        let flash = Flash::new(board.device_id, features.choice_of_type, stored == StoredType::Eth);
        let gateway = Gateway::new(board.device_id);
        let firmware = Firmware { running_for: START_TIME, ..Firmware::default() };
        Self { board, features, firmware, hca: Resources::default(), flash, gateway }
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
        self.hca.objects.require((Kind::Uar, page))?;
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
        if within < BLUEFLAME { self.arm_cq(page, words) } else { self.ring_send_queue(page, words) }
    }
}
