//! A [`PciDevice`] over Linux's VFIO, confined by the IOMMU.
//!
//! The device can reach only memory that is mapped for it, and memory is unmapped before it is freed. If the
//! process dies, the kernel turns bus mastering off and resets the device before it unpins a page
//! (drivers/vfio/pci/vfio_pci_core.c, `vfio_pci_core_disable`).

mod client;
mod sys;

use std::ffi::CString;
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use nix::errno::Errno;
use nix::sys::eventfd::{EfdFlags, EventFd};
use nix::sys::resource::{RLIM_INFINITY, Resource, getrlimit};
use nix::unistd::{SysconfVar, sysconf};
use vfio_bindings::bindings::vfio::{VFIO_PCI_CONFIG_REGION_INDEX, VFIO_REGION_INFO_FLAG_MMAP};

pub use self::client::Container;
use crate::config::{self, ConfigSpace, PAYLOAD_SIZE, READ_REQUEST_SIZE};
use crate::mapping::{Bar, HostMemory, Mapping};
use crate::{ClientProcess, Dma, Error, Interrupt, PAGE_SIZE, PciDevice, RangeAllocator, Registers, Result};

/// Below 4 GiB lie interrupt windows and regions that firmware reserves.
const LOWEST_ADDRESS: u64 = 1 << 32;
/// What every IOMMU can translate, for kernels that do not say.
const FALLBACK_ADDRESSES: Range<u64> = LOWEST_ADDRESS..1 << 36;

/// A PCI function that is bound to vfio-pci.
pub struct Vfio {
    address: String,
    device: File,
    config_offset: u64,
    /// The offset of Device Control, and its value when the device was opened.
    device_control: Option<(u16, u16)>,
    interrupts_enabled: bool,
    domain: Arc<Domain>,
}

/// The IOMMU's address space for one device. It lasts as long as any of its memory.
struct Domain {
    group: File,
    container: File,
    free_addresses: Mutex<RangeAllocator>,
}

impl Domain {
    fn free_addresses(&self) -> MutexGuard<'_, RangeAllocator> {
        self.free_addresses.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn setup(problem: impl Into<String>, remedy: impl Into<String>) -> Error {
    Error::Setup { problem: problem.into(), remedy: remedy.into() }
}

fn sysfs_folder(address: &str) -> PathBuf {
    Path::new("/sys/bus/pci/devices").join(address)
}

fn open_node(path: &Path) -> Result<File> {
    File::options().read(true).write(true).open(path).map_err(|error| match error.kind() {
        ErrorKind::NotFound => setup(format!("{} does not exist", path.display()), "bind the device to vfio-pci"),
        ErrorKind::PermissionDenied => setup(format!("no permission to open {}", path.display()), "run as root"),
        ErrorKind::ResourceBusy => {
            setup(format!("another process has {} open", path.display()), "stop that service or virtual machine")
        }
        _ => Error::system(format!("open {}", path.display()), error),
    })
}

/// Fails unless VFIO has a driver for the IOMMU that we can use. It involves no device.
pub fn open_container(path: &Path) -> Result<File> {
    let container = open_node(path)?;
    if !sys::is_usable(&container).map_err(|error| Error::system("query VFIO", error))? {
        return Err(setup(
            "VFIO has no type 1 driver for the IOMMU",
            "run `modprobe vfio_iommu_type1`; POWER has none, so leave the card with the kernel's driver there",
        ));
    }
    Ok(container)
}

fn open_domain(address: &str) -> Result<Domain> {
    let link = fs::read_link(sysfs_folder(address).join("iommu_group"))
        .map_err(|error| Error::system(format!("find the IOMMU group of {address}"), error))?;
    let group = open_node(&Path::new("/dev/vfio").join(link.file_name().unwrap_or_default()))?;
    let container = open_container(Path::new("/dev/vfio/vfio"))?;
    if !sys::is_viable(&group).map_err(|error| Error::system("query the IOMMU group", error))? {
        return Err(setup(
            format!("another device in the IOMMU group of {address} has a kernel driver"),
            "unbind that device, or move the card to another slot",
        ));
    }
    sys::set_container(&group, &container).map_err(|error| Error::system("attach the IOMMU group", error))?;
    sys::set_iommu(&container).map_err(|error| match error {
        // drivers/vfio/vfio_iommu_type1.c, `vfio_iommu_type1_attach_group`.
        Errno::EPERM => setup(
            "the IOMMU does not remap interrupts",
            "enable interrupt remapping in the machine's firmware, or load vfio_iommu_type1 with \
             allow_unsafe_interrupts=1",
        ),
        _ => Error::system("set up the IOMMU", error),
    })?;
    let ranges = sys::address_ranges(&container).map_err(|error| Error::system("query the IOMMU", error))?;
    let ranges = ranges.unwrap_or_else(|| vec![FALLBACK_ADDRESSES]);
    let has_high_addresses = ranges.iter().any(|range| range.end > LOWEST_ADDRESS);
    let lowest = if has_high_addresses { LOWEST_ADDRESS } else { PAGE_SIZE as u64 };
    let mut free = RangeAllocator::default();
    ranges.into_iter().for_each(|range| free.release(range.start.max(lowest)..range.end));
    Ok(Domain { group, container, free_addresses: Mutex::new(free) })
}

impl Vfio {
    /// Opens the function at a full PCI address, such as `0000:0b:00.0`.
    pub fn open(address: &str) -> Result<Self> {
        let domain = open_domain(address)?;
        let failed = |error: io::Error| Error::system(format!("open {address} through VFIO"), error);
        let name = CString::new(address).map_err(|error| failed(error.into()))?;
        let device = sys::open_device(&domain.group, &name).map_err(|error| failed(error.into()))?;
        let config = sys::region(&device, VFIO_PCI_CONFIG_REGION_INDEX).map_err(|error| failed(error.into()))?;
        let mut vfio = Self {
            address: address.into(),
            device,
            config_offset: config.offset,
            device_control: None,
            interrupts_enabled: false,
            domain: Arc::new(domain),
        };
        let command = vfio.config16(config::COMMAND)?;
        vfio.set_config16(config::COMMAND, command & !config::COMMAND_BUS_MASTER | config::COMMAND_MEMORY)?;
        if let Some(express) = vfio.find_capability(config::EXPRESS_CAPABILITY)? {
            let offset = express + config::EXPRESS_DEVICE_CONTROL;
            vfio.device_control = Some((offset, vfio.config16(offset)?));
        }
        Ok(vfio)
    }

    /// A reset through the device's own registers clears its payload and read request sizes, and VFIO keeps our writes of
    /// them from the device (drivers/vfio/pci/vfio_pci_config.c, `vfio_exp_config_write`). The port above would then
    /// send packets that the device rejects, so the kernel's choice is put back through sysfs.
    fn restore_sizes(&self, offset: u16, original: u16) -> Result<()> {
        let failed = |error| Error::system("restore the PCI Express payload size through sysfs", error);
        let (path, mut bytes) = (sysfs_folder(&self.address).join("config"), [0; 2]);
        File::open(&path).and_then(|space| space.read_exact_at(&mut bytes, offset.into())).map_err(failed)?;
        let actual = u16::from_le_bytes(bytes);
        let lost = (actual ^ original) & (PAYLOAD_SIZE | READ_REQUEST_SIZE);
        if lost == 0 {
            return Ok(());
        }
        let space = File::options().write(true).open(&path);
        match space.and_then(|space| space.write_all_at(&(actual ^ lost).to_le_bytes(), offset.into())) {
            Err(_) if config::can_replace_sizes(actual, original) => Ok(()),
            // drivers/pci/pci-sysfs.c `pci_write_config`.
            Err(error) if error.kind() == ErrorKind::PermissionDenied => Err(setup(
                "the reset has cleared the card's PCI Express packet sizes, and the kernel does not let us restore them",
                config::LOCKDOWN_REMEDY,
            )),
            written => written.map_err(failed),
        }
    }
}

fn pinning_error(len: usize, error: Errno) -> Error {
    match getrlimit(Resource::RLIMIT_MEMLOCK) {
        Ok((limit, _)) if error == Errno::ENOMEM && limit != RLIM_INFINITY => setup(
            format!("the limit on locked memory, {} KiB, is too low for the card's DMA memory", limit / 1024),
            "raise it with `ulimit -l unlimited`, or with LimitMEMLOCK=infinity in the service's unit",
        ),
        _ => Error::system(format!("map {len} bytes for DMA"), error),
    }
}

impl ConfigSpace for Vfio {
    fn read_config(&mut self, offset: u16, data: &mut [u8]) -> Result<()> {
        let read = self.device.read_exact_at(data, self.config_offset + u64::from(offset));
        read.map_err(|error| Error::system(format!("read PCI configuration at {offset:#x}"), error))
    }

    fn write_config(&mut self, offset: u16, data: &[u8]) -> Result<()> {
        let written = self.device.write_all_at(data, self.config_offset + u64::from(offset));
        written.map_err(|error| Error::system(format!("write PCI configuration at {offset:#x}"), error))?;
        match self.device_control {
            Some((at, original)) if at == offset => self.restore_sizes(at, original),
            _ => Ok(()),
        }
    }
}

// SAFETY: each region is a new anonymous mapping, and the kernel gives the function to one owner at a time.
#[allow(unsafe_code, reason = "a device vouches for its DMA")]
unsafe impl PciDevice for Vfio {
    fn name(&self) -> &str {
        &self.address
    }

    fn map_bar(&mut self, index: u8) -> Result<Box<dyn Registers>> {
        let map = || {
            let region = sys::region(&self.device, index.into())?;
            if region.flags & VFIO_REGION_INFO_FLAG_MMAP == 0 {
                return Err(Errno::ENXIO);
            }
            Mapping::of_file(&self.device, region.offset, region.size as usize)
        };
        Ok(Box::new(Bar(map().map_err(|error| Error::system(format!("map BAR {index}"), error))?)))
    }

    fn allocate_dma(&self, len: usize) -> Result<Dma> {
        self.allocate_region(len)
    }

    fn allocate_region(&self, len: usize) -> Result<Dma> {
        let failed = |error| Error::system(format!("allocate {len} bytes for DMA"), error);
        let host_page = sysconf(SysconfVar::PAGE_SIZE).map_err(failed)?.map_or(PAGE_SIZE, |size| size as usize);
        let mapped_len = len.next_multiple_of(host_page);
        let memory = HostMemory(Mapping::anonymous(mapped_len).map_err(failed)?);
        let addresses =
            self.domain.free_addresses().allocate_buffer(mapped_len).ok_or_else(|| failed(Errno::ENOSPC))?;
        if let Err(error) = sys::map_dma(&self.domain.container, &memory, addresses.start) {
            self.domain.free_addresses().release(addresses);
            return Err(pinning_error(len, error));
        }
        Ok(Dma::contiguous(Arc::new(memory), addresses.start, Mapped { addresses, domain: self.domain.clone() }))
    }

    fn admit(&self, _: Option<File>) -> Result<Box<dyn ClientProcess>> {
        let device = self.device.try_clone().map_err(|error| Error::system("share the device", error))?;
        Ok(Box::new(client::Client { device, domain: self.domain.clone() }))
    }

    fn reset(&mut self) -> Result<()> {
        sys::reset(&self.device).map_err(|error| Error::system("reset the PCI function", error))
    }

    fn enable_interrupts(&mut self, count: u16) -> Result<Vec<Interrupt>> {
        let failed = |error| Error::system("enable MSI-X", error);
        if count == 0 || sys::msix_vectors(&self.device).map_err(failed)? < count.into() {
            return Ok(Vec::new());
        }
        let event = |_| EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK);
        let events = (0..count).map(event).collect::<nix::Result<Vec<_>>>().map_err(failed)?;
        let descriptors: Vec<_> = events.iter().map(|event| event.as_fd().as_raw_fd()).collect();
        sys::set_msix(&self.device, &descriptors).map_err(failed)?;
        self.interrupts_enabled = true;
        Ok(events.into_iter().map(|event| Interrupt::new(event.into())).collect())
    }

    fn disable_interrupts(&mut self) -> Result<()> {
        if std::mem::take(&mut self.interrupts_enabled) {
            sys::set_msix(&self.device, &[]).map_err(|error| Error::system("disable MSI-X", error))?;
        }
        Ok(())
    }

    fn delay(&self, duration: Duration) {
        crate::device::pause(duration);
    }
}

impl Drop for Vfio {
    fn drop(&mut self) {
        if let Err(error) = self.set_bus_master(false) {
            tracing::warn!("{}: {error}", self.address);
        }
    }
}

/// An entry in the IOMMU.
struct Mapped {
    addresses: Range<u64>,
    domain: Arc<Domain>,
}

impl Drop for Mapped {
    fn drop(&mut self) {
        match sys::unmap_dma(&self.domain.container, &self.addresses) {
            Ok(()) => self.domain.free_addresses().release(self.addresses.clone()),
            // The kernel keeps the pages pinned until the container closes.
            Err(error) => {
                tracing::warn!("cannot unmap DMA memory at {:#x}: {error}", self.addresses.start)
            }
        }
    }
}
