//! A slot of the command queue, which carries one command at a time.
//!
//! The protocol is that of Linux's core/cmd.c (`cmd_work_handler`, `mlx5_alloc_cmd_msg`, `poll_timeout`). Commands are
//! polled, so a card without interrupts needs no other path.

use std::sync::Arc;

use hw::{Dma, PAGE_SIZE, Registers, barrier};
use mad::Layout;

use super::command::{Command, HEADER_SIZE};
use super::health::{self, COMMAND_DOORBELL};
use super::layouts::{BlockTrailer, Descriptor, Reply};
use super::opcodes::{self, ACCESS_REG};
use crate::common::function::{Function, Wait};
use crate::{Result, TracedCommand};

const BLOCK_DATA: usize = 512;
const BLOCK_STRIDE: usize = 1024;
const PCI_TRANSPORT: u8 = 7;
const LAST_WORD: usize = Descriptor::SIZE - 4;
/// Enough for any context, and little of a long list of pages.
const TRACED_BYTES: usize = 1024;

/// The blocks of a mailbox. They grow with the longest message, and stay until the card is unloaded.
#[derive(Default)]
struct Chain(Vec<Dma>);

impl Chain {
    /// Links enough blocks for `data`, fills them, and returns the address of the first.
    fn fill(&mut self, function: &Function, data: &[u8], token: u8) -> Result<u64> {
        let count = data.len().div_ceil(BLOCK_DATA);
        if count > self.0.len() {
            let pages = function.pages(((count - self.0.len()) * BLOCK_STRIDE).max(4 * PAGE_SIZE))?;
            self.0.extend((0..pages.size()).step_by(BLOCK_STRIDE).map(|offset| pages.part(offset, BLOCK_STRIDE)));
        }
        let address = |index: usize| self.0[..count].get(index).map_or(0, Dma::address);
        for (index, (block, piece)) in self.0.iter().zip(data.chunks(BLOCK_DATA)).enumerate() {
            block.write(0, piece);
            block.write(piece.len(), &[0; BLOCK_DATA][piece.len()..]);
            let trailer = BlockTrailer::default().with_number(index as u32).with_token(token);
            block.write(BLOCK_DATA, &trailer.with_next(address(index + 1)).0);
        }
        Ok(address(0))
    }
}

pub struct Slot {
    pub function: Arc<Function>,
    /// BAR 0: the initialisation segment, and pages of doorbells.
    pub registers: Arc<dyn Registers>,
    /// Its bit of the command doorbell.
    bit: u32,
    descriptor: Dma,
    input: Chain,
    output: Chain,
    token: u8,
}

impl Slot {
    pub fn new(function: &Arc<Function>, registers: &Arc<dyn Registers>, descriptor: Dma, index: usize) -> Self {
        let (function, registers, (input, output)) = (function.clone(), registers.clone(), Default::default());
        Self { function, registers, bit: 1 << index, descriptor, input, output, token: 0 }
    }

    /// Makes room now for commands and answers of up to `size` bytes, so that running them takes no memory.
    pub fn reserve(&mut self, size: usize) -> Result<()> {
        self.input.fill(&self.function, &vec![0; size], 0)?;
        self.output.fill(&self.function, &vec![0; size], 0).map(drop)
    }

    /// Fails the card if its registers say that it is beyond use.
    pub fn check_sensors(&self) -> Result<()> {
        self.function.check_undisturbed()?;
        health::failure(&*self.registers).map_or(Ok(()), |cause| Err(self.function.fail(cause)))
    }

    /// Every command goes through here, and `meanwhile` is called until it has finished. A register's data comes back
    /// whether it was read or written.
    pub fn exchange(
        &mut self,
        command: &Command,
        output_size: usize,
        meanwhile: impl FnMut() -> Result<()>,
    ) -> Result<Vec<u8>> {
        self.function.check_not_failed()?;
        let mut output = vec![0; if command.opcode == ACCESS_REG { command.input.len() } else { output_size }];
        self.submit(&command.input, &output)?;
        self.registers.write_be32(COMMAND_DOORBELL, self.bit);
        let finished = self.await_answer(command.opcode.name, &mut output, meanwhile);
        let reply = Reply::from_bytes(&output);
        let shown = |bytes: &[u8]| bytes[..bytes.len().min(TRACED_BYTES)].to_vec();
        self.function.record(|| TracedCommand {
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

    fn await_answer(
        &self,
        name: &'static str,
        output: &mut [u8],
        mut meanwhile: impl FnMut() -> Result<()>,
    ) -> Result<()> {
        let mut wait = Wait::default();
        loop {
            match self.collect(output) {
                Some(0) => return Ok(()),
                Some(status) => {
                    let meaning = opcodes::undelivered(status);
                    return Err(self
                        .function
                        .fail(format!("firmware did not take {name}, with status {status:#04x} ({meaning})")));
                }
                // The card still has the command, and all that it names.
                None => meanwhile().inspect_err(|error| _ = self.function.fail(error.to_string()))?,
            }
            if wait.is_long() {
                self.check_sensors()?;
            }
            self.function.pause(&mut wait, name)?;
        }
    }

    /// Hands a command to the card, up to the doorbell. `output` is zeroed room for the answer. As in Linux, the
    /// descriptor has a signature and the blocks have none.
    fn submit(&mut self, input: &[u8], output: &[u8]) -> Result<()> {
        self.token = self.token.checked_add(1).unwrap_or(1);
        let descriptor = Descriptor::default()
            .with_kind(PCI_TRANSPORT)
            .with_input_length(input.len() as u32)
            .with_input(std::array::from_fn(|index| input[index]))
            .with_input_mailbox(self.input.fill(&self.function, &input[HEADER_SIZE..], self.token)?)
            .with_output_length(output.len() as u32)
            .with_output_mailbox(self.output.fill(&self.function, &output[HEADER_SIZE..], self.token)?)
            .with_token(self.token)
            .with_is_owned_by_hardware(true);
        self.descriptor.write(0, &descriptor.with_signature(descriptor.0.iter().fold(0xff, |sum, byte| sum ^ byte)).0);
        barrier::to_device();
        Ok(())
    }

    /// Once the card has given the descriptor back, copies the answer out and returns the status of its delivery.
    fn collect(&self, output: &mut [u8]) -> Option<u8> {
        let mut descriptor = Descriptor::default();
        self.descriptor.read(LAST_WORD, &mut descriptor.0[LAST_WORD..]);
        if descriptor.is_owned_by_hardware() {
            return None;
        }
        barrier::from_device();
        self.descriptor.read(0, &mut descriptor.0[..LAST_WORD]);
        let (header, rest) = output.split_at_mut(HEADER_SIZE);
        header.copy_from_slice(&descriptor.output());
        self.output.0.iter().zip(rest.chunks_mut(BLOCK_DATA)).for_each(|(block, piece)| block.read(0, piece));
        Some(descriptor.delivery_status())
    }
}
