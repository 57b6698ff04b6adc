//! Queue pairs and completion queues over libibverbs.
#![allow(unsafe_code, reason = "a request lends its memory to the card")]

use std::any::Any;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;

use control::{QpAttr, QpAttrMask, QpType};
use rdma_core_sys::verbs::{self as sys, Target, c};

use super::{Domain, ah_attr, failure};
use crate::provider::{
    self, CompletionRing, Finished, NewQueuePair, Operation, Payload, QpInitAttr, ReceiveRing, Request, Ring, SendRing,
    Sge, SharedRing, WorkCompletion,
};
use crate::{Error, PortAddress, RemoteAddress, Result, Sender, Status};

/// After an error only a completion's id says what it was of. Its low bits are a send's or a shared receive's number.
const RECEIVE_ID: u64 = 1 << 16;

fn no_raw_frames() -> Error {
    Error::refused("the kernel has this port's frames; use its network interface, or set driver = \"vfio\"")
}

pub(super) fn queue_pair(domain: &Domain, init: &QpInitAttr) -> Result<NewQueuePair> {
    let kind = match init.qp_type {
        QpType::Rc => c::IBV_QPT_RC,
        QpType::Uc => c::IBV_QPT_UC,
        QpType::Ud => c::IBV_QPT_UD,
        _ => return Err(no_raw_frames()),
    };
    let own = |queue: &dyn Any| {
        queue.downcast_ref().cloned().ok_or_else(|| Error::refused("a completion queue is of another device"))
    };
    let completions = [own(init.send_cq)?, own(init.receive_cq)?];
    let cap = c::ibv_qp_cap {
        max_send_wr: init.send_depth,
        max_recv_wr: init.receive_depth,
        max_send_sge: init.send_sges as u32,
        max_recv_sge: if init.shared.is_some() { 0 } else { init.receive_sges as u32 },
        max_inline_data: init.inline as u32,
    };
    let inner = sys::QueuePair::new(
        &domain.inner,
        kind,
        completions,
        cap,
        init.shared.and_then(<dyn Any>::downcast_ref).cloned(),
    )
    .map_err(failure("make a queue pair"))?;
    Ok(NewQueuePair {
        sends: Ring::Other(Box::new(Sends { batch: sys::SendBatch::new(&inner), sequence: 0 })),
        receives: Ring::Other(Box::new(sys::ReceiveBatch::new(&inner))),
        queue_pair: Box::new(inner),
    })
}

impl provider::QueuePair for Arc<sys::QueuePair> {
    fn number(&self) -> u32 {
        sys::QueuePair::number(self)
    }

    /// The mask, the states and the access flags have libibverbs' own numbers.
    fn modify(&self, attr: &QpAttr, mask: QpAttrMask) -> Result<()> {
        let attributes = c::ibv_qp_attr {
            qp_state: attr.state as _,
            cur_qp_state: attr.current_state as _,
            path_mtu: attr.path_mtu.into(),
            path_mig_state: attr.migration_state as _,
            qkey: attr.qkey,
            rq_psn: attr.rq_psn,
            sq_psn: attr.sq_psn,
            dest_qp_num: attr.dest_qp,
            qp_access_flags: attr.access.bits(),
            ah_attr: c::ibv_ah_attr { static_rate: attr.address.static_rate, ..ah_attr(&attr.address.path) },
            alt_ah_attr: c::ibv_ah_attr {
                static_rate: attr.alt_address.static_rate,
                ..ah_attr(&attr.alt_address.path)
            },
            pkey_index: attr.pkey_index,
            alt_pkey_index: attr.alt_pkey_index,
            en_sqd_async_notify: attr.notify_when_drained.into(),
            max_rd_atomic: attr.max_rd_atomic,
            max_dest_rd_atomic: attr.max_dest_rd_atomic,
            min_rnr_timer: attr.min_rnr_timer,
            port_num: attr.port,
            timeout: attr.timeout,
            retry_cnt: attr.retry_count,
            rnr_retry: attr.rnr_retry,
            alt_port_num: attr.alt_address.path.port,
            alt_timeout: attr.alt_timeout,
            ..Default::default()
        };
        sys::QueuePair::modify(self, attributes, mask.bits()).map_err(failure("change a queue pair's state"))
    }

    fn set_attached(&self, group: PortAddress, is_attached: bool) -> Result<()> {
        sys::QueuePair::set_attached(self, group.gid, group.lid, is_attached)
            .map_err(failure("change a multicast group"))
    }

    fn receive_all_frames(&self) -> Result<()> {
        Err(no_raw_frames())
    }
}

fn listed(sges: &[Sge]) -> impl Iterator<Item = c::ibv_sge> {
    sges.iter().map(|&Sge { address, length, key }| c::ibv_sge { addr: address, length, lkey: key })
}

struct Sends {
    batch: sys::SendBatch,
    sequence: u16,
}

impl SendRing for Sends {
    fn sequence(&self) -> u16 {
        self.sequence
    }

    unsafe fn post(&mut self, request: &Request) {
        let datagram = request.destination.as_ref().and_then(|to| {
            Some(Target::Datagram {
                port: to.address_handle.downcast_ref()?,
                remote_qpn: to.number,
                remote_qkey: to.qkey,
            })
        });
        let memory = |RemoteAddress { address, key }| Target::Memory { remote_addr: address, rkey: key };
        let word = |RemoteAddress { address, key }, compare_add, swap| Target::Word {
            remote_addr: address,
            rkey: key,
            compare_add,
            swap,
        };
        let (opcode, immediate, target) = match request.operation {
            Operation::Send { immediate: None } => (c::IBV_WR_SEND, 0, datagram.unwrap_or(Target::Peer)),
            Operation::Send { immediate: Some(number) } => {
                (c::IBV_WR_SEND_WITH_IMM, number, datagram.unwrap_or(Target::Peer))
            }
            Operation::Write { remote, immediate: None } => (c::IBV_WR_RDMA_WRITE, 0, memory(remote)),
            Operation::Write { remote, immediate: Some(number) } => {
                (c::IBV_WR_RDMA_WRITE_WITH_IMM, number, memory(remote))
            }
            Operation::Read { remote } => (c::IBV_WR_RDMA_READ, 0, memory(remote)),
            Operation::FetchAdd { remote, add } => (c::IBV_WR_ATOMIC_FETCH_AND_ADD, 0, word(remote, add, 0)),
            Operation::CompareSwap { remote, compare, swap } => {
                (c::IBV_WR_ATOMIC_CMP_AND_SWP, 0, word(remote, compare, swap))
            }
        };
        let (sges, inline) = match request.payload {
            Payload::Gather(sges) => (sges, &[][..]),
            Payload::Inline(bytes) => (&[][..], bytes),
        };
        let control = (self.sequence.into(), opcode, request.signalled);
        // SAFETY: our caller vouches for the pieces and the address handle, and the target was chosen with the opcode.
        unsafe { self.batch.push(control, listed(sges), inline, immediate, target) };
        self.sequence = self.sequence.wrapping_add(1);
    }

    fn ring_doorbell(&mut self) -> Result<()> {
        self.batch
            .post()
            .map_err(|error| Error::failed(format!("libibverbs cannot post a send: {error}; drop the queue pair")))
    }
}

impl ReceiveRing for sys::ReceiveBatch {
    unsafe fn post(&mut self, sges: &[Sge]) {
        // SAFETY: our caller vouches for the pieces.
        unsafe { self.push(RECEIVE_ID, listed(sges)) };
    }

    fn ring_doorbell(&mut self) -> Result<()> {
        sys::ReceiveBatch::post(self)
            .map_err(|error| Error::failed(format!("libibverbs cannot post a receive: {error}; drop the queue pair")))
    }
}

pub(super) struct SharedReceives {
    pub queue: Arc<sys::SharedQueue>,
    pub free: Vec<u16>,
    pub sges: Vec<c::ibv_sge>,
}

impl SharedRing for SharedReceives {
    unsafe fn post(&mut self, sges: &[Sge]) -> Result<u16> {
        let number = self.free.pop().ok_or_else(|| Error::failed("the shared receive queue has no entry left"))?;
        self.sges.splice(.., listed(sges));
        // SAFETY: our caller vouches for the pieces.
        let posted = unsafe { self.queue.post(RECEIVE_ID | u64::from(number), &mut self.sges) };
        posted.map(|()| number).map_err(failure("post a shared receive")).inspect_err(|_| self.free.push(number))
    }

    fn ring_doorbell(&mut self) {}

    fn free(&mut self, number: u16) {
        self.free.push(number);
    }
}

pub(super) struct Completions {
    pub queue: Arc<sys::CompletionQueue>,
    pub oldest: Option<WorkCompletion>,
}

impl Completions {
    fn check(&self) -> Result<()> {
        if self.queue.has_failed() { Err(Error::of_completion_queue()) } else { Ok(()) }
    }
}

impl CompletionRing for Completions {
    fn consume(&mut self) {
        self.oldest = None;
    }

    fn peek(&mut self) -> Result<Option<WorkCompletion>> {
        if self.oldest.is_some() {
            return Ok(self.oldest);
        }
        let Some(sys::WorkCompletion { fields, immediate }) = self.queue.poll().map_err(failure("poll"))? else {
            return self.check().map(|()| None);
        };
        let has_grh = fields.wc_flags & c::IBV_WC_GRH != 0;
        let finished = match fields.wr_id {
            id @ RECEIVE_ID.. => Finished::Receive {
                number: id as u16,
                length: fields.byte_len,
                immediate,
                was_write: fields.opcode == c::IBV_WC_RECV_RDMA_WITH_IMM,
                sender: Some(Sender { queue_pair: fields.src_qp, lid: fields.slid, sl: fields.sl, has_grh }),
            },
            sequence => Finished::Send { sequence: sequence as u16 },
        };
        let status = match fields.status {
            c::IBV_WC_SUCCESS => Status::Success,
            c::IBV_WC_LOC_LEN_ERR => Status::TooLong,
            c::IBV_WC_LOC_QP_OP_ERR | c::IBV_WC_LOC_PROT_ERR | c::IBV_WC_LOC_ACCESS_ERR => Status::LocalError,
            c::IBV_WC_WR_FLUSH_ERR => Status::Flushed,
            c::IBV_WC_REM_ACCESS_ERR => Status::RemoteAccess,
            c::IBV_WC_REM_INV_REQ_ERR => Status::RemoteInvalid,
            c::IBV_WC_REM_OP_ERR => Status::RemoteError,
            c::IBV_WC_RETRY_EXC_ERR => Status::RetriesExceeded,
            c::IBV_WC_RNR_RETRY_EXC_ERR => Status::ReceiverNotReady,
            _ => Status::Other,
        };
        self.oldest = Some(WorkCompletion { queue_pair: fields.qp_num, status, finished });
        Ok(self.oldest)
    }

    fn arm(&mut self) -> Result<()> {
        self.check()?;
        self.queue.arm().map_err(failure("arm a completion queue"))
    }

    fn descriptor(&self) -> BorrowedFd<'_> {
        self.queue.as_fd()
    }
}
