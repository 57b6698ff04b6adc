//! The function as a taker of commands: resetting it, running commands, undoing them, and giving it up.
//!
//! Commands are polled: they are rare once the card is up, and a card without interrupts then needs no other path.

use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use hw::{PAGE_SIZE, PciDevice, Registers};
use mad::Layout;

use super::command::{Command, HEADER_SIZE, Slot};
use super::health::{self, COMMAND_DOORBELL, Health, QUEUE_ADDRESS_HIGH, QUEUE_ADDRESS_LOW};
use super::layouts::{Descriptor, Reply};
use super::opcodes::{self, ACCESS_REG, DESTROY_EQ, DISABLE_HCA, MANAGE_PAGES, NOP};
use super::pages::{PAGES_PER_TAKE, Pages};
use crate::dma::Buffer;
use crate::function::{Function, Wait};
use crate::opcode::Opcode;
use crate::{Error, Result, Trace, TracedCommand};

const LOG_MAX_SLOTS: u32 = 5;
const READ_REGISTER: u8 = 1;
/// Enough for any context, and little of a long list of pages.
const TRACED_BYTES: usize = 1024;

/// What something holds of the card.
#[derive(Default)]
pub struct Held {
    /// The commands that take it down again, last one first.
    undo: Vec<Command>,
    memory: Vec<Buffer>,
    records: Vec<Buffer>,
}

/// A function that has been reset. However it is dropped, it is stopped first and its memory freed afterwards.
pub struct Firmware {
    function: Function,
    /// BAR 0: the initialisation segment, and pages of doorbells.
    pub registers: Arc<dyn Registers>,
    pub given: Pages,
    /// Firmware may ask for pages in the middle of a command, so they have the second slot to themselves.
    slots: Vec<Slot>,
    /// The card's own objects, or inside [`Self::holding`] a program's.
    held: Held,
    health: Health,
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

/// Makes firmware forget the function's objects and pages, whoever gave it them. No other function is disturbed.
pub fn reset(device: &mut dyn PciDevice) -> Result<()> {
    device.set_bus_master(false)?;
    Ok(device.reset()?)
}

impl Firmware {
    /// Resets the function and gives it a command queue (core/cmd.c `mlx5_cmd_enable`).
    pub fn take(mut device: Box<dyn PciDevice>, trace: Option<Trace>) -> Result<Self> {
        reset(&mut *device)?;
        let registers: Arc<dyn Registers> = device.map_bar(0)?.into();
        health::await_firmware(&mut *device, &*registers)?;
        let shape = registers.read_be32(QUEUE_ADDRESS_LOW);
        let (log_slots, log_stride) = (shape >> 4 & 0xf, shape & 0xf);
        let (slots, stride) = (1usize << log_slots, 1usize << log_stride);
        if !(1..=LOG_MAX_SLOTS).contains(&log_slots) || stride < Descriptor::SIZE || slots * stride > PAGE_SIZE {
            return Err(Error::Unsupported(format!(
                "firmware reports a command queue of {slots} entries of {stride} bytes, which the driver cannot use"
            )));
        }
        let mut function = Function::new(device, trace);
        let queue = function.pages(PAGE_SIZE)?;
        let mut firmware = Self {
            function,
            registers,
            given: Pages::default(),
            slots: [0, slots - 1].map(|index| Slot::new(&queue, index, stride)).into(),
            held: Held::default(),
            health: Health::default(),
            owned: true,
        };
        firmware.slots[1].reserve_output(&mut firmware.function, 8 * PAGES_PER_TAKE)?;
        firmware.device.set_bus_master(true)?;
        firmware.registers.write_be32(QUEUE_ADDRESS_HIGH, (queue.address() >> 32) as u32);
        firmware.registers.write_be32(QUEUE_ADDRESS_LOW, queue.address() as u32);
        health::await_firmware(&mut *firmware.function.device, &*firmware.registers)?;
        Ok(firmware)
    }

    pub fn run(&mut self, command: &Command) -> Result<()> {
        self.exchange(command, HEADER_SIZE).map(drop)
    }

    pub fn query<L: Layout>(&mut self, command: &Command) -> Result<L> {
        Ok(L::from_bytes(&self.exchange(command, L::SIZE)?))
    }

    /// Makes an object and returns its number, by which `destroy` will take it down.
    pub fn create(&mut self, command: &Command, destroy: Opcode) -> Result<u32> {
        let number = self.query::<Reply>(command)?.number();
        self.on_release(Command::new(destroy).on(number));
        Ok(number)
    }

    pub fn read_register<L: Layout>(&mut self, register: u16, selection: &L) -> Result<L> {
        let command = write_register(register, selection).variant(READ_REGISTER);
        Ok(L::from_bytes(&self.exchange(&command, command.input.len())?[HEADER_SIZE..]))
    }

    /// Notes the command that undoes the one that has just succeeded.
    pub fn on_release(&mut self, command: Command) {
        self.held.undo.push(command);
    }

    /// Zeroed memory that lasts as long as the object being made.
    pub fn queue_memory(&mut self, size: usize) -> Result<Buffer> {
        let memory = self.pages(size)?;
        self.hold(memory.clone());
        Ok(memory)
    }

    pub fn hold(&mut self, memory: Buffer) {
        self.held.memory.push(memory);
    }

    pub fn queue_record(&mut self) -> Result<Buffer> {
        let record = self.doorbell_record()?;
        self.held.records.push(record.clone());
        Ok(record)
    }

    /// Notes in `held` whatever `make` takes of the card.
    pub fn holding<T>(&mut self, held: &mut Held, make: impl FnOnce(&mut Self) -> T) -> T {
        std::mem::swap(&mut self.held, held);
        let made = make(self);
        std::mem::swap(&mut self.held, held);
        made
    }

    /// If the card keeps an object, the card has failed, and the memory stays until it is reset.
    pub fn give_back(&mut self, held: Held) -> Result<()> {
        for command in held.undo.iter().rev() {
            self.run(command).map_err(|error| self.fail(error.to_string()))?;
        }
        held.memory.iter().for_each(|memory| self.release(memory));
        held.records.into_iter().for_each(|record| self.release_record(record));
        Ok(())
    }

    /// Every command goes through here. A register's data comes back whether it was read or written.
    pub fn exchange(&mut self, command: &Command, output_size: usize) -> Result<Vec<u8>> {
        self.check_not_failed()?;
        let mut output = vec![0; if command.opcode == ACCESS_REG { command.input.len() } else { output_size }];
        let slot = usize::from(command.opcode == MANAGE_PAGES);
        self.slots[slot].submit(&mut self.function, &command.input, &output)?;
        self.registers.write_be32(COMMAND_DOORBELL, self.slots[slot].bit);
        let finished = self.await_answer(slot, command.opcode, &mut output);
        let reply = Reply::from_bytes(&output);
        let shown = |bytes: &[u8]| bytes[..bytes.len().min(TRACED_BYTES)].to_vec();
        self.record(|| TracedCommand {
            name: command.opcode.name,
            opcode: command.opcode.number,
            opcode_modifier: command.input[7],
            input_modifier: u32::from_be_bytes(std::array::from_fn(|index| command.input[8 + index])),
            input: shown(&command.input),
            output: shown(&output),
            status: finished.is_ok().then(|| reply.status()),
        });
        match finished.map(|()| reply.status())? {
            0 => Ok(output),
            status => Err(opcodes::refusal(command.opcode, status, reply.syndrome())),
        }
    }

    fn await_answer(&mut self, slot: usize, opcode: Opcode, output: &mut [u8]) -> Result<()> {
        let mut wait = Wait::default();
        loop {
            match self.slots[slot].collect(output) {
                Some(0) => return Ok(()),
                Some(status) => {
                    let (name, meaning) = (opcode.name, opcodes::undelivered(status));
                    return Err(
                        self.fail(format!("firmware did not take {name}, with status {status:#04x} ({meaning})"))
                    );
                }
                None if opcode == MANAGE_PAGES => {}
                // The card still has the command, and all that it names.
                None => self.serve_page_requests().inspect_err(|error| _ = self.fail(error.to_string()))?,
            }
            if wait.is_long() {
                self.check_sensors()?;
            }
            self.pause(&mut wait, opcode.name)?;
        }
    }

    fn check_sensors(&mut self) -> Result<()> {
        self.check_not_failed()?;
        health::failure(&*self.registers).map_or(Ok(()), |cause| Err(self.fail(cause)))
    }

    /// Linux only logs a worry. So do we, if firmware still runs a command.
    pub fn check_health(&mut self) -> Result<()> {
        self.check_sensors()?;
        let Some(worry) = self.health.worry(&*self.registers) else { return Ok(()) };
        tracing::error!("{}: {worry}", self.device.name());
        self.run(&Command::new(NOP)).map_err(|error| self.fail(error.to_string()))
    }

    /// Undoes everything in order. Firmware that has failed, or fails now, is reset instead.
    pub fn shut_down(&mut self) -> Result<()> {
        if !std::mem::take(&mut self.owned) {
            return Ok(());
        }
        let healthy = self.check_sensors().is_ok();
        let undo = std::mem::take(&mut self.held.undo);
        let undone = if healthy { undo.iter().rev().try_for_each(|command| self.undo(command)) } else { Ok(()) };
        let quiet = self.device.disable_interrupts();
        let was_reset = if healthy && undone.is_ok() { Ok(()) } else { reset(&mut *self.device) };
        self.stop()?;
        quiet?;
        was_reset.and(undone)
    }

    /// core/main.c `mlx5_function_disable`.
    fn undo(&mut self, command: &Command) -> Result<()> {
        match command.opcode {
            DESTROY_EQ => self.given.requests = None,
            DISABLE_HCA => self.reclaim_all_pages()?,
            _ => {}
        }
        self.run(command)
    }
}

pub fn write_register(register: u16, value: &impl Layout) -> Command {
    Command::new(ACCESS_REG).on(register).followed_by(value.as_bytes().iter().copied())
}

impl Drop for Firmware {
    fn drop(&mut self) {
        if let Err(error) = self.shut_down() {
            tracing::warn!("{}: while unloading: {error}", self.device.name());
        }
    }
}
