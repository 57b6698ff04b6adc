//! Buffers between frames and a non-blocking socket.

use std::io::{self, ErrorKind, Read, Write};

const CHUNK: usize = 64 << 10;
/// A buffer that one long message has stretched beyond this is given back.
const KEPT_CAPACITY: usize = 1 << 20;

/// Bytes that are added at the back and used up from the front.
#[derive(Default)]
pub struct Buffer {
    bytes: Vec<u8>,
    start: usize,
}

impl Buffer {
    pub fn pending(&self) -> &[u8] {
        &self.bytes[self.start..]
    }

    pub fn back(&mut self) -> &mut Vec<u8> {
        &mut self.bytes
    }

    pub fn consume(&mut self, length: usize) {
        self.start += length;
        if self.start >= self.bytes.len() - self.start && (self.start == self.bytes.len() || self.start >= CHUNK) {
            self.bytes.drain(..self.start);
            self.start = 0;
            self.bytes.shrink_to(KEPT_CAPACITY.max(2 * self.bytes.len()));
        }
    }

    /// Reads once. Returns whether there may be more; the end of the stream is an error.
    pub fn fill_from(&mut self, mut socket: impl Read, scratch: &mut Scratch) -> io::Result<bool> {
        match socket.read(&mut scratch.0) {
            Ok(0) => Err(ErrorKind::UnexpectedEof.into()),
            Ok(length) => {
                self.bytes.extend_from_slice(&scratch.0[..length]);
                Ok(true)
            }
            Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(false),
            Err(error) if error.kind() == ErrorKind::Interrupted => Ok(true),
            Err(error) => Err(error),
        }
    }

    /// Writes what the socket takes. Returns whether that was all.
    pub fn drain_into(&mut self, mut socket: impl Write) -> io::Result<bool> {
        while !self.pending().is_empty() {
            match socket.write(self.pending()) {
                Ok(length) => self.consume(length),
                Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(false),
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
        Ok(true)
    }
}

/// Room for one read.
pub struct Scratch(Box<[u8]>);

impl Default for Scratch {
    fn default() -> Self {
        Self(vec![0; CHUNK].into())
    }
}
