//! A modelled card as a PCI device of a virtual machine, over the vfio-user protocol.

mod memory;

use std::fs::File;
use std::io;
use std::os::unix::net::UnixListener;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use vfio_bindings::bindings::vfio::{
    VFIO_IRQ_INFO_AUTOMASKED, VFIO_IRQ_INFO_EVENTFD, VFIO_IRQ_INFO_MASKABLE, VFIO_IRQ_SET_ACTION_TRIGGER,
    VFIO_IRQ_SET_ACTION_UNMASK, VFIO_IRQ_SET_DATA_NONE, VFIO_PCI_BAR0_REGION_INDEX as BAR0,
    VFIO_PCI_BAR2_REGION_INDEX as BAR2, VFIO_PCI_CONFIG_REGION_INDEX as CONFIG, VFIO_PCI_INTX_IRQ_INDEX as PIN,
    VFIO_PCI_MSIX_IRQ_INDEX as MSIX, VFIO_PCI_NUM_IRQS, VFIO_PCI_NUM_REGIONS, VFIO_REGION_INFO_FLAG_READ,
    VFIO_REGION_INFO_FLAG_WRITE, vfio_region_info,
};
use vfio_user::{DmaMapFlags, DmaUnmapFlags, IrqInfo, Server, ServerBackend, ServerRegion};

use self::memory::GuestMemory;
use crate::bus::{Bus, Window};
use crate::config::{CONFIG_SIZE, Shape};
use crate::{Chip, Model, Shared};

/// QEMU numbers this flag as the kernel's VFIO does; the `vfio_user` crate has it one bit higher.
const UNMAP_ALL: u32 = 1 << 1 | DmaUnmapFlags::UNMAP_ALL.bits();

impl Model {
    /// Serves the card to one virtual machine after another, on a thread of its own.
    pub fn serve_vfio_user(self, listener: UnixListener) -> io::Result<()> {
        let (shape, card) = (self.profile().shape(), self.card);
        card.start_courier()?;
        card.with(|device| device.board().in_guest = true);
        let serve = move || {
            let server = Server::from_owned_fd(listener.into(), true, interrupts(shape), regions(shape));
            loop {
                let mut session = Session { card: Arc::clone(&card), memory: GuestMemory::default() };
                // The crate panics on some malformed messages.
                match catch_unwind(AssertUnwindSafe(|| server.run(&mut session))) {
                    Ok(Ok(())) => tracing::debug!("the virtual machine has left the card"),
                    Ok(Err(vfio_user::Error::SocketAccept(error))) => {
                        return tracing::error!("the card takes no more virtual machines: {error}");
                    }
                    Ok(Err(error)) => tracing::warn!("lost the virtual machine: {error}"),
                    Err(_) => tracing::warn!("dropped a client that does not speak vfio-user"),
                }
                card.with(|device| {
                    device.power_cycle();
                    device.board().bus = Bus::default();
                });
            }
        };
        std::thread::Builder::new().name("vfio-user".into()).spawn(serve).map(drop)
    }
}

fn regions(shape: &Shape) -> Vec<ServerRegion> {
    let region = |index| {
        let size = match index {
            BAR0 | BAR2 => shape.bar_size(index as u8),
            CONFIG => CONFIG_SIZE,
            _ => 0,
        } as u64;
        let flags = if size == 0 { 0 } else { VFIO_REGION_INFO_FLAG_READ | VFIO_REGION_INFO_FLAG_WRITE };
        let argsz = size_of::<vfio_region_info>() as u32;
        let region_info = vfio_region_info { argsz, flags, index, size, ..Default::default() };
        ServerRegion { region_info, sparse_areas: Vec::new(), mmap_fd: None }
    };
    (0..VFIO_PCI_NUM_REGIONS).map(region).collect()
}

fn interrupts(shape: &Shape) -> Vec<IrqInfo> {
    let kind = |index| match index {
        PIN => IrqInfo {
            index,
            flags: VFIO_IRQ_INFO_EVENTFD | VFIO_IRQ_INFO_MASKABLE | VFIO_IRQ_INFO_AUTOMASKED,
            count: 1,
        },
        MSIX => IrqInfo { index, flags: VFIO_IRQ_INFO_EVENTFD, count: shape.vectors as u32 },
        _ => IrqInfo { index, flags: 0, count: 0 },
    };
    (0..VFIO_PCI_NUM_IRQS).map(kind).collect()
}

/// One virtual machine's use of the card.
///
/// Nothing here returns an error: the crate would answer it with error number 0, even to a write that expects no
/// answer, and QEMU would lose its place.
struct Session {
    card: Arc<Shared>,
    memory: GuestMemory,
}

impl ServerBackend for Session {
    fn region_read(&mut self, region: u32, offset: u64, data: &mut [u8]) -> io::Result<()> {
        self.card.with(|device| match region {
            CONFIG => device.on_config_read(offset as usize, data),
            BAR0 | BAR2 => device.on_bar_read(region as u8, offset as usize, data),
            _ => data.fill(0xff),
        });
        Ok(())
    }

    fn region_write(&mut self, region: u32, offset: u64, data: &[u8]) -> io::Result<()> {
        self.card.with(|device| match region {
            CONFIG => device.on_config_write(offset as usize, data),
            BAR0 | BAR2 => device.on_bar_write(region as u8, offset as usize, data),
            _ => {}
        });
        Ok(())
    }

    fn dma_map(
        &mut self,
        flags: DmaMapFlags,
        offset: u64,
        address: u64,
        len: u64,
        file: Option<File>,
    ) -> io::Result<()> {
        // ROMs come without a file. DMA to them is refused when it is tried.
        let Some(file) = file else { return Ok(()) };
        match self.memory.map(&file, offset.saturating_add(len)) {
            Ok(memory) => {
                let window =
                    Window { memory, offset: offset as usize, len, writable: flags.contains(DmaMapFlags::WRITE) };
                self.card.with(|device| device.board().bus.map(address, window));
            }
            Err(error) => tracing::warn!("cannot map the guest's memory at {address:#x}: {error}"),
        }
        Ok(())
    }

    fn dma_unmap(&mut self, flags: DmaUnmapFlags, address: u64, len: u64) -> io::Result<()> {
        let (address, len) = if flags.bits() & UNMAP_ALL == 0 { (address, len) } else { (0, u64::MAX) };
        self.card.with(|device| device.board().bus.unmap(address, len));
        Ok(())
    }

    fn reset(&mut self) -> io::Result<()> {
        self.card.with(Chip::reset_function);
        Ok(())
    }

    fn set_irqs(&mut self, index: u32, flags: u32, start: u32, _count: u32, mut eventfds: Vec<File>) -> io::Result<()> {
        let (trigger, disable) = (flags & VFIO_IRQ_SET_ACTION_TRIGGER != 0, flags & VFIO_IRQ_SET_DATA_NONE != 0);
        self.card.with(|device| match index {
            PIN if trigger => device.board().bus.pin = eventfds.pop(),
            PIN if flags & VFIO_IRQ_SET_ACTION_UNMASK != 0 => device.board().unmask_pin(),
            MSIX if trigger && disable => device.board().bus.clear_vectors(),
            MSIX if trigger => {
                (start as usize..)
                    .zip(eventfds)
                    .for_each(|(vector, eventfd)| device.board().bus.set_vector(vector, eventfd));
            }
            _ => {}
        });
        Ok(())
    }
}
