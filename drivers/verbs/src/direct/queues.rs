//! Queue pairs on rings of our own.
#![allow(unsafe_code, reason = "a request lends its memory to the card")]

use std::any::Any;
use std::ops::Range;
use std::sync::{Arc, PoisonError};

use control::{QpAttr, QpAttrMask, QpInit, QpType, RingMemory};
use hw::Dma;
use queues::{CqeFormat, Destination, QpBuffer, ReceiveQueue, SendQueue, SendRequest, WqSize};

use super::completions::Cq;
use super::shared::Srq;
use super::{OpenContext, Pd};
use crate::provider::{self, NewQueuePair, QpInitAttr, Request, Ring, SendRing};
use crate::{Error, PortAddress, Result};

/// What comes before the data of a send: control, and then an address.
pub(super) const DATAGRAM_HEADERS: usize = 64;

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
    let size_after = |headers| WqSize::wqe_size(family, headers, attr.send_sges, attr.inline);
    let wqe_size = match qp_type {
        QpType::Ud => size_after(DATAGRAM_HEADERS),
        // mlx5 has the frame's header there, and on mlx4 a short frame's padding needs as much.
        QpType::RawPacket => size_after(48),
        // After a remote address. An atomic has its operands and one piece too.
        _ => size_after(32).max(64),
    };
    let send = WqSize::for_sends(family, attr.send_depth, wqe_size);
    // On mlx5 the send queue follows, and starts a block of 64 bytes.
    let receive =
        attr.shared.map_or(WqSize::for_receives(attr.receive_depth.max(4), attr.receive_sges), |_| WqSize::NONE);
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
        srq: attr.shared.and_then(<dyn Any>::downcast_ref).map(|queue: &Srq| queue.number),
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
        sends: Ring::Direct(Sends { queue, open: open.clone() }),
        receives: Ring::Direct(ReceiveQueue::new(
            ring.part(buffer.receive_offset, receive.bytes()),
            receive.stride,
            record,
        )),
    })
}

pub type Receives = ReceiveQueue<Dma>;

pub struct Sends {
    queue: SendQueue<Dma>,
    open: Arc<OpenContext>,
}

impl SendRing for Sends {
    #[inline(always)]
    fn sequence(&self) -> u16 {
        self.queue.next_index()
    }

    #[inline(always)]
    unsafe fn post(&mut self, request: &Request) {
        let &Request { operation, payload, frame_header, signalled, .. } = request;
        let destination = request.destination.map(|to| Destination { vector: to.vector, qp: to.number, qkey: to.qkey });
        // SAFETY: our caller's promise. The ring was made for the longest request that the API lets through.
        unsafe { self.queue.post(&SendRequest { operation, payload, destination, frame_header, signalled }) };
    }

    /// Keeps away from the doorbells of a card that has failed.
    #[inline(always)]
    fn ring_doorbell(&mut self) -> Result<()> {
        self.open.events.check_card()?;
        self.queue.ring_doorbell(&self.open.doorbells);
        Ok(())
    }
}
