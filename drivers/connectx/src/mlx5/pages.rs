//! The host memory that firmware keeps its contexts in: giving it, and taking it back (core/pagealloc.c).

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use hw::PAGE_SIZE;
use mad::Layout;

use super::command::{Command, HEADER_SIZE};
use super::firmware::Firmware;
use super::layouts::{PageCount, Reply};
use super::opcodes::{MANAGE_PAGES, QUERY_PAGES};
use super::queues::{EventQueue, PAGE_EVENTS};
use crate::dma::Buffer;
use crate::error::optional;
use crate::{Error, Result};

/// Variants of QUERY_PAGES.
pub const FOR_BOOT: u8 = 1;
pub const FOR_INIT: u8 = 2;
/// Variants of MANAGE_PAGES.
const CANNOT_GIVE: u8 = 0;
const GIVE: u8 = 1;
const TAKE: u8 = 2;
/// 4 GiB. A ConnectX-4 Lx starts with 50 MiB.
const MOST_PAGES: usize = 1 << 20;
/// As many as fill 12 blocks of a mailbox (`optimal_reclaimed_pages`).
pub const PAGES_PER_TAKE: usize = 768;
/// `MLX5_TO_RECLAIM_PAGES_MS`.
const RECLAIM_TIMEOUT: Duration = Duration::from_secs(5);
const RECLAIM_PAUSE: Duration = Duration::from_millis(10);

#[derive(Default)]
pub struct Pages {
    /// Where firmware asks for pages and offers them back.
    pub requests: Option<EventQueue>,
    /// The address of each page that firmware has, and the function that it is for.
    lent: BTreeMap<u64, u16>,
    spare: BTreeSet<u64>,
    /// The allocations that the pages are part of. Each is contiguous.
    pieces: Vec<Buffer>,
}

fn pages_of(piece: &Buffer) -> impl Iterator<Item = u64> + use<> {
    (piece.address()..piece.address() + piece.size() as u64).step_by(PAGE_SIZE)
}

fn manage(variant: u8, function: u16, pages: usize) -> Command {
    Command::with(MANAGE_PAGES, &PageCount::default().with_function(function).with_pages(pages as u32)).variant(variant)
}

impl Firmware {
    /// `mlx5_satisfy_startup_pages`. A virtual function asks for none: its physical function's driver gives them.
    pub fn give_startup_pages(&mut self, stage: u8) -> Result<()> {
        let wanted: PageCount = self.query(&Command::new(QUERY_PAGES).variant(stage))?;
        match usize::try_from(wanted.pages().cast_signed()) {
            Ok(count @ 1..) => self.set_pages_aside(count).and_then(|()| self.give_pages(wanted.function(), count)),
            _ => Ok(()),
        }
    }

    fn set_pages_aside(&mut self, count: usize) -> Result<()> {
        if self.given.lent.len() + count > MOST_PAGES {
            let held = self.given.lent.len();
            return Err(Error::Unsupported(format!(
                "firmware has {held} pages and asks for {count} more, and the driver gives at most {MOST_PAGES}"
            )));
        }
        let missing = count.saturating_sub(self.given.spare.len());
        let pieces = self.scattered_pages(missing)?;
        self.given.spare.extend(pieces.iter().flat_map(pages_of));
        self.given.pieces.extend(pieces);
        Ok(())
    }

    fn give_pages(&mut self, function: u16, count: usize) -> Result<()> {
        let pages: Vec<u64> = self.given.spare.iter().copied().take(count).collect();
        self.run(&manage(GIVE, function, count).followed_by(pages.iter().flat_map(|page| page.to_be_bytes())))?;
        for page in pages {
            self.given.spare.remove(&page);
            self.given.lent.insert(page, function);
        }
        Ok(())
    }

    /// Returns how many firmware gave up, which may be fewer.
    fn take_pages(&mut self, function: u16, most: usize) -> Result<usize> {
        let output = self.exchange(&manage(TAKE, function, most), HEADER_SIZE + 8 * most)?;
        let count = Reply::from_bytes(&output).number() as usize;
        let Some(pages) = output[HEADER_SIZE..].as_chunks().0.get(..count) else {
            return Err(self.fail(format!("firmware gave back {count} pages when asked for {most}")));
        };
        for page in pages.iter().map(|page| u64::from_be_bytes(*page)) {
            if self.given.lent.remove(&page).is_none() {
                return Err(self.fail(format!("firmware gave back a page that it did not have, at {page:#x}")));
            }
            self.given.spare.insert(page);
        }
        Ok(count)
    }

    /// `req_pages_handler`. Firmware may change its mind, and refuse the pages that it asked for or offered.
    pub fn serve_page_requests(&mut self) -> Result<()> {
        for _ in 0..PAGE_EVENTS {
            let Some(request) = self.given.requests.as_mut().and_then(EventQueue::pop) else { break };
            let (function, change) = (request.function(), request.pages().cast_signed());
            let count = change.unsigned_abs() as usize;
            if change > 0 {
                optional(self.grant_pages(function, count))?;
            } else {
                optional(self.accept_pages(function, count))?;
            }
            self.free_spare_pieces();
        }
        Ok(())
    }

    fn grant_pages(&mut self, function: u16, count: usize) -> Result<()> {
        match self.set_pages_aside(count).and_then(|()| self.give_pages(function, count)) {
            Err(error @ (Error::Pci(_) | Error::Unsupported(_))) => {
                tracing::warn!("{}: firmware goes without the pages that it asked for: {error}", self.device.name());
                self.run(&manage(CANNOT_GIVE, function, 0))
            }
            other => other,
        }
    }

    fn accept_pages(&mut self, function: u16, count: usize) -> Result<()> {
        let mut left = count.min(self.given.lent.len());
        while left > 0 {
            match self.take_pages(function, left.min(PAGES_PER_TAKE))? {
                0 => break,
                taken => left -= taken,
            }
        }
        Ok(())
    }

    fn free_spare_pieces(&mut self) {
        let Pages { pieces, spare, .. } = &mut self.given;
        let idle: Vec<_> = pieces.extract_if(.., |piece| pages_of(piece).all(|page| spare.contains(&page))).collect();
        idle.iter().flat_map(pages_of).for_each(|page| _ = spare.remove(&page));
        idle.iter().for_each(|piece| self.release(piece));
    }

    /// `mlx5_reclaim_startup_pages`.
    pub fn reclaim_all_pages(&mut self) -> Result<()> {
        let mut waited = Duration::ZERO;
        while let Some((_, &function)) = self.given.lent.first_key_value() {
            if self.take_pages(function, PAGES_PER_TAKE)? > 0 {
                waited = Duration::ZERO;
            } else if waited < RECLAIM_TIMEOUT {
                self.device.delay(RECLAIM_PAUSE);
                waited += RECLAIM_PAUSE;
            } else {
                return Err(Error::Timeout { command: "giving its pages back", limit: RECLAIM_TIMEOUT });
            }
        }
        Ok(())
    }
}
