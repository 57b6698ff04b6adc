//! What a queue is made of: words that the card may read or write at any time, and a page of doorbells.

use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::Relaxed;

/// A ring or a doorbell record. The words are atomic, because the card has them too.
pub trait Memory: AsRef<[AtomicU32]> {}

impl<T: AsRef<[AtomicU32]>> Memory for T {}

/// A user access region: the page of the card's registers in which one client rings its doorbells.
pub trait Uar {
    /// One store, with the bytes in address order.
    fn write32(&self, offset: usize, bytes: [u8; 4]);
    fn write64(&self, offset: usize, bytes: [u8; 8]);
}

impl Uar for hw::RegisterPage {
    #[inline]
    fn write32(&self, offset: usize, bytes: [u8; 4]) {
        self.write32(offset, bytes);
    }

    #[inline]
    fn write64(&self, offset: usize, bytes: [u8; 8]) {
        self.write64(offset, bytes);
    }
}

#[inline(always)]
pub(crate) fn load(word: &AtomicU32) -> u32 {
    u32::from_be(word.load(Relaxed))
}

#[inline(always)]
pub(crate) fn store(word: &AtomicU32, value: u32) {
    word.store(value.to_be(), Relaxed);
}
