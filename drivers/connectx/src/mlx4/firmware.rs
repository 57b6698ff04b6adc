//! The card as a taker of commands: owning it, its command register, its health, and giving it up.
//!
//! The command protocol is that of Linux mlx4/cmd.c (`cmd_pending`, `mlx4_cmd_post`, `mlx4_cmd_poll`). Commands are
//! polled: they are rare once the card is up, and a card without interrupts then needs no other path.

use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use hw::{PAGE_SIZE, PciDevice, Registers, barrier};
use mad::Layout;

use super::opcodes;
use super::reset;
use crate::dma::Buffer;
use crate::function::{Function, GONE, Wait};
use crate::opcode::Opcode;
use crate::{Error, Result, Trace, TracedCommand};

const COMMAND_REGISTER: usize = 0x80680;
const OUTPUT_PARAMETER: usize = COMMAND_REGISTER + 0x0c;
const CONTROL: usize = COMMAND_REGISTER + 0x18;
const GO: u32 = 1 << 23;
const TOGGLE: u32 = 1 << 21;
const POLLED_TOKEN: u32 = 0xffff << 16;
pub const MAILBOX_SIZE: usize = PAGE_SIZE;
/// How much of the error buffer goes into a message.
const ERROR_WORDS_SHOWN: usize = 16;

/// A command without its mailboxes.
#[derive(Clone, Copy, Debug)]
pub struct Command {
    opcode: Opcode,
    variant: u8,
    modifier: u32,
    parameter: u64,
}

impl Command {
    pub fn new(opcode: Opcode) -> Self {
        Self { opcode, variant: 0, modifier: 0, parameter: 0 }
    }

    /// Sets the opcode modifier.
    pub fn variant(self, variant: u8) -> Self {
        Self { variant, ..self }
    }

    /// Sets the input modifier, which most commands take as the number of a port or queue.
    pub fn on(self, modifier: impl Into<u32>) -> Self {
        Self { modifier: modifier.into(), ..self }
    }

    /// Sets an immediate input parameter.
    pub fn with(self, parameter: u64) -> Self {
        Self { parameter, ..self }
    }
}

/// Where firmware describes a catastrophic error (Linux mlx4/catas.c `poll_catas`).
pub struct ErrorBuffer {
    pub registers: Arc<dyn Registers>,
    pub offset: usize,
    pub words: usize,
}

struct Mailboxes {
    input: Buffer,
    output: Buffer,
    /// How much of the input is not zero.
    input_used: usize,
}

/// An owned card. However it is dropped, the card is stopped first and its memory freed afterwards.
pub struct Firmware {
    function: Function,
    /// BAR 0.
    pub registers: Arc<dyn Registers>,
    pub error_buffer: Option<ErrorBuffer>,
    mailboxes: Option<Mailboxes>,
    /// The toggle bit of the last command.
    toggle: bool,
    /// The commands that take the card down again, last one first.
    undo: Vec<Command>,
    owned: bool,
}

impl Deref for Firmware {
    type Target = Function;
    fn deref(&self) -> &Function {
        &self.function
    }
}

impl DerefMut for Firmware {
    fn deref_mut(&mut self) -> &mut Function {
        &mut self.function
    }
}

impl Firmware {
    /// Takes the card's lock, resets it and lets it do DMA.
    pub fn take(mut device: Box<dyn PciDevice>, take_over: bool, trace: Option<Trace>) -> Result<Self> {
        let registers: Arc<dyn Registers> = device.map_bar(0)?.into();
        reset::check_presence(&mut *device)?;
        if !reset::take_ownership(&*registers) && !take_over {
            return Err(Error::Owned);
        }
        let mut firmware = Self {
            function: Function::new(device, trace),
            registers,
            error_buffer: None,
            mailboxes: None,
            toggle: false,
            undo: Vec::new(),
            owned: true,
        };
        reset::reset(&mut *firmware.function.device, &*firmware.registers)?;
        let (input, output) = (firmware.pages(MAILBOX_SIZE)?, firmware.pages(MAILBOX_SIZE)?);
        firmware.mailboxes = Some(Mailboxes { input, output, input_used: 0 });
        firmware.device.set_bus_master(true)?;
        Ok(firmware)
    }

    /// Runs a command without mailboxes, and returns its immediate output.
    pub fn run(&mut self, command: Command) -> Result<u64> {
        self.exchange(command, &[], &mut [])
    }

    pub fn send<L: Layout>(&mut self, command: Command, input: &L) -> Result<()> {
        self.exchange(command, input.as_bytes(), &mut []).map(drop)
    }

    pub fn query<L: Layout>(&mut self, command: Command) -> Result<L> {
        let mut output = vec![0; L::SIZE];
        self.exchange(command, &[], &mut output)?;
        Ok(L::from_bytes(&output))
    }

    /// Notes the command that undoes the one that has just succeeded.
    pub fn on_unload(&mut self, command: Command) {
        self.undo.push(command);
    }

    /// Every command goes through here. An empty slice means no mailbox.
    pub fn exchange(&mut self, command: Command, input: &[u8], output: &mut [u8]) -> Result<u64> {
        self.check_not_failed()?;
        let mailboxes = self.mailboxes.as_mut().ok_or(Error::Unloaded)?;
        mailboxes.input.write(0, input);
        let stale = std::mem::replace(&mut mailboxes.input_used, input.len()).saturating_sub(input.len());
        mailboxes.input.write(input.len(), &[0; MAILBOX_SIZE][..stale]);
        mailboxes.output.write(0, &[0; MAILBOX_SIZE][..output.len()]);
        let input_parameter = if input.is_empty() { command.parameter } else { mailboxes.input.address() };
        let outbox = (!output.is_empty()).then(|| mailboxes.output.clone());

        let status = self.execute(command, input_parameter, outbox.as_ref().map_or(0, Buffer::address));
        let mut immediate = 0;
        if let Ok(0) = status {
            barrier::from_device();
            match outbox {
                Some(outbox) => outbox.read(0, output),
                None => {
                    let word = |offset| u64::from(self.registers.read_be32(OUTPUT_PARAMETER + offset));
                    immediate = word(0) << 32 | word(4);
                }
            }
        }
        self.record(command, input, output, immediate, status.as_ref().ok().copied());
        match status? {
            0 => Ok(immediate),
            status => Err(opcodes::refusal(command.opcode, status)),
        }
    }

    fn execute(&mut self, command: Command, input: u64, output: u64) -> Result<u8> {
        self.await_idle(command.opcode)?;
        let words =
            [(input >> 32) as u32, input as u32, command.modifier, (output >> 32) as u32, output as u32, POLLED_TOKEN];
        for (index, word) in words.into_iter().enumerate() {
            self.registers.write_be32(COMMAND_REGISTER + 4 * index, word);
        }
        barrier::to_device();
        self.toggle = !self.toggle;
        let toggle = if self.toggle { TOGGLE } else { 0 };
        let operation = u32::from(command.variant) << 12 | u32::from(command.opcode.number);
        self.registers.write_be32(CONTROL, GO | toggle | operation);
        self.await_idle(command.opcode)
    }

    /// Waits until GO is clear and the last toggle has been echoed, and returns the status.
    fn await_idle(&mut self, opcode: Opcode) -> Result<u8> {
        let mut wait = Wait::default();
        loop {
            let control = self.registers.read_be32(CONTROL);
            if control & GO == 0 && (control & TOGGLE != 0) == self.toggle {
                return Ok((control >> 24) as u8);
            }
            if control == u32::MAX {
                return Err(self.fail(format!("{GONE}, during {}", opcode.name)));
            }
            if wait.is_long() {
                self.check_health()?;
            }
            self.pause(&mut wait, opcode.name)?;
        }
    }

    fn record(&self, command: Command, input: &[u8], output: &[u8], immediate: u64, status: Option<u8>) {
        let either = |mailbox: &[u8], value: u64| {
            if mailbox.is_empty() { value.to_be_bytes().into() } else { mailbox.into() }
        };
        self.function.record(|| TracedCommand {
            name: command.opcode.name,
            opcode: command.opcode.number,
            opcode_modifier: command.variant,
            input_modifier: command.modifier,
            input: either(input, command.parameter),
            output: either(output, immediate),
            status,
        });
    }

    pub fn check_health(&mut self) -> Result<()> {
        self.check_not_failed()?;
        let Some(ErrorBuffer { registers, offset, words }) = &self.error_buffer else {
            return Ok(());
        };
        let word = |index| registers.read_be32(offset + 4 * index);
        let cause = match word(0) {
            0 => return Ok(()),
            u32::MAX => GONE.into(),
            _ => {
                let words: Vec<_> = (0..ERROR_WORDS_SHOWN.min(*words)).map(|at| format!("{:08x}", word(at))).collect();
                format!("firmware reports a catastrophic error ({})", words.join(" "))
            }
        };
        Err(self.fail(cause))
    }

    /// Undoes everything in order. Firmware that has failed, or fails now, is reset instead.
    pub fn shut_down(&mut self) -> Result<()> {
        if !std::mem::take(&mut self.owned) {
            return Ok(());
        }
        let healthy = self.check_health().is_ok();
        let mut undo = std::mem::take(&mut self.undo).into_iter().rev();
        let undone = if healthy { undo.try_for_each(|command| self.run(command).map(drop)) } else { Ok(()) };
        let quiet = self.device.disable_interrupts();
        let was_reset = if healthy && undone.is_ok() {
            Ok(())
        } else {
            reset::reset(&mut *self.function.device, &*self.registers)
                .or_else(|error| self.device.reset().or(Err(error)))
        };
        let stopped = self.stop();
        self.mailboxes = None;
        reset::release_ownership(&mut *self.function.device, &*self.registers);
        stopped?;
        quiet?;
        was_reset.and(undone)
    }
}

impl Drop for Firmware {
    fn drop(&mut self) {
        if let Err(error) = self.shut_down() {
            tracing::warn!("{}: while unloading: {error}", self.device.name());
        }
    }
}
