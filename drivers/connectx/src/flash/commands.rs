//! The command register that a ConnectX-3's firmware keeps for tools, beside the driver's own.
//!
//! Addresses and sequences are those of mstflint 4.22, mtcr_ul/mtcr_tools_cif.c.

use std::time::Duration;

use super::FirmwareError;
use super::Result;
use super::waiting::{HeldSignals, poll};
use super::window::Window;

const REGISTER: u32 = 0x80780;
const CONTROL: u32 = REGISTER + 24;
const GO: u32 = 1 << 23;
/// Reading zero takes it; writing zero gives it back.
const SEMAPHORE: u32 = 0xf03bc;
/// Newer firmware shows the mailbox here.
const MAPPED_MAILBOX: u32 = 0xe0000;
pub(super) const MAILBOX_SIZE: usize = 288;

/// mstflint waits about 3 s for the semaphore and 16 s for a command.
const SEMAPHORE_TIMEOUT: Duration = Duration::from_secs(5);
const COMMAND_TIMEOUT: Duration = Duration::from_secs(20);

#[derive(Clone, Copy)]
pub(super) struct Opcode(&'static str, u32);

pub(super) const QUERY_DEV_CAP: Opcode = Opcode("QUERY_DEV_CAP", 0x03);
pub(super) const QUERY_DEF_PARAMS: Opcode = Opcode("QUERY_DEF_PARAMS", 0x73);
const ACCESS_REG: Opcode = Opcode("ACCESS_REG", 0x3b);
const MAILBOX_WRITE: Opcode = Opcode("MBOX_WRITE", 0x70);
const MAILBOX_READ: Opcode = Opcode("MBOX_READ", 0x71);

type Mailbox = [u8; MAILBOX_SIZE];

/// The right to use the register.
pub(super) struct Commands<'a> {
    window: &'a mut Window,
    _signals: HeldSignals,
}

impl<'a> Commands<'a> {
    pub fn lock(window: &'a mut Window) -> Result<Self> {
        let signals = HeldSignals::new();
        poll(SEMAPHORE_TIMEOUT, || Ok((window.read(SEMAPHORE)? == 0).then_some(())))?.ok_or(FirmwareError::Locked)?;
        Ok(Self { window, _signals: signals })
    }

    /// Runs a command without input, and returns its mailbox.
    pub fn query(&mut self, opcode: Opcode, modifier: u8) -> Result<Mailbox> {
        self.write_mailbox(&[0; MAILBOX_SIZE])?;
        self.run(opcode, modifier, 0, 0)?;
        self.read_mailbox()
    }

    /// Exchanges a register access with firmware (`tools_cmdif_reg_access`).
    pub fn access_register(&mut self, request: &[u8]) -> Result<Mailbox> {
        const PROBE: u32 = 0x0bad_b00f;
        self.window.write(MAPPED_MAILBOX, PROBE)?;
        if self.window.read(MAPPED_MAILBOX)? != PROBE {
            self.write_mailbox(request)?;
            self.run(ACCESS_REG, 0, 0, 0)?;
            return self.read_mailbox();
        }
        let addresses = (MAPPED_MAILBOX..).step_by(4);
        for (address, word) in addresses.clone().zip(request.as_chunks().0) {
            self.window.write(address, u32::from_be_bytes(*word))?;
        }
        self.run(ACCESS_REG, 0, 1, 0)?;
        let mut answer = [0; MAILBOX_SIZE];
        for (address, word) in addresses.zip(answer.as_chunks_mut().0) {
            *word = self.window.read(address)?.to_be_bytes();
        }
        Ok(answer)
    }

    /// Two words a command, the first in the parameter's low half. Firmware requires all of the mailbox.
    fn write_mailbox(&mut self, mailbox: &[u8]) -> Result<()> {
        for (word, pair) in (0..).step_by(2).zip(mailbox.as_chunks().0) {
            self.run(MAILBOX_WRITE, 0, word, u64::from_be_bytes(*pair).rotate_left(32))?;
        }
        Ok(())
    }

    fn read_mailbox(&mut self) -> Result<Mailbox> {
        let mut mailbox = [0; MAILBOX_SIZE];
        for (word, pair) in (0..).step_by(2).zip(mailbox.as_chunks_mut().0) {
            self.run(MAILBOX_READ, 0, word, 0)?;
            let (high, low) = (self.window.read(REGISTER + 12)?, self.window.read(REGISTER + 16)?);
            *pair = (u64::from(low) << 32 | u64::from(high)).to_be_bytes();
        }
        Ok(mailbox)
    }

    fn run(&mut self, Opcode(command, code): Opcode, modifier: u8, input_modifier: u32, input: u64) -> Result<()> {
        self.wait_until_idle(command)?;
        let control = u32::from(modifier) << 12 | code;
        let words = [(input >> 32) as u32, input as u32, input_modifier, 0, 0, 0, control];
        for (address, word) in (REGISTER..).step_by(4).zip(words) {
            self.window.write(address, word)?;
        }
        self.window.write(CONTROL, control | GO)?;
        match (self.wait_until_idle(command)? >> 24) as u8 {
            0 => Ok(()),
            status => Err(FirmwareError::Command { command, status }),
        }
    }

    fn wait_until_idle(&mut self, command: &'static str) -> Result<u32> {
        poll(COMMAND_TIMEOUT, || Ok(Some(self.window.read(CONTROL)?).filter(|control| control & GO == 0)))?
            .ok_or(FirmwareError::Timeout { command })
    }
}

impl Drop for Commands<'_> {
    fn drop(&mut self) {
        // If the card is gone, so is its semaphore.
        let _ = self.window.write(SEMAPHORE, 0);
    }
}
