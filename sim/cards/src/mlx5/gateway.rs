//! The vendor capability in configuration space, through which tools reach firmware whatever driver is bound.
//!
//! It opens on several address spaces (Linux mlx5/core/lib/pci_vsc.c), one of which holds the tools' command interface
//! (mstflint 4.21 mtcr_ul/mtcr_ul_icmd_cif.c). Accesses and commands finish only once they have been polled.

use std::collections::BTreeMap;

use super::flash::{Flash, put, word};

// Offsets in the capability.
const SPACE: usize = 0x04;
const COUNTER: usize = 0x08;
const LOCK: usize = 0x0c;
const ADDRESS: usize = 0x10;
const DATA: usize = 0x14;
/// Set in the address to write. The card flips it when the access is over.
const FLAG: u32 = 1 << 31;
const SPACE_EXISTS: u32 = 1 << 29;

/// mstflint takes the capability for unusable without this space, though it reads nothing there.
const COMMAND_EXTENSION: u16 = 1;
const REGISTERS: u16 = 2;
const COMMANDS: u16 = 3;
const SEMAPHORES: u16 = 0xa;

const HARDWARE_ID: u32 = 0xf_0014;
const COMMAND_SEMAPHORE: u32 = 0;
const SEMAPHORES_END: u32 = 0x100;
const CONTROL: u32 = 0;
const BUSY: u32 = 1;
const MAILBOX_LENGTH: u32 = 0x1000;
const MAILBOX: u32 = 0x10_0000;
const MAILBOX_SIZE: usize = 0x340;

const ACCESS_REGISTER: u32 = 0x9001;
// mtcr_ul_icmd_cif.c `translate_status`.
const UNKNOWN_OPCODE: u32 = 1;
const BAD_PARAMETER: u32 = 4;
/// A register follows an operation header and a header of its own.
const REGISTER: usize = 20;

pub(crate) struct Gateway {
    hardware_id: u32,
    space: u16,
    counter: u32,
    lock: u32,
    address: u32,
    data: u32,
    /// While an access is under way, whether it has been polled.
    access: Option<bool>,
    semaphores: BTreeMap<u32, u32>,
    control: u32,
    command_was_polled: bool,
    mailbox: [u8; MAILBOX_SIZE],
    refusal: Option<String>,
}

impl Gateway {
    pub fn new(pci_device_id: u16) -> Self {
        // mstflint dev_mgt/tools_dev_types.c `g_devs_info`.
        let hardware_id = match pci_device_id {
            ..=0x1014 => 0x209,
            0x1015..=0x1016 => 0x20b,
            0x1017..=0x101a => 0x20d,
            0x101b..=0x101c => 0x20f,
            0x101d..=0x101e => 0x212,
            0x101f => 0x216,
            _ => 0x218,
        };
        Self {
            hardware_id,
            space: REGISTERS,
            counter: 0,
            lock: 0,
            address: 0,
            data: 0,
            access: None,
            semaphores: BTreeMap::new(),
            control: 0,
            command_was_polled: false,
            mailbox: [0; _],
            refusal: None,
        }
    }

    /// What a card would have choked on, if anything has come since the last call.
    pub fn take_refusal(&mut self) -> Option<String> {
        self.refusal.take()
    }

    pub fn read(&mut self, offset: usize, flash: &mut Flash) -> u32 {
        match offset {
            SPACE => {
                let exists = matches!(self.space, COMMAND_EXTENSION | REGISTERS | COMMANDS | SEMAPHORES);
                u32::from(self.space) | if exists { SPACE_EXISTS } else { 0 }
            }
            COUNTER => {
                self.counter = self.counter.checked_add(1).unwrap_or(1);
                self.counter
            }
            LOCK => self.lock,
            ADDRESS => {
                match self.access {
                    Some(false) => self.access = Some(true),
                    Some(true) => self.finish_access(flash),
                    None => {}
                }
                self.address
            }
            DATA => self.data,
            _ => 0,
        }
    }

    pub fn write(&mut self, offset: usize, value: u32) {
        match offset {
            LOCK if value == 0 => (self.lock, self.access) = (0, None),
            LOCK if self.lock == 0 => self.lock = value,
            SPACE | ADDRESS | DATA if self.lock == 0 => self.refuse("the gateway was written without its semaphore"),
            SPACE | ADDRESS | DATA if self.access.is_some() => self.refuse("the gateway was written during an access"),
            SPACE => self.space = value as u16,
            ADDRESS => (self.address, self.access) = (value, Some(false)),
            DATA => self.data = value,
            _ => {}
        }
    }

    fn refuse(&mut self, what: impl Into<String>) {
        self.refusal.get_or_insert(what.into());
    }

    fn finish_access(&mut self, flash: &mut Flash) {
        let address = self.address & !FLAG;
        if !address.is_multiple_of(4) {
            self.refuse(format!("the gateway's address {address:#x} is not that of a word"));
        } else if self.address & FLAG == 0 {
            self.data = self.load(address, flash);
        } else {
            self.store(address, self.data);
        }
        (self.address, self.access) = (self.address ^ FLAG, None);
    }

    fn load(&mut self, address: u32, flash: &mut Flash) -> u32 {
        match (self.space, address) {
            (REGISTERS, HARDWARE_ID) => self.hardware_id,
            (SEMAPHORES, _) => self.semaphores.get(&address).copied().unwrap_or(0),
            (COMMANDS, CONTROL) => {
                if self.control & BUSY != 0 && std::mem::replace(&mut self.command_was_polled, true) {
                    self.control = self.control & 0xffff_0000 | self.run_command(flash) << 8;
                }
                self.control
            }
            (COMMANDS, MAILBOX_LENGTH) => MAILBOX_SIZE as u32,
            (COMMANDS, _) => in_mailbox(address).map_or(0, |offset| word(&self.mailbox, offset)),
            // Among these is the word whose top bit says that firmware is still starting.
            _ => 0,
        }
    }

    fn store(&mut self, address: u32, value: u32) {
        match (self.space, address, in_mailbox(address)) {
            (SEMAPHORES, ..SEMAPHORES_END, _) if value == 0 => drop(self.semaphores.remove(&address)),
            (SEMAPHORES, ..SEMAPHORES_END, _) => drop(self.semaphores.entry(address).or_insert(value)),
            (COMMANDS, ..) if !self.semaphores.contains_key(&COMMAND_SEMAPHORE) => {
                self.refuse("the tools' interface was written without its semaphore");
            }
            (COMMANDS, ..) if self.control & BUSY != 0 => {
                self.refuse("the tools' interface was written while a command ran");
            }
            (COMMANDS, CONTROL, _) => (self.control, self.command_was_polled) = (value, false),
            (COMMANDS, _, Some(offset)) => put(&mut self.mailbox, offset, value),
            (space, ..) => self.refuse(format!("nothing can be written at {address:#x} of space {space:#x}")),
        }
    }

    /// Returns the command's status.
    fn run_command(&mut self, flash: &mut Flash) -> u32 {
        if self.control >> 16 != ACCESS_REGISTER {
            return UNKNOWN_OPCODE;
        }
        match access_register(&mut self.mailbox, flash) {
            Ok(status) => {
                self.mailbox[2] = status;
                self.mailbox[6] |= 0x80;
                0
            }
            Err(what) => {
                self.refuse(what);
                BAD_PARAMETER
            }
        }
    }
}

fn in_mailbox(address: u32) -> Option<usize> {
    Some(address.checked_sub(MAILBOX)? as usize).filter(|offset| *offset < MAILBOX_SIZE)
}

/// The headers are those of mstflint's mtcr_ul/packets_layout.c `OperationTlv_pack` and `reg_tlv_pack`.
fn access_register(mailbox: &mut [u8], flash: &mut Flash) -> Result<u8, String> {
    let (operation, header) = (word(mailbox, 4), word(mailbox, REGISTER - 4));
    let method = operation >> 8 & 0xff;
    if word(mailbox, 0) >> 16 != 0x0804 || header >> 27 != 3 || !(1..=2).contains(&method) {
        return Err("a register access lacks its headers".into());
    }
    let end = REGISTER - 4 + 4 * (header >> 16 & 0x7ff) as usize;
    let register = mailbox.get_mut(REGISTER..end).ok_or("a register does not fit the mailbox")?;
    flash.access((operation >> 16) as u16, method == 2, register)
}
