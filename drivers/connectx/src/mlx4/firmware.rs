//! The card as a taker of commands: owning it, mailboxes, its health, and giving it up.

use std::ops::Deref;
use std::sync::Arc;

use hw::{Dma, PAGE_SIZE, PciDevice, Registers, barrier};
use mad::Layout;

use super::hcr::{Answer, CommandEvents, Hcr, Posted};
use super::{opcodes, reset};
use crate::common::function::{Function, GONE};
use crate::common::opcode::Opcode;
use crate::{Error, Result, Trace, TracedCommand};

pub const MAILBOX_SIZE: usize = PAGE_SIZE;
/// How much of the error buffer goes into a message.
const ERROR_WORDS_SHOWN: usize = 16;

/// A command without its mailboxes.
#[derive(Clone, Copy, Debug)]
pub struct Command {
    opcode: Opcode,
    op_mod: u8,
    modifier: u32,
    parameter: u64,
}

impl Command {
    pub fn new(opcode: Opcode) -> Self {
        Self { opcode, op_mod: 0, modifier: 0, parameter: 0 }
    }

    /// Sets the opcode modifier.
    pub fn op_mod(self, op_mod: u8) -> Self {
        Self { op_mod, ..self }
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
#[derive(Clone)]
pub struct ErrorBuffer {
    pub registers: Arc<dyn Registers>,
    pub offset: usize,
    pub words: usize,
}

struct Mailboxes {
    input: Dma,
    output: Dma,
    /// How much of the input is not zero.
    input_used: usize,
}

impl Mailboxes {
    fn new(function: &Function) -> Result<Self> {
        Ok(Self { input: function.pages(MAILBOX_SIZE)?, output: function.pages(MAILBOX_SIZE)?, input_used: 0 })
    }
}

/// A channel to firmware. The first owns the card: however it is dropped, the card is stopped first and its memory
/// freed afterwards.
pub struct Firmware {
    function: Arc<Function>,
    hcr: Arc<Hcr>,
    /// What tells this channel's commands from the other's.
    token: u16,
    pub error_buffer: Option<ErrorBuffer>,
    mailboxes: Option<Mailboxes>,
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

impl Firmware {
    /// Takes the card's lock, resets it and lets it do DMA.
    pub fn take(mut device: Box<dyn PciDevice>, take_over: bool, trace: Option<Trace>) -> Result<Self> {
        let registers: Arc<dyn Registers> = device.map_bar(0)?.into();
        reset::check_presence(&mut *device)?;
        if !reset::take_ownership(&*registers) && !take_over {
            return Err(Error::Owned);
        }
        let (function, hcr) = (Arc::new(Function::new(device, trace)), Arc::new(Hcr::new(registers)));
        let mut firmware =
            Self { function, hcr, token: 0, error_buffer: None, mailboxes: None, undo: Vec::new(), owned: true };
        firmware.reset()?;
        firmware.mailboxes = Some(Mailboxes::new(&firmware)?);
        firmware.device().set_bus_master(true)?;
        Ok(firmware)
    }

    /// The channel for the MAD path. It must be dropped before this one.
    pub fn second_channel(&self) -> Result<Self> {
        let (function, hcr, error_buffer) = (self.function.clone(), self.hcr.clone(), self.error_buffer.clone());
        Ok(Self {
            function,
            hcr,
            token: 1,
            error_buffer,
            mailboxes: Some(Mailboxes::new(self)?),
            undo: Vec::new(),
            owned: false,
        })
    }

    pub fn shared_function(&self) -> Arc<Function> {
        self.function.clone()
    }

    /// BAR 0.
    pub fn registers(&self) -> &Arc<dyn Registers> {
        &self.hcr.registers
    }

    /// For both channels, until the card is unloaded.
    pub fn use_events(&self, events: CommandEvents) {
        self.hcr.use_events(Some(events));
    }

    fn reset(&self) -> Result<()> {
        reset::reset(&mut **self.device(), &**self.registers())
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
        let Command { opcode, op_mod, modifier, parameter } = command;
        let outbox = mailboxes.output.clone();
        let posted = Posted {
            opcode,
            op_mod,
            modifier,
            input: if input.is_empty() { parameter } else { mailboxes.input.address() },
            output: if output.is_empty() { 0 } else { outbox.address() },
        };
        let answer = self.hcr.execute(self, self.token, &posted, || self.check_health());
        if let Ok(Answer { status: 0, .. }) = answer {
            barrier::from_device();
            outbox.read(0, output);
        }
        self.record(command, input, output, answer.as_ref().ok());
        match answer? {
            Answer { status: 0, immediate } => Ok(immediate),
            Answer { status, .. } => Err(opcodes::refusal(opcode, status)),
        }
    }

    fn record(&self, command: Command, input: &[u8], output: &[u8], answer: Option<&Answer>) {
        let either = |mailbox: &[u8], value: u64| {
            if mailbox.is_empty() { value.to_be_bytes().into() } else { mailbox.into() }
        };
        self.function.record(|| TracedCommand {
            name: command.opcode.name,
            opcode: command.opcode.number,
            opcode_modifier: command.op_mod,
            input_modifier: command.modifier,
            input: either(input, command.parameter),
            output: either(output, answer.map_or(0, |answer| answer.immediate)),
            status: answer.map(|answer| answer.status),
        });
    }

    pub fn check_health(&self) -> Result<()> {
        self.check_undisturbed()?;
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
        self.hcr.use_events(None);
        let healthy = self.check_health().is_ok();
        let mut undo = std::mem::take(&mut self.undo).into_iter().rev();
        let undone = if healthy { undo.try_for_each(|command| self.run(command).map(drop)) } else { Ok(()) };
        let quiet = self.device().disable_interrupts();
        let was_reset = if healthy && undone.is_ok() {
            Ok(())
        } else {
            self.reset().or_else(|error| self.device().reset().or(Err(error)))
        };
        let stopped = self.stop();
        self.mailboxes = None;
        reset::release_ownership(&mut **self.device(), &**self.registers());
        stopped?;
        quiet?;
        was_reset.and(undone)
    }
}

impl Drop for Firmware {
    fn drop(&mut self) {
        if let Err(error) = self.shut_down() {
            tracing::warn!("{}: while unloading: {error}", self.name());
        }
    }
}
