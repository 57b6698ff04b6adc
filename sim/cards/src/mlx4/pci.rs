//! The card as a PCI function: configuration space, registers and resets.

use std::ops::Range;
use std::time::Duration;

use mad::Time;
use sim::{Frame, PortEvent};

use super::features::Features;
use super::flash::{self, Flash};
use super::{CLEAR_INTERRUPT, Device, EQ_UARS, ERROR_BUFFER, Firmware, PAGE, Resources, UARS, VECTORS, hcr};
use crate::bytes::be32;
use crate::config::{Config, Shape};
use crate::hca::{cq, prefetch, progress};
use crate::record::{Rule, Verdict, refusal, require};
use crate::{Board, Chip, Counts, StoredType};

const MSIX_TABLE: usize = 0x7_c000;

pub(crate) const SHAPE: Shape = Shape {
    class: 0x02_8000,
    registers: 1 << 20,
    prefetchable: false,
    doorbells: 2 * UARS * PAGE,
    vectors: VECTORS,
    msix_table: MSIX_TABLE,
    gateway: false,
    narrow_reads: false,
    send_words: &[SEND_DOORBELL],
    arm_words: &[COMPLETION_DOORBELL],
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

// In a UAR page (include/linux/mlx4/doorbell.h, mlx4/eq.c `mlx4_get_eq_uar`).
const SEND_DOORBELL: usize = 0x14;
const COMPLETION_DOORBELL: usize = 0x20;
const EVENT_DOORBELLS: usize = 0x800;
/// Half of a BlueFlame register, which takes one work request.
const BLUEFLAME_BUFFER: usize = 256;

/// How long the chip is away after a reset (mlx4/reset.c).
const RESET_TIME: Duration = Duration::from_secs(1);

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

    fn write_config(&mut self, offset: usize, value: u32, mask: u32) -> Verdict {
        require!(self.resetting.is_zero(), Rule::OutOfOrder, "configuration space was written within 1 s of a reset");
        match offset {
            WINDOW_ADDRESS => self.firmware.window_address = value,
            WINDOW_DATA => return self.write_register(self.firmware.window_address as usize & !3, value),
            _ if self.board.config.write(offset, value, mask) => self.reset_function(),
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

    fn find_sends(&mut self, uar: u32) {
        prefetch::find_sends(self, uar);
    }

    fn find_armings(&mut self, uar: u32) {
        prefetch::find_armings(self, uar);
    }

    fn run_timers(&mut self, now: Time) -> Time {
        progress::run_timers(self, now)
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
        cq::fail(self, number, cq::ACCESS_VIOLATION);
    }

    fn fail_queue_pair(&mut self, number: u32) -> Verdict {
        progress::fail_catastrophically(self, number)
    }

    fn is_owned(&self) -> bool {
        self.owned
    }
}

impl Device {
    pub fn new(board: Board, features: &'static Features, stored_types: [StoredType; 2]) -> Self {
        Self {
            board,
            features,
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
        self.board.config = Config::new(self.board.shape, self.board.device_id);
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
            HARDWARE_ID => self.features.hardware_id,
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
            (..EQ_UARS, EVENT_DOORBELLS..0x820, 4) if within.is_multiple_of(8) => {
                self.ring_event_queue((4 * page + (within - EVENT_DOORBELLS) / 8) as u32, first)
            }
            // The request that BlueFlame copies is in the queue too, so only the queue's number matters here.
            (UARS.., ..) if (within + data.len()) % BLUEFLAME_BUFFER == 8 => {
                self.ring_send_queue(page - UARS, last >> 8)
            }
            (UARS.., ..) => Ok(()),
            (_, SEND_DOORBELL, 4) => {
                require!(first & 0xff == 0, Rule::UnknownBit, "send doorbell {first:#010x} has its low byte set");
                self.ring_send_queue(page, first >> 8)
            }
            (_, COMPLETION_DOORBELL, 8) => self.arm_cq(page, first, last),
            (_, COMPLETION_DOORBELL, 4) => {
                self.firmware.half_doorbell = first;
                Ok(())
            }
            (_, 0x24, 4) => self.arm_cq(page, self.firmware.half_doorbell, last),
            _ => Err(refusal!(Rule::BadRegisterAccess, "there is no doorbell at {offset:#x}")),
        }
    }

    /// Refuses a UAR page that a CQ or a QP cannot have.
    pub(super) fn require_uar(&self, uar: u32) -> Verdict<u32> {
        // Where QUERY_FUNC counts the reserved pages, Linux uses the rest at once (mlx4/main.c `mlx4_init_hca`).
        let reserved = if self.features.recent { self.features.reserved_uars.into() } else { EQ_UARS };
        require!(uar as usize >= reserved, Rule::ReservedNumber, "UAR page {uar} is among the first {reserved}");
        require!((uar as usize) < self.hca.layout.uars, Rule::BadParameter, "there is no UAR page {uar}");
        Ok(uar)
    }
}
