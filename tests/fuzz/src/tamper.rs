//! A PCI device that changes bytes on their way between a driver and a model.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use hw::config::ConfigSpace;
use hw::{Dma, Error, Interrupt, PciDevice, Registers};

/// As much as a host lets a driver pin. Firmware that asks for more must make the load fail.
const PINNED_BYTES: usize = 256 << 20;
const EDIT_SIZE: usize = 6;

#[derive(Clone, Copy)]
enum Way {
    /// Ring entries and command outputs, or work requests and command inputs.
    Block,
    /// Ownership words and doorbell records.
    Word,
    Register,
    Config,
}

/// How many accesses there have been in each [`Way`].
pub type Counts = [usize; 4];

#[derive(Default)]
pub struct Tamper {
    /// Nothing is counted or changed until this is set.
    pub is_armed: bool,
    pub counts: Counts,
    /// Whether it changes what the driver writes, and not what it reads.
    on_writes: bool,
    /// Six bytes each: a way and how to change it, the number of an access, an offset and a value.
    edits: Vec<[u8; EDIT_SIZE]>,
    /// The counts of an undisturbed run, modulo which accesses are numbered, so that every edit hits one.
    usual: Counts,
}

impl Tamper {
    pub fn new(edits: &[u8], on_writes: bool, usual: Counts) -> Arc<Mutex<Self>> {
        let edits = edits.as_chunks().0.iter().take(64).copied().collect();
        Arc::new(Mutex::new(Self { on_writes, edits, usual, ..Self::default() }))
    }

    /// Edits that change nothing, for a seed.
    pub fn harmless() -> Vec<u8> {
        [0, 1, 5, 6].into_iter().flat_map(|way| [8 | way, 0, 0, 0, 0, 0]).collect()
    }

    fn pass(&mut self, way: Way, is_write: bool, data: &mut [u8]) {
        if !self.is_armed || is_write != self.on_writes || data.is_empty() {
            return;
        }
        let (count, usual) = (self.counts[way as usize], self.usual[way as usize].max(1));
        self.counts[way as usize] += 1;
        for &[how, low, high, near, far, value] in &self.edits {
            let first = usize::from(u16::from_le_bytes([low, high])) % usual;
            // Most edits are of blocks, and most are made once. The others go on for ever.
            let is_due = if how >> 5 == 7 { count >= first } else { count == first };
            if is_due && usize::from(how & 7).saturating_sub(4) == way as usize {
                let byte = &mut data[usize::from(u16::from_le_bytes([near, far])) % data.len()];
                *byte = if how & 8 == 0 { value } else { *byte ^ value };
            }
        }
    }
}

struct Tampered<T: ?Sized>(Arc<Mutex<Tamper>>, Box<T>);

impl<T: ?Sized> Tampered<T> {
    fn pass(&self, way: Way, is_write: bool, data: &mut [u8]) {
        self.0.lock().unwrap().pass(way, is_write, data);
    }
}

struct Device {
    inner: Tampered<dyn PciDevice>,
    pinned: AtomicUsize,
}

pub fn between(model: &cards::Model, tamper: &Arc<Mutex<Tamper>>) -> Box<dyn PciDevice> {
    let on_the_bus = tamper.clone();
    // What the card writes, the driver reads.
    model.tap_dma(move |card_writes, data| {
        on_the_bus.lock().unwrap().pass(if data.len() > 4 { Way::Block } else { Way::Word }, !card_writes, data);
    });
    Box::new(Device { inner: Tampered(tamper.clone(), model.open()), pinned: 0.into() })
}

impl Device {
    fn pin(&self, len: usize) -> hw::Result<()> {
        let pinned = self.pinned.fetch_add(len.min(PINNED_BYTES + 1), Relaxed).saturating_add(len);
        if pinned > PINNED_BYTES { Err(Error::system("pin", std::io::ErrorKind::OutOfMemory)) } else { Ok(()) }
    }
}

impl ConfigSpace for Device {
    fn read_config(&mut self, offset: u16, data: &mut [u8]) -> hw::Result<()> {
        self.inner.1.read_config(offset, data).map(|()| self.inner.pass(Way::Config, false, data))
    }

    fn write_config(&mut self, offset: u16, data: &[u8]) -> hw::Result<()> {
        let mut data = data.to_vec();
        self.inner.pass(Way::Config, true, &mut data);
        self.inner.1.write_config(offset, &data)
    }
}

// SAFETY: memory is the model's own. The card is misled on purpose, but the model reaches only memory that is
// mapped for it, and no target borrows the bytes of a buffer.
#[allow(unsafe_code, reason = "a device vouches for its DMA")]
unsafe impl PciDevice for Device {
    fn name(&self) -> &str {
        self.inner.1.name()
    }

    fn map_bar(&mut self, index: u8) -> hw::Result<Box<dyn Registers>> {
        Ok(Box::new(Tampered(self.inner.0.clone(), self.inner.1.map_bar(index)?)))
    }

    fn allocate_dma(&self, len: usize) -> hw::Result<Dma> {
        self.pin(len)?;
        self.inner.1.allocate_dma(len)
    }

    fn allocate_region(&self, len: usize) -> hw::Result<Dma> {
        self.pin(len)?;
        self.inner.1.allocate_region(len)
    }

    fn reset(&mut self) -> hw::Result<()> {
        self.inner.1.reset()
    }

    /// None, because the thread that delivers them would make runs differ.
    fn enable_interrupts(&mut self, _: u16) -> hw::Result<Vec<Interrupt>> {
        Ok(Vec::new())
    }

    fn disable_interrupts(&mut self) -> hw::Result<()> {
        self.inner.1.disable_interrupts()
    }

    fn delay(&self, duration: Duration) {
        self.inner.1.delay(duration);
    }
}

impl Registers for Tampered<dyn Registers> {
    fn size(&self) -> usize {
        self.1.size()
    }

    fn read32(&self, offset: usize) -> [u8; 4] {
        let mut bytes = self.1.read32(offset);
        self.pass(Way::Register, false, &mut bytes);
        bytes
    }

    fn write32(&self, offset: usize, mut bytes: [u8; 4]) {
        self.pass(Way::Register, true, &mut bytes);
        self.1.write32(offset, bytes);
    }

    fn write64(&self, offset: usize, mut bytes: [u8; 8]) {
        self.pass(Way::Register, true, &mut bytes);
        self.1.write64(offset, bytes);
    }
}
