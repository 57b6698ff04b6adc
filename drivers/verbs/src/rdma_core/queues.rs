//! Queue pairs and completion queues over libibverbs. The attributes of each transition: ibv_modify_qp(3).
#![allow(unsafe_code, reason = "a request lends its memory to the card")]

use std::any::Any;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;

use rdma_core_sys::verbs::{self as sys, Context, Target, c};

use super::{Domain, failure, path};
use crate::provider::{
    self, CompletionRing, Connection, Entry, Finished, Operation, Parts, Payload, ReceiveRing, Request, Segment,
    SendRing, Shape,
};
use crate::{Error, RemoteAddress, Result, Sender, Status, Transport};

/// After an error only a completion's id says what it was of. A send's is its sequence number.
const RECEIVE_ID: u64 = u64::MAX;

pub(super) fn queue_pair(domain: &Domain, shape: &Shape) -> Result<Parts> {
    let kind = match shape.transport {
        Transport::Reliable => c::IBV_QPT_RC,
        Transport::Datagram => c::IBV_QPT_UD,
        Transport::RawEthernet => {
            return Err(Error::refused(
                "the kernel has this port's frames; use its network interface, or set driver = \"vfio\"",
            ));
        }
    };
    let own = |queue: &dyn Any| {
        queue.downcast_ref().cloned().ok_or_else(|| Error::refused("a completion queue is of another device"))
    };
    let completions = [own(shape.send_completions)?, own(shape.receive_completions)?];
    let inner = sys::QueuePair::new(&domain.inner, kind, completions, [shape.send_depth, shape.receive_depth])
        .map_err(failure("make a queue pair"))?;
    let pair = QueuePair { inner, context: domain.context.clone() };

    let (pkey_index, port_num, qkey) = (shape.pkey_index, shape.port, shape.qkey);
    let qp_access_flags = c::IBV_ACCESS_REMOTE_READ | c::IBV_ACCESS_REMOTE_WRITE | c::IBV_ACCESS_REMOTE_ATOMIC;
    let attributes = c::ibv_qp_attr { pkey_index, port_num, qkey, qp_access_flags, ..Default::default() };
    let place = c::IBV_QP_PKEY_INDEX | c::IBV_QP_PORT;
    if kind == c::IBV_QPT_RC {
        pair.enter(c::IBV_QPS_INIT, attributes, place | c::IBV_QP_ACCESS_FLAGS)?;
    } else {
        pair.enter(c::IBV_QPS_INIT, attributes, place | c::IBV_QP_QKEY)?;
        pair.enter(c::IBV_QPS_RTR, attributes, 0)?;
        pair.enter(c::IBV_QPS_RTS, attributes, c::IBV_QP_SQ_PSN)?;
    }
    Ok(Parts {
        sends: Box::new(Sends { batch: sys::SendBatch::new(&pair.inner, shape.send_depth as usize), sequence: 0 }),
        receives: Box::new(sys::ReceiveBatch::new(&pair.inner, shape.receive_depth as usize)),
        queue_pair: Box::new(pair),
    })
}

struct QueuePair {
    inner: Arc<sys::QueuePair>,
    context: Arc<Context>,
}

impl QueuePair {
    fn enter(&self, qp_state: c::ibv_qp_state, attributes: c::ibv_qp_attr, mask: c::ibv_qp_attr_mask) -> Result<()> {
        let attributes = c::ibv_qp_attr { qp_state, ..attributes };
        self.inner.modify(attributes, mask | c::IBV_QP_STATE).map_err(failure("change a queue pair's state"))
    }
}

impl provider::QueuePair for QueuePair {
    fn number(&self) -> u32 {
        self.inner.number()
    }

    fn connect(&self, connection: &Connection) -> Result<()> {
        let attributes = c::ibv_qp_attr {
            ah_attr: path(&self.context, &connection.route)?,
            path_mtu: connection.mtu_code().into(),
            dest_qp_num: connection.remote_number,
            rq_psn: connection.receive_psn,
            max_dest_rd_atomic: Connection::READS,
            min_rnr_timer: Connection::RNR_TIMER,
            sq_psn: connection.send_psn,
            max_rd_atomic: Connection::READS,
            timeout: connection.retries.timeout_exponent,
            retry_cnt: connection.retries.after_timeout,
            rnr_retry: connection.retries.after_not_ready,
            ..Default::default()
        };
        let peer = c::IBV_QP_AV | c::IBV_QP_PATH_MTU | c::IBV_QP_DEST_QPN | c::IBV_QP_RQ_PSN;
        self.enter(c::IBV_QPS_RTR, attributes, peer | c::IBV_QP_MAX_DEST_RD_ATOMIC | c::IBV_QP_MIN_RNR_TIMER)?;
        let retries = c::IBV_QP_TIMEOUT | c::IBV_QP_RETRY_CNT | c::IBV_QP_RNR_RETRY;
        self.enter(c::IBV_QPS_RTS, attributes, retries | c::IBV_QP_SQ_PSN | c::IBV_QP_MAX_QP_RD_ATOMIC)
    }

    fn stop(&self) -> Result<()> {
        self.enter(c::IBV_QPS_RESET, c::ibv_qp_attr::default(), 0)
    }
}

fn listed(segments: &[Segment]) -> impl Iterator<Item = c::ibv_sge> {
    segments.iter().map(|&Segment { address, length, key }| c::ibv_sge { addr: address, length, lkey: key })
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
        let (segments, inline) = match request.payload {
            Payload::Segments(segments) => (segments, &[][..]),
            Payload::Inline(bytes) => (&[][..], bytes),
        };
        let control = (self.sequence.into(), opcode, request.signalled);
        // SAFETY: our caller vouches for the segments and the address handle, and the target was chosen with the opcode.
        unsafe { self.batch.push(control, listed(segments), inline, immediate, target) };
        self.sequence = self.sequence.wrapping_add(1);
    }

    fn ring(&mut self) -> Result<()> {
        self.batch
            .post()
            .map_err(|error| Error::failed(format!("libibverbs cannot post a send: {error}; drop the queue pair")))
    }
}

impl ReceiveRing for sys::ReceiveBatch {
    unsafe fn post(&mut self, segments: &[Segment]) {
        // SAFETY: our caller vouches for the segments.
        unsafe { self.push(RECEIVE_ID, listed(segments)) };
    }

    fn ring(&mut self) -> Result<()> {
        sys::ReceiveBatch::post(self)
            .map_err(|error| Error::failed(format!("libibverbs cannot post a receive: {error}; drop the queue pair")))
    }
}

pub(super) struct Completions(pub Arc<sys::CompletionQueue>);

impl Completions {
    fn check(&self) -> Result<()> {
        if self.0.has_failed() { Err(Error::of_completion_queue()) } else { Ok(()) }
    }
}

impl CompletionRing for Completions {
    fn poll(&mut self) -> Result<Option<Entry>> {
        let Some(sys::WorkCompletion { fields, immediate }) = self.0.poll().map_err(failure("poll"))? else {
            return self.check().map(|()| None);
        };
        let has_grh = fields.wc_flags & c::IBV_WC_GRH != 0;
        let finished = match fields.wr_id {
            RECEIVE_ID => Finished::Receive {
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
        Ok(Some(Entry { queue_pair: fields.qp_num, status, finished }))
    }

    fn arm(&mut self) -> Result<()> {
        self.check()?;
        self.0.arm().map_err(failure("arm a completion queue"))
    }

    fn descriptor(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
