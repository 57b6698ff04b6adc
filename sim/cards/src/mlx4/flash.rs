//! Port types kept in flash, and the second command register through which tools reach them whatever driver is bound.
//!
//! The route is that of mstflint 4.22 on a ConnectX-3: mtcr_ul/mtcr_tools_cif.c for the register and its mailbox,
//! cmdif/tools_cif.c for the queries, and `mnvaCom4thGen` and tools_layouts/tools_open_layouts.c for the item.

use super::Device;
use super::commands::{QUERY_DEV_CAP, status_of};
use super::features::PORTS;
use super::hcr::GO;
use crate::StoredType;
use crate::bytes::{be16, be32, be64, only_known_bits, put32, put64};
use crate::record::{Rule, Verdict, refusal, require};

const REGISTER: usize = 0x8_0780;
const CONTROL: usize = REGISTER + 24;
const SEMAPHORE: usize = 0xf_03bc;
/// The mailbox can be reached here, or eight bytes at a time by commands.
const MAILBOX: usize = 0xe_0000;
const MAILBOX_SIZE: usize = 288;

const ACCESS_REG: u16 = 0x3b;
const WRITE_MAILBOX: u16 = 0x70;
const READ_MAILBOX: u16 = 0x71;
const QUERY_DEFAULTS: u16 = 0x73;

/// The register of non-volatile settings, and its item for a port's type.
const MNVA: u16 = 0x9024;
const PORT_TYPE_ITEM: u16 = 0x12;
/// The item follows an operation header and a register header, and its data a header of its own.
const ITEM: usize = 20;
const ITEM_DATA: usize = ITEM + 8;

// The statuses of a register access (mtcr_ul_com.c `return_by_reg_status`).
const UNKNOWN_REGISTER: u8 = 4;
const UNKNOWN_METHOD: u8 = 6;
const BAD_PARAMETER: u8 = 7;
const NOT_STORED: u8 = 8;

pub(super) struct Flash {
    /// Each port's item, once one was written.
    items: [Option<u32>; PORTS as usize],
    /// The types that the firmware read when it last started.
    pub active: [StoredType; PORTS as usize],
    pub writes: u64,
}

impl Flash {
    pub fn new(types: [StoredType; PORTS as usize]) -> Self {
        Self { items: types.map(|kind| (kind != StoredType::Auto).then_some(kind as u32)), active: types, writes: 0 }
    }

    pub fn stored(&self) -> [StoredType; PORTS as usize] {
        self.items.map(|item| match item.unwrap_or(0) & 3 {
            1 => StoredType::Ib,
            2 => StoredType::Eth,
            _ => StoredType::Auto,
        })
    }

    pub fn boot(&mut self) {
        self.active = self.stored();
    }
}

pub(super) struct ToolsInterface {
    locked: bool,
    register: [u8; 28],
    mailbox: [u8; MAILBOX_SIZE],
    /// Whether the running command has been polled once already.
    polled: bool,
}

impl Default for ToolsInterface {
    fn default() -> Self {
        Self { locked: false, register: [0; _], mailbox: [0; _], polled: false }
    }
}

impl ToolsInterface {
    fn control(&self) -> u32 {
        be32(&self.register, CONTROL - REGISTER)
    }
}

/// Whether an offset in BAR 0 belongs to the tools' interface.
pub(super) fn serves(offset: usize) -> bool {
    matches!(offset, REGISTER..=CONTROL | SEMAPHORE) || (MAILBOX..MAILBOX + MAILBOX_SIZE).contains(&offset)
}

impl Device {
    pub(super) fn read_tools_register(&mut self, offset: usize) -> u32 {
        let tools = &mut self.firmware.tools;
        if offset == CONTROL && tools.control() & GO != 0 && std::mem::replace(&mut tools.polled, true) {
            self.complete_tools_command();
        }
        let tools = &mut self.firmware.tools;
        match offset {
            SEMAPHORE => std::mem::replace(&mut tools.locked, true).into(),
            REGISTER..=CONTROL => be32(&tools.register, offset - REGISTER),
            _ => be32(&tools.mailbox, offset - MAILBOX),
        }
    }

    pub(super) fn write_tools_register(&mut self, offset: usize, value: u32) -> Verdict {
        let tools = &mut self.firmware.tools;
        if offset == SEMAPHORE {
            tools.locked = value != 0;
            return Ok(());
        }
        require!(tools.locked, Rule::OutOfOrder, "the tools' register was written without its semaphore");
        require!(tools.control() & GO == 0, Rule::OutOfOrder, "the tools' register was written while a command ran");
        tools.polled = false;
        match offset {
            REGISTER..=CONTROL => put32(&mut tools.register, offset - REGISTER, value),
            _ => put32(&mut tools.mailbox, offset - MAILBOX, value),
        }
        Ok(())
    }

    fn complete_tools_command(&mut self) {
        let control = self.firmware.tools.control();
        // Firmware without settings is no fault of the tool that asks.
        let status = if self.features.settings {
            self.run_tools_command((control & 0xfff) as u16, control >> 12 & 0xf).map_or_else(
                |refusal| {
                    let status = status_of(refusal.rule);
                    self.board.record.refuse(refusal.during("the tools' register"));
                    status
                },
                |()| 0,
            )
        } else {
            status_of(Rule::UnknownCommand)
        };
        put32(&mut self.firmware.tools.register, CONTROL - REGISTER, u32::from(status) << 24 | control & 0x7f_ffff);
    }

    fn run_tools_command(&mut self, opcode: u16, op_modifier: u32) -> Verdict {
        let ToolsInterface { register, mailbox, .. } = &mut self.firmware.tools;
        match opcode {
            WRITE_MAILBOX | READ_MAILBOX => {
                let at = 4 * be32(register, 8) as usize;
                require!(at.is_multiple_of(8) && at < MAILBOX_SIZE, Rule::BadParameter, "mailbox offset {at}");
                // The low half of the parameter is the first word.
                if opcode == WRITE_MAILBOX {
                    put64(mailbox, at, be64(register, 0).rotate_left(32));
                } else {
                    put64(register, 12, be64(mailbox, at).rotate_left(32));
                }
            }
            QUERY_DEV_CAP => {
                mailbox.fill(0);
                Self::describe_capabilities(self.features, mailbox);
            }
            QUERY_DEFAULTS => {
                mailbox.fill(0);
                // The modifier is a port, or zero for the whole card.
                if op_modifier != 0 && self.features.ethernet {
                    [mailbox[1], mailbox[4]] = [1 << 2, (StoredType::Auto as u8) << 1];
                }
            }
            ACCESS_REG => {
                require!(be16(mailbox, 0) == 0x0804 && mailbox[7] == 1, Rule::BadParameter, "no operation header");
                require!(be16(mailbox, 16) >> 11 == 3, Rule::BadParameter, "no register header");
                let status = self.access_register()?;
                let mailbox = &mut self.firmware.tools.mailbox;
                mailbox[2] = status;
                mailbox[6] |= 0x80;
            }
            _ => return Err(refusal!(Rule::UnknownCommand, "opcode {opcode:#x}")),
        }
        Ok(())
    }

    fn access_register(&mut self) -> Verdict<u8> {
        let mailbox = &mut self.firmware.tools.mailbox;
        if be16(mailbox, 4) != MNVA {
            return Ok(UNKNOWN_REGISTER);
        }
        let (words, kind, port) = (be16(mailbox, ITEM) >> 2 & 0xfff, be16(mailbox, ITEM + 2), mailbox[ITEM + 5]);
        if kind != PORT_TYPE_ITEM || !self.features.ethernet {
            // mstconfig reads other items whatever is offered, and shows their defaults.
            return Ok(if mailbox[6] == 1 { NOT_STORED } else { BAD_PARAMETER });
        }
        require!(words == 1 && be16(mailbox, 16) & 0x7ff >= 4, Rule::BadParameter, "a port type is one word");
        let item = &mut self.flash.items[usize::from(Self::require_port(port.into())?) - 1];
        match (mailbox[6], *item) {
            (1, None) => return Ok(NOT_STORED),
            (1, Some(value)) => put32(mailbox, ITEM_DATA, value),
            (2, _) => {
                only_known_bits(&mailbox[ITEM_DATA..ITEM_DATA + 4], &[(0, 1, 0x1ff)])?;
                require!(be32(mailbox, ITEM_DATA) & 3 != 0, Rule::BadParameter, "port type 0");
                *item = Some(be32(mailbox, ITEM_DATA));
                self.flash.writes += 1;
            }
            _ => return Ok(UNKNOWN_METHOD),
        }
        Ok(0)
    }
}
