//! The host's pages that the firmware lives in, after Linux's mlx5/core/pagealloc.c.
//!
//! How a real firmware uses them is not public. Here each queue and key takes one, and the start leaves so few spare
//! that every driver soon meets a request for more.

use std::collections::BTreeSet;
use std::ops::Range;

use super::commands::{CREATE_CQ, CREATE_MKEY, CREATE_QP, CREATE_RMP, CREATE_RQ, CREATE_SQ, CREATE_XRC_SRQ, Request};
use super::events::PAGE_REQUEST;
use super::{Device, PAGE, Stage};
use crate::bytes::{be32, be64, put32, put64};
use crate::record::{Outcome, Rule, Verdict, refusal, require};

const BOOT_PAGES: usize = 6;
/// Of the pages that INIT_HCA needs, these are left for objects.
const SPARE_AT_START: usize = 16;
/// The firmware asks for a batch when it has fewer spare than at the start, and offers one back when it has two.
const BATCH: usize = 64;
/// The most that one command gets back.
const MOST_RETURNED: usize = 4096;

// Modifiers of QUERY_PAGES and MANAGE_PAGES.
const FOR_BOOT: u16 = 1;
const FOR_INIT: u16 = 2;
const FOR_RUNNING: u16 = 3;
const CANNOT_GIVE: u16 = 0;
const GIVE: u16 = 1;

#[derive(Default)]
pub(super) struct Pages {
    held: BTreeSet<u64>,
    /// An event has asked for pages, or offered some, and the driver has yet to answer.
    asked: bool,
    /// The count of objects when the driver said that it had no pages. The firmware asks again when that changes.
    denied_at: Option<usize>,
}

impl Pages {
    pub fn count(&self) -> usize {
        self.held.len()
    }

    pub fn holds(&self, range: &Range<u64>) -> bool {
        self.held.range(range.clone()).next().is_some()
    }

    pub fn forget_request(&mut self) {
        (self.asked, self.denied_at) = (false, None);
    }
}

impl Device {
    /// How many more pages the firmware needs to have `wanted`.
    fn shortfall(&self, wanted: usize) -> usize {
        if self.features.is_virtual { 0 } else { wanted.saturating_sub(self.firmware.pages.count()) }
    }

    fn objects_with_pages(&self) -> usize {
        let queues = &self.hca.queues;
        queues.cqs.len() + queues.qps.len() + queues.srqs.len() + self.hca.mkeys.len()
    }

    fn spare_pages(&self) -> usize {
        let fixed = BOOT_PAGES + self.features.init_pages - SPARE_AT_START;
        let used = if self.firmware.stage == Stage::Open { fixed + self.objects_with_pages() } else { 0 };
        self.firmware.pages.count().saturating_sub(used)
    }

    /// What the running firmware would like to be given, or if negative to give back.
    fn wish(&self) -> i32 {
        match self.spare_pages() {
            _ if self.features.is_virtual || self.firmware.stage != Stage::Open => 0,
            ..SPARE_AT_START => BATCH as i32,
            spare if spare >= 2 * BATCH => -(BATCH as i32),
            _ => 0,
        }
    }

    pub(super) fn require_boot_pages(&self) -> Verdict {
        let short = self.shortfall(BOOT_PAGES);
        require!(short == 0, Rule::UnbackedContext, "the firmware lacks {short} of its boot pages");
        Ok(())
    }

    pub(super) fn require_init_pages(&self) -> Verdict {
        let short = self.shortfall(BOOT_PAGES + self.features.init_pages);
        require!(short == 0, Rule::UnbackedContext, "the firmware lacks {short} of the pages that it asked for");
        Ok(())
    }

    pub(super) fn lacks_pages_for(&self, opcode: u16) -> bool {
        let creates =
            matches!(opcode, CREATE_CQ | CREATE_MKEY | CREATE_QP | CREATE_RMP | CREATE_RQ | CREATE_SQ | CREATE_XRC_SRQ);
        creates && self.firmware.stage == Stage::Open && !self.features.is_virtual && self.spare_pages() == 0
    }

    /// Asks for pages unless it has, and says whether a command should wait for them.
    pub(super) fn expects_pages(&mut self) -> bool {
        self.review_pages();
        // The next command that lacks pages asks again.
        self.firmware.pages.denied_at = None;
        self.firmware.pages.asked
    }

    /// Tells the driver of a wish, if it listens (`mlx5_eqe_page_req`).
    pub(super) fn review_pages(&mut self) {
        let (wish, pages) = (self.wish(), &self.firmware.pages);
        let denied = pages.denied_at == Some(self.objects_with_pages());
        if wish != 0 && !pages.asked && !denied && self.route(PAGE_REQUEST).is_some() {
            self.firmware.pages.asked = true;
            self.raise(PAGE_REQUEST, 0, |data| put32(data, 4, wish as u32));
        }
    }

    pub(super) fn query_pages(&mut self, request: &mut Request) -> Outcome {
        let count = match request.op_mod {
            FOR_BOOT => self.shortfall(BOOT_PAGES) as i32,
            FOR_INIT => {
                self.require_boot_pages()?;
                self.shortfall(BOOT_PAGES + self.features.init_pages) as i32
            }
            FOR_RUNNING => self.wish(),
            other => return Err(refusal!(Rule::BadParameter, "pages of kind {other}").into()),
        };
        put32(request.output, 0x0c, count as u32);
        Ok(())
    }

    pub(super) fn manage_pages(&mut self, request: &mut Request) -> Outcome {
        let count = be32(request.input, 0x0c) as usize;
        self.firmware.pages.forget_request();
        match request.op_mod {
            CANNOT_GIVE => self.firmware.pages.denied_at = Some(self.objects_with_pages()),
            GIVE => {
                let list = request.input[..request.input_len].get(0x10..0x10 + 8 * count);
                self.take_pages(
                    list.ok_or_else(|| refusal!(Rule::TooShort, "the input does not hold {count} pages"))?,
                )?;
            }
            _ => {
                require!(request.output_len >= 0x10 + 8 * count, Rule::TooShort, "no room for {count} pages");
                let kept = if self.firmware.stage == Stage::Open { SPARE_AT_START } else { 0 };
                let count = count.min(self.spare_pages().saturating_sub(kept)).min(MOST_RETURNED);
                // Every other page goes first, since nothing promises that pages come back as they were given.
                let held = &mut self.firmware.pages.held;
                let order = held.iter().step_by(2).chain(held.iter().skip(1).step_by(2));
                for (index, page) in order.take(count).copied().collect::<Vec<_>>().into_iter().enumerate() {
                    held.remove(&page);
                    put64(request.output, 0x10 + 8 * index, page);
                }
                put32(request.output, 0x08, count as u32);
            }
        }
        Ok(())
    }

    /// Takes all of the pages or none.
    fn take_pages(&mut self, list: &[u8]) -> Verdict {
        let mut given = BTreeSet::new();
        for page in list.chunks_exact(8).map(|entry| be64(entry, 0)) {
            require!(page.is_multiple_of(PAGE as u64), Rule::Misaligned, "a page at {page:#x}");
            self.board.bus.require_writable(page, PAGE)?;
            let new = !self.firmware.pages.held.contains(&page) && given.insert(page);
            require!(new, Rule::BadState, "the firmware has the page at {page:#x} already");
        }
        self.firmware.pages.held.append(&mut given);
        Ok(())
    }
}
