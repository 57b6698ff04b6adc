//! Another process as a card's client. The card reaches its memory through its `/proc/self/mem`, and its doorbell pages
//! are shared memory.

use std::collections::hash_map::{Entry, HashMap};
use std::fs::File;
use std::io;
use std::os::fd::BorrowedFd;
use std::os::unix::fs::FileExt;
use std::sync::{Arc, Mutex, PoisonError};

use hw::{ClientDma, ClientProcess, Error, HostMemory, PAGE_SIZE, SharedPage, UserPages};
use nix::fcntl::{FcntlArg, SealFlag, fcntl};
use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::sys::statfs::{PROC_SUPER_MAGIC, fstatfs};

use crate::Shared;
use crate::bus::{Memory, Window};
use crate::config::Shape;
use crate::local::{Addresses, LocalDevice, Mapping};
use crate::prefetcher::DoorbellPage;
use crate::record::{Rule, Verdict, refusal};

/// Addresses are never reused, so huge mappings could use them up. No card has translations for more than this.
const LONGEST_MAPPING: u64 = 1 << 40;

pub(crate) struct Process {
    card: Arc<Shared>,
    shape: &'static Shape,
    addresses: Addresses,
    memory: Arc<ProcessMemory>,
    doorbells: Mutex<HashMap<u32, (File, Arc<DoorbellPage>)>>,
}

impl Process {
    pub fn new(device: &LocalDevice, memory: Option<File>) -> io::Result<Self> {
        // Reading a file of another kind could block the card.
        let is_procs = |file: &File| fstatfs(file).is_ok_and(|system| system.filesystem_type() == PROC_SUPER_MAGIC);
        let memory = memory.filter(is_procs).ok_or_else(|| io::Error::other("a model needs its /proc/self/mem"))?;
        device.card.with(|chip| chip.board().record.has_had_clients = true);
        Ok(Self {
            card: device.card.clone(),
            shape: device.shape,
            addresses: device.addresses.clone(),
            memory: Arc::new(ProcessMemory(memory)),
            doorbells: Mutex::default(),
        })
    }

    fn doorbell_file(&self, uar: u32) -> io::Result<File> {
        match self.doorbells.lock().unwrap_or_else(PoisonError::into_inner).entry(uar) {
            Entry::Occupied(known) => known.get().0.try_clone(),
            Entry::Vacant(slot) => {
                let file = File::from(memfd_create(c"doorbells", MFdFlags::MFD_CLOEXEC | MFdFlags::MFD_ALLOW_SEALING)?);
                file.set_len(PAGE_SIZE as u64)?;
                // Shortening it would give us a SIGBUS.
                fcntl(&file, FcntlArg::F_ADD_SEALS(SealFlag::F_SEAL_SHRINK | SealFlag::F_SEAL_GROW))?;
                let page =
                    DoorbellPage::watch(self.card.clone(), self.shape, uar, HostMemory::shared(&file, PAGE_SIZE)?)?;
                slot.insert((file, page)).0.try_clone()
            }
        }
    }
}

impl ClientProcess for Process {
    fn container(&self) -> Option<BorrowedFd<'_>> {
        None
    }

    fn map(&self, pages: &UserPages) -> hw::Result<ClientDma> {
        if pages.length > LONGEST_MAPPING {
            return Err(Error::system("map that much memory", nix::errno::Errno::ENOMEM));
        }
        let start = self.addresses.take(pages.offset + pages.length, pages.alignment) + pages.offset;
        let (offset, len, writable) = (pages.address as usize, pages.length, pages.is_writable);
        self.card
            .with(|chip| chip.board().bus.map(start, Window { memory: self.memory.clone(), offset, len, writable }));
        let range = start..start + len;
        Ok(ClientDma { addresses: range.clone(), mapping: Box::new(Mapping { card: self.card.clone(), range }) })
    }

    fn share_page(&self, _: u8, index: u32) -> hw::Result<SharedPage> {
        let file = self.doorbell_file(index).map_err(|error| Error::system("share the card's doorbells", error))?;
        Ok(SharedPage { file: file.into(), offset: 0 })
    }
}

/// It follows addresses and pins nothing, so it loses pages that the client unmaps.
struct ProcessMemory(File);

impl ProcessMemory {
    fn copy(&self, address: usize, data: &mut [u8]) -> Verdict {
        self.0.read_exact_at(data, address as u64).map_err(|error| match error.kind() {
            io::ErrorKind::UnexpectedEof => refusal!(Rule::ClientGone, "the client has ended"),
            _ => refusal!(Rule::UnmappedDma, "the program has unmapped {address:#x}, which was still registered"),
        })
    }
}

impl Memory for ProcessMemory {
    fn read(&self, offset: usize, data: &mut [u8]) -> Verdict {
        self.copy(offset, data)?;
        // The kernel may copy a counter byte by byte, while the client stores to it. A value that comes twice is whole.
        if let Ok(word) = <&mut [u8; 4]>::try_from(data) {
            for _ in 0..64 {
                let earlier = *word;
                self.copy(offset, word)?;
                if *word == earlier {
                    break;
                }
            }
        }
        Ok(())
    }

    fn write(&self, offset: usize, data: &[u8]) {
        // A real card would write to a page that the client can no longer see, and not fail either.
        let _ = self.0.write_all_at(data, offset as u64);
    }

    fn is_clients(&self) -> bool {
        true
    }
}
