//! The card as an [`hw::PciDevice`] for a driver in the same process.

use std::fs::File;
use std::ops::Range;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use hw::config::ConfigSpace;
use hw::{Dma, Error, Interrupt, PciDevice, Registers};
use nix::errno::Errno;
use nix::sys::eventfd::{EfdFlags, EventFd};

use super::bus::{Memory, Window};
use super::config::Shape;
use super::record::{Rule, Verdict, refusal};
use super::shared::{DmaTap, Shared};
use super::{Chip, Model};
use sim::{Clock, Simulator};

const PAGE: usize = 4096;
const MAX_ALIGNMENT: u64 = 2 << 20;

/// Addresses start above 4 GiB and are never reused, so that a truncated or stale one is caught.
const FIRST_ADDRESS: u64 = 0x12_0000_0000;

/// Gives out a card's bus addresses. It counts those that are used up.
#[derive(Clone, Default)]
pub(super) struct Addresses(Arc<AtomicU64>);

impl Addresses {
    /// No more aligned than was asked, and with a gap on each side.
    pub fn take(&self, len: u64, alignment: u64) -> u64 {
        let room = FIRST_ADDRESS + self.0.fetch_add(len + 4 * alignment, Ordering::Relaxed);
        room.next_multiple_of(2 * alignment) + alignment
    }
}

pub(super) struct LocalDevice {
    pub card: Arc<Shared>,
    pub shape: &'static Shape,
    pub simulator: Simulator,
    pub addresses: Addresses,
}

impl LocalDevice {
    fn allocate(&self, len: usize) -> hw::Result<Dma> {
        if len == 0 || !len.is_multiple_of(PAGE) {
            return Err(Error::system(format!("allocate {len} bytes for DMA"), Errno::EINVAL));
        }
        let failed = |error| Error::system(format!("allocate {len} bytes"), error);
        let host = Arc::new(hw::HostMemory::new(len).map_err(failed)?);
        // A thread would make runs on a jumping clock unrepeatable. There, whoever moves the clock lets the card catch up.
        if self.simulator.clock() != Clock::Jumping {
            self.card.start_courier().map_err(failed)?;
        }
        let memory: Arc<dyn Memory> = match self.card.tap.get() {
            Some(tap) => Arc::new(Tapped(host.clone(), tap.clone())),
            None => host.clone(),
        };
        let address = self.addresses.take(len as u64, MAX_ALIGNMENT.min(1 << len.ilog2()));
        let window = Window { memory, offset: 0, len: len as u64, writable: true };
        self.card.with(|device| device.board().bus.map(address, window));
        Ok(Dma::contiguous(
            host,
            address,
            Mapping { card: Arc::clone(&self.card), range: address..address + len as u64 },
        ))
    }
}

impl ConfigSpace for LocalDevice {
    fn read_config(&mut self, offset: u16, data: &mut [u8]) -> hw::Result<()> {
        self.card.with(|device| device.on_config_read(offset.into(), data));
        Ok(())
    }

    fn write_config(&mut self, offset: u16, data: &[u8]) -> hw::Result<()> {
        self.card.with(|device| device.on_config_write(offset.into(), data));
        Ok(())
    }
}

// SAFETY: each region is a new mapping, which the model reaches only through its bus, as the driver directs.
#[allow(unsafe_code, reason = "a device vouches for its DMA")]
unsafe impl PciDevice for LocalDevice {
    fn name(&self) -> &str {
        "0000:01:00.0"
    }

    fn map_bar(&mut self, index: u8) -> hw::Result<Box<dyn Registers>> {
        match self.shape.bar_size(index) {
            0 => Err(Error::system(format!("map BAR {index}"), Errno::EINVAL)),
            size => Ok(Box::new(Bar {
                card: Arc::clone(&self.card),
                index,
                size,
                #[cfg(target_os = "linux")]
                has_doorbell_bar: self.shape.doorbells > 0,
            })),
        }
    }

    fn allocate_dma(&self, len: usize) -> hw::Result<Dma> {
        self.allocate(len)
    }

    fn allocate_region(&self, len: usize) -> hw::Result<Dma> {
        self.allocate(len)
    }

    #[cfg(target_os = "linux")]
    fn admit(&self, memory: Option<File>) -> hw::Result<Box<dyn hw::ClientProcess>> {
        let process = crate::client::Process::new(self, memory);
        Ok(Box::new(process.map_err(|error| Error::system("reach the program's memory", error))?))
    }

    fn reset(&mut self) -> hw::Result<()> {
        self.card.with(Chip::reset_function);
        Ok(())
    }

    fn enable_interrupts(&mut self, count: u16) -> hw::Result<Vec<Interrupt>> {
        let failed = |cause| Error::system(format!("enable {count} interrupts"), cause);
        if usize::from(count) > self.shape.vectors {
            return Err(failed(Errno::EINVAL.into()));
        }
        let enable = |vector| {
            let eventfd = OwnedFd::from(EventFd::from_flags(EfdFlags::EFD_NONBLOCK | EfdFlags::EFD_CLOEXEC)?);
            let ours = File::from(eventfd.try_clone()?);
            self.card.with(|device| {
                device.board().config.enable_msix(true);
                device.board().bus.set_vector(vector, ours);
            });
            Ok(Interrupt::new(eventfd))
        };
        (0..count.into()).map(enable).collect::<std::io::Result<_>>().map_err(failed)
    }

    fn disable_interrupts(&mut self) -> hw::Result<()> {
        self.card.with(disable_interrupts);
        Ok(())
    }

    fn delay(&self, duration: Duration) {
        if self.simulator.clock() == Clock::Jumping {
            self.simulator.run_for(duration);
        }
        self.card.with(|device| {
            // A driver looks at its commands between two pauses.
            if device.counts_polls() {
                device.polled(0..u64::MAX);
            }
            device.elapse(duration);
        });
    }
}

fn disable_interrupts(device: &mut (dyn Chip + 'static)) {
    device.board().config.enable_msix(false);
    device.board().bus.clear_vectors();
}

/// Memory decoding on and bus mastering off, as a host leaves a card between drivers.
pub(super) fn hand_over(device: &mut (dyn Chip + 'static)) {
    device.elapse(Duration::MAX);
    device.board().config.assign_addresses();
    device.board().config.hand_over();
    device.board().bus.master = false;
    disable_interrupts(device);
}

impl Drop for LocalDevice {
    fn drop(&mut self) {
        self.card.with(hand_over);
    }
}

struct Bar {
    card: Arc<Shared>,
    index: u8,
    size: usize,
    #[cfg(target_os = "linux")]
    has_doorbell_bar: bool,
}

impl Registers for Bar {
    fn size(&self) -> usize {
        self.size
    }

    fn read32(&self, offset: usize) -> [u8; 4] {
        let mut bytes = [0; 4];
        self.card.with(|device| device.on_bar_read(self.index, offset, &mut bytes));
        bytes
    }

    fn write32(&self, offset: usize, bytes: [u8; 4]) {
        // Each family's command register is in BAR 0, and no doorbell is in the mlx5's first page.
        #[cfg(target_os = "linux")]
        if self.index == 0 && (self.has_doorbell_bar || offset < PAGE) {
            crate::prefetcher::catch_up(&self.card);
        }
        self.card.with(|device| device.on_bar_write(self.index, offset, &bytes));
    }

    fn write64(&self, offset: usize, bytes: [u8; 8]) {
        self.card.with(|device| device.on_bar_write(self.index, offset, &bytes));
    }
}

impl Model {
    /// Lets the card take what the fabric has for it. On a jumping clock, call it whenever time has passed.
    pub fn catch_up(&self) {
        self.card.catch_up();
    }

    /// Passes the DMA of a driver in this process through `tap`, which may change it. It is told whether the card is
    /// writing. Only the first call counts, and only for memory that is allocated afterwards.
    pub fn tap_dma(&self, tap: impl Fn(bool, &mut [u8]) + Send + Sync + 'static) {
        self.card.tap.get_or_init(|| Arc::new(tap));
    }
}

struct Tapped(Arc<hw::HostMemory>, DmaTap);

impl Memory for Tapped {
    fn read(&self, offset: usize, data: &mut [u8]) -> Verdict {
        self.0.read(offset, data);
        self.1(false, data);
        Ok(())
    }

    fn write(&self, offset: usize, data: &[u8]) {
        let mut data = data.to_vec();
        self.1(true, &mut data);
        self.0.write(offset, &data);
    }
}

impl Memory for hw::HostMemory {
    fn read(&self, offset: usize, data: &mut [u8]) -> Verdict {
        self.read(offset, data);
        Ok(())
    }

    fn write(&self, offset: usize, data: &[u8]) {
        self.write(offset, data);
    }
}

pub(super) struct Mapping {
    pub card: Arc<Shared>,
    pub range: Range<u64>,
}

impl Drop for Mapping {
    fn drop(&mut self) {
        let range = self.range.clone();
        self.card.with(|device| {
            // Firmware writes to its memory at any time.
            if device.board().bus.master && device.holds(&range) {
                device
                    .board()
                    .record
                    .refuse(refusal!(Rule::UnmappedDma, "{range:#x?} was freed while the firmware held it"));
            }
            device.board().bus.unmap(range.start, range.end - range.start);
        });
    }
}
