//! Memory barriers, named by purpose.
//!
//! Volatile access alone does not order a descriptor before its doorbell on weakly ordered processors, and the
//! fences of [`std::sync::atomic`] order only what other processors see. The instructions are those of rdma-core's
//! util/udma_barrier.h (`udma_to_device_barrier`, `udma_from_device_barrier`), with two differences in
//! [`from_device`]: it also orders later writes, and x86 needs no `lfence`, as it keeps the order of ordinary loads.
#![allow(unsafe_code, reason = "barriers for devices exist only as instructions")]

macro_rules! barrier {
    ($($architecture:literal => $instruction:literal),+) => {
        $(
            #[cfg(target_arch = $architecture)]
            // SAFETY: the instruction only orders memory accesses. It changes no register, flag or memory.
            unsafe { std::arch::asm!($instruction, options(nostack, preserves_flags)) };
        )+
        #[cfg(not(any($(target_arch = $architecture),+)))]
        compile_error!("no device barriers are defined for this architecture");
    };
}

/// The device sees earlier writes to DMA memory before later writes to DMA memory or to its registers.
///
/// Use it between a descriptor and its ownership word, and again before the doorbell.
#[inline]
pub fn to_device() {
    barrier!("x86_64" => "", "aarch64" => "dmb oshst", "powerpc64" => "sync", "riscv64" => "fence ow,ow");
}

/// Earlier reads of DMA memory or registers finish before later reads and writes.
///
/// Use it between seeing that an entry is ours and reading the rest of it, and before giving the entry back.
#[inline]
pub fn from_device() {
    barrier!("x86_64" => "", "aarch64" => "dmb oshld", "powerpc64" => "sync", "riscv64" => "fence ir,iorw");
}
