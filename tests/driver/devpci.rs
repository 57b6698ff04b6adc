//! The FreeBSD backend, with the model behind a stand-in for its system calls.

use std::collections::BTreeMap;
use std::io;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use connectx::Options;
use hw::config::{self, ConfigSpace};
use hw::devpci::{DevPci, System};
use hw::{Dma, MAX_DMA_SIZE, PciDevice, Registers};
use mad::Mux;

use crate::rig::{Rig, activate, types};

const ADDRESS: &str = "0000:0b:00.0";

/// What outlasts a process: the device, and named shared memory.
struct Kernel {
    device: Box<dyn PciDevice>,
    pages: BTreeMap<String, Dma>,
    page_limit: usize,
    has_driver: bool,
}

impl Kernel {
    fn boot(rig: &Rig) -> Arc<Mutex<Self>> {
        let mut device = rig.model.open();
        // A function without a driver may have its memory decoding off.
        device.set_config16(config::COMMAND, 0).unwrap();
        Arc::new(Mutex::new(Self { device, pages: BTreeMap::new(), page_limit: usize::MAX, has_driver: false }))
    }

    fn command_has(&mut self, bit: u16) -> bool {
        self.device.config16(config::COMMAND).unwrap() & bit != 0
    }
}

/// One process's calls. Once it is killed, none of them reaches the kernel or the card.
#[derive(Clone)]
struct Process {
    kernel: Arc<Mutex<Kernel>>,
    killed: Arc<AtomicBool>,
}

impl Process {
    fn start(kernel: &Arc<Mutex<Kernel>>) -> Self {
        Self { kernel: kernel.clone(), killed: Arc::default() }
    }

    fn enter(&self) -> io::Result<MutexGuard<'_, Kernel>> {
        if self.killed.load(SeqCst) { Err(io::ErrorKind::Interrupted.into()) } else { Ok(self.kernel.lock().unwrap()) }
    }

    fn open(&self) -> hw::Result<Box<dyn PciDevice>> {
        Ok(Box::new(DevPci::open(ADDRESS, self.clone())?))
    }
}

struct Bar(Box<dyn Registers>, Arc<AtomicBool>);

impl Registers for Bar {
    fn size(&self) -> usize {
        self.0.size()
    }

    fn read32(&self, offset: usize) -> [u8; 4] {
        if self.1.load(SeqCst) { [0xff; 4] } else { self.0.read32(offset) }
    }

    fn write32(&self, offset: usize, bytes: [u8; 4]) {
        if !self.1.load(SeqCst) {
            self.0.write32(offset, bytes);
        }
    }

    fn write64(&self, offset: usize, bytes: [u8; 8]) {
        self.0.write64(offset, bytes);
    }
}

impl ConfigSpace for Process {
    fn read_config(&mut self, offset: u16, data: &mut [u8]) -> hw::Result<()> {
        self.enter().map_err(|error| hw::Error::system("call PCIOCREAD", error))?.device.read_config(offset, data)
    }

    fn write_config(&mut self, offset: u16, data: &[u8]) -> hw::Result<()> {
        self.enter().map_err(|error| hw::Error::system("call PCIOCWRITE", error))?.device.write_config(offset, data)
    }
}

// SAFETY: the device and its pages are the model's, and the kernel only keeps the pages alive.
#[allow(unsafe_code, reason = "a device vouches for its DMA")]
unsafe impl System for Process {
    fn has_driver(&self) -> io::Result<bool> {
        Ok(self.enter()?.has_driver)
    }

    fn command(&self) -> io::Result<u16> {
        self.enter()?.device.config16(config::COMMAND).map_err(io::Error::other)
    }

    /// Refuses a BAR that is not enabled, as `pci_bar_mmap` of sys/dev/pci/pci_user.c does.
    fn map_bar(&mut self, register: u16) -> io::Result<Box<dyn Registers>> {
        let mut kernel = self.enter()?;
        if !kernel.command_has(config::COMMAND_MEMORY) {
            return Err(io::ErrorKind::ResourceBusy.into());
        }
        let registers = kernel.device.map_bar((register - 0x10) as u8 / 4).map_err(io::Error::other)?;
        Ok(Box::new(Bar(registers, self.killed.clone())))
    }

    fn create_large_pages(&self, name: &str, count: usize) -> io::Result<Dma> {
        let mut kernel = self.enter()?;
        if kernel.pages.len() == kernel.page_limit {
            return Err(io::ErrorKind::OutOfMemory.into());
        }
        let pages = kernel.device.allocate_region(count * MAX_DMA_SIZE).map_err(io::Error::other)?;
        assert!(kernel.pages.insert(name.into(), pages.clone()).is_none(), "{name} exists");
        Ok(pages.guarded(()))
    }

    fn remove_large_page(&self, name: &str) -> io::Result<()> {
        let mut kernel = self.enter()?;
        kernel.pages.remove(name).ok_or(io::ErrorKind::NotFound)?;
        assert!(!kernel.command_has(config::COMMAND_BUS_MASTER), "{name} was freed under a running card");
        Ok(())
    }

    fn sleep(&self, duration: Duration) {
        if let Ok(kernel) = self.enter() {
            kernel.device.delay(duration);
        }
    }
}

fn bring_up(process: &Process, options: &Options) -> Box<dyn connectx::Card> {
    let mut card = connectx::load(process.open().unwrap(), options).unwrap();
    activate(&mut Mux::new(card.take_wire(1).unwrap()));
    card
}

#[test]
fn the_model_comes_up_on_large_pages_without_interrupts() {
    for profile in ["connectx3", "connectx6"] {
        let rig = Rig::new(profile);
        let kernel = Kernel::boot(&rig);
        let mut card = bring_up(&Process::start(&kernel), &types(&[]));
        assert_eq!(card.status().unwrap().ports[0].state, mad::PortState::Active);
        assert!(card.interrupt().is_none());
        card.arm().unwrap();
        let pin_is_raised = rig.model.read_config(config::COMMAND) & 1 << 19 != 0;
        assert!(!pin_is_raised, "{profile}");
        assert!(kernel.lock().unwrap().pages.contains_key("/qpzero-0000:0b:00.0-0"));
        card.unload().unwrap();
        rig.assert_clean("after the unload");
    }
}

#[test]
fn a_killed_process_leaves_its_memory_until_the_next_has_stopped_the_card() {
    for profile in ["connectx3", "connectx6"] {
        let rig = Rig::new(profile);
        let kernel = Kernel::boot(&rig);
        let first = Process::start(&kernel);
        let card = bring_up(&first, &types(&[]));
        let held = rig.model.counts().dma_bytes;
        first.killed.store(true, SeqCst);
        drop(card);
        assert!(kernel.lock().unwrap().command_has(config::COMMAND_BUS_MASTER));
        assert_eq!(kernel.lock().unwrap().pages.len() * MAX_DMA_SIZE, held as usize);

        bring_up(&Process::start(&kernel), &Options { take_over: true, ..types(&[]) }).unload().unwrap();
        assert!(kernel.lock().unwrap().pages.is_empty());
        assert!(!rig.model.is_owned());
    }
}

#[test]
fn an_attached_driver_and_a_lack_of_large_pages_get_their_remedies() {
    let rig = Rig::new("connectx3");
    let kernel = Kernel::boot(&rig);
    let process = Process::start(&kernel);
    kernel.lock().unwrap().has_driver = true;
    assert!(process.open().err().unwrap().to_string().ends_with("run `devctl detach pci0:11:0:0`"));

    kernel.lock().unwrap().has_driver = false;
    kernel.lock().unwrap().page_limit = 2;
    let error = connectx::load(process.open().unwrap(), &types(&[])).err().unwrap();
    assert!(error.to_string().starts_with("cannot get 2 MiB of contiguous memory"), "{error}");
    rig.assert_clean("after running out");
}

#[test]
fn a_card_whose_command_register_the_kernel_restored_fails_and_loads_again() {
    for (profile, restored) in [("connectx3", 0), ("connectx6", 0), ("connectx6", config::COMMAND_MEMORY)] {
        let rig = Rig::new(profile);
        let kernel = Kernel::boot(&rig);
        let process = Process::start(&kernel);
        let mut card = bring_up(&process, &types(&[]));
        card.check_health().unwrap();
        kernel.lock().unwrap().device.set_config16(config::COMMAND, restored).unwrap();
        let failure = card.check_health().unwrap_err().to_string();
        assert!(failure.contains("when any PCI driver is loaded"), "{failure}");
        card.unload().unwrap();
        bring_up(&process, &types(&[])).unload().unwrap();
        assert!(kernel.lock().unwrap().pages.is_empty());
    }
}

#[test]
fn a_card_that_a_kernel_driver_has_attached_to_is_left_running_with_its_memory() {
    for profile in ["connectx3", "connectx6"] {
        let rig = Rig::new(profile);
        let kernel = Kernel::boot(&rig);
        let mut card = bring_up(&Process::start(&kernel), &types(&[]));
        kernel.lock().unwrap().has_driver = true;
        assert!(card.check_health().unwrap_err().to_string().contains("a kernel driver is attached"));
        let before = rig.model.counts();
        card.unload().unwrap_err();
        let after = rig.model.counts();
        assert_eq!((after.firmware_bytes, after.dma_bytes), (before.firmware_bytes, before.dma_bytes));
        assert!(kernel.lock().unwrap().command_has(config::COMMAND_BUS_MASTER));
    }
}

#[test]
fn a_function_reset_keeps_the_configuration() {
    let rig = Rig::new("connectx3");
    let mut device = Process::start(&Kernel::boot(&rig)).open().unwrap();
    device.map_bar(0).unwrap().read32(0xf03fc);
    let bar = device.config32(config::FIRST_BAR).unwrap();
    device.reset().unwrap();
    assert_eq!(device.config32(config::FIRST_BAR).unwrap(), bar);
    connectx::load(device, &types(&[])).unwrap();
}

#[test]
fn a_freed_region_is_used_again_zeroed_and_goes_with_the_device() {
    let rig = Rig::new("connectx3");
    let kernel = Kernel::boot(&rig);
    let device = Process::start(&kernel).open().unwrap();
    let first = device.allocate_region(3 << 20).unwrap();
    first.write_be32(5 << 19, 7);
    let (address, second) = (first.address(), device.allocate_region(4096).unwrap());
    assert_ne!(second.address(), address);
    drop(first);
    let third = device.allocate_region(4 << 20).unwrap();
    assert_eq!((third.address(), third.read_be32(5 << 19)), (address, 0));
    drop((second, third, device));
    rig.assert_clean("after closing");
}
