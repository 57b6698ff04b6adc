//! A [`PciDevice`] over FreeBSD's /dev/pci, with physically contiguous memory and no IOMMU.
//!
//! Nothing confines the device, and nothing stops it if the process dies. So its memory lives in named shared-memory
//! objects, which outlast the process, and a name is removed only after bus mastering has been seen to be off. The
//! next owner of the device clears up what a killed one left. There are no interrupts.
//!
//! The kernel takes the device for unused. Whenever any PCI driver is loaded, it writes back the command register that
//! it saved at the detach, and offers the device to every driver (sys/dev/pci/pci.c `pci_driver_added`).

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
use crate::{Dma, Error, Interrupt, MAX_DMA_SIZE, PAGE_SIZE, PciDevice, RangeAllocator, Registers, Result};

/// What [`DevPci`] asks of the kernel, for one PCI function.
///
/// # Safety
///
/// The function must be as [`PciDevice`] demands. Large pages must be new, and touched by nothing but it and the caller.
#[allow(unsafe_code, reason = "a device writes to memory behind the compiler's back")]
pub unsafe trait System: ConfigSpace + Send + Sync {
    /// PCIOCATTACHED.
    fn has_driver(&self) -> io::Result<bool>;

    /// PCIOCREAD of the command register.
    fn command(&self) -> io::Result<u16>;

    /// PCIOCBARMMAP. The BAR is named by its place in configuration space, and memory decoding must be on.
    fn map_bar(&mut self, register: u16) -> io::Result<Box<dyn Registers>>;

    /// Makes and maps a new shared-memory object of so many pages of [`MAX_DMA_SIZE`], and finds their physical
    /// addresses. They are freed once they are unmapped and the name is removed. A failure may leave the name behind.
    fn create_large_pages(&self, name: &str, count: usize) -> io::Result<Dma>;

    /// shm_unlink(2).
    fn remove_large_page(&self, name: &str) -> io::Result<()>;

    fn sleep(&self, duration: Duration);
}

/// A PCI function that has no kernel driver.
pub struct DevPci<S: System> {
    address: String,
    system: S,
    objects: Mutex<Objects>,
    /// Whether the device is ours to stop.
    owned: bool,
    /// What we last wrote to the command register.
    command: u16,
}

/// The shared-memory objects. They are numbered without gaps, so that the next owner finds them all.
#[derive(Default)]
struct Objects {
    /// Single pages, which small allocations share.
    pages: Vec<Arc<Page>>,
    /// One that is free is used again.
    regions: Vec<Dma>,
}

struct Page {
    memory: Dma,
    free_offsets: Mutex<RangeAllocator>,
}

impl Page {
    fn free_offsets(&self) -> MutexGuard<'_, RangeAllocator> {
        self.free_offsets.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn carve(self: &Arc<Self>, len: usize) -> Option<Dma> {
        let offsets = self.free_offsets().allocate_buffer(len)?;
        let memory = self.memory.part(offsets.start as usize, len);
        memory.zero();
        Some(memory.guarded(Carved { page: self.clone(), offsets }))
    }
}

impl<S: System> DevPci<S> {
    /// Takes the function at `address`, which `system` stands for.
    pub fn open(address: &str, system: S) -> Result<Self> {
        let mut device = Self { address: address.into(), system, objects: Mutex::default(), owned: false, command: 0 };
        device.check_no_driver()?;
        device.stop_and_remove_pages()?;
        device.owned = true;
        Ok(device)
    }

    fn check_no_driver(&self) -> Result<()> {
        let address = &self.address;
        if !self.system.has_driver().map_err(|error| Error::system(format!("find {address} in /dev/pci"), error))? {
            return Ok(());
        }
        let name = abi::Selector::parse(address).map_or_else(|| address.clone(), |selector| selector.to_string());
        let remedy = format!("run `devctl detach {name}`");
        Err(Error::Setup { problem: format!("a kernel driver is attached to {address}"), remedy })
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

    fn objects(&self) -> MutexGuard<'_, Objects> {
        self.objects.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn create(&self, objects: &Objects, pages: usize) -> Result<Dma> {
        let name = self.page_name(objects.pages.len() + objects.regions.len());
        self.system.create_large_pages(&name, pages).map_err(|error| {
            // The device has never heard of this page, and the name may not even exist.
            let _ = self.system.remove_large_page(&name);
            Error::Setup {
                problem: format!("cannot get 2 MiB of contiguous memory: {error}"),
                remedy: "free some memory, or start earlier after boot".into(),
            }
        })
    }
}

impl<S: System> ConfigSpace for DevPci<S> {
    fn read_config(&mut self, offset: u16, data: &mut [u8]) -> Result<()> {
        self.system.read_config(offset, data)
    }

    fn write_config(&mut self, offset: u16, data: &[u8]) -> Result<()> {
        // A reset, or the end of DMA, would strike the kernel's driver. Our memory stays reserved instead.
        self.check_no_driver()?;
        let (config::COMMAND, &[low, high]) = (offset, data) else { return self.system.write_config(offset, data) };
        // The kernel may have turned memory decoding off. An interrupt on a shared line, which nobody would clear, is
        // not wanted either.
        self.command = u16::from_le_bytes([low, high]) | config::COMMAND_MEMORY | config::COMMAND_NO_INTX;
        self.system.set_config16(offset, self.command)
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

    fn allocate_dma(&self, len: usize) -> Result<Dma> {
        let refused = || Error::system(format!("allocate {len} bytes for DMA"), ErrorKind::InvalidInput);
        if !(1..=MAX_DMA_SIZE).contains(&len) || !len.is_multiple_of(PAGE_SIZE) {
            return Err(refused());
        }
        let mut objects = self.objects();
        if let Some(memory) = objects.pages.iter().find_map(|page| page.carve(len)) {
            return Ok(memory);
        }
        let free_offsets = Mutex::new(RangeAllocator::new(0..MAX_DMA_SIZE as u64));
        let page = Arc::new(Page { memory: self.create(&objects, 1)?, free_offsets });
        objects.pages.push(page.clone());
        page.carve(len).ok_or_else(refused)
    }

    fn allocate_region(&self, len: usize) -> Result<Dma> {
        let mut objects = self.objects();
        let free = objects.regions.iter().filter(|region| !region.is_shared() && region.size() >= len);
        if let Some(region) = free.min_by_key(|region| region.size()) {
            region.zero();
            return Ok(region.guarded(()));
        }
        let region = self.create(&objects, len.div_ceil(MAX_DMA_SIZE))?;
        objects.regions.push(region.clone());
        Ok(region.guarded(()))
    }

    fn check_undisturbed(&self) -> Result<()> {
        self.check_no_driver()?;
        let command = self.system.command().map_err(|error| Error::system("read the PCI command register", error))?;
        if self.command & !command & (config::COMMAND_MEMORY | config::COMMAND_BUS_MASTER) == 0 {
            return Ok(());
        }
        Err(Error::Setup {
            problem: format!("the kernel has turned off {}, as it does when any PCI driver is loaded", self.address),
            remedy: "load kernel modules before qpzero starts".into(),
        })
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

    fn delay(&self, duration: Duration) {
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

/// A part of a page that is in use.
struct Carved {
    page: Arc<Page>,
    offsets: Range<u64>,
}

impl Drop for Carved {
    fn drop(&mut self) {
        self.page.free_offsets().release(self.offsets.clone());
    }
}
