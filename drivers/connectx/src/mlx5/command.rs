//! A command's input, and the slot of the command queue that carries it.
//!
//! The protocol is that of Linux's core/cmd.c (`cmd_work_handler`, `mlx5_alloc_cmd_msg`, `poll_timeout`).

use hw::{PAGE_SIZE, barrier};
use mad::Layout;

use super::layouts::{BlockTrailer, Descriptor};
use crate::Result;
use crate::dma::Buffer;
use crate::function::Function;
use crate::opcode::Opcode;

/// So much of an input or output is in the descriptor. The rest is in a chain of blocks.
pub const HEADER_SIZE: usize = 16;
const BLOCK_DATA: usize = 512;
const BLOCK_STRIDE: usize = 1024;
const PCI_TRANSPORT: u8 = 7;
const LAST_WORD: usize = Descriptor::SIZE - 4;

#[derive(Clone, Debug)]
pub struct Command {
    pub opcode: Opcode,
    pub input: Vec<u8>,
}

impl Command {
    pub fn new(opcode: Opcode) -> Self {
        Self::of_bytes(opcode, &[0; HEADER_SIZE])
    }

    pub fn with(opcode: Opcode, input: &impl Layout) -> Self {
        Self::of_bytes(opcode, input.as_bytes())
    }

    fn of_bytes(opcode: Opcode, input: &[u8]) -> Self {
        Self { opcode, input: [&opcode.number.to_be_bytes(), &input[2..]].concat() }
    }

    /// Sets the opcode modifier.
    pub fn variant(mut self, variant: u8) -> Self {
        self.input[7] = variant;
        self
    }

    /// Sets the word in which most commands name their object.
    pub fn on(mut self, number: impl Into<u32>) -> Self {
        self.input[8..12].copy_from_slice(&number.into().to_be_bytes());
        self
    }

    pub fn followed_by(mut self, bytes: impl IntoIterator<Item = u8>) -> Self {
        self.input.extend(bytes);
        self
    }

    /// Adds the address of each page.
    pub fn listing(self, memory: &Buffer, page_size: usize) -> Self {
        self.followed_by((0..memory.size()).step_by(page_size).flat_map(|page| memory.address_of(page).to_be_bytes()))
    }
}

/// The blocks of a mailbox. They grow with the longest message, and stay until the card is unloaded.
#[derive(Default)]
struct Chain(Vec<Buffer>);

impl Chain {
    /// Links enough blocks for `data`, fills them, and returns the address of the first.
    fn fill(&mut self, function: &mut Function, data: &[u8], token: u8) -> Result<u64> {
        let count = data.len().div_ceil(BLOCK_DATA);
        if count > self.0.len() {
            let pages = function.pages(((count - self.0.len()) * BLOCK_STRIDE).max(4 * PAGE_SIZE))?;
            self.0.extend((0..pages.size()).step_by(BLOCK_STRIDE).map(|offset| pages.part(offset, BLOCK_STRIDE)));
        }
        let address = |index: usize| self.0[..count].get(index).map_or(0, Buffer::address);
        for (index, (block, piece)) in self.0.iter().zip(data.chunks(BLOCK_DATA)).enumerate() {
            block.write(0, piece);
            block.write(piece.len(), &[0; BLOCK_DATA][piece.len()..]);
            let trailer = BlockTrailer::default().with_number(index as u32).with_token(token);
            block.store(BLOCK_DATA, &trailer.with_next(address(index + 1)));
        }
        Ok(address(0))
    }
}

pub struct Slot {
    /// Its bit of the command doorbell.
    pub bit: u32,
    descriptor: Buffer,
    input: Chain,
    output: Chain,
    token: u8,
}

impl Slot {
    pub fn new(queue: &Buffer, index: usize, stride: usize) -> Self {
        let descriptor = queue.part(index * stride, Descriptor::SIZE);
        Self { bit: 1 << index, descriptor, input: Chain::default(), output: Chain::default(), token: 0 }
    }

    /// Makes room for an output now, so that giving memory back never takes memory.
    pub fn reserve_output(&mut self, function: &mut Function, size: usize) -> Result<()> {
        self.output.fill(function, &vec![0; size], 0).map(drop)
    }

    /// Hands a command to the card, up to the doorbell. `output` is zeroed room for the answer. As in Linux, the
    /// descriptor has a signature and the blocks have none.
    pub fn submit(&mut self, function: &mut Function, input: &[u8], output: &[u8]) -> Result<()> {
        self.token = self.token.checked_add(1).unwrap_or(1);
        let descriptor = Descriptor::default()
            .with_kind(PCI_TRANSPORT)
            .with_input_length(input.len() as u32)
            .with_input(std::array::from_fn(|index| input[index]))
            .with_input_mailbox(self.input.fill(function, &input[HEADER_SIZE..], self.token)?)
            .with_output_length(output.len() as u32)
            .with_output_mailbox(self.output.fill(function, &output[HEADER_SIZE..], self.token)?)
            .with_token(self.token)
            .with_is_the_card_s(true);
        self.descriptor.store(0, &descriptor.with_signature(descriptor.0.iter().fold(0xff, |sum, byte| sum ^ byte)));
        barrier::to_device();
        Ok(())
    }

    /// Once the card has given the descriptor back, copies the answer out and returns the status of its delivery.
    pub fn collect(&self, output: &mut [u8]) -> Option<u8> {
        let mut descriptor = Descriptor::default();
        self.descriptor.read(LAST_WORD, &mut descriptor.0[LAST_WORD..]);
        if descriptor.is_the_card_s() {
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
