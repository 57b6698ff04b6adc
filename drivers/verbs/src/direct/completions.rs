//! Completion queues on rings of our own.

use std::os::fd::BorrowedFd;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use control::RingMemory;
use hw::Dma;
use queues::{CompletionQueue, Syndrome};

use super::OpenContext;
use super::events::CqEvents;
use crate::provider::{CompletionRing, Finished, Handle, WorkCompletion};
use crate::{Error, Result, Sender, Status};

pub(super) struct Cq {
    open: Arc<OpenContext>,
    pub number: u32,
    /// It is freed after the queue is destroyed.
    _ring: Dma,
}

impl Drop for Cq {
    fn drop(&mut self) {
        self.open.events.remove_cq(self.number);
        let _ = self.open.context.destroy_cq(self.number);
    }
}

pub(super) fn create(
    open: &Arc<OpenContext>,
    depth: u32,
    attention: &Arc<AtomicBool>,
) -> Result<(Handle, Completions)> {
    let (entries, format) = ((depth + 1).next_power_of_two(), open.attr.cqe_format);
    if entries > open.attr.max_cq_entries {
        return Err(Error::refused(format!("the card has no completion queue as deep as {depth}")));
    }
    let memory = RingMemory::new(entries as usize * format.size(), |size| open.context.allocate(size))?;
    let (init, ring) = (memory.cq_init(format, open.uar), memory.ring.clone());
    let queue = CompletionQueue::new(format, memory.ring, memory.record);
    let cq = Cq { number: open.context.create_cq(&init)?, open: open.clone(), _ring: ring };
    let ring = Completions {
        queue: queue.numbered(cq.number),
        events: open.events.add_cq(cq.number, attention.clone())?,
        open: open.clone(),
    };
    Ok((Box::new(cq), ring))
}

pub struct Completions {
    pub(crate) queue: CompletionQueue<Dma>,
    events: Arc<CqEvents>,
    open: Arc<OpenContext>,
}

impl Completions {
    fn check(&self) -> Result<()> {
        // A card's failure shows before that of its queues, so this order never gives the lesser cause.
        let has_failed = self.events.has_failed();
        self.open.events.check_card()?;
        if has_failed { Err(Error::of_completion_queue()) } else { Ok(()) }
    }
}

/// `MLX4_CQE_SYNDROME_*` and `MLX5_CQE_SYNDROME_*`.
fn status(error: Option<Syndrome>, is_send: bool) -> Status {
    let Some(Syndrome { code, .. }) = error else { return Status::Success };
    match code {
        0x01 if !is_send => Status::TooLong,
        0x01 | 0x02 | 0x04 | 0x11 => Status::LocalError,
        Syndrome::FLUSHED => Status::Flushed,
        0x12 => Status::RemoteInvalid,
        0x13 => Status::RemoteAccess,
        0x14 => Status::RemoteError,
        0x15 => Status::RetriesExceeded,
        0x16 => Status::ReceiverNotReady,
        _ => Status::Other,
    }
}

impl CompletionRing for Completions {
    fn consume(&mut self) {
        self.queue.consume(1);
    }

    fn peek(&mut self) -> Result<Option<WorkCompletion>> {
        let Some(done) = self.queue.peek() else { return self.check().map(|()| None) };
        let finished = if done.is_send {
            Finished::Send { sequence: done.wqe_index }
        } else {
            let sender =
                Sender { queue_pair: done.source_qp, lid: done.source_lid, sl: done.sl, has_grh: done.has_grh };
            Finished::Receive {
                number: done.wqe_index,
                length: done.length,
                immediate: done.immediate,
                was_write: done.was_write,
                sender: Some(sender),
            }
        };
        Ok(Some(WorkCompletion { queue_pair: done.qp, status: status(done.error, done.is_send), finished }))
    }

    fn arm(&mut self) -> Result<()> {
        let events = self.events.reset();
        self.check()?;
        self.queue.arm(events, &self.open.doorbells);
        Ok(())
    }

    fn descriptor(&self) -> BorrowedFd<'_> {
        self.events.descriptor()
    }
}
