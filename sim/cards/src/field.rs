//! Bit fields of commands and contexts.

use mad::layout::{read_bits, write_bits};

/// An offset in bits, counted from the top of the first byte, and a width of 32 bits at most.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Field(pub usize, pub usize);

impl Field {
    pub fn of(self, bytes: &[u8]) -> u32 {
        read_bits(bytes, self.0, self.1) as u32
    }

    pub fn is_set(self, bytes: &[u8]) -> bool {
        self.of(bytes) != 0
    }

    pub fn put(self, bytes: &mut [u8], value: impl Into<u64>) {
        write_bits(bytes, self.0, self.1, value.into());
    }
}
