//! An input read as a script. Any bytes make one: what is missing reads as zero.

use mad::{Layout, Packet};

pub struct Input<'a>(pub &'a [u8]);

impl<'a> Input<'a> {
    /// The byte that starts the next step.
    pub fn step(&mut self) -> Option<u8> {
        self.0.split_off_first().copied()
    }

    pub fn bytes(&mut self, count: usize) -> &'a [u8] {
        self.0.split_off(..count.min(self.0.len())).unwrap_or_default()
    }

    pub fn array<const N: usize>(&mut self) -> [u8; N] {
        std::array::from_fn(|_| self.byte())
    }

    pub fn byte(&mut self) -> u8 {
        self.step().unwrap_or(0)
    }

    /// Bytes after their 16-bit count.
    pub fn chunk(&mut self) -> &'a [u8] {
        let count = u16::from_le_bytes(self.array());
        self.bytes(count.into())
    }

    pub fn packet(&mut self) -> Packet {
        Packet::from_bytes(self.chunk())
    }
}

/// A step of a seed: some bytes, then a [chunk](Input::chunk).
pub fn step(head: &[u8], chunk: &[u8]) -> Vec<u8> {
    [head, &(chunk.len() as u16).to_le_bytes(), chunk].concat()
}

/// The same for a MAD. Its last zeros are left out, so that mutations land where they matter.
pub fn mad_step(head: &[u8], packet: &Packet) -> Vec<u8> {
    let used = packet.0.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1);
    step(head, &packet.0[..used.next_multiple_of(32)])
}

pub fn texts(texts: &[&str]) -> Vec<Vec<u8>> {
    texts.iter().map(|text| text.as_bytes().into()).collect()
}
