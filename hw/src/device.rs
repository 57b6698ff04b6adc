//! The interface between a driver and whatever provides its device.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::time::Duration;

use crate::config::ConfigSpace;
use crate::{ClientProcess, Dma};

/// The unit of DMA memory as devices see it, whatever the host's page size.
pub const PAGE_SIZE: usize = 4096;

/// The most that one DMA allocation holds: a large page.
pub const MAX_DMA_SIZE: usize = 2 << 20;

/// Why a device could not be reached.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The system refused a request.
    #[error("cannot {action}: {cause}")]
    System {
        /// What was tried, as a verb phrase.
        action: String,
        cause: io::Error,
    },
    /// The host is not set up for a userspace driver.
    #[error("{problem}; {remedy}")]
    Setup { problem: String, remedy: String },
}

impl Error {
    /// The system refused `action`, a verb phrase such as "map BAR 0".
    pub fn system(action: impl Into<String>, cause: impl Into<io::Error>) -> Self {
        Self::System { action: action.into(), cause: cause.into() }
    }
}

pub type Result<T> = std::result::Result<T, Error>;

/// One PCI function, owned by the caller.
///
/// It starts with memory decoding on. The driver turns bus mastering on through [`crate::config`], and off again
/// before it drops its DMA memory. Dropping the device turns it off too. Threads may allocate and wait side by side.
///
/// # Safety
///
/// Drivers lend DMA memory to programs as slices, so they rely on two things:
///
/// - Memory is as long as was asked, and until it is dropped nothing but its caller and the device touches it.
/// - The device is the card that it claims to be. It writes only where the driver lets it, and has finished with memory
///   when it says so, is reset or loses bus mastering.
#[allow(unsafe_code, reason = "a device writes to memory behind the compiler's back")]
pub unsafe trait PciDevice: ConfigSpace + Send + Sync {
    /// What to call the device in messages: its PCI address.
    fn name(&self) -> &str;

    /// Maps a whole memory BAR. `index` counts 32-bit registers, so a second 64-bit BAR is number 2.
    fn map_bar(&mut self, index: u8) -> Result<Box<dyn Registers>>;

    /// Allocates `len` zeroed bytes that the device can read and write until they are dropped.
    ///
    /// `len` is a multiple of [`PAGE_SIZE`], at most [`MAX_DMA_SIZE`]. The memory is contiguous in the device's
    /// address space, and its address is aligned to the largest power of two that does not exceed `len`.
    fn allocate_dma(&self, len: usize) -> Result<Dma>;

    /// The same for at least `len` bytes, of any size. Each piece is aligned as above.
    fn allocate_region(&self, len: usize) -> Result<Dma>;

    /// Lets another process share the device. A modelled one reaches that process through `memory`, its `/proc/PID/mem`.
    fn admit(&self, _memory: Option<File>) -> Result<Box<dyn ClientProcess>> {
        Err(Error::Setup {
            problem: "on this system a card cannot be shared between processes".into(),
            remedy: "stop the service, and let the program take the card".into(),
        })
    }

    /// Fails if the system has interfered with the function. Only a backend that cannot keep it out needs to look.
    fn check_undisturbed(&self) -> Result<()> {
        Ok(())
    }

    /// Resets the function by the bus's own means, keeping its configuration space.
    fn reset(&mut self) -> Result<()>;

    /// Enables the first `count` MSI-X vectors. Returns none where interrupts cannot be delivered.
    fn enable_interrupts(&mut self, count: u16) -> Result<Vec<Interrupt>>;

    /// Disables MSI-X.
    fn disable_interrupts(&mut self) -> Result<()>;

    /// Lets at least `duration` pass for the device. Drivers have no other clock: a wait times out when the
    /// delays that it asked for add up to its limit.
    fn delay(&self, duration: Duration);
}

/// A mapped BAR. Bytes are in address order, and each call is one access.
///
/// Offsets must be naturally aligned. Outside the BAR, as on the bus, reads give all ones and writes are lost.
pub trait Registers: Send + Sync {
    /// The size in bytes.
    fn size(&self) -> usize;

    fn read32(&self, offset: usize) -> [u8; 4];

    fn write32(&self, offset: usize, bytes: [u8; 4]);

    fn write64(&self, offset: usize, bytes: [u8; 8]);

    fn read_be32(&self, offset: usize) -> u32 {
        u32::from_be_bytes(self.read32(offset))
    }

    fn write_be32(&self, offset: usize, value: u32) {
        self.write32(offset, value.to_be_bytes());
    }
}

/// One page of a BAR, such as a client's doorbells. It reaches no register outside that page.
#[derive(Clone)]
pub struct RegisterPage {
    registers: Arc<dyn Registers>,
    start: usize,
}

impl RegisterPage {
    /// `None` if the BAR has no page with this index.
    pub fn new(registers: &Arc<dyn Registers>, index: u32) -> Option<Self> {
        let start = index as usize * PAGE_SIZE;
        (start + PAGE_SIZE <= registers.size()).then(|| Self { registers: registers.clone(), start })
    }

    #[inline]
    pub fn write32(&self, offset: usize, bytes: [u8; 4]) {
        self.registers.write32(self.start + offset % PAGE_SIZE, bytes);
    }

    #[inline]
    pub fn write64(&self, offset: usize, bytes: [u8; 8]) {
        self.registers.write64(self.start + offset % PAGE_SIZE, bytes);
    }
}

/// A descriptor that becomes readable when an interrupt vector fires.
#[derive(Debug)]
pub struct Interrupt(File);

impl Interrupt {
    /// Wraps a non-blocking eventfd, pipe or socket.
    pub fn new(descriptor: OwnedFd) -> Self {
        Self(descriptor.into())
    }

    /// Forgets the interrupts so far, and says whether there were any.
    pub fn clear(&self) -> bool {
        let mut pending = [0; 4096];
        matches!((&self.0).read(&mut pending), Ok(1..))
    }
}

impl AsFd for Interrupt {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// Waits in real time. A pause shorter than the scheduler's slack is spun.
pub(crate) fn pause(duration: Duration) {
    if duration >= Duration::from_micros(50) {
        return std::thread::sleep(duration);
    }
    let start = std::time::Instant::now();
    while start.elapsed() < duration {
        std::hint::spin_loop();
    }
}
