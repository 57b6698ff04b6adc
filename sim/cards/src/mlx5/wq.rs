//! Linux's `wq`: how the commands that make an SQ, an RQ or an RMP describe its memory.

use super::Device;
use super::capabilities::LOG_MAX_WORK_REQUESTS;
use super::commands::Request;
use super::page_list::PageList;
use crate::bytes::be64;
use crate::field::Field;
use crate::hca::qp::WorkQueue;
use crate::hca::receive::MAX_RECEIVE_WQE;
use crate::record::{Rule, Verdict, require};

/// Where those commands have it.
pub(super) const START: usize = 0x50;

pub(super) const TYPE: Field = Field(0x000, 4);
pub(super) const SIGNATURES: Field = Field(0x004, 1);
const PAGE_OFFSET: Field = Field(0x02b, 5);
pub(super) const LIMIT: Field = Field(0x030, 16);
pub(super) const PD: Field = Field(0x048, 24);
pub(super) const UAR: Field = Field(0x068, 24);
const DOORBELL_RECORD: usize = 0x10;
pub(super) const TAKEN: Field = Field(0x0c0, 32);
pub(super) const POSTED: Field = Field(0x0e0, 32);
pub(super) const LOG_STRIDE: Field = Field(0x10c, 4);
const LOG_PAGE: Field = Field(0x113, 5);
const LOG_SIZE: Field = Field(0x11b, 5);

pub(super) const LINKED_LIST: u32 = 0;
pub(super) const CYCLIC: u32 = 1;

pub(super) fn work_queue(log_len: u32, stride: usize, cq: u32) -> Verdict<WorkQueue> {
    require!(log_len <= LOG_MAX_WORK_REQUESTS, Rule::BadParameter, "a work queue of 2^{log_len} entries");
    require!((16..=MAX_RECEIVE_WQE).contains(&stride), Rule::BadParameter, "entries of {stride} bytes");
    Ok(WorkQueue::new(log_len, stride, cq))
}

impl Device {
    /// Gives the queue, its pages and its doorbell record.
    pub(super) fn parse_wq(&self, request: &Request, cq: u32) -> Verdict<(WorkQueue, PageList, u64)> {
        let wq = &request.input[START..];
        let queue = work_queue(LOG_SIZE.of(wq), 1 << LOG_STRIDE.of(wq), cq)?;
        let pages = PageList::of_queue(&self.board.bus, request, LOG_PAGE.of(wq), PAGE_OFFSET.of(wq), queue.size())?;
        Ok((queue, pages, self.require_doorbell_record(be64(wq, DOORBELL_RECORD))?))
    }

    /// A doorbell record is two words.
    pub(super) fn require_doorbell_record(&self, address: u64) -> Verdict<u64> {
        require!(address.is_multiple_of(4), Rule::Misaligned, "a doorbell record at {address:#x}");
        self.board.bus.read(address, &mut [0; 8])?;
        Ok(address)
    }
}
