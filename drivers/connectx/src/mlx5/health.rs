//! The initialisation segment at the start of BAR 0 (device.h `mlx5_init_seg`), and what it says of firmware's health
//! (core/health.c `poll_health`).

use std::time::{Duration, Instant};

use hw::{PciDevice, Registers};

use crate::common::function::GONE;
use crate::{Error, Result};

const VERSION: usize = 0x00;
const INTERFACE: usize = 0x04;
pub const QUEUE_ADDRESS_HIGH: usize = 0x10;
/// Also the state of the interface, and the queue's size and stride.
pub const QUEUE_ADDRESS_LOW: usize = 0x14;
pub const COMMAND_DOORBELL: usize = 0x18;
const INITIALISING: usize = 0x1fc;
const HEALTH_BUFFER: usize = 0x200;
const HEALTH_WORDS: usize = 16;
const HEALTH_VERSION: usize = 0x230;
const RESET_REQUEST: usize = 0x238;
const SYNDROME: usize = 0x23c;
const COUNTER: usize = 0x1010;
const INTERFACE_DISABLED: u32 = 1;
const INTERFACE_IN_RESET: u32 = 7;
const INTERFACE_REVISION: u32 = 5;
/// core/lib/tout.c `tout_def_sw_val`, and `MAX_MISSES`.
pub const START_TIMEOUT: Duration = Duration::from_secs(120);
const START_PAUSE: Duration = Duration::from_millis(2);
const COUNTER_INTERVAL: Duration = Duration::from_secs(2);
const MAX_MISSES: u32 = 3;

pub fn firmware_version(registers: &dyn Registers) -> [u16; 3] {
    let version = registers.read_be32(VERSION);
    [version as u16, (version >> 16) as u16, registers.read_be32(INTERFACE) as u16]
}

/// Waits until firmware takes commands of the kind that we have (core/main.c `wait_fw_init`).
pub fn await_firmware(device: &dyn PciDevice, registers: &dyn Registers) -> Result<()> {
    let mut waited = Duration::ZERO;
    while registers.read_be32(INITIALISING) >> 31 != 0 {
        if waited >= START_TIMEOUT {
            return Err(Error::Timeout { command: "starting", limit: START_TIMEOUT });
        }
        device.delay(START_PAUSE);
        waited += START_PAUSE;
    }
    match registers.read_be32(INTERFACE) >> 16 {
        INTERFACE_REVISION => Ok(()),
        other => Err(Error::Unsupported(format!(
            "firmware has revision {other} of the command interface, and the driver knows {INTERFACE_REVISION}; leave \
             the card to the kernel's driver"
        ))),
    }
}

#[derive(Default)]
pub struct Health {
    /// The counter, and when it was read.
    counted: Option<(u32, Instant)>,
    misses: u32,
    syndrome: u8,
}

/// Why the card is beyond use, if it is (`mlx5_health_check_fatal_sensors`).
pub fn failure(registers: &dyn Registers) -> Option<String> {
    if registers.read_be32(HEALTH_VERSION) == u32::MAX {
        return Some(GONE.into());
    }
    let problem = match registers.read_be32(QUEUE_ADDRESS_LOW) >> 8 & 7 {
        _ if syndrome(registers) != 0 && registers.read_be32(RESET_REQUEST) >> 31 != 0 => {
            "reports a catastrophic error"
        }
        INTERFACE_DISABLED | INTERFACE_IN_RESET => "has shut the function down",
        _ => return None,
    };
    Some(format!("firmware {problem} ({})", describe(registers)))
}

fn syndrome(registers: &dyn Registers) -> u8 {
    (registers.read_be32(SYNDROME) >> 16) as u8
}

impl Health {
    /// A new sign of trouble that firmware may survive: a syndrome, or a counter that has stopped. Firmware counts by
    /// its own clock, so this takes the host's, however often it is asked.
    pub fn worry(&mut self, registers: &dyn Registers) -> Option<String> {
        let former = std::mem::replace(&mut self.syndrome, syndrome(registers));
        if self.syndrome != 0 && self.syndrome != former {
            return Some(format!("firmware reports a fault ({})", describe(registers)));
        }
        if self.counted.is_some_and(|(_, read)| read.elapsed() < COUNTER_INTERVAL) {
            return None;
        }
        let count = registers.read_be32(COUNTER) & 0xff_ffff;
        let former = self.counted.replace((count, Instant::now()));
        self.misses = if former.is_some_and(|(former, _)| former == count) { self.misses + 1 } else { 0 };
        (self.misses >= MAX_MISSES).then(|| {
            self.misses = 0;
            "firmware's health counter has stopped".into()
        })
    }
}

/// The syndrome (`hsynd_str`), and the health buffer for the vendor.
fn describe(registers: &dyn Registers) -> String {
    let meaning = match syndrome(registers) {
        0x00 => return "no syndrome".into(),
        0x01 => "internal error",
        0x07 => "a processor of the card does not respond",
        0x08 | 0x0b => "unrecoverable hardware error",
        0x09 => "firmware CRC error",
        0x0a | 0x12 => "PCI error while reading its pages",
        0x0c..=0x0e => "event queue error",
        0x10 => "high temperature",
        _ => "unknown syndrome",
    };
    let word = |index| format!("{:08x}", registers.read_be32(HEALTH_BUFFER + 4 * index));
    format!("{meaning}: {}", (0..HEALTH_WORDS).map(word).collect::<Vec<_>>().join(" "))
}
