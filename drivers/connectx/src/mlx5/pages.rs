//! The host memory that firmware keeps its contexts in: giving it, and taking it back (core/pagealloc.c).

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use hw::{Dma, PAGE_SIZE, RegisterPage};
use mad::Layout;
use queues::EventQueue;

use super::command::{Command, HEADER_SIZE};
use super::layouts::{EventEntry, PageCount, Reply};
use super::opcodes::MANAGE_PAGES;
use super::slot::Slot;
use crate::error::unless_refused;
use crate::{Error, Result};

/// The entries of the queue for page requests, as in Linux.
pub const PAGE_EVENTS: u32 = 256;

/// Opcode modifiers of QUERY_PAGES.
pub const FOR_BOOT: u8 = 1;
pub const FOR_INIT: u8 = 2;
/// Opcode modifiers of MANAGE_PAGES.
const CANNOT_GIVE: u8 = 0;
const GIVE: u8 = 1;
const TAKE: u8 = 2;
/// 4 GiB. A ConnectX-4 Lx starts with 50 MiB.
const MOST_PAGES: usize = 1 << 20;
/// As many as fill 12 blocks of a mailbox (`optimal_reclaimed_pages`).
const PAGES_PER_TAKE: usize = 768;
/// `MLX5_TO_RECLAIM_PAGES_MS`.
const RECLAIM_TIMEOUT: Duration = Duration::from_secs(5);
const RECLAIM_PAUSE: Duration = Duration::from_millis(10);

pub struct Pages {
    /// Firmware may ask for pages in the middle of a command, so they have a slot to themselves.
    slot: Slot,
    /// Where firmware asks for pages and offers them back.
    pub requests: Option<(EventQueue<Dma>, RegisterPage)>,
    /// The address of each page that firmware has, and the function that it is for.
    lent: BTreeMap<u64, u16>,
    spare: BTreeSet<u64>,
    /// The allocations that the pages are part of. Each is contiguous.
    pieces: Vec<Dma>,
}

fn pages_of(piece: &Dma) -> impl Iterator<Item = u64> + use<> {
    (piece.address()..piece.address() + piece.size() as u64).step_by(PAGE_SIZE)
}

fn manage(op_mod: u8, function: u16, pages: usize) -> Command {
    Command::with(MANAGE_PAGES, &PageCount::default().with_function(function).with_pages(pages as u32)).op_mod(op_mod)
}

impl Pages {
    pub fn new(mut slot: Slot) -> Result<Self> {
        slot.reserve(8 * PAGES_PER_TAKE)?;
        Ok(Self { slot, requests: None, lent: BTreeMap::new(), spare: BTreeSet::new(), pieces: Vec::new() })
    }

    fn exchange(&mut self, command: &Command, output_size: usize) -> Result<Vec<u8>> {
        self.slot.exchange(command, output_size, || Ok(()))
    }

    /// Asks for an interrupt at the next request, and says whether none is waiting.
    pub fn arm(&self) -> bool {
        self.requests.as_ref().is_none_or(|(queue, doorbells)| {
            queue.arm(doorbells);
            queue.is_empty()
        })
    }

    fn set_pages_aside(&mut self, count: usize) -> Result<()> {
        if self.lent.len() + count > MOST_PAGES {
            let held = self.lent.len();
            return Err(Error::Unsupported(format!(
                "firmware has {held} pages and asks for {count} more, and the driver gives at most {MOST_PAGES}"
            )));
        }
        let missing = count.saturating_sub(self.spare.len());
        for piece in self.slot.function.scattered_pages(missing) {
            let piece = piece?;
            self.spare.extend(pages_of(&piece));
            self.pieces.push(piece);
        }
        Ok(())
    }

    pub fn give(&mut self, function: u16, count: usize) -> Result<()> {
        self.set_pages_aside(count)?;
        let pages: Vec<u64> = self.spare.iter().copied().take(count).collect();
        self.exchange(&manage(GIVE, function, count).listing(&pages), HEADER_SIZE)?;
        for page in pages {
            self.spare.remove(&page);
            self.lent.insert(page, function);
        }
        Ok(())
    }

    /// Returns how many firmware gave up, which may be fewer.
    fn take_pages(&mut self, function: u16, most: usize) -> Result<usize> {
        let output = self.exchange(&manage(TAKE, function, most), HEADER_SIZE + 8 * most)?;
        let count = Reply::from_bytes(&output).number() as usize;
        let Some(pages) = output[HEADER_SIZE..].as_chunks().0.get(..count) else {
            return Err(self.slot.function.fail(format!("firmware gave back {count} pages when asked for {most}")));
        };
        for page in pages.iter().map(|page| u64::from_be_bytes(*page)) {
            if self.lent.remove(&page).is_none() {
                return Err(self
                    .slot
                    .function
                    .fail(format!("firmware gave back a page that it did not have, at {page:#x}")));
            }
            self.spare.insert(page);
        }
        Ok(count)
    }

    /// `req_pages_handler`. Firmware may change its mind, and refuse the pages that it asked for or offered.
    pub fn serve_requests(&mut self) -> Result<()> {
        for _ in 0..PAGE_EVENTS {
            let Some(request) =
                self.requests.as_mut().and_then(|(queue, doorbells)| queue.pop(doorbells)).map(EventEntry)
            else {
                break;
            };
            let (function, change) = (request.function(), request.pages().cast_signed());
            let count = change.unsigned_abs() as usize;
            if change > 0 {
                unless_refused(self.grant_pages(function, count))?;
            } else {
                unless_refused(self.accept_pages(function, count))?;
            }
            self.free_spare_pieces();
        }
        Ok(())
    }

    fn grant_pages(&mut self, function: u16, count: usize) -> Result<()> {
        match self.give(function, count) {
            Err(error @ (Error::Pci(_) | Error::Unsupported(_))) => {
                tracing::warn!(
                    "{}: firmware goes without the pages that it asked for: {error}",
                    self.slot.function.name()
                );
                self.exchange(&manage(CANNOT_GIVE, function, 0), HEADER_SIZE).map(drop)
            }
            other => other,
        }
    }

    fn accept_pages(&mut self, function: u16, count: usize) -> Result<()> {
        let mut left = count.min(self.lent.len());
        while left > 0 {
            match self.take_pages(function, left.min(PAGES_PER_TAKE))? {
                0 => break,
                taken => left -= taken,
            }
        }
        Ok(())
    }

    fn free_spare_pieces(&mut self) {
        let Pages { pieces, spare, .. } = self;
        let idle: Vec<_> = pieces.extract_if(.., |piece| pages_of(piece).all(|page| spare.contains(&page))).collect();
        idle.iter().flat_map(pages_of).for_each(|page| _ = spare.remove(&page));
        idle.iter().for_each(|piece| self.slot.function.release(piece));
    }

    /// `mlx5_reclaim_startup_pages`.
    pub fn reclaim_all(&mut self) -> Result<()> {
        let mut waited = Duration::ZERO;
        while let Some((_, &function)) = self.lent.first_key_value() {
            if self.take_pages(function, PAGES_PER_TAKE)? > 0 {
                waited = Duration::ZERO;
            } else if waited < RECLAIM_TIMEOUT {
                self.slot.function.delay(RECLAIM_PAUSE);
                waited += RECLAIM_PAUSE;
            } else {
                return Err(Error::Timeout { command: "giving its pages back", limit: RECLAIM_TIMEOUT });
            }
        }
        Ok(())
    }
}
