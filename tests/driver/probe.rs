//! A device that watches what passes between the driver and the model, and can run out of memory or
//! misreport.

use std::cell::Cell;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use hw::config::ConfigSpace;
use hw::{Dma, Interrupt, PciDevice, Registers, WeakDma, config};

thread_local! {
    /// Set on a thread whose own work is being counted. It is cleared while the model runs in the card's place.
    pub static COUNTING: Cell<Option<&'static AtomicBool>> = const { Cell::new(None) };
}

fn in_model<T>(work: impl FnOnce() -> T) -> T {
    let Some(counting) = COUNTING.get() else { return work() };
    let was = counting.swap(false, SeqCst);
    let result = work();
    counting.store(was, SeqCst);
    result
}

#[derive(Default)]
pub struct Watch {
    pub allocations: AtomicUsize,
    /// The allocation to fail, from 1.
    pub failing_allocation: AtomicUsize,
    pub freed_while_running: AtomicBool,
    /// Registers, by offset, that read as these words whatever the model says.
    pub stuck_registers: OnceLock<Vec<(usize, u32)>>,
    /// Configuration space reads as all ones, but for the ids, which VFIO has a copy of.
    pub is_off_the_bus: AtomicBool,
    /// Runs whenever the driver waits. The model itself only counts the time.
    pub on_delay: OnceLock<Box<dyn Fn(Duration) + Send + Sync>>,
    allocated: Mutex<Vec<WeakDma>>,
    bus_master: AtomicBool,
}

impl Watch {
    /// The allocation at a device address, to write there as a faulty card might.
    pub fn memory_at(&self, address: u64) -> Dma {
        self.allocated
            .lock()
            .unwrap()
            .iter()
            .filter_map(WeakDma::upgrade)
            .find(|memory| memory.address() == address)
            .unwrap()
    }
}

struct Watched<T: ?Sized>(Arc<Watch>, Box<T>);

pub fn watch(device: Box<dyn PciDevice>) -> (Box<dyn PciDevice>, Arc<Watch>) {
    let watch = Arc::new(Watch::default());
    (Box::new(Watched(watch.clone(), device)), watch)
}

impl ConfigSpace for Watched<dyn PciDevice> {
    fn read_config(&mut self, offset: u16, data: &mut [u8]) -> hw::Result<()> {
        if self.0.is_off_the_bus.load(SeqCst) && offset > config::DEVICE_ID {
            data.fill(0xff);
            return Ok(());
        }
        self.1.read_config(offset, data)
    }

    fn write_config(&mut self, offset: u16, data: &[u8]) -> hw::Result<()> {
        if offset == config::COMMAND {
            self.0.bus_master.store(u16::from(data[0]) & config::COMMAND_BUS_MASTER != 0, SeqCst);
        }
        self.1.write_config(offset, data)
    }
}

// SAFETY: regions pass through untouched. Tests that write into rings as a faulty card might hold no buffers.
#[allow(unsafe_code, reason = "a device vouches for its DMA")]
unsafe impl PciDevice for Watched<dyn PciDevice> {
    fn name(&self) -> &str {
        self.1.name()
    }

    fn map_bar(&mut self, index: u8) -> hw::Result<Box<dyn Registers>> {
        Ok(Box::new(Watched(self.0.clone(), self.1.map_bar(index)?)))
    }

    fn allocate_dma(&self, len: usize) -> hw::Result<Dma> {
        if self.0.allocations.fetch_add(1, SeqCst) + 1 == self.0.failing_allocation.load(SeqCst) {
            return Err(hw::Error::system("allocate", std::io::ErrorKind::OutOfMemory));
        }
        let memory = self.1.allocate_dma(len)?.guarded(Freed(self.0.clone()));
        self.0.allocated.lock().unwrap().push(memory.downgrade());
        Ok(memory)
    }

    fn allocate_region(&self, len: usize) -> hw::Result<Dma> {
        self.1.allocate_region(len)
    }

    fn reset(&mut self) -> hw::Result<()> {
        self.1.reset()
    }

    fn enable_interrupts(&mut self, count: u16) -> hw::Result<Vec<Interrupt>> {
        self.1.enable_interrupts(count)
    }

    fn disable_interrupts(&mut self) -> hw::Result<()> {
        self.1.disable_interrupts()
    }

    fn delay(&self, duration: Duration) {
        self.0.on_delay.get().into_iter().for_each(|on_delay| on_delay(duration));
        self.1.delay(duration);
    }
}

impl Registers for Watched<dyn Registers> {
    fn size(&self) -> usize {
        self.1.size()
    }

    fn read32(&self, offset: usize) -> [u8; 4] {
        let stuck = self.0.stuck_registers.get().into_iter().flatten().find(|register| register.0 == offset);
        stuck.map_or_else(|| in_model(|| self.1.read32(offset)), |register| register.1.to_be_bytes())
    }

    fn write32(&self, offset: usize, bytes: [u8; 4]) {
        in_model(|| self.1.write32(offset, bytes));
    }

    fn write64(&self, offset: usize, bytes: [u8; 8]) {
        in_model(|| self.1.write64(offset, bytes));
    }
}

struct Freed(Arc<Watch>);

impl Drop for Freed {
    fn drop(&mut self) {
        self.0.freed_while_running.fetch_or(self.0.bus_master.load(SeqCst), SeqCst);
    }
}
