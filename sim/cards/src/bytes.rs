//! Big-endian fields of mailboxes and queue entries.

use super::record::{Rule, Verdict, require};

pub(crate) fn be16(bytes: &[u8], offset: usize) -> u16 {
    u16::from_be_bytes([bytes[offset], bytes[offset + 1]])
}

pub(crate) fn be32(bytes: &[u8], offset: usize) -> u32 {
    u32::from_be_bytes([bytes[offset], bytes[offset + 1], bytes[offset + 2], bytes[offset + 3]])
}

/// The low 24 bits of a word, where queue numbers go.
pub(crate) fn be24(bytes: &[u8], offset: usize) -> u32 {
    be32(bytes, offset) & 0xff_ffff
}

pub(crate) fn be64(bytes: &[u8], offset: usize) -> u64 {
    u64::from(be32(bytes, offset)) << 32 | u64::from(be32(bytes, offset + 4))
}

pub(crate) fn put16(bytes: &mut [u8], offset: usize, value: u16) {
    bytes[offset..offset + 2].copy_from_slice(&value.to_be_bytes());
}

pub(crate) fn put32(bytes: &mut [u8], offset: usize, value: u32) {
    bytes[offset..offset + 4].copy_from_slice(&value.to_be_bytes());
}

pub(crate) fn put64(bytes: &mut [u8], offset: usize, value: u64) {
    bytes[offset..offset + 8].copy_from_slice(&value.to_be_bytes());
}

/// The bits that mean something, as the offset of a first word, a count of words and the mask of each.
pub(crate) type KnownBits = [(usize, usize, u32)];

/// Refuses any set bit of `bytes` that `known` does not list.
pub(crate) fn only_known_bits(bytes: &[u8], known: &KnownBits) -> Verdict {
    for offset in (0..bytes.len()).step_by(4) {
        let listed = known.iter().filter(|(first, words, _)| (*first..first + 4 * words).contains(&offset));
        let unknown = be32(bytes, offset) & !listed.fold(0, |all, (.., mask)| all | mask);
        require!(unknown == 0, Rule::UnknownBit, "bits {unknown:#010x} of the word at {offset:#x} mean nothing");
    }
    Ok(())
}
