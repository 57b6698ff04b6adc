//! Shared receive queues on rings of our own.
#![allow(unsafe_code, reason = "a request lends its memory to the card")]

use std::sync::Arc;

use control::{RingMemory, SrqInit};
use hw::Dma;
use queues::{Sge, SharedReceiveQueue, WqSize};

use super::{OpenContext, Pd};
use crate::Result;
use crate::provider::{Handle, SharedRing};

pub(super) struct Srq {
    open: Arc<OpenContext>,
    pub number: u32,
    _ring: Dma,
}

impl Drop for Srq {
    fn drop(&mut self) {
        let _ = self.open.context.destroy_srq(self.number);
    }
}

pub(super) fn create(pd: &Pd, depth: u32, sges: usize) -> Result<(Handle, Box<dyn SharedRing>)> {
    let size = WqSize::for_shared_receives(depth, sges);
    let memory = RingMemory::new(size.bytes(), |size| pd.open.context.allocate(size))?;
    let init = SrqInit { pd: pd.number, size, pages: memory.pages(), record: memory.record.address(), xrc: None };
    let queue = SharedReceiveQueue::new(memory.ring.clone(), size.stride, memory.record);
    let srq = Srq { number: pd.open.context.create_srq(&init)?, open: pd.open.clone(), _ring: memory.ring };
    Ok((Box::new(srq), Box::new(queue)))
}

impl SharedRing for SharedReceiveQueue<Dma> {
    unsafe fn post(&mut self, sges: &[Sge]) -> Result<u16> {
        // SAFETY: our caller's promise.
        Ok(unsafe { Self::post(self, sges) })
    }

    fn ring_doorbell(&mut self) {
        Self::ring_doorbell(self);
    }

    fn free(&mut self, number: u16) {
        Self::free(self, number);
    }
}
