//! A command's input.

use mad::Layout;

use crate::common::opcode::Opcode;

/// So much of an input or output is in the descriptor. The rest is in a chain of blocks.
pub const HEADER_SIZE: usize = 16;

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
    pub fn op_mod(mut self, op_mod: u8) -> Self {
        self.input[7] = op_mod;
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
    pub fn listing(self, pages: &[u64]) -> Self {
        self.followed_by(pages.iter().flat_map(|page| page.to_be_bytes()))
    }
}
