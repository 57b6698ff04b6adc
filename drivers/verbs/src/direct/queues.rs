//! Queue pairs and completion queues on rings of our own.
#![allow(unsafe_code, reason = "a request lends its memory to the card")]

use std::any::Any;
use std::ops::Range;
use std::os::fd::BorrowedFd;
use std::sync::{Arc, PoisonError};

use control::{QpAttr, QpAttrMask, QpInit, QpType, RingMemory};
use hw::Dma;
use queues::{
    AddressVector, CompletionQueue, CqeFormat, Destination, QpBuffer, ReceiveQueue, SendQueue, SendRequest, Sge,
    Syndrome, WqSize,
};

use super::events::CqEvents;
use super::{OpenContext, Pd};
use crate::provider::{
    self, CompletionRing, Finished, Handle, NewQueuePair, QpInitAttr, ReceiveRing, Request, SGES, SendRing,
    WorkCompletion,
};
use crate::{Error, PortAddress, Result, Sender, Status};

/// The longest send WQE: control, a remote address with an atomic's operands, and 64 bytes inline in two pieces. A
/// datagram has an address of 48 bytes in the place of the 32.
const WQE_SIZE: usize = 128;
const DATAGRAM_WQE_SIZE: usize = 144;

struct Cq {
    open: Arc<OpenContext>,
    number: u32,
    /// It is freed after the queue is destroyed.
    _ring: Dma,
}

impl Drop for Cq {
    fn drop(&mut self) {
        self.open.events.remove_cq(self.number);
        let _ = self.open.context.destroy_cq(self.number);
    }
}

pub(super) fn create_cq(open: &Arc<OpenContext>, depth: u32) -> Result<(Handle, Box<dyn CompletionRing>)> {
    let (entries, format) = ((depth + 1).next_power_of_two(), open.attr.cqe_format);
    if entries > open.attr.max_cq_entries {
        return Err(Error::refused(format!("the card has no completion queue as deep as {depth}")));
    }
    let memory = RingMemory::new(entries as usize * format.size(), |size| open.context.allocate(size))?;
    let (init, ring) = (memory.cq_init(format, open.uar), memory.ring.clone());
    let queue = CompletionQueue::new(format, memory.ring, memory.record);
    let cq = Cq { number: open.context.create_cq(&init)?, open: open.clone(), _ring: ring };
    let ring =
        Completions { queue: queue.numbered(cq.number), events: open.events.add_cq(cq.number)?, open: open.clone() };
    Ok((Box::new(cq), Box::new(ring)))
}

struct Completions {
    queue: CompletionQueue<Dma>,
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
    fn poll(&mut self) -> Result<Option<WorkCompletion>> {
        let Some(done) = self.queue.poll() else { return self.check().map(|()| None) };
        let finished = if done.is_send {
            Finished::Send { sequence: done.wqe_index }
        } else {
            let sender =
                Sender { queue_pair: done.source_qp, lid: done.source_lid, sl: done.sl, has_grh: done.has_grh };
            Finished::Receive {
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

/// What completions carry in the place of a queue pair's number, where they cannot have that.
struct UserIndex {
    open: Arc<OpenContext>,
    taken: Range<u64>,
}

impl UserIndex {
    fn new(open: &Arc<OpenContext>) -> Option<Self> {
        let is_needed = open.attr.cqe_format == CqeFormat::Mlx5 { by_user_index: true };
        let allocate = || open.user_indexes.lock().unwrap_or_else(PoisonError::into_inner).allocate(1, 1);
        Some(Self { taken: is_needed.then(allocate)??, open: open.clone() })
    }
}

impl Drop for UserIndex {
    fn drop(&mut self) {
        self.open.user_indexes.lock().unwrap_or_else(PoisonError::into_inner).release(self.taken.clone());
    }
}

struct Qp {
    open: Arc<OpenContext>,
    number: u32,
    user_index: Option<UserIndex>,
    _rings: Dma,
}

impl Drop for Qp {
    fn drop(&mut self) {
        let _ = self.open.context.destroy_qp(self.number);
    }
}

impl provider::QueuePair for Qp {
    fn number(&self) -> u32 {
        self.number
    }

    fn completion_key(&self) -> u32 {
        self.user_index.as_ref().map_or(self.number, |index| index.taken.start as u32)
    }

    fn modify(&self, attr: &QpAttr, mask: QpAttrMask) -> Result<()> {
        Ok(self.open.context.modify_qp(self.number, attr, mask)?)
    }

    fn set_attached(&self, group: PortAddress, is_attached: bool) -> Result<()> {
        let context = &self.open.context;
        Ok(if is_attached {
            context.attach_mcast(self.number, group.gid)
        } else {
            context.detach_mcast(self.number, group.gid)
        }?)
    }

    fn receive_all_frames(&self) -> Result<()> {
        Ok(self.open.context.receive_all_frames(self.number)?)
    }
}

pub(super) fn create_qp(pd: &Pd, attr: &QpInitAttr) -> Result<NewQueuePair> {
    let (open, qp_type) = (&pd.open, attr.qp_type);
    let (family, most) = (open.attr.family, open.attr.max_wq_entries);
    let wqe_size = if qp_type == QpType::Ud { DATAGRAM_WQE_SIZE } else { WQE_SIZE };
    let (send, receive) =
        (WqSize::for_sends(family, attr.send_depth, wqe_size), WqSize::for_receives(attr.receive_depth, SGES));
    if send.entries.max(receive.entries) > most {
        let sends = WqSize::sends_within(family, most, wqe_size);
        return Err(Error::refused(format!("the card's queues hold at most {sends} sends and {most} receives")));
    }
    let cq_number = |handle: &dyn Any| {
        handle
            .downcast_ref()
            .map(|cq: &Cq| cq.number)
            .ok_or_else(|| Error::refused("a completion queue is of another provider"))
    };
    let buffer = QpBuffer::new(family, qp_type == QpType::RawPacket, send, receive);
    let (memory, user_index) =
        (RingMemory::new(buffer.size, |size| open.context.allocate(size))?, UserIndex::new(open));
    let created = open.context.create_qp(&QpInit {
        qp_type,
        pd: pd.number,
        send_cq: cq_number(attr.send_cq)?,
        receive_cq: cq_number(attr.receive_cq)?,
        send,
        receive,
        srq: None,
        pages: memory.pages(),
        record: memory.record.address(),
        uar: open.uar,
        user_index: user_index.as_ref().map_or(QpInit::NO_USER_INDEX, |index| index.taken.start as u32),
        blocks_loopback: false,
        page_offset: 0,
    })?;
    let RingMemory { ring, record } = memory;
    let queue = SendQueue::new(
        family,
        created.sq_number,
        ring.part(buffer.send_offset, send.bytes()),
        send.stride,
        record.clone(),
    );
    Ok(NewQueuePair {
        queue_pair: Box::new(Qp { open: open.clone(), number: created.number, user_index, _rings: ring.clone() }),
        sends: Box::new(Sends { queue, open: open.clone() }),
        receives: Box::new(ReceiveQueue::new(
            ring.part(buffer.receive_offset, receive.bytes()),
            receive.stride,
            record,
        )),
    })
}

struct Sends {
    queue: SendQueue<Dma>,
    open: Arc<OpenContext>,
}

impl SendRing for Sends {
    fn sequence(&self) -> u16 {
        self.queue.next_index()
    }

    unsafe fn post(&mut self, request: &Request) {
        let &Request { operation, payload, frame_header, signalled, .. } = request;
        let destination = request.destination.as_ref().and_then(|to| {
            Some(Destination {
                vector: to.address_handle.downcast_ref::<AddressVector>()?,
                qp: to.number,
                qkey: to.qkey,
            })
        });
        // SAFETY: our caller's promise. The ring was made for the longest request that the API lets through.
        unsafe { self.queue.post(&SendRequest { operation, payload, destination, frame_header, signalled }) };
    }

    /// Keeps away from the doorbells of a card that has failed.
    fn ring_doorbell(&mut self) -> Result<()> {
        self.open.events.check_card()?;
        self.queue.ring_doorbell(&self.open.doorbells);
        Ok(())
    }
}

impl ReceiveRing for ReceiveQueue<Dma> {
    unsafe fn post(&mut self, sges: &[Sge]) {
        // SAFETY: our caller's promise.
        unsafe { Self::post(self, sges) };
    }

    fn ring_doorbell(&mut self) -> Result<()> {
        Self::ring_doorbell(self);
        Ok(())
    }
}
