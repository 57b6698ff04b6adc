//! The tools' command interface of a ConnectX-4 or later, behind the vendor capability in its configuration space.
//!
//! The capability is driven as in mstflint 4.21's mtcr_ul/mtcr_ul_com.c `mtcr_pciconf_send_pci_cmd_int`, and the commands
//! as in its mtcr_ul_icmd_cif.c `icmd_send_command_com`. Each has a semaphore. The kernel's driver takes the
//! capability's too, so we hold that one for a single transfer at a time.

use std::hash::{BuildHasher, RandomState};
use std::time::Duration;

use super::waiting::{HeldSignals, poll};
use super::{ConfigSpace, FirmwareError, Result};

const CAPABILITY_LIST: u16 = 0x34;
const VENDOR_CAPABILITY: u32 = 9;
/// As many as fit between the header and the end of conventional space.
const MOST_CAPABILITIES: usize = 48;

// Offsets in the capability.
const SPACE: u16 = 0x04;
const TICKET: u16 = 0x08;
const LOCK: u16 = 0x0c;
const ADDRESS: u16 = 0x10;
const DATA: u16 = 0x14;
/// Set in the address to write. The card flips it when the access is over.
const FLAG: u32 = 1 << 31;

/// An address space of the gateway, and an address in it.
#[derive(Clone, Copy)]
struct Place(u16, u32);

const REGISTERS: u16 = 2;
const HARDWARE_ID: Place = Place(REGISTERS, 0xf_0014);
const CONTROL: Place = Place(3, 0);
const MAILBOX_SIZE: Place = Place(3, 0x1000);
const MAILBOX: Place = Place(3, 0x10_0000);
const SEMAPHORE: Place = Place(0xa, 0);

const BUSY: u32 = 1;
/// In the control word: the mailbox is in host memory.
const EXTERNAL_MAILBOX: u32 = 2;
const ACCESS_REGISTER: u32 = 0x9001;
const COMMAND: &str = "ACCESS_REG";

/// mstflint waits about 2 s for the capability, 6 s for the commands' semaphore and 40 s for a command.
const GATEWAY_TIMEOUT: Duration = Duration::from_secs(3);
const SEMAPHORE_TIMEOUT: Duration = Duration::from_secs(6);
const COMMAND_TIMEOUT: Duration = Duration::from_secs(40);

pub(super) struct Gateway {
    space: Box<dyn ConfigSpace>,
    capability: u16,
}

impl Gateway {
    pub fn new(mut space: Box<dyn ConfigSpace>) -> Result<Self> {
        let capability = find_capability(&mut *space)?;
        let mut gateway = Self { space, capability };
        let _signals = HeldSignals::new();
        // The top bit of this word says that firmware is still starting (`icmd_init_vcr_crspace_addr`).
        let starting = match gateway.read(HARDWARE_ID)? {
            // ConnectX-4 and 4 Lx; ConnectX-5 and BlueField; ConnectX-6, 7 and the later BlueFields.
            id if matches!(id & 0xffff, 0x209 | 0x20b) => 0xb_0004,
            id if matches!(id & 0xffff, 0x20d | 0x211) => 0xb_5e04,
            id if matches!(id & 0xffff, 0x20f | 0x212 | 0x214 | 0x216 | 0x218 | 0x21c | 0x220) => 0xb_5f04,
            id if matches!(id & 0xffff, 0x21e | 0x221..=0x2ff) => return Err(FirmwareError::TooNew(id as u16)),
            id => return Err(FirmwareError::Closed(id)),
        };
        poll(GATEWAY_TIMEOUT, || Ok((gateway.read(Place(REGISTERS, starting))? >> 31 == 0).then_some(())))?
            .ok_or(FirmwareError::Timeout { command: "starting" })?;
        Ok(gateway)
    }

    /// Exchanges a register access with firmware. The answer is as long as the request.
    pub fn access_register(&mut self, request: &[u8]) -> Result<Vec<u8>> {
        let _signals = HeldSignals::new();
        // Process ids repeat across containers and the hosts of a shared card.
        let ticket = RandomState::new().hash_one(()) as u32 >> 10 | 1;
        let taken = self.patiently(|gateway| {
            gateway.write(SEMAPHORE, &[ticket])?;
            Ok(gateway.read(SEMAPHORE)? == ticket)
        });
        let answer = taken.and_then(|()| self.run(request));
        // The ticket may be in even if we never saw it there.
        let freed = self.patiently(|gateway| {
            if gateway.read(SEMAPHORE)? == ticket {
                gateway.write(SEMAPHORE, &[0])?;
            }
            Ok(true)
        });
        answer.and_then(|answer| freed.map(|()| answer))
    }

    /// Repeats a step on the commands' semaphore until it is done, even if others keep us from the capability.
    fn patiently(&mut self, step: impl Fn(&mut Self) -> Result<bool>) -> Result<()> {
        let attempt = || match step(self) {
            Err(FirmwareError::Locked) => Ok(None),
            is_done => Ok(is_done?.then_some(())),
        };
        poll(SEMAPHORE_TIMEOUT, attempt)?.ok_or(FirmwareError::Locked)
    }

    fn run(&mut self, request: &[u8]) -> Result<Vec<u8>> {
        if (self.read(MAILBOX_SIZE)? as usize) < request.len() {
            return Err(FirmwareError::NoGateway);
        }
        let control = self.wait_until_idle()? & 0xffff & !EXTERNAL_MAILBOX | ACCESS_REGISTER << 16;
        let mut words: Vec<u32> = request.as_chunks().0.iter().map(|word| u32::from_be_bytes(*word)).collect();
        self.write(CONTROL, &[control])?;
        self.write(MAILBOX, &words)?;
        self.write(CONTROL, &[control | BUSY])?;
        match (self.wait_until_idle()? >> 8) as u8 {
            0 => self.transfer(MAILBOX, &mut words, false)?,
            status => return Err(FirmwareError::Command { command: COMMAND, status }),
        }
        Ok(words.into_iter().flat_map(u32::to_be_bytes).collect())
    }

    fn wait_until_idle(&mut self) -> Result<u32> {
        poll(COMMAND_TIMEOUT, || Ok(Some(self.read(CONTROL)?).filter(|control| control & BUSY == 0)))?
            .ok_or(FirmwareError::Timeout { command: COMMAND })
    }

    fn read(&mut self, place: Place) -> Result<u32> {
        let mut word = [0];
        self.transfer(place, &mut word, false).map(|()| word[0])
    }

    fn write(&mut self, place: Place, words: &[u32]) -> Result<()> {
        self.transfer(place, &mut words.to_vec(), true)
    }

    fn transfer(&mut self, place: Place, words: &mut [u32], is_write: bool) -> Result<()> {
        poll(GATEWAY_TIMEOUT, || self.try_lock())?.ok_or(FirmwareError::Locked)?;
        let moved = self.move_words(place, words, is_write);
        moved.and(self.set(LOCK, 0))
    }

    /// `mtcr_pciconf_cap9_sem`.
    fn try_lock(&mut self) -> Result<Option<()>> {
        if self.get(LOCK)? != 0 {
            return Ok(None);
        }
        // A ticket of zero would free the semaphore of whoever came between.
        let ticket = self.get(TICKET)?;
        if ticket != 0 {
            self.set(LOCK, ticket)?;
        }
        Ok((ticket != 0 && self.get(LOCK)? == ticket).then_some(()))
    }

    fn move_words(&mut self, Place(space, first): Place, words: &mut [u32], is_write: bool) -> Result<()> {
        let selector = self.get(SPACE)?;
        self.set(SPACE, selector & !0xffff | u32::from(space))?;
        if self.get(SPACE)? >> 29 == 0 {
            return Err(FirmwareError::NoGateway);
        }
        let flag = if is_write { FLAG } else { 0 };
        for (address, word) in (first..).step_by(4).zip(words) {
            if is_write {
                self.set(DATA, *word)?;
            }
            self.set(ADDRESS, address | flag)?;
            poll(GATEWAY_TIMEOUT, || Ok((self.get(ADDRESS)? & FLAG != flag).then_some(())))?
                .ok_or(FirmwareError::Timeout { command: "an access through its gateway" })?;
            if !is_write {
                *word = self.get(DATA)?;
            }
        }
        Ok(())
    }

    fn get(&mut self, offset: u16) -> Result<u32> {
        Ok(self.space.config32(self.capability + offset)?)
    }

    fn set(&mut self, offset: u16, value: u32) -> Result<()> {
        Ok(self.space.set_config32(self.capability + offset, value)?)
    }
}

/// A capability whose last byte is not zero is of another kind (newer mstflint's `mtcr_pciconf_open`).
fn find_capability(space: &mut dyn ConfigSpace) -> Result<u16> {
    let mut next = space.config32(CAPABILITY_LIST)?;
    for _ in 0..MOST_CAPABILITIES {
        let offset = next as u16 & 0xfc;
        if offset < 0x40 {
            break;
        }
        let header = space.config32(offset)?;
        if header & 0xff00_00ff == VENDOR_CAPABILITY {
            return Ok(offset);
        }
        next = header >> 8;
    }
    Err(FirmwareError::NoGateway)
}
