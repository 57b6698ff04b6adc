//! A [`PciDevice`] over FreeBSD's /dev/pci, with physically contiguous memory and no IOMMU.
//!
//! Nothing confines the device, and nothing stops it if the process dies. So its memory lives in named shared-memory
//! objects, which outlast the process, and a name is removed only after bus mastering has been seen to be off. The
//! next owner of the device clears up what a killed one left. There are no interrupts.

pub mod abi;
#[cfg(target_os = "freebsd")]
mod freebsd;

use std::io::{self, ErrorKind};
use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

#[cfg(target_os = "freebsd")]
pub use freebsd::FreeBsd;

use crate::config::{self, ConfigSpace};
use crate::{
    DmaMemory, Error, Interrupt, MAX_DMA_SIZE, PAGE_SIZE, PciDevice, RangeAllocator, Region, Registers, Result,
};

/// What [`DevPci`] asks of the kernel, for one PCI function.
///
/// # Safety
///
/// The function must be as [`PciDevice`] demands. Large pages must be new, and touched by nothing but it and the caller.
#[allow(unsafe_code, reason = "a device writes to memory behind the compiler's back")]
pub unsafe trait System: ConfigSpace + Send {
    /// PCIOCATTACHED.
    fn has_driver(&mut self) -> io::Result<bool>;

    /// PCIOCBARMMAP. The BAR is named by its place in configuration space, and memory decoding must be on.
    fn map_bar(&mut self, register: u16) -> io::Result<Box<dyn Registers>>;

    /// Makes and maps a new shared-memory object of one page of [`MAX_DMA_SIZE`], and finds its physical address.
    /// The page is freed once it is unmapped and its name is removed. A failure may leave the name behind.
    fn create_large_page(&mut self, name: &str) -> io::Result<Box<dyn DmaMemory>>;

    /// The same with any number of pages.
    fn create_large_pages(&mut self, name: &str, count: usize) -> io::Result<Region>;

    /// shm_unlink(2).
    fn remove_large_page(&mut self, name: &str) -> io::Result<()>;

    fn sleep(&mut self, duration: Duration);
}

/// A PCI function that has no kernel driver.
pub struct DevPci<S: System> {
    address: String,
    system: S,
    pages: Vec<Arc<Page>>,
    /// Objects are numbered without gaps, so that the next owner finds them all. One that is free is used again.
    regions: Vec<Arc<Region>>,
    /// Whether the device is ours to stop.
    owned: bool,
}

struct Page {
    memory: Box<dyn DmaMemory>,
    free_offsets: Mutex<RangeAllocator>,
}

impl Page {
    fn free_offsets(&self) -> MutexGuard<'_, RangeAllocator> {
        self.free_offsets.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn carve(self: &Arc<Self>, len: usize) -> Option<Box<dyn DmaMemory>> {
        let offsets = self.free_offsets().allocate_buffer(len)?;
        let buffer = Buffer { page: self.clone(), offsets };
        (0..len).step_by(PAGE_SIZE).for_each(|offset| buffer.write(offset, &[0; PAGE_SIZE]));
        Some(Box::new(buffer))
    }
}

impl<S: System> DevPci<S> {
    /// Takes the function at `address`, which `system` stands for.
    pub fn open(address: &str, mut system: S) -> Result<Self> {
        if system.has_driver().map_err(|error| Error::system(format!("find {address} in /dev/pci"), error))? {
            let name = abi::Selector::parse(address).map_or_else(|| address.into(), |selector| selector.to_string());
            let remedy = format!("run `devctl detach {name}`");
            return Err(Error::Setup { problem: format!("a kernel driver is attached to {address}"), remedy });
        }
        let mut device = Self { address: address.into(), system, pages: Vec::new(), regions: Vec::new(), owned: false };
        device.stop_and_remove_pages()?;
        device.owned = true;
        let command = device.config16(config::COMMAND)?;
        // An interrupt on a shared line, which nobody would clear, is not wanted either.
        device.set_config16(config::COMMAND, command | config::COMMAND_MEMORY | config::COMMAND_NO_INTX)?;
        Ok(device)
    }

    fn page_name(&self, index: usize) -> String {
        format!("/qpzero-{}-{index}", self.address)
    }

    fn stop_and_remove_pages(&mut self) -> Result<()> {
        self.set_bus_master(false)?;
        if self.config16(config::COMMAND)? & config::COMMAND_BUS_MASTER != 0 {
            let problem = format!("{} does not stop its DMA, so its memory stays reserved", self.address);
            return Err(Error::Setup { problem, remedy: "restart the machine".into() });
        }
        for index in 0.. {
            let name = self.page_name(index);
            match self.system.remove_large_page(&name) {
                Ok(()) => {}
                Err(error) if error.kind() == ErrorKind::NotFound => break,
                Err(error) => {
                    return Err(Error::system(format!("remove the shared memory {name}"), error));
                }
            }
        }
        Ok(())
    }

    fn create<T>(&mut self, create: impl FnOnce(&mut S, &str) -> io::Result<T>) -> Result<T> {
        let name = self.page_name(self.pages.len() + self.regions.len());
        create(&mut self.system, &name).map_err(|error| {
            // The device has never heard of this page, and the name may not even exist.
            let _ = self.system.remove_large_page(&name);
            Error::Setup {
                problem: format!("cannot get 2 MiB of contiguous memory: {error}"),
                remedy: "free some memory, or start earlier after boot".into(),
            }
        })
    }

    fn add_page(&mut self) -> Result<Arc<Page>> {
        let memory = self.create(S::create_large_page)?;
        let page = Arc::new(Page { memory, free_offsets: Mutex::new(RangeAllocator::new(0..MAX_DMA_SIZE as u64)) });
        self.pages.push(page.clone());
        Ok(page)
    }
}

impl<S: System> ConfigSpace for DevPci<S> {
    fn read_config(&mut self, offset: u16, data: &mut [u8]) -> Result<()> {
        self.system.read_config(offset, data)
    }

    fn write_config(&mut self, offset: u16, data: &[u8]) -> Result<()> {
        self.system.write_config(offset, data)
    }
}

// SAFETY: `System` vouches for the function and its pages. A region is handed out again only when its last user has
// dropped it.
#[allow(unsafe_code, reason = "a device vouches for its DMA")]
unsafe impl<S: System> PciDevice for DevPci<S> {
    fn name(&self) -> &str {
        &self.address
    }

    fn map_bar(&mut self, index: u8) -> Result<Box<dyn Registers>> {
        let mapped = self.system.map_bar(config::FIRST_BAR + 4 * u16::from(index));
        mapped.map_err(|error| Error::system(format!("map BAR {index}"), error))
    }

    fn allocate_dma(&mut self, len: usize) -> Result<Box<dyn DmaMemory>> {
        let refused = || Error::system(format!("allocate {len} bytes for DMA"), ErrorKind::InvalidInput);
        if !(1..=MAX_DMA_SIZE).contains(&len) || !len.is_multiple_of(PAGE_SIZE) {
            return Err(refused());
        }
        match self.pages.iter().find_map(|page| page.carve(len)) {
            Some(buffer) => Ok(buffer),
            None => self.add_page()?.carve(len).ok_or_else(refused),
        }
    }

    fn allocate_region(&mut self, len: usize) -> Result<Region> {
        let free = self.regions.iter().filter(|region| Arc::strong_count(region) == 1 && region.size() >= len);
        if let Some(region) = free.min_by_key(|region| region.size()) {
            (0..region.size()).step_by(PAGE_SIZE).for_each(|offset| region.write(offset, &[0; PAGE_SIZE]));
            return Ok(region.share());
        }
        let region = Arc::new(self.create(|system, name| system.create_large_pages(name, len.div_ceil(MAX_DMA_SIZE)))?);
        self.regions.push(region.clone());
        Ok(region.share())
    }

    fn reset(&mut self) -> Result<()> {
        // Function Level Reset, as sys/dev/pci/pci.c does it in `pcie_flr`; /dev/pci has no request for it.
        let unsupported = || Error::system("reset the PCI function", ErrorKind::Unsupported);
        let express = self.find_capability(config::EXPRESS_CAPABILITY)?.ok_or_else(unsupported)?;
        if self.config32(express + config::EXPRESS_DEVICE_CAPABILITIES)? & config::CAN_RESET_FUNCTION == 0 {
            return Err(unsupported());
        }
        self.set_bus_master(false)?;
        let saved = config::Saved::read(self)?;
        let control = self.config16(express + config::EXPRESS_DEVICE_CONTROL)?;
        self.set_config16(express + config::EXPRESS_DEVICE_CONTROL, control | config::RESET_FUNCTION)?;
        self.delay(Duration::from_millis(100));
        saved.restore(self)
    }

    fn enable_interrupts(&mut self, _count: u16) -> Result<Vec<Interrupt>> {
        Ok(Vec::new())
    }

    fn disable_interrupts(&mut self) -> Result<()> {
        Ok(())
    }

    fn delay(&mut self, duration: Duration) {
        self.system.sleep(duration);
    }
}

impl<S: System> Drop for DevPci<S> {
    fn drop(&mut self) {
        if self.owned
            && let Err(error) = self.stop_and_remove_pages()
        {
            tracing::error!("{error}");
        }
    }
}

struct Buffer {
    page: Arc<Page>,
    offsets: Range<u64>,
}

impl Buffer {
    fn place(&self, offset: usize, len: usize) -> usize {
        assert!(offset + len <= self.size(), "access outside a DMA buffer");
        self.offsets.start as usize + offset
    }
}

impl DmaMemory for Buffer {
    fn address(&self) -> u64 {
        self.page.memory.address() + self.offsets.start
    }

    fn size(&self) -> usize {
        (self.offsets.end - self.offsets.start) as usize
    }

    fn read(&self, offset: usize, data: &mut [u8]) {
        self.page.memory.read(self.place(offset, data.len()), data);
    }

    fn write(&self, offset: usize, data: &[u8]) {
        self.page.memory.write(self.place(offset, data.len()), data);
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        self.page.free_offsets().release(self.offsets.clone());
    }
}
